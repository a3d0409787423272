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
    shape = sources.unpack(x)[0].array.shape
    if shape[-1] not in (1, 3):
        raise ValueError(f"x must have 1 or 3 channels; got shape {shape}")
    static = order is not None, levels.result_dtype(own, mean, std, dtype)
    scalars = [
        *map(arguments.as_real, STEPS, (brightness, contrast, saturation, hue)),
        arguments.as_flags("gray", gray),
    ]
    rows = [
        np.arange(4) if order is None else _check_order(arguments.as_array("order", order)),
        *levels.mean_and_std(mean, std),
    ]
    if _are_on_host(scalars, rank=0) and _are_on_host(rows, rank=1):
        # A recipe that is made here costs an eager call no kernel.
        parts = _parts_of_recipe(np, shape[-1], *scalars, *rows)
        recipe = np.hstack([part.array for part in parts])
        return _follow_recipe(x, *static, dtypes.cast(recipe, dtypes.compute_dtype(own, static[1])))
    return _adjust_color(x, *static, *scalars, *rows)


def _are_on_host(values: list[Any], rank: int) -> bool:
    return all(isinstance(value, np.ndarray) and value.ndim <= rank for value in values)


def _check_order(order: Any) -> Any:
    valid = order.shape[-1:] == (4,) and jnp.issubdtype(order.dtype, jnp.integer)
    if not valid or (isinstance(order, np.ndarray) and (np.sort(order) != range(4)).any()):
        raise ValueError(f"order must be [..., 4] of ints, each a permutation of 0..3; got {order}")
    return order


def _parts_of_recipe(xp: Any, channels: int, *given: Any) -> list[Operand]:
    """In the order of the kernel's `JitterRecipe`."""
    *amounts, gray, order, mean, std = given
    return [
        *(
            Operand(name, xp.where(xp.isfinite(amount), amount, no_change), 0)
            for name, amount, no_change in zip(STEPS, amounts, _NO_CHANGE, strict=True)
        ),
        Operand("order", order, 1),
        Operand("gray", gray, 0),
        arguments.per_channel("mean", mean, channels),
        arguments.per_channel("std", std, channels),
    ]


@op_body(static_argnums=(1, 2))
@matrices.broadcasting
def _adjust_color(x: jax.Array | Padded, shuffled: bool, dtype: np.dtype, *given: jax.Array) -> Any:
    pixels, _ = sources.unpack(x)
    parts = _parts_of_recipe(jnp, pixels.array.shape[-1], *given)
    batch_shape([pixels, *parts])
    # As one operand, they cost XLA one kernel.
    entries = [
        entry.astype(dtypes.compute_dtype(pixels.array.dtype, dtype))
        for part in parts
        for entry in (jnp.unstack(part.array, axis=-1) if part.rank else [part.array])
    ]
    return _follow_recipe(x, shuffled, dtype, matrices.assemble([entries])[..., 0, :])


@op_body(static_argnums=(1, 2))
def _follow_recipe(
    x: jax.Array | Padded, shuffled: bool, dtype: np.dtype, recipe: jax.Array
) -> Any:
    pixels, sizes = sources.unpack(x)
    operands = pixels, Operand("the amounts", recipe, 1), *sizes
    return sources.like(x, _bind(*operands, shuffled=shuffled, dtype=dtype))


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
