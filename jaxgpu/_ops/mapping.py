"""Where a matrix takes the centres of a result's pixels, and how much it shrinks there."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxgpu._core import matrices

_MAX_SHRINK = 16


def source_points(matrix: jax.Array, size: Sequence[int]) -> tuple[list[jax.Array], Any]:
    """The x, y[, z] that each pixel's centre maps to, NaN where there is none, and their w."""
    axes = range(len(size))[::-1]
    x, *others = (jax.lax.broadcasted_iota(matrix.dtype, size, axis) + 0.5 for axis in axes)
    mapped = [sum(map(jnp.multiply, row[1:-1], others), row[0] * x + row[-1]) for row in matrix]
    if len(mapped) == len(size):
        return mapped, 1
    *mapped, w = mapped
    # Masking before the division keeps infinities and NaNs out of its derivatives.
    defined = jnp.isfinite(w) & jnp.isfinite(jnp.stack([each / w for each in mapped])).all(0)
    w = jnp.where(defined, w, 1)
    return [jnp.where(defined, jnp.where(defined, each, 0) / w, jnp.nan) for each in mapped], w


def shrink_factors(matrix: jax.Array, points: Sequence[jax.Array], w: Any) -> list[jax.Array]:
    """How far each source coordinate moves from a pixel to the next, at least 1."""
    matrix = matrices.square(jnp.where(jnp.isfinite(matrix), matrix, 0))
    factors = []
    for row, point in zip(matrix[:-1], points, strict=True):
        point = jnp.where(jnp.isfinite(point), point, 0)
        steps = ((own - point * of_w) / w for own, of_w in zip(row[:-1], matrix[-1], strict=False))
        squared = sum(jnp.clip(step, -_MAX_SHRINK, _MAX_SHRINK) ** 2 for step in steps)
        # The margin keeps the rounding of a rotation from counting as a shrink.
        widened = (squared > 1 + 2**-16) & (squared < _MAX_SHRINK**2)
        limit = jnp.where(squared < 2, 1, _MAX_SHRINK**2).astype(point.dtype)
        factors.append(jnp.sqrt(jnp.where(widened, squared, limit)))
    return factors
