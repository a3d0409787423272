"""Brightness, contrast, saturation and hue, by torchvision's formulas."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxgpu._batch.convert import as_batch
from jaxgpu._batch.interface import Batch, Layout
from jaxgpu._batch.padded import Padded
from jaxgpu._batch.sample import Sample, resampled_type
from jaxgpu._core import arguments, dtypes, jax_internals, matrices
from jaxgpu._core.arguments import ArrayLike
from jaxgpu._core.jit import broadcasting, jitted
from jaxgpu._core.operands import Operand, batch_shape
from jaxgpu._core.primitive import define_primitive
from jaxgpu._core.spec import OpSpec
from jaxgpu._ops import color_math, levels

STEPS = ("brightness", "contrast", "saturation", "hue")
_NO_CHANGE = (1, 1, 1, 0)
_GRAY_WEIGHTS = np.array([[0.2989, 0.587, 0.114]])
# The launch that sums an image's grey for `contrast`. Each warp writes one partial sum.
_PIXELS_PER_BLOCK, _MAX_BLOCKS, _WARPS_PER_BLOCK = 8192, 256, 4


def adjust_color(
    x: ArrayLike | Padded,
    *,
    brightness: ArrayLike = 1,
    contrast: ArrayLike = 1,
    saturation: ArrayLike = 1,
    hue: ArrayLike = 0,
    order: ArrayLike | None = None,
    gray: ArrayLike = False,
    mean: ArrayLike | None = None,
    std: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> jax.Array | Padded:
    """Adjusts each image by its own four amounts, clipping to 0..1 after each, and rounding once.

    Args:
        x: `[..., H, W, 3]` in RGB, `[..., H, W, 1]` in grey, or a `Padded`. NaN counts as 0.
        brightness: A factor: a scalar, or an array that broadcasts against the leading axes.
            One that is not finite changes nothing.
        contrast: Likewise, on the difference from the image's mean grey.
        saturation: Likewise, on the difference from the pixel's grey.
        hue: Likewise, but added, and in turns.
        order: `[..., 4]`, a permutation of 0..3, which number the four in the order above. Where a
            traced one has a repeat or another number, that step is left out.
        gray: A bool, or an array of them, to make results grey after the four.
        mean: A scalar or `[..., C]` in the 0..1 scale, subtracted last.
        std: Likewise, and divided by.
        dtype: The result's. By default the input's, or float32 with `mean` or `std`.

    Returns:
        An array, or a `Padded` if `x` is one.

    Example:
        >>> orange = np.uint8([[[200, 100, 0]]])
        >>> jg.adjust_color(orange, brightness=[1, 0.5]).squeeze().tolist()
        [[200, 100, 0], [100, 50, 0]]
    """
    batch = as_batch("x", x)
    dtype = levels.result_dtype(dtypes.pixel_dtype("x's dtype", batch.dtype), mean, std, dtype)
    amounts = brightness, contrast, saturation, hue
    return bind_jitter(batch, as_jitter(amounts, order, gray, mean, std, dtype))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Jitter:
    """The checked arguments of `adjust_color`. It is a pytree."""

    # In the order of `STEPS`.
    amounts: tuple[Any, ...]
    order: Any
    gray: Any
    mean: Any
    std: Any
    dtype: np.dtype = dataclasses.field(metadata={"static": True})


def as_jitter(
    amounts: tuple[Any, ...], order: Any, gray: Any, mean: Any, std: Any, dtype: np.dtype
) -> Jitter:
    mean, std = levels.mean_and_std(mean, std)
    return Jitter(
        tuple(map(arguments.as_real, STEPS, amounts)),
        None if order is None else _check_order(arguments.as_array("order", order)),
        arguments.as_flags("gray", gray),
        mean,
        std,
        dtype,
    )


def _check_order(order: Any) -> Any:
    valid = order.shape[-1:] == (4,) and jnp.issubdtype(order.dtype, jnp.integer)
    if not valid or (arguments.on_host(order) and (np.sort(order) != range(4)).any()):
        raise ValueError(f"order must be [..., 4] of ints, each a permutation of 0..3; got {order}")
    return order


@jitted()
def bind_jitter(x: Batch, jitter: Jitter) -> jax.Array | Padded:
    """`adjust_color` of arguments that are already checked."""
    x.require_slot()
    if x.channels not in (1, 3):
        raise ValueError(f"x must have 1 or 3 channels; got shape {x.data.shape}")
    shuffled = jitter.order is not None
    # In the order in which the handler reads them, and `_definition` slices them.
    fields = [
        *(
            Operand(name, jnp.where(jnp.isfinite(amount), amount, no_change), 0)
            for name, amount, no_change in zip(STEPS, jitter.amounts, _NO_CHANGE, strict=True)
        ),
        Operand("order", jitter.order if shuffled else jnp.asarray(np.arange(4)), 1),
        Operand("gray", jitter.gray, 0),
        arguments.per_channel("mean", jitter.mean, x.channels),
        arguments.per_channel("std", jitter.std, x.channels),
    ]
    batch_shape([Operand("x", x.data, 3), *fields])
    # As one operand, they take XLA one launch to compute.
    entries = [
        entry.astype(dtypes.compute_dtype(x.dtype, jitter.dtype))
        for field in fields
        for entry in (jnp.unstack(field.array, axis=-1) if field.rank else [field.array])
    ]
    parameters = Operand("the amounts", matrices.assemble([entries])[..., 0, :], 1)
    return x.bind_same_size(_jitter_op, parameters, shuffled=shuffled, dtype=jitter.dtype)


def _clip(values: jax.Array) -> jax.Array:
    """Unlike `jnp.clip`, it passes the whole gradient at 0 and 1, and makes 0 of NaN."""
    return jnp.where(values >= 0, jnp.where(values <= 1, values, 1), 0)


def _gray(image: jax.Array) -> jax.Array:
    if image.shape[-1] == 1:
        return image
    return color_math.transform(_GRAY_WEIGHTS, jnp.unstack(image, axis=-1))[0][..., None]


def _rotate_hue(image: jax.Array, turns: jax.Array) -> jax.Array:
    if image.shape[-1] == 1:
        return image
    hue, *others = color_math.rgb_to_hsv(jnp.unstack(image, axis=-1))
    rotated = jnp.stack(color_math.hsv_to_rgb([hue + turns, *others]), axis=-1)
    # A rotation by 0 returns the input bit for bit, but keeps the derivative of the round trip.
    unchanged = jax.lax.stop_gradient(image) + (rotated - jax.lax.stop_gradient(rotated))
    return jnp.where(turns == 0, unchanged, rotated)


@broadcasting
def _definition(
    x: jax.Array,
    parameters: jax.Array,
    sizes: jax.Array | None = None,
    *,
    layout: Layout,
    shuffled: bool,
    dtype: np.dtype,
) -> jax.Array:
    amounts, order, gray = parameters[:4], parameters[4:8], parameters[8]
    mean, std = parameters[9:].reshape(2, -1)
    source = Sample(x, sizes, layout)
    height, width = (jnp.maximum(n, 1).astype(parameters.dtype) for n in source.extents)

    def take_step(image: jax.Array, step: Any) -> tuple[jax.Array, None]:
        amount = jnp.where(np.arange(4) == step, amounts, 0).sum()
        grays = _gray(image)
        mean_gray = source.zero_padding(grays).sum() / (height * width)
        other = jnp.where(step == 1, mean_gray, jnp.where(step == 2, grays, 0))
        blended = amount * image + (1 - amount) * other
        taken = _clip(jnp.where(step == 3, _rotate_hue(image, amount), blended))
        return jnp.where((step >= 0) & (step < 4), taken, image), None

    image = source.zero_padding(x).astype(parameters.dtype) / dtypes.full_scale(x.dtype)
    image = jnp.where(jnp.isnan(image), 0, image)
    if shuffled:
        repeated = jnp.tril(order[:, None] == order, -1).any(-1)
        image, _ = jax.lax.scan(take_step, image, jnp.where(repeated, -1, order).astype("int32"))
    else:
        for step in range(4):
            image, _ = take_step(image, step)
    image = (jnp.where(gray != 0, _gray(image), image) - mean) / std
    return source.zero_padding(dtypes.narrow(image * dtypes.full_scale(dtype), dtype))


def _attributes(
    x: jax.ShapeDtypeStruct, *_: Any, layout: Layout, dtype: np.dtype, **__: Any
) -> dict[str, Any] | None:
    return {"layout": layout.attribute} if dtypes.has_kernels(x.dtype, dtype) else None


def _scratch(x: jax.ShapeDtypeStruct, *_: Any, **__: Any) -> list[jax.ShapeDtypeStruct]:
    """The partial sums of the image's grey."""
    blocks = jax_internals.min_dim(x.shape[0] * x.shape[1] // _PIXELS_PER_BLOCK + 1, _MAX_BLOCKS)
    return [jax.ShapeDtypeStruct((_WARPS_PER_BLOCK * blocks,), np.float32)]


_jitter_op = define_primitive(
    OpSpec("adjust_color", _definition, resampled_type, _attributes, scratch=_scratch)
)
