"""What the samplers share."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._augment import keys
from jaxgpu._core import arguments

# A pair of bounds, or where the sampler says so, one number to go either way by.
Bounds = float | Sequence[float]

_TRIES = 10


def uniforms(key: jax.Array, shape: Any, *counts: int) -> list[jax.Array]:
    """For each count, `[*shape, count]` draws in 0..1, or `shape` for 1.

    Drawn at once, they cost XLA one kernel.
    """
    leading = (shape,) if isinstance(shape, int | np.integer) else tuple(shape)
    if any(isinstance(n, int | np.integer) and n < 0 for n in leading):
        raise ValueError(f"shape must have no negative extent; got {shape}")
    drawn = keys.uniform(key, (*leading, sum(counts)))
    parts = jax.lax.split(drawn, counts, axis=len(leading))
    return [part[..., 0] if part.shape[-1] == 1 else part for part in parts]


def happens(uniform: jax.Array, p: Any) -> jax.Array:
    chance = arguments.as_real("p", p)
    if not isinstance(chance, jax.Array) and not np.all((chance >= 0) & (chance <= 1)):
        raise ValueError(f"p must be a probability, from 0 to 1; got {p}")
    return uniform < chance


def as_bounds(
    name: str, value: Any, around: float | None = None, least: float = -math.inf
) -> tuple[float, float]:
    """Checks a pair. With `around`, one number stands for that much either way, down to `least`."""
    wanted = "(low, high)" if around is None else "a non-negative number or (low, high)"
    message = f"{name} must be {wanted}, finite and not traced; got {value!r:.80}"
    try:
        bounds = np.asarray(value, "float64")
    except (TypeError, ValueError):
        raise TypeError(message) from None
    if bounds.shape == () and around is not None:
        bounds = np.array([max(around - bounds, least), around + bounds])
    if bounds.shape != (2,) or not np.isfinite(bounds).all() or bounds[0] > bounds[1]:
        raise ValueError(message)
    if bounds[0] < least:
        raise ValueError(f"{name} must be at least {least:g}; got {value}")
    return float(bounds[0]), float(bounds[1])


def between(uniform: jax.Array, bounds: Sequence[Any]) -> jax.Array:
    return bounds[0] + uniform * (bounds[1] - bounds[0])


def whole_number(uniform: jax.Array, last: Any) -> jax.Array:
    """From 0 to `last`, which may be negative, each as likely. It is a float."""
    return jnp.sign(last) * jnp.minimum(jnp.floor(uniform * (abs(last) + 1)), abs(last))


def positive_bounds(name: str, value: Any) -> tuple[float, float]:
    return as_bounds(name, value, least=np.finfo("float32").tiny.item())


def first_fitting_box(
    key: jax.Array, shape: Any, extents: Any, scale: Any, ratios: tuple[float, float], margin: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """torchvision's ten tries at a box of whole pixels, `margin` smaller than the frame at least.

    Returns the box, whether any try fitted, and a spare uniform draw.
    """
    of_area, of_aspect, of_corner, spare = uniforms(key, shape, _TRIES, _TRIES, 2, 1)
    width, height = extents[..., :1], extents[..., 1:]
    area = width * height * between(of_area, as_bounds("scale", scale, least=0))
    aspect = jnp.exp(between(of_aspect, np.log(ratios).tolist()))
    w, h = jnp.round(jnp.sqrt(area * aspect)), jnp.round(jnp.sqrt(area / aspect))
    fits = (w > 0) & (h > 0) & (w <= width - margin) & (h <= height - margin)
    first = np.arange(_TRIES) == fits.argmax(-1, keepdims=True)
    sides = jnp.stack([(w * first).sum(-1), (h * first).sum(-1)], -1)
    corner = whole_number(of_corner, extents - sides)
    return jnp.concatenate([corner, corner + sides], -1), fits.any(-1), spare
