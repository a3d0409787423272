"""Where a matrix takes the centres of a result's pixels."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp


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
