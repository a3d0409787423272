"""Random colours, and the parameters of the ops that follow `apply`."""

import dataclasses
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._augment import draws
from jaxgpu._augment.apply import Color
from jaxgpu._augment.draws import Bounds, as_bounds, between, happens, uniforms, whole_number
from jaxgpu._augment.eager import compiled
from jaxgpu._core import arguments
from jaxgpu._core.arguments import ArrayLike

_ORDERS = np.array(list(itertools.permutations(range(4))), "int32")


@compiled
def color_jitter(
    key: jax.Array,
    shape: tuple[int, ...],
    *,
    brightness: Bounds = 0,
    contrast: Bounds = 0,
    saturation: Bounds = 0,
    hue: Bounds = 0,
    shuffle: bool = True,
    p: ArrayLike = 1,
) -> Color:
    """Draws a `Color` for each sample of `shape`, as torchvision's `ColorJitter` does.

    Args:
        brightness: Bounds on the factor, or one number to go either way from 1 by.
        contrast: Likewise.
        saturation: Likewise.
        hue: Bounds in turns, or one number to go either way from 0 by.
        shuffle: Whether each sample takes the four in a random order.
        p: The probability of all this together.
    """
    *uniform, turn, order, chance = uniforms(key, shape, *[1] * 6)
    taken = happens(chance, p)
    named = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
    factors = {
        name: jnp.where(taken, between(draw, as_bounds(name, bounds, around=1, least=0)), 1)
        for (name, bounds), draw in zip(named.items(), uniform, strict=True)
    }
    index = whole_number(order, len(_ORDERS) - 1).astype("int32")
    return Color(
        **factors,
        hue=jnp.where(taken, between(turn, as_bounds("hue", hue, around=0)), 0),
        order=jnp.asarray(_ORDERS)[index] if arguments.as_static_bool("shuffle", shuffle) else None,
        gray=jnp.zeros_like(taken),
    )


@compiled
def grayscale(key: jax.Array, color: Color | tuple[int, ...], *, p: ArrayLike) -> Color:
    """Ends a `Color`, or the identity of a shape, in grey with probability `p`."""
    shape = color.shape if isinstance(color, Color) else color
    color = color if isinstance(color, Color) else Color()
    return dataclasses.replace(color, gray=happens(uniforms(key, shape, 1)[0], p) | color.gray)


@compiled
def blur(
    key: jax.Array, shape: tuple[int, ...], *, sigma: Bounds = (0.1, 2), p: ArrayLike = 1
) -> jax.Array:
    """Sigmas for `gaussian_blur`: within the bounds with probability `p`, and else 0."""
    uniform, chance = uniforms(key, shape, 1, 1)
    return jnp.where(happens(chance, p), between(uniform, as_bounds("sigma", sigma, least=0)), 0)


@compiled
def solarize(
    key: jax.Array, shape: tuple[int, ...], threshold: ArrayLike, *, p: ArrayLike
) -> jax.Array:
    """Thresholds for `solarize`: `threshold` with probability `p`, and else infinity."""
    taken = happens(uniforms(key, shape, 1)[0], p)
    return jnp.where(taken, arguments.as_real("threshold", threshold), jnp.inf)


@compiled
def erasing(
    key: jax.Array,
    shape: tuple[int, ...],
    size: Any,
    *,
    scale: Bounds = (0.02, 0.33),
    ratio: Bounds = (0.3, 3.3),
    p: ArrayLike,
) -> jax.Array:
    """Boxes for `erase`, as torchvision's `RandomErasing` draws them. Those not taken are empty.

    Args:
        size: The images' `(h, w)`, or `[..., 2]` of them.
        scale: Bounds on the box's share of the area.
        ratio: Bounds on its height over its width.
        p: The probability of a box.
    """
    sides = jnp.asarray(arguments.as_real("size", size))
    if sides.shape[-1:] != (2,):
        raise ValueError(f"size must be (h, w) or [..., 2]; got shape {sides.shape}")
    low, high = draws.positive_bounds("ratio", ratio)
    box, found, chance = draws.first_fitting_box(
        key, shape, sides[..., ::-1], scale, (1 / high, 1 / low), margin=1
    )
    return jnp.where((found & happens(chance, p))[..., None], box, 0)
