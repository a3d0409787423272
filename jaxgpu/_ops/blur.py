"""Gaussian blur, with a sigma for each sample."""

import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxgpu._core import arguments, dtypes, sources
from jaxgpu._core.arguments import ArrayLike
from jaxgpu._core.dispatch import op_body, remembered, values_of
from jaxgpu._core.kernel import GradientHandler, Kernel, columns_of_strips
from jaxgpu._core.padded import Padded
from jaxgpu._core.primitive import Operand, define_primitive
from jaxgpu._ops import separable
from jaxgpu._ops.borders import BORDERS
from jaxgpu._ops.filters import gaussian_filter

_MAX_RADIUS = 2**15


@remembered
def gaussian_blur(
    x: ArrayLike | Padded,
    sigma: ArrayLike,
    *,
    radius: int | None = None,
    border: str = "reflect",
    dtype: DTypeLike | None = None,
) -> Any:
    """Blurs each image with its own Gaussian.

    Args:
        x: `[..., H, W, C]` or a `Padded`.
        sigma: In pixels: a scalar, or an array that broadcasts against the leading axes. 0 is the
            identity, and so is a traced value that is negative or NaN.
        radius: The filter has `2 * radius + 1` taps. It is required if `sigma` is traced, and by
            default is three times the largest sigma, rounded up.
        border: `constant` (zeros), `edge`, `reflect`, `symmetric` or `wrap`, as in `jnp.pad`.
        dtype: The result's. By default, the input's.

    Returns:
        An array, or a `Padded` if `x` is one.
    """
    arguments.check_choice("border", border, BORDERS)
    x, sigmas = sources.as_images(x), arguments.as_array("sigma", sigma)
    own_dtype = dtypes.pixel_dtype("x's dtype", sources.dtype_of(x))
    result_dtype = own_dtype if dtype is None else dtypes.pixel_dtype("dtype", dtype)
    radius = _check_radius(radius, sigmas)
    return _gaussian_blur(x, arguments.as_real("sigma", sigmas), radius, border, result_dtype)


def _check_radius(radius: Any, sigma: Any) -> int:
    if radius is None and isinstance(sigma, jax.core.Tracer):
        raise ValueError("radius is required when sigma is traced; give 3 * the largest sigma")
    # Looking at values on a device would wait for it, so that is done only for the default.
    if radius is None or isinstance(sigma, np.ndarray):
        values = values_of(sigma).astype("float64")
        if not (np.isfinite(values) & (values >= 0)).all():
            raise ValueError(f"sigma must be finite and at least 0; got {sigma}")
    try:
        checked = math.ceil(3 * values.max(initial=0)) if radius is None else operator.index(radius)
    except TypeError:
        raise TypeError(f"radius must be an int, and cannot be traced; got {radius!r}") from None
    if not 0 <= checked <= _MAX_RADIUS:
        raise ValueError(f"radius, by default 3 * sigma, must be 0 to {_MAX_RADIUS}; got {checked}")
    return checked


@op_body(static_argnums=(2, 3, 4))
def _gaussian_blur(
    x: sources.Images, sigma: jax.Array, radius: int, border: str, dtype: np.dtype
) -> Any:
    sigmas = Operand("sigma", sigma.astype(dtypes.compute_dtype(sources.dtype_of(x), dtype)), 0)
    return sources.sample_from(
        x, _bind, [sigmas], keep_size=True, radius=radius, border=border, dtype=dtype
    )


def _definition(
    x: jax.Array,
    sigma: jax.Array,
    sizes: jax.Array | None = None,
    *,
    radius: int,
    border: str,
    dtype: np.dtype,
) -> jax.Array:
    image = sources.Sample(x, sizes)
    down, across = (
        gaussian_filter(sigma, count, extent, radius, border)
        for count, extent in zip(x.shape[:2], image.extents, strict=True)
    )
    values = separable.filter_image(image, down, across, jnp.zeros(x.shape[2], sigma.dtype))
    return dtypes.rescale(values, x.dtype, dtype)


def _filter_attributes(*_: Any, radius: int, border: str, **__: Any) -> dict[str, Any]:
    return {"radius": np.int32(radius), "border": np.int32(BORDERS.index(border))}


def _attributes(x: jax.ShapeDtypeStruct, *_: Any, **options: Any) -> dict[str, Any] | None:
    return _filter_attributes(**options) if separable.fits_kernel(x, 0, options["dtype"]) else None


_gradient = GradientHandler(_filter_attributes, lambda out: [columns_of_strips(out) * out[-1]])
_bind = define_primitive(
    Kernel("gaussian_blur", _definition, sources.resampled_type, _attributes, _gradient)
)
