"""Fast GPU image kernels as JAX primitives."""

from jaxgpu import transforms
from jaxgpu._core.batches import Padded
from jaxgpu._ops.color import convert_color
from jaxgpu._ops.flip import flip
from jaxgpu._ops.warp import warp

__all__ = ["Padded", "convert_color", "flip", "transforms", "warp"]
