"""Resizes images, or boxes in them, and normalises the result in the same pass."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxgpu._core import arguments, dtypes, matrices, sources
from jaxgpu._core.arguments import ArrayLike
from jaxgpu._core.dispatch import op_body, remembered
from jaxgpu._core.kernel import GradientHandler, Kernel, columns_of_strips
from jaxgpu._core.packed import Packed
from jaxgpu._core.padded import Padded
from jaxgpu._core.primitive import Operand, define_primitive
from jaxgpu._ops import borders, levels, separable
from jaxgpu._ops.filters import METHODS, Span, box_filter, canonical

FITS = ("stretch", "pad", "crop")


class _Options(NamedTuple):
    size: tuple[int, ...]
    method: str
    antialias: bool
    dtype: np.dtype


@remembered
def resize(
    x: ArrayLike | Padded | Packed,
    size: tuple[int, int],
    *,
    method: str = "linear",
    antialias: bool = True,
    fit: str = "stretch",
    fill: ArrayLike = 0,
    mean: ArrayLike | None = None,
    std: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """Resizes each image to `size`.

    Args:
        x: `[..., H, W, C]`, a `Padded` or a `Packed`.
        size: The result's `(h, w)`.
        method: `nearest`, `linear`, `cubic`, `cubic-pytorch`, `lanczos3`, `lanczos5` or `area`,
            each as in `jax.image.resize`. `nearest` takes every dtype.
        antialias: Whether to widen the filter when shrinking. `nearest` and `area` ignore it.
        fit: `stretch`; `pad`, to keep the aspect ratio and surround the image with `fill`; or
            `crop`, to keep it and cover the result. Both centre the image.
        fill: A scalar or `[..., C]`, in the input's scale.
        mean: A scalar or `[..., C]` in the 0..1 scale, subtracted last.
        std: Likewise, and divided by.
        dtype: The result's. By default the input's, or float32 with `mean` or `std`.
    """
    arguments.check_choice("fit", fit, FITS)
    x = sources.as_images(x)
    return _resize(x, fit, *_check(x, size, method, antialias, fill, mean, std, dtype))


@remembered
def crop_resize(
    x: ArrayLike | Padded | Packed,
    box: ArrayLike,
    size: tuple[int, int],
    *,
    flip: ArrayLike = False,
    method: str = "linear",
    antialias: bool = True,
    fill: ArrayLike = 0,
    mean: ArrayLike | None = None,
    std: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """Resizes a box of each image to `size`, as Pillow's `resize(size, box=box)` does.

    Taps read past the box, stop at the image's edge and are renormalised. An output whose centre is
    outside the image is `fill`.

    Args:
        x: `[..., H, W, C]`, a `Padded` or a `Packed`.
        box: `[..., 4]` of `(x0, y0, x1, y1)`, which may be fractional. Its leading axes broadcast
            against those of `x`. A reversed box mirrors, and an empty one repeats the point that it
            is at. One that is not finite, or reaches beyond 2**26, gives `fill`.
        size: The result's `(h, w)`.
        flip: A bool, or an array of them, to mirror results horizontally.

    The other arguments are those of `resize`.
    """
    x, box = sources.as_images(x), arguments.as_boxes("box", box)
    flags = None if flip is False else arguments.as_flags("flip", flip)
    return _crop_resize(x, box, flags, *_check(x, size, method, antialias, fill, mean, std, dtype))


def _check(
    x: sources.Images,
    size: Any,
    method: str,
    antialias: bool,
    fill: ArrayLike,
    mean: ArrayLike | None,
    std: ArrayLike | None,
    dtype: DTypeLike | None,
) -> tuple[Any, _Options]:
    """Returns the rows of `fill`, `mean` and `std`, and the static options."""
    arguments.check_choice("method", method, METHODS)
    rows, result_dtype = levels.check(x, method == "nearest", fill, mean, std, dtype)
    if isinstance(rows, np.ndarray) and np.ndim(fill) == 0 and not levels.normalises(mean, std):
        # XLA would launch a kernel to make a constant of one value repeated.
        rows = rows[..., :1]
    sides = arguments.as_sampled_size(size)
    return rows, _Options(sides, *canonical(method, antialias), result_dtype)


def fitted_box(height: jax.Array, width: jax.Array, size: tuple[int, ...], fit: str) -> jax.Array:
    """The box of an image that a result of `size` shows."""
    extra_y = extra_x = jnp.zeros_like(height)
    if fit != "stretch":
        # How much taller or wider the box must be, to have the result's aspect ratio.
        rows, columns = (jnp.maximum(jnp.asarray(side), 1).astype(height.dtype) for side in size)
        limit = jnp.maximum if fit == "pad" else jnp.minimum
        excess = width * rows - height * columns
        extra_y, extra_x = (
            matrices.divide(limit(e, 0), n) / 2 for e, n in ((excess, columns), (-excess, rows))
        )
    return jnp.stack([-extra_x, -extra_y, width + extra_x, height + extra_y], axis=-1)


@op_body(static_argnums=(1, 3))
def _resize(x: sources.Images, fit: str, rows: jax.Array, options: _Options) -> Any:
    dtype = dtypes.compute_dtype(sources.dtype_of(x), options.dtype)
    height, width = (jnp.asarray(side).astype(dtype) for side in sources.sizes_of(x))
    return _crop_resize(x, fitted_box(height, width, options.size, fit), None, rows, options)


@op_body(static_argnums=4)
def _crop_resize(
    x: sources.Images,
    box: jax.Array,
    flip: jax.Array | None,
    rows: jax.Array,
    options: _Options,
) -> Any:
    box = box.astype(dtypes.compute_dtype(sources.dtype_of(x), options.dtype))
    parameters = [
        Operand("box", box, 1),
        Operand("flip", jnp.zeros((), bool) if flip is None else flip, 0),
        Operand("fill, mean and std", rows, 2),
    ]
    return sources.sample_from(x, _bind, parameters, **options._asdict())


def _nearest(
    image: sources.Sample, spans: list[Span], size: tuple[int, int], fill: jax.Array
) -> jax.Array:
    if 0 in image.pixels.shape:
        return jnp.broadcast_to(fill, (*size, *fill.shape))
    (rows, live_rows), (columns, live_columns) = (
        borders.fold_index(span.centres(count, from_pixel_centres=False)[0], extent, "constant")
        for span, count, extent in zip(spans, size, image.extents, strict=True)
    )
    pixels = image.read(rows[:, None], columns[None]).astype(fill.dtype)
    return jnp.where(
        live_rows[:, None, None] & live_columns[None, :, None], pixels, fill[None, None]
    )


def _definition(
    x: jax.Array,
    box: jax.Array,
    flip: jax.Array,
    rows: jax.Array,
    sizes: jax.Array | None = None,
    *,
    size: tuple[int, int],
    method: str,
    antialias: bool,
    dtype: np.dtype,
) -> jax.Array:
    image, rows = sources.Sample(x, sizes), jnp.broadcast_to(rows, (len(rows), x.shape[-1]))
    spans = [Span.between(box[1::2]), Span.between(jnp.where(flip, box[2::-2], box[0::2]))]
    if method == "nearest":
        values = _nearest(image, spans, size, rows[0])
    else:
        down, across = (
            box_filter(span, count, extent, method, antialias)
            for span, count, extent in zip(spans, size, image.extents, strict=True)
        )
        values = separable.filter_image(image, down, across, rows[0])
    return levels.finish(values, rows, x.dtype, dtype, method == "nearest")


def _filter_attributes(*_: Any, method: str, antialias: bool, **__: Any) -> dict[str, Any]:
    return {"method": np.int32(METHODS.index(method)), "antialias": antialias}


def _attributes(x: jax.ShapeDtypeStruct, *_: Any, **options: Any) -> dict[str, Any] | None:
    fits = separable.fits_kernel(x, options["size"][1], options["dtype"])
    # Nearest is one gather, which XLA fuses with whatever follows.
    return _filter_attributes(**options) if fits and options["method"] != "nearest" else None


def _parts(result_shape: tuple[int, ...]) -> list[int]:
    columns = columns_of_strips(result_shape)
    return [columns * result_shape[-1], 0, columns]


_gradient = GradientHandler(_filter_attributes, _parts)
_bind = define_primitive(
    Kernel("resize", _definition, sources.resampled_type, _attributes, _gradient)
)
