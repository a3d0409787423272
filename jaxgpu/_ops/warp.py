"""Affine and perspective warps."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxgpu import transforms
from jaxgpu._core import arguments, dtypes, sources
from jaxgpu._core.arguments import ArrayLike
from jaxgpu._core.kernel import Kernel
from jaxgpu._core.packed import Packed
from jaxgpu._core.padded import Padded
from jaxgpu._core.primitive import Operand, define_primitive
from jaxgpu._ops.borders import BORDERS
from jaxgpu._ops.point_sampling import METHODS, sample_points


def warp(
    x: ArrayLike | Padded | Packed,
    matrix: ArrayLike,
    size: tuple[int, int] | None = None,
    *,
    inverse: bool = False,
    method: str = "linear",
    border: str = "constant",
    fill: ArrayLike = 0,
    antialias: bool = False,
    dtype: DTypeLike | None = None,
) -> Any:
    """Moves each image by its own affine or perspective matrix.

    Args:
        x: `[..., H, W, C]`, a `Padded`, or a `Packed` if `size` is given.
        matrix: `[..., 2, 3]` or `[..., 3, 3]`, from source to destination. Its leading axes
            broadcast against those of `x`. Pixel centres are at +0.5.
        size: The result's `(h, w)`. By default, the input's.
        inverse: Whether `matrix` maps destination to source instead.
        method: `nearest`, `linear`, `cubic` (a = -0.5) or `cubic-pytorch` (a = -0.75). `nearest`
            takes every dtype.
        border: `constant`, `edge`, `reflect`, `symmetric` or `wrap`, as in `jnp.pad`.
        fill: A scalar or `[..., C]`, in the input's scale. It is read outside the image under
            `constant`, and under every border where there is no source: a singular matrix, a
            coordinate that is not finite, an empty image.
        antialias: Must be False.
        dtype: The result's. By default, the input's.

    Returns:
        An array, or a `Padded` if `x` is one and `size` is not given.
    """
    arguments.check_choice("method", method, METHODS)
    arguments.check_choice("border", border, BORDERS)
    if arguments.as_static_bool("antialias", antialias):
        raise ValueError("antialias must be False: warp has no antialiasing filter")
    x = sources.as_images(x)
    fill, result_dtype = arguments.fill_and_dtype(
        fill, sources.dtype_of(x), dtype, method == "nearest"
    )
    return _warp(
        x,
        arguments.as_real("matrix", matrix),
        fill,
        None if size is None else arguments.as_size("size", size),
        arguments.as_static_bool("inverse", inverse),
        method,
        border,
        result_dtype,
    )


@functools.partial(jax.jit, static_argnums=(3, 4, 5, 6, 7), inline=True)
def _warp(
    x: sources.Images,
    matrix: jax.Array,
    fill: jax.Array,
    size: tuple[int, int] | None,
    inverse: bool,
    method: str,
    border: str,
    dtype: np.dtype,
) -> jax.Array | Padded:
    if matrix.shape[-2:] not in ((2, 3), (3, 3)):
        raise ValueError(f"matrix must be [..., 2, 3] or [..., 3, 3]; got shape {matrix.shape}")
    compute_dtype = dtypes.compute_dtype(sources.dtype_of(x), dtype)
    if not inverse:
        matrix = matrix.astype(dtypes.compute_dtype(matrix.dtype, compute_dtype))
        matrix = transforms.invert(matrix)[..., : matrix.shape[-2], :]
    parameters = [
        Operand("matrix", matrix.astype(compute_dtype), 2),
        arguments.per_channel("fill", fill, sources.channels_of(x)),
    ]
    return sources.sample_from(
        x, _bind, parameters, size, method=method, border=border, dtype=dtype
    )


def _definition(
    x: jax.Array,
    matrix: jax.Array,
    fill: jax.Array,
    sizes: jax.Array | None = None,
    *,
    size: tuple[int, int] | None,
    method: str,
    border: str,
    dtype: np.dtype,
) -> jax.Array:
    height, width = size or x.shape[:2]
    centre_y = jnp.arange(height, dtype=matrix.dtype)[:, None] + 0.5
    centre_x = jnp.arange(width, dtype=matrix.dtype)[None, :] + 0.5
    mapped = [row[0] * centre_x + row[2] + row[1] * centre_y for row in matrix]
    if len(mapped) == 3:
        defined = jnp.isfinite(mapped[2]) & (mapped[2] != 0)
        w = jnp.where(defined, mapped[2], 1)
        mapped = [jnp.where(defined, each / w, jnp.nan) for each in mapped[:2]]
    values = sample_points(
        sources.Sample(x, sizes), mapped[::-1], fill, method=method, border=border
    )
    if method != "nearest" or dtype != x.dtype:
        values = dtypes.rescale(values, x.dtype, dtype)
    return values if size else sources.zero_padding(values, sizes)


def _attributes(
    x: jax.ShapeDtypeStruct,
    matrix: jax.ShapeDtypeStruct,
    *_: Any,
    size: tuple[int, int] | None,
    method: str,
    border: str,
    dtype: np.dtype,
) -> dict[str, Any] | None:
    if not dtypes.has_kernels(matrix.dtype) or not dtypes.is_whole_bytes(x.dtype):
        return None
    return {
        "method": np.int32(METHODS.index(method)),
        "border": np.int32(BORDERS.index(border)),
        "keep_size": size is None,
    }


_bind = define_primitive(Kernel("warp", _definition, sources.resampled_type, _attributes))
