"""Fast GPU image kernels as JAX primitives."""

from jaxgpu import exchange, transforms
from jaxgpu._core.batches import Padded
from jaxgpu._exchange.exporting import share, to_cupy, to_torch
from jaxgpu._exchange.importing import asarray
from jaxgpu._ops.color import convert_color
from jaxgpu._ops.flip import flip
from jaxgpu._ops.warp import warp

__all__ = [
    "Padded",
    "asarray",
    "convert_color",
    "exchange",
    "flip",
    "share",
    "to_cupy",
    "to_torch",
    "transforms",
    "warp",
]
