"""Applies a geometry and colours to images, resampling once."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxgpu._augment.eager import compiled
from jaxgpu._augment.geometry import Geometry, Motion
from jaxgpu._core import arguments, dtypes, sources
from jaxgpu._core.arguments import ArrayLike
from jaxgpu._core.kernel import Kernel
from jaxgpu._core.packed import Packed
from jaxgpu._core.padded import Padded
from jaxgpu._core.primitive import Operand, define_primitive
from jaxgpu._ops import filters, levels, mapping, point_sampling
from jaxgpu._ops.borders import BORDERS, TRIM
from jaxgpu._ops.jitter import adjust_color
from jaxgpu._ops.resize import crop_resize


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Color:
    """The per-sample arguments of `adjust_color`, as a pytree. `jaxgpu.random` draws them."""

    brightness: Any = 1.0
    contrast: Any = 1.0
    saturation: Any = 1.0
    hue: Any = 0.0
    order: Any = None
    gray: Any = False

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the draws."""
        amounts = self.brightness, self.contrast, self.saturation, self.hue, self.gray
        return jnp.broadcast_shapes(*map(np.shape, amounts), np.shape(self.order)[:-1])


@compiled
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
) -> Any:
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
    """
    if not isinstance(geometry, Geometry) or not isinstance(color, Color | None):
        raise TypeError(
            "geometry must be a Geometry, and color a Color or None; got "
            f"{type(geometry).__name__} and {type(color).__name__}"
        )
    arguments.check_choice("method", method, filters.METHODS)
    arguments.check_choice("border", border, BORDERS)
    method, antialias = filters.canonical(method, antialias)
    images = jax.tree.map(jnp.asarray, sources.as_images(images))
    images, size = geometry._check_source("images", images)
    resample = functools.partial(_resample, images, geometry, size, method, antialias, border, fill)
    own = sources.dtype_of(images)

    def framed(result: jax.Array) -> Any:
        return result if geometry.size else sources.with_sizes(result, geometry.sizes)

    if color is None:
        return framed(resample(mean, std, dtype))
    # Contrast needs the mean of the whole result, so colour is a second pass. float16 holds bytes
    # to a sixteenth of a level, which an 8-bit result cannot show.
    dtype = levels.result_dtype(own, mean, std, dtype)
    coarse = own == np.uint8 and dtype in (np.uint8, jnp.bfloat16)
    between = np.float16 if coarse else dtypes.compute_dtype(own, dtype)
    moved = resample(None, None, own if geometry._motion == Motion.WHOLE_PIXELS else between)
    return adjust_color(framed(moved), **vars(color), mean=mean, std=std, dtype=dtype)


def _resample(
    images: sources.Images,
    geometry: Geometry,
    size: tuple[int, int],
    method: str,
    antialias: bool,
    border: str,
    fill: ArrayLike,
    mean: ArrayLike | None,
    std: ArrayLike | None,
    dtype: DTypeLike | None,
) -> jax.Array:
    own, backward = sources.dtype_of(images), geometry.backward
    if geometry._motion == Motion.WHOLE_PIXELS:
        # Every filter gives the pixel itself, so take the fastest.
        converts = levels.normalises(mean, std) or (dtype is not None and dtype != own)
        method, antialias = "linear" if converts else "nearest", False
    if geometry._motion <= Motion.ALONG_AXES and border == "constant" and method != "nearest":
        start = backward[..., :2, 2]
        scale = jnp.stack([backward[..., 0, 0], backward[..., 1, 1]], axis=-1)
        box = jnp.concatenate([start, start + scale * jnp.asarray(size[::-1])], axis=-1)
        options: Any = {"method": method, "antialias": antialias, "fill": fill, "dtype": dtype}
        return crop_resize(images, box, size, mean=mean, std=std, **options)

    arguments.check_choice("method, with this geometry and border,", method, point_sampling.METHODS)
    rows, result_dtype = levels.check(images, method == "nearest", fill, mean, std, dtype)
    parameters = [
        Operand("geometry", backward.astype(dtypes.compute_dtype(own, result_dtype)), 2),
        Operand("fill, mean and std", jnp.asarray(rows), 2),
    ]
    return sources.sample_from(
        images,
        _bind,
        parameters,
        size=size,
        method=method,
        antialias=antialias,
        border=TRIM if border == "constant" else border,
        dtype=result_dtype,
    )


def _definition(
    x: jax.Array,
    matrix: jax.Array,
    rows: jax.Array,
    sizes: jax.Array | None = None,
    *,
    size: tuple[int, int],
    method: str,
    antialias: bool,
    border: str,
    dtype: np.dtype,
) -> jax.Array:
    values = mapping.sample_by_matrix(
        sources.Sample(x, sizes), matrix, size, rows[0], antialias, method, border
    )
    return levels.finish(values, rows, x.dtype, dtype, method == "nearest")


def _attributes(*operands: Any, size: tuple[int, int], antialias: bool, **options: Any) -> Any:
    attributes = point_sampling.attributes(*operands, **options)
    return attributes and attributes | {"antialias": antialias}


_bind = define_primitive(Kernel("apply", _definition, sources.resampled_type, _attributes))
