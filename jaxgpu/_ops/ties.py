"""Makes `nearest` independent of rounding, where a point lies exactly between two pixels."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxgpu._core import matrices

# How far rounding moves the coordinates of a chain of steps, as a share of their size: a few units
# in the last place of float32. The limit, in pixels, matters only to sides beyond 250,000.
_RELATIVE_ERROR, _LARGEST_ERROR = 2**-22, 2**-4


def rounding_error(reach: jax.Array) -> jax.Array:
    """How far a computed coordinate may be off, if its terms add up to `reach` in magnitude."""
    return jax.lax.stop_gradient(jnp.minimum(_RELATIVE_ERROR * reach, _LARGEST_ERROR))


def source_reach(backward: jax.Array, extents: Any) -> jax.Array:
    """The magnitude of the terms of each source coordinate, over a frame of `extents`.

    `backward` is square. `extents` and the result are `[..., 2]` or `[..., 3]`, with x first.
    """
    *columns, constant = jnp.unstack(abs(backward), axis=-1)
    sides = [side[..., None] for side in jnp.unstack(jnp.asarray(extents), axis=-1)]
    terms = matrices.dot(columns, sides) + constant
    return terms[..., :-1] / terms[..., -1:]


def break_ties(backward: jax.Array, extents: Any) -> jax.Array:
    """Moves source points on by their rounding error.

    `nearest` then takes the later pixel for a point that is between two, as `resize` does, however
    the matrix was rounded.
    """
    error = rounding_error(source_reach(backward, extents))
    by_row = jnp.pad(error, [(0, 0)] * (error.ndim - 1) + [(0, 1)])
    return backward + by_row[..., None] * backward[..., -1:, :]


def settled_box(start: jax.Array, end: jax.Array, nearest: bool) -> jax.Array:
    """The box between two computed corners, with those ends whole again that were so exactly.

    `resize` is exact for such a box. For `nearest`, other ends move on as in `break_ties`.
    """
    error = rounding_error(abs(start) + abs(end - start))
    offsets = [jax.lax.stop_gradient(jnp.round(each) - each) for each in (start, end)]
    is_whole = jnp.maximum(*map(abs, offsets)) <= 2 * error
    to_start, to_end = (jnp.where(is_whole, each, error if nearest else 0) for each in offsets)
    return jnp.concatenate([start + to_start, end + to_end], axis=-1)
