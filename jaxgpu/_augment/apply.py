"""Applies a geometry and colours to images, resampling once."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxgpu._augment.geometry import Geometry, Motion
from jaxgpu._batch.convert import as_batch
from jaxgpu._batch.interface import Batch
from jaxgpu._batch.packed import Packed
from jaxgpu._batch.padded import Padded, fill_padding, with_sizes
from jaxgpu._core import arguments, dtypes
from jaxgpu._core.arguments import ArrayLike
from jaxgpu._core.jit import jitted
from jaxgpu._core.operands import Operand
from jaxgpu._ops import point_sampling, taps
from jaxgpu._ops.borders import BORDERS, TRIM
from jaxgpu._ops.jitter import Jitter, as_jitter, bind_jitter
from jaxgpu._ops.levels import Levels, as_levels, normalizes, result_dtype
from jaxgpu._ops.resize import bind_resize
from jaxgpu._ops.sample import bind_warp


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Color:
    """The per-sample arguments of `adjust_color`, as a pytree. `jaxgpu.random` draws them.

    Example:
        >>> image = np.uint8([[[200, 100, 0]]])
        >>> jg.apply(image, jg.Geometry.of(image), color=jg.Color(brightness=0.5)).tolist()
        [[[100, 50, 0]]]
    """

    brightness: Any = 1.0
    contrast: Any = 1.0
    saturation: Any = 1.0
    hue: Any = 0.0
    order: Any = None
    gray: Any = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the draws."""
        amounts = self.brightness, self.contrast, self.saturation, self.hue, self.gray
        return jnp.broadcast_shapes(*map(np.shape, amounts), np.shape(self.order)[:-1])


def apply(
    images: ArrayLike | Padded | Packed,
    geometry: Geometry,
    *,
    color: Color | None = None,
    method: str = "linear",
    antialias: bool = True,
    border: str = "constant",
    fill: ArrayLike = 0,
    mean: ArrayLike | None = None,
    std: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> jax.Array | Padded:
    """Resamples `images` once by `geometry`, then applies `color`, `mean` and `std`, and casts.

    Args:
        images: Those that the geometry was made for, or others of their sizes.
        geometry: Its leading axes broadcast against those of the images.
        color: It comes after `fill`, and its contrast uses the result's mean.
        method: As in `resize`. `lanczos3`, `lanczos5` and `area` need a geometry of only crops,
            resizes, shifts and flips, and the `constant` border.
        antialias: Whether to widen the filter when shrinking.
        border: As in `warp`, except that `constant` follows `crop_resize`: taps stop at the image's
            edge, and a pixel whose centre is beyond it is `fill`.

    The other arguments are those of `resize`.

    Returns:
        An array, or a `Padded` if the images are one and no step has given them a size.

    Example:
        >>> images = np.zeros((2, 6, 8, 3), np.uint8)
        >>> geometry = jg.Geometry.of(images).resize((4, 4))
        >>> geometry = jg.random.affine(jax.random.key(0), geometry, degrees=10)
        >>> jg.apply(images, geometry, mean=0.45, std=0.22, dtype="bfloat16").shape
        (2, 4, 4, 3)
    """
    if not isinstance(geometry, Geometry) or not isinstance(color, Color | None):
        raise TypeError(
            "geometry must be a Geometry, and color a Color or None; got "
            f"{type(geometry).__name__} and {type(color).__name__}"
        )
    arguments.check_choice("method", method, taps.METHODS)
    arguments.check_choice("border", border, BORDERS)
    method, antialias = taps.canonical_filter(method, antialias)
    x, jitter = as_batch("images", images), None
    if color is not None:
        # Contrast needs the mean of the whole result, so colour is a second pass, which also
        # normalises and casts.
        dtype = result_dtype(x.dtype, mean, std, dtype)
        amounts = color.brightness, color.contrast, color.saturation, color.hue
        jitter = as_jitter(amounts, color.order, color.gray, mean, std, dtype)
        mean, std, dtype = None, None, _dtype_between_passes(x.dtype, dtype, geometry._motion)
    if geometry._motion == Motion.WHOLE_PIXELS:
        # Every filter gives the pixel itself, so take the fastest.
        converts = normalizes(mean, std) or (dtype is not None and dtype != x.dtype)
        method, antialias = "linear" if converts else "nearest", False
    levels = as_levels(x, fill, mean, std, dtype, nearest=method == "nearest")
    return _apply(x, geometry, levels, jitter, method, antialias, border)


def _dtype_between_passes(source: np.dtype, result: np.dtype, motion: Motion) -> DTypeLike:
    if motion == Motion.WHOLE_PIXELS:
        return dtypes.pixel_dtype("x's dtype", source)
    # float16 holds uint8 to a sixteenth of a level, an error that an 8-bit result cannot show.
    is_coarse = source == np.uint8 and result in (np.uint8, jnp.bfloat16)
    return np.float16 if is_coarse else dtypes.compute_dtype(source, result)


@jitted(static=("method", "antialias", "border"))
def _apply(
    x: Batch,
    geometry: Geometry,
    levels: Levels,
    jitter: Jitter | None,
    method: str,
    antialias: bool,
    border: str,
) -> jax.Array | Padded:
    x, size = geometry._check_source("images", x)
    options: dict[str, Any] = {"size": size, "method": method, "antialias": antialias}
    if geometry._motion <= Motion.ALONG_AXES and border == "constant" and method != "nearest":
        moved = bind_resize(x, _source_box(geometry.backward, size), np.False_, levels, **options)
    else:
        name = "method, with this geometry and border,"
        arguments.check_choice(name, method, point_sampling.METHODS)
        backward = Operand("geometry", geometry.backward, 2)
        border = TRIM if border == "constant" else border
        moved = bind_warp(x, backward, levels, border=border, volume=False, **options)
    sizes = geometry.sizes
    result = moved if geometry.size else with_sizes(fill_padding(0, moved, sizes), sizes)
    return result if jitter is None else bind_jitter(as_batch("images", result), jitter)


def _source_box(backward: jax.Array, size: tuple[int, ...]) -> jax.Array:
    """The box that a result of `size` shows, under a matrix that only scales and shifts."""
    start = backward[..., :2, 2]
    scale = jnp.stack([backward[..., 0, 0], backward[..., 1, 1]], axis=-1)
    return jnp.concatenate([start, start + scale * jnp.asarray(size[::-1])], axis=-1)
