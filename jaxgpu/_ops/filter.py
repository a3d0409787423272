"""Gaussian blur, with a sigma for each sample, and perhaps for each axis."""

from __future__ import annotations

import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxgpu._batch.convert import as_batch
from jaxgpu._batch.interface import Batch, Layout
from jaxgpu._batch.padded import Padded
from jaxgpu._batch.sample import Sample, resampled_type
from jaxgpu._core import arguments, dtypes, jax_internals
from jaxgpu._core.arguments import ArrayLike
from jaxgpu._core.handlers import Handlers, gradient_threads
from jaxgpu._core.jit import jitted
from jaxgpu._core.operands import Operand, batch_shape
from jaxgpu._core.primitive import define_primitive
from jaxgpu._core.spec import GradientSpec, OpSpec
from jaxgpu._ops import separable
from jaxgpu._ops.borders import BORDERS
from jaxgpu._ops.signed import with_signed_integers
from jaxgpu._ops.taps import gaussian_filter
from jaxgpu._ops.volumes import along_depth

_MAX_RADIUS = 2**15
# With a larger radius, rows of fewer elements leave most of the kernels' threads idle.
_MIN_ROW, _MAX_RADIUS_OF_NARROW_ROWS = 48, 32


def gaussian_blur(
    x: ArrayLike | Padded,
    sigma: ArrayLike,
    *,
    radius: int | tuple[int, ...] | None = None,
    border: str = "reflect",
    dtype: DTypeLike | None = None,
) -> jax.Array | Padded:
    """Blurs each image or volume with its own Gaussian.

    Args:
        x: `[..., H, W, C]` or a `Padded`.
        sigma: In pixels: a scalar, or an array that broadcasts against the leading axes. 0 is the
            identity, and so is a traced value that is negative or NaN. A tuple has one of those for
            each axis: `(sy, sx)`, or `(sz, sy, sx)`, which makes `x` a volume.
        radius: The filter has `2 * radius + 1` taps. It is required if `sigma` is traced, and by
            default is three times the largest sigma, rounded up. With a tuple of sigmas, it may
            be a tuple too.
        border: `constant` (zeros), `edge`, `reflect`, `symmetric` or `wrap`, as in `jnp.pad`.
        dtype: The result's. By default, the input's.

    Returns:
        An array, or a `Padded` if `x` is one.

    Example:
        >>> dot = np.uint8([0, 0, 255, 0, 0]).reshape(1, 5, 1)
        >>> jg.gaussian_blur(dot, [0, 0.5]).squeeze().tolist()
        [[0, 0, 255, 0, 0], [0, 27, 201, 27, 0]]
    """
    arguments.check_choice("border", border, BORDERS)
    per_axis = isinstance(sigma, tuple)
    given: Any = sigma if per_axis else (sigma,)
    if per_axis and len(given) not in (2, 3):
        raise ValueError(
            "a tuple for sigma must be (sy, sx) or (sz, sy, sx). For one sigma a sample, pass a "
            f"list or an array. Got {len(given)} values."
        )
    radii = radius if per_axis and isinstance(radius, tuple) else (radius,) * len(given)
    if len(radii) != len(given):
        raise ValueError(f"a tuple for radius must have one for each sigma; got {radius}")
    batch = as_batch("x", x, volume=len(given) == 3)
    sigmas = [arguments.as_numbers("sigma", each) for each in given]
    return (_blur_volumes if len(given) == 3 else _blur_images)(
        batch,
        [arguments.as_real("sigma", each) for each in sigmas],
        tuple(map(_check_radius, radii, sigmas)),
        border,
        dtypes.interpolated_dtype(batch.dtype, dtype),
    )


def _check_radius(radius: Any, sigma: Any) -> int:
    if radius is None and jax_internals.is_traced(sigma):
        raise ValueError("radius is required when sigma is traced; give 3 * the largest sigma")
    # Reading values from a device waits for it, so only the default radius does that.
    if radius is None or arguments.on_host(sigma):
        values = np.asarray(sigma).astype("float64")
        if not (np.isfinite(values) & (values >= 0)).all():
            raise ValueError(f"sigma must be finite and at least 0; got {sigma}")
    try:
        checked = math.ceil(3 * values.max(initial=0)) if radius is None else operator.index(radius)
    except TypeError:
        raise TypeError(f"radius must be an int, and cannot be traced; got {radius!r}") from None
    if not 0 <= checked <= _MAX_RADIUS:
        raise ValueError(f"radius, by default 3 * sigma, must be 0 to {_MAX_RADIUS}; got {checked}")
    return checked


@jitted(static=("radii", "border", "dtype"))
def _blur_images(
    x: Batch, sigmas: list[Any], radii: tuple[int, ...], border: str, dtype: np.dtype
) -> Any:
    """There is one sigma and one radius for both axes, or one for each."""
    arguments.check_sampled_sides("x", x.require_slot())
    batch_shape([Operand("sigma", each, 0) for each in sigmas])
    # Unlike `stack`, `where` takes operands that are sharded in different ways.
    both = jnp.where(np.array([True, False]), sigmas[0][..., None], sigmas[-1][..., None])
    sigma = (both if len(sigmas) == 2 else sigmas[0]).astype(dtypes.compute_dtype(x.dtype, dtype))
    operand = Operand("sigma", sigma, len(sigmas) - 1)
    return x.bind_same_size(_blur_op, operand, radii=radii, border=border, dtype=dtype)


@jitted(static=("radii", "border", "dtype"))
def _blur_volumes(
    x: Batch, sigmas: list[Any], radii: tuple[int, ...], border: str, dtype: np.dtype
) -> jax.Array:
    batch_shape([Operand("x", x.data, 4), *(Operand("sigma", each, 0) for each in sigmas)])
    in_slices, wide = [each[..., None] for each in sigmas[1:]], dtypes.compute_dtype(x.dtype, dtype)
    slices = _blur_images(as_batch("x", x.data), in_slices, radii[1:], border, wide)
    down = [sigmas[0], np.float32(0)], (radii[0], 0)
    return along_depth(lambda each: _blur_images(as_batch("x", each), *down, border, dtype), slices)


def _definition(
    x: jax.Array,
    sigma: jax.Array,
    sizes: jax.Array | None = None,
    *,
    layout: Layout,
    radii: tuple[int, ...],
    border: str,
    dtype: np.dtype,
) -> jax.Array:
    image, sigmas = Sample(x, sizes, layout), jnp.unstack(sigma) if sigma.ndim else [sigma]
    down, across = (
        gaussian_filter(sigmas[end], x.shape[axis], image.extents[axis], radii[end], border)
        for axis, end in enumerate((0, -1))
    )
    values = separable.filter_image(image, down, across, jnp.zeros(x.shape[2], sigma.dtype))
    # The filter would give the same values, but NaN for the tangent of a pixel that is not finite.
    values = jnp.where((sigma > 0).any(), values, image.zero_padding(x).astype(values.dtype))
    return dtypes.rescale(values, x.dtype, dtype)


def _gradient_attributes(
    *_: Any, layout: Layout, radii: tuple[int, ...], border: str, **__: Any
) -> dict[str, Any]:
    return {
        "layout": layout.attribute,
        "radius": np.int32(radii[-1]),
        "border": np.int32(BORDERS.index(border)),
        **({"vertical_radius": np.int32(radii[0])} if len(radii) == 2 else {}),
    }


def _is_narrow(x: jax.ShapeDtypeStruct, *_: Any, radii: tuple[int, ...], **__: Any) -> bool:
    """Whether plain JAX is faster, as the kernels share out many taps only along a row."""
    row = x.shape[1] * x.shape[2]
    return isinstance(row, int) and row < _MIN_ROW and max(radii) > _MAX_RADIUS_OF_NARROW_ROWS


def _attributes(x: jax.ShapeDtypeStruct, *_: Any, **options: Any) -> dict[str, Any] | None:
    has_kernels = isinstance(x.shape[-1], int) and dtypes.has_kernels(x.dtype, options["dtype"])
    return _gradient_attributes(**options) if has_kernels and not _is_narrow(x, **options) else None


def _kernel_gradient(
    handlers: Handlers,
    wanted: Any,
    cotangents: Any,
    x: Any,
    sigma: Any,
    *sizes: Any,
    **options: Any,
) -> dict[int, jax.Array]:
    """A blur that is off has no gradient by sigma. The handler's is 0 times a pixel, maybe NaN."""
    gradients = handlers.gradient(wanted, cotangents, x, sigma, *sizes, **options)
    if 1 in gradients:
        gradients[1] = jnp.where(sigma > 0, gradients[1], 0)
    return gradients


_gradient = GradientSpec(
    _gradient_attributes,
    lambda shape: [gradient_threads(shape) * shape[-1]],
    _kernel_gradient,
    prefers_plain=_is_narrow,
)
_spec = OpSpec("gaussian_blur", _definition, resampled_type, _attributes, _gradient)
_blur_op = with_signed_integers(define_primitive(_spec))
