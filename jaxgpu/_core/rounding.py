"""Keeps XLA from rounding one value in two ways."""

import jax
import jax.numpy as jnp


def computed_once(x: jax.Array) -> jax.Array:
    """`x`, with the same bits for all of its consumers. An infinity becomes NaN.

    XLA copies cheap arithmetic into each fusion that uses it, and only some copies get fused
    multiply-adds. A pixel's index and its weight could then come from coordinates on opposite sides
    of a whole number, which is a whole pixel wrong.
    """
    # JAX 0.10 drops the barrier on a CPU, but there it never copies an op as costly as a remainder.
    return jax.lax.optimization_barrier(jax.lax.rem(x, jnp.full_like(x, jnp.inf)))
