"""Affine and perspective warps."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxgpu import transforms
from jaxgpu._core import arguments, dtypes, sources
from jaxgpu._core.arguments import ArrayLike
from jaxgpu._core.dispatch import op_body, remembered
from jaxgpu._core.kernel import GradientHandler, Kernel, columns_of_strips
from jaxgpu._core.packed import Packed
from jaxgpu._core.padded import Padded
from jaxgpu._core.primitive import Operand, define_primitive
from jaxgpu._ops import filters, mapping, point_sampling
from jaxgpu._ops.borders import BORDERS
from jaxgpu._ops.point_sampling import METHODS


@remembered
def warp(
    x: ArrayLike | Padded | Packed,
    matrix: ArrayLike,
    size: tuple[int, ...] | None = None,
    *,
    inverse: bool = False,
    method: str = "linear",
    border: str = "constant",
    fill: ArrayLike = 0,
    antialias: bool = False,
    dtype: DTypeLike | None = None,
) -> Any:
    """Moves each image or volume by its own affine or perspective matrix.

    Args:
        x: `[..., H, W, C]`, a `Padded`, or a `Packed` if `size` is given.
        matrix: `[..., 2, 3]` or `[..., 3, 3]`, from source to destination. Its leading axes
            broadcast against those of `x`. Pixel centres are at +0.5. `[..., 3, 4]` or
            `[..., 4, 4]` makes `x` a volume, `[..., D, H, W, C]`.
        size: The result's `(h, w)` or `(d, h, w)`. By default, the input's.
        inverse: Whether `matrix` maps destination to source instead.
        method: `nearest`, `linear`, `cubic` (a = -0.5) or `cubic-pytorch` (a = -0.75). `nearest`
            takes every dtype.
        border: `constant`, `edge`, `reflect`, `symmetric` or `wrap`, as in `jnp.pad`.
        fill: A scalar or `[..., C]`, in the input's scale. It is read outside the image under
            `constant`, and under every border where there is no source: a singular matrix, a
            coordinate that is not finite, an empty image.
        antialias: Whether to widen the filter along each source axis by the local shrink factor,
            up to 16. As in `resize`, `nearest` ignores it, and `cubic-pytorch` becomes `cubic`.
        dtype: The result's. By default, the input's.

    Returns:
        An array, or a `Padded` if `x` is one and `size` is not given.
    """
    arguments.check_choice("method", method, METHODS)
    arguments.check_choice("border", border, BORDERS)
    method, antialias = filters.canonical(method, antialias)
    x, matrix = sources.as_images(x), arguments.as_real("matrix", matrix)
    if matrix.shape[-2:] not in ((2, 3), (3, 3), (3, 4), (4, 4)):
        raise ValueError(
            "matrix must be [..., 2, 3] or [..., 3, 3], or for volumes [..., 3, 4] or [..., 4, 4]; "
            f"got shape {matrix.shape}"
        )
    fill, result_dtype = arguments.fill_and_dtype(
        fill, sources.dtype_of(x), dtype, method == "nearest"
    )
    return _warp(
        x,
        matrix,
        sources.for_each_channel(fill, x),
        None if size is None else arguments.as_sampled_size(size, matrix.shape[-1] - 1),
        arguments.as_static_bool("inverse", inverse),
        method,
        border,
        antialias,
        result_dtype,
    )


@op_body(static_argnums=(3, 4, 5, 6, 7, 8))
def _warp(
    x: sources.Images,
    matrix: jax.Array,
    fill: jax.Array,
    size: tuple[int, ...] | None,
    inverse: bool,
    method: str,
    border: str,
    antialias: bool,
    dtype: np.dtype,
) -> jax.Array | Padded:
    compute_dtype = dtypes.compute_dtype(sources.dtype_of(x), dtype)
    if not inverse:
        matrix = matrix.astype(dtypes.compute_dtype(matrix.dtype, compute_dtype))
        matrix = transforms.invert(matrix)[..., : matrix.shape[-2], :]
    parameters = [
        Operand("matrix", matrix.astype(compute_dtype), 2),
        arguments.per_channel("fill", fill, sources.channels_of(x)),
    ]
    return sources.sample_from(
        x,
        _bind_antialiased if antialias else _bind,
        parameters,
        keep_size=size is None,
        rank=matrix.shape[-1],
        size=size,
        method=method,
        border=border,
        dtype=dtype,
    )


def _definition(
    antialias: bool,
    x: jax.Array,
    matrix: jax.Array,
    fill: jax.Array,
    sizes: jax.Array | None = None,
    *,
    size: tuple[int, ...] | None,
    method: str,
    border: str,
    dtype: np.dtype,
) -> jax.Array:
    values = mapping.sample_by_matrix(
        sources.Sample(x, sizes), matrix, size or x.shape[:-1], fill, antialias, method, border
    )
    values = dtypes.resampled(values, x.dtype, dtype, method == "nearest")
    return values if size else sources.zero_padding(values, sizes)


def _attributes(*operands: Any, size: tuple[int, ...] | None, **options: Any) -> Any:
    attributes = point_sampling.attributes(*operands, **options)
    return attributes and attributes | {"keep_size": size is None}


def _define(name: str, antialias: bool) -> Callable[..., jax.Array]:
    definition = functools.partial(_definition, antialias)
    gradient = GradientHandler(_attributes, lambda out: [columns_of_strips(out)] * 2)
    fused_pixels = None if antialias else point_sampling.fused_pixels
    return define_primitive(
        Kernel(
            name,
            definition,
            sources.resampled_type,
            _attributes,
            gradient,
            fused_pixels=fused_pixels,
        )
    )


_bind, _bind_antialiased = _define("warp", False), _define("antialiased_warp", True)
