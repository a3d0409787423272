"""Fast GPU image kernels as JAX primitives."""

from jaxgpu import compat, exchange, transforms
from jaxgpu._core.packed import Packed
from jaxgpu._core.padded import Padded
from jaxgpu._core.settings import deterministic
from jaxgpu._exchange.exporting import share, to_cupy, to_torch
from jaxgpu._exchange.importing import asarray
from jaxgpu._ops.blur import gaussian_blur
from jaxgpu._ops.color import convert_color
from jaxgpu._ops.flip import flip
from jaxgpu._ops.resize import crop_resize, resize
from jaxgpu._ops.sample import sample
from jaxgpu._ops.warp import warp

__all__ = [
    "Packed",
    "Padded",
    "asarray",
    "compat",
    "convert_color",
    "crop_resize",
    "deterministic",
    "exchange",
    "flip",
    "gaussian_blur",
    "resize",
    "sample",
    "share",
    "to_cupy",
    "to_torch",
    "transforms",
    "warp",
]
