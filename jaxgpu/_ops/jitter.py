"""Brightness, contrast, saturation and hue, by torchvision's formulas."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxgpu._core import arguments, dtypes, matrices, sources
from jaxgpu._core.arguments import ArrayLike
from jaxgpu._core.dispatch import op_body, remembered
from jaxgpu._core.kernel import Kernel
from jaxgpu._core.padded import Padded
from jaxgpu._core.primitive import Operand, batch_shape, define_primitive
from jaxgpu._ops import color_math, levels

STEPS = ("brightness", "contrast", "saturation", "hue")
_NO_CHANGE = (1, 1, 1, 0)
_GRAY_WEIGHTS = np.array([[0.2989, 0.587, 0.114]])


@remembered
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
) -> Any:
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
    """
    x = sources.as_images(x)
    own = dtypes.pixel_dtype("x's dtype", sources.dtype_of(x))
    return _adjust_color(
        x,
        None if order is None else _check_order(arguments.as_array("order", order)),
        arguments.as_flags("gray", gray),
        *levels.mean_and_std(mean, std),
        levels.result_dtype(own, mean, std, dtype),
        *map(arguments.as_real, STEPS, (brightness, contrast, saturation, hue)),
    )


def _check_order(order: Any) -> Any:
    valid = order.shape[-1:] == (4,) and jnp.issubdtype(order.dtype, jnp.integer)
    if not valid or (isinstance(order, np.ndarray) and (np.sort(order) != range(4)).any()):
        raise ValueError(f"order must be [..., 4] of ints, each a permutation of 0..3; got {order}")
    return order


@op_body(static_argnums=5)
@matrices.broadcasting
def _adjust_color(
    x: jax.Array | Padded,
    order: jax.Array | None,
    gray: jax.Array,
    mean: jax.Array,
    std: jax.Array,
    dtype: np.dtype,
    *given: jax.Array,
) -> jax.Array | Padded:
    pixels, sizes = sources.unpack(x)
    channels = pixels.array.shape[-1]
    if channels not in (1, 3):
        raise ValueError(f"x must have 1 or 3 channels; got shape {pixels.array.shape}")
    amounts = map(jnp.where, map(jnp.isfinite, given), given, _NO_CHANGE)
    parameters = [
        *(Operand(name, amount, 0) for name, amount in zip(STEPS, amounts, strict=True)),
        Operand("order", jnp.arange(4) if order is None else order, 1),
        Operand("gray", gray, 0),
        arguments.per_channel("mean", mean, channels),
        arguments.per_channel("std", std, channels),
    ]
    batch_shape([pixels, *parameters])
    # As one operand, in the layout of the kernel's `JitterRecipe`, they cost XLA one kernel.
    entries = [
        entry.astype(dtypes.compute_dtype(pixels.array.dtype, dtype))
        for each in parameters
        for entry in (jnp.unstack(each.array, axis=-1) if each.rank else [each.array])
    ]
    recipe = Operand("the amounts", matrices.assemble([entries])[..., 0, :], 1)
    return sources.like(x, _bind(pixels, recipe, *sizes, shuffled=order is not None, dtype=dtype))


def _clip(values: jax.Array) -> jax.Array:
    """Unlike `jnp.clip`, it passes the whole gradient at 0 and 1, and makes 0 of NaN."""
    return jnp.where(values >= 0, jnp.where(values <= 1, values, 1), 0)


def _gray(image: jax.Array) -> jax.Array:
    if image.shape[-1] == 1:
        return image
    return color_math.transform(_GRAY_WEIGHTS, jnp.unstack(image, axis=-1))[0][..., None]


def _turn_hue(image: jax.Array, turns: jax.Array) -> jax.Array:
    if image.shape[-1] == 1:
        return image
    hue, *others = color_math.rgb_to_hsv(jnp.unstack(image, axis=-1))
    turned = jnp.stack(color_math.hsv_to_rgb([hue + turns, *others]), axis=-1)
    # No turn changes no bit, and still has a derivative.
    unchanged = jax.lax.stop_gradient(image) + (turned - jax.lax.stop_gradient(turned))
    return jnp.where(turns == 0, unchanged, turned)


@matrices.broadcasting
def _definition(
    x: jax.Array,
    recipe: jax.Array,
    sizes: jax.Array | None = None,
    *,
    shuffled: bool,
    dtype: np.dtype,
) -> jax.Array:
    amounts, order, gray, (mean, std) = (
        recipe[:4],
        recipe[4:8],
        recipe[8],
        recipe[9:].reshape(2, -1),
    )
    height, width = (
        jnp.maximum(n, 1).astype(recipe.dtype) for n in sources.Sample(x, sizes).extents
    )

    def take_step(image: jax.Array, step: Any) -> tuple[jax.Array, None]:
        amount = jnp.where(np.arange(4) == step, amounts, 0).sum()
        grays = _gray(image)
        middle = sources.zero_padding(grays, sizes).sum() / (height * width)
        other = jnp.where(step == 1, middle, jnp.where(step == 2, grays, 0))
        blended = amount * image + (1 - amount) * other
        taken = _clip(jnp.where(step == 3, _turn_hue(image, amount), blended))
        return jnp.where((step >= 0) & (step < 4), taken, image), None

    image = sources.zero_padding(x, sizes).astype(recipe.dtype) / dtypes.full_scale(x.dtype)
    image = jnp.where(jnp.isnan(image), 0, image)
    if shuffled:
        repeated = jnp.tril(order[:, None] == order, -1).any(-1)
        image, _ = jax.lax.scan(take_step, image, jnp.where(repeated, -1, order).astype("int32"))
    else:
        for step in range(4):
            image, _ = take_step(image, step)
    image = (jnp.where(gray != 0, _gray(image), image) - mean) / std
    return sources.zero_padding(dtypes.narrow(image * dtypes.full_scale(dtype), dtype), sizes)


def _attributes(x: jax.ShapeDtypeStruct, *_: Any, dtype: np.dtype, **__: Any) -> Any:
    return {} if dtypes.has_kernels(x.dtype, dtype) else None


def _scratch(x: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    """A partial sum for each of the 4 warps of the blocks that find the mean."""
    blocks = jax.core.min_dim(x.shape[0] * x.shape[1] // 8192 + 1, 256)
    return jax.ShapeDtypeStruct((4 * blocks,), np.float32)


_bind = define_primitive(
    Kernel("adjust_color", _definition, sources.resampled_type, _attributes, scratch=_scratch)
)
