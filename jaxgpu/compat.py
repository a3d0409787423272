"""Drop-ins for ported code. They keep their originals' layouts, coordinates and mode names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.ndimage

from jaxgpu._core import dtypes
from jaxgpu._core.arguments import (
    MAX_SAMPLED_SIDE,
    ArrayLike,
    as_array,
    as_numbers,
    as_real,
    as_static_bool,
    check_choice,
)
from jaxgpu._core.jit import jitted
from jaxgpu._ops.levels import check_fill
from jaxgpu._ops.sample import sample

__all__ = ["grid_sample", "map_coordinates"]

_TORCH_METHODS = {"bilinear": "linear", "nearest": "nearest", "bicubic": "cubic-pytorch"}
_SCIPY_BORDERS = {
    "constant": "constant",
    "nearest": "edge",
    "mirror": "reflect",
    "reflect": "symmetric",
    "wrap": "wrap",
}


def grid_sample(
    input: ArrayLike,
    grid: ArrayLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> jax.Array:
    """`torch.nn.functional.grid_sample`. A point that is not finite gives 0.

    Args:
        input: `[N, C, H, W]` or `[N, C, D, H, W]`.
        grid: `[N, h, w, 2]` or `[N, d, h, w, 3]`, of `(x, y[, z])` from -1 to 1.
        mode: `bilinear`, `nearest` or `bicubic`.
        padding_mode: `zeros`, `border` or `reflection`.
        align_corners: Whether -1 and 1 are the centres of the corner pixels, or their outer edges.

    Example:
        >>> row = np.float32([10, 20]).reshape(1, 1, 1, 2)
        >>> jg.compat.grid_sample(row, np.zeros((1, 1, 1, 2))).item()
        15.0
    """
    check_choice("mode", mode, tuple(_TORCH_METHODS))
    check_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    aligned = align_corners is not None and as_static_bool("align_corners", align_corners)
    images, points = as_array("input", input), as_real("grid", grid)
    if images.ndim not in (4, 5) or (points.ndim, *points.shape[-1:]) != (
        images.ndim,
        images.ndim - 2,
    ):
        raise ValueError(
            "input and grid must be [N, C, H, W] and [N, h, w, 2], or [N, C, D, H, W] and "
            f"[N, d, h, w, 3]; got shapes {images.shape} and {points.shape}"
        )
    return _grid_sample(images, points, mode, padding_mode, aligned)


@jitted(static=("mode", "padding_mode", "aligned"))
def _grid_sample(
    images: jax.Array, grid: jax.Array, mode: str, padding_mode: str, aligned: bool
) -> jax.Array:
    sides = jnp.asarray(images.shape[:1:-1], grid.dtype)
    index = (grid + 1) / 2 * (sides - 1) if aligned else ((grid + 1) * sides - 1) / 2
    mirror = "reflect" if aligned else "symmetric"
    border = {"zeros": "constant", "border": "edge", "reflection": mirror}[padding_mode]
    # PyTorch applies the border to the point, not to its taps. That decides how ties round, and
    # the derivative at the edge.
    if mode != "bicubic" and padding_mode != "zeros":
        finite = jnp.isfinite(index)
        index = jnp.where(finite, index, 0)
        if padding_mode == "reflection":
            margin = 0 if aligned else 0.5
            span = jnp.maximum(sides - 1 + 2 * margin, 1)
            phase = abs(index + margin) % (2 * span)
            index = jnp.where(phase < span, phase, 2 * span - phase) - margin
        index = jnp.where(index <= 0, 0, jnp.where(index >= sides - 1, sides - 1, index))
        index, border = jnp.where(finite, index, jnp.nan), "edge"
    coords = (jnp.round(index) if mode == "nearest" else index) + 0.5
    values = sample(jnp.moveaxis(images, 1, -1), coords, method=_TORCH_METHODS[mode], border=border)
    return jnp.moveaxis(values, -1, 1)


def map_coordinates(
    input: ArrayLike,
    coordinates: Sequence[ArrayLike] | jax.Array,
    order: int,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
) -> jax.Array:
    """`jax.scipy.ndimage.map_coordinates`.

    Args:
        input: An array. It goes to JAX's function if it is complex or bool, has more than three
            axes or one longer than 2**22, or is integers at integer coordinates.
        coordinates: For each axis of `input`, an array of indices along it. They broadcast.
        order: 0 for the nearest element, or 1 to interpolate linearly.
        mode: `constant`, `nearest`, `mirror`, `reflect` or `wrap`. The first and last are SciPy's
            `grid-constant` and `grid-wrap`.
        cval: What is read outside under `constant`.

    Example:
        >>> jg.compat.map_coordinates(np.float32([10, 20]), [[0.5, 5]], order=1, cval=-1).tolist()
        [15.0, -1.0]
    """
    check_choice("mode", mode, tuple(_SCIPY_BORDERS))
    if order not in (0, 1):
        raise ValueError(f"order must be 0 or 1; got {order!r}. jaxgpu.sample has cubic methods.")
    order = int(order)
    array: Any = as_array("input", input)
    indices = [as_numbers("coordinates", each) for each in coordinates]
    if len(indices) != array.ndim:
        raise ValueError(
            f"coordinates must hold an array for each of input's {array.ndim} axes; got "
            f"{len(indices)}"
        )
    fill, dtype = as_numbers("cval", cval), jax.dtypes.canonicalize_dtype(array.dtype)
    check_fill("cval", fill, dtype, dtype)
    fill, whole = dtypes.cast(fill, dtype), [each.dtype.kind in "iu" for each in indices]
    on_kernels = (
        1 <= array.ndim <= 3
        and dtype.kind not in "bc"
        and not any(isinstance(side, int) and side > MAX_SAMPLED_SIDE for side in array.shape)
        # JAX then computes in integers, which float32 could not hold.
        and not (dtype.kind in "iu" and all(whole))
    )
    indices = [
        (as_array if is_whole and not on_kernels else as_real)("coordinates", each)
        for each, is_whole in zip(indices, whole, strict=True)
    ]
    return (_on_kernels if on_kernels else _in_jax)(array, indices, order, mode, fill)


@jitted(static=("order", "mode"))
def _in_jax(array: jax.Array, indices: Any, order: int, mode: str, cval: jax.Array) -> jax.Array:
    # JAX's own `jit` would make `cval` static.
    with jax.disable_jit():
        return jax.scipy.ndimage.map_coordinates(array, indices, order, mode, cval)


@jitted(static=("order", "mode"))
def _on_kernels(
    array: jax.Array, indices: Sequence[jax.Array], order: int, mode: str, cval: jax.Array
) -> jax.Array:
    image, border = array[..., None], _SCIPY_BORDERS[mode]
    if array.ndim == 1:
        image, indices = image[None], (jnp.zeros_like(indices[0]), *indices)
    index = jnp.stack(jnp.broadcast_arrays(*indices[::-1]), axis=-1)
    # JAX rounds halves away from zero, in indices and in results.
    if order == 0:
        # It casts the index to int32, which saturates and makes 0 of NaN.
        coords = jax.lax.round(index).astype("int32").astype(index.dtype) + 0.5
        return sample(image, coords, method="nearest", border=border, fill=cval)[..., 0]
    is_float = dtypes.is_float(array.dtype)
    image = image if is_float else image.astype(index.dtype)
    values = sample(image, index + 0.5, border=border, fill=cval)[..., 0]
    values = jnp.where(jnp.isfinite(index).all(-1), values, jnp.nan)
    return values if is_float else jax.lax.round(values).astype(array.dtype)
