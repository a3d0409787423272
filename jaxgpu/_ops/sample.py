"""Reads images and volumes at given points."""

import math
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxgpu._core import arguments, dtypes, sources
from jaxgpu._core.arguments import ArrayLike
from jaxgpu._core.dispatch import op_body, remembered
from jaxgpu._core.kernel import GradientHandler, Kernel, columns_of_strips
from jaxgpu._core.packed import Packed
from jaxgpu._core.padded import Padded
from jaxgpu._core.primitive import Operand, check_limit, define_primitive
from jaxgpu._ops import point_sampling
from jaxgpu._ops.borders import BORDERS
from jaxgpu._ops.point_sampling import METHODS


@remembered
def sample(
    x: ArrayLike | Padded | Packed,
    coords: ArrayLike,
    *,
    method: str = "linear",
    border: str = "constant",
    fill: ArrayLike = 0,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """Interpolates each image or volume at its own points.

    Args:
        x: `[*batch, H, W, C]`, a `Padded` or a `Packed`; or `[*batch, D, H, W, C]`.
        coords: `[*batch, *points, 2]` of `(x, y)` in pixels, with centres at +0.5. A last axis of
            3 makes `x` a volume. It has all of the batch axes of `x`, with size 1 to share points.

    The other arguments are those of `warp`.

    Returns:
        `[*batch, *points, C]`.
    """
    arguments.check_choice("method", method, METHODS)
    arguments.check_choice("border", border, BORDERS)
    x, coords = sources.as_images(x), arguments.as_real("coords", coords)
    if coords.shape[-1:] not in ((2,), (3,)):
        raise ValueError(f"coords must be [..., 2] or [..., 3]; got shape {coords.shape}")
    fill, result_dtype = arguments.fill_and_dtype(
        fill, sources.dtype_of(x), dtype, method == "nearest"
    )
    return _sample(x, coords, sources.for_each_channel(fill, x), method, border, result_dtype)


@op_body(static_argnums=(3, 4, 5))
def _sample(
    x: sources.Images, coords: jax.Array, fill: jax.Array, method: str, border: str, dtype: np.dtype
) -> jax.Array:
    rank = coords.shape[-1] + 1
    batch = (
        x.sizes.shape[:-1] if isinstance(x, Padded | Packed) else sources.unpack(x, rank)[0].batch
    )
    if coords.ndim <= len(batch):
        raise ValueError(
            f"coords must have all of x's batch axes, {batch}, with size 1 to share points; got "
            f"shape {coords.shape}"
        )
    rows = math.prod(coords.shape[len(batch) : -2])
    check_limit("the number of rows of points in a sample of coords", rows, 2**29)
    coords = coords.astype(dtypes.compute_dtype(sources.dtype_of(x), dtype))
    parameters = [
        Operand("coords", coords, coords.ndim - len(batch)),
        arguments.per_channel("fill", fill, sources.channels_of(x)),
    ]
    return sources.sample_from(
        x, _bind, parameters, rank=rank, method=method, border=border, dtype=dtype
    )


def _definition(
    x: jax.Array,
    coords: jax.Array,
    fill: jax.Array,
    sizes: jax.Array | None = None,
    *,
    method: str,
    border: str,
    dtype: np.dtype,
) -> jax.Array:
    positions = [coords[..., axis] for axis in range(coords.shape[-1])[::-1]]
    values = point_sampling.sample_points(
        sources.Sample(x, sizes), positions, fill, method=method, border=border
    )
    return dtypes.resampled(values, x.dtype, dtype, method == "nearest")


def _result(x: Any, coords: Any, *_: Any, dtype: np.dtype, **__: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((*coords.shape[:-1], x.shape[-1]), dtype)


_gradient = GradientHandler(point_sampling.attributes, lambda out: [1, columns_of_strips(out)])
_bind = define_primitive(
    Kernel(
        "sample",
        _definition,
        _result,
        point_sampling.attributes,
        _gradient,
        fused_pixels=point_sampling.fused_pixels,
    )
)
