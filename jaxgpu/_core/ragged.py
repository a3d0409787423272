"""Sums whose number of terms differs from item to item, in time that follows their total."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxgpu._core.computations import Arrays
from jaxgpu._core.series import sum_of_terms

# Spare lanes, so that even a few long sums are cut into short ones.
_SPARE_LANES = 256


def sum_ragged(counts: jax.Array, terms_of: Callable[[jax.Array], Callable[..., Arrays]]) -> Arrays:
    """Adds up `counts[i]` terms for each item `i`.

    One loop over all items would run to the largest count. Instead, the terms are dealt out to
    lanes, a few more than there are items, and a long sum takes several lanes.

    Args:
        counts: int32 `[items]`.
        terms_of: Takes the item of each lane, and returns a function. That takes each lane's term
            number, and whether the item has such a term. It returns float arrays `[lanes, ...]`,
            which are zero for the lanes that have none.
    """
    (items,) = counts.shape
    spare = items // 4 + _SPARE_LANES
    # Each item wastes less than one lane, so at this length the lanes suffice. The margin allows
    # for the rounding of the sum, which may not fit an int32.
    enough = jnp.minimum(counts.astype("float32").sum() * 1.01 / spare, 2**30).astype("int32") + 1
    length = jnp.clip(counts.max(initial=0), 1, enough)
    lanes = (counts + length - 1) // length
    first_lane = jnp.cumsum(lanes, dtype="int32") - lanes
    # The lanes that are left over go to the last item, beyond its terms.
    starts = jnp.zeros(items + spare, "int32").at[first_lane].add(1, mode="drop")
    item = jnp.cumsum(starts, dtype="int32") - 1
    rank = jnp.minimum(jnp.arange(items + spare, dtype="int32") - first_lane[item], lanes[item])
    term, count = terms_of(item), counts[item]

    def step(n: jax.Array) -> Arrays:
        number = rank * length + n
        return term(number, (n < length) & (number < count))

    sums = sum_of_terms(length, step)
    return [jax.ops.segment_sum(each, item, items, indices_are_sorted=True) for each in sums]
