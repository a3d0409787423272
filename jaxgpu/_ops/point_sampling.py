"""Reads an image at arbitrary points."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxgpu._core.sources import Sample
from jaxgpu._ops import borders

# Exported modules store a method's place in this list.
METHODS = ("nearest", "linear", "cubic", "cubic-pytorch")


class _Tap(NamedTuple):
    pixel: jax.Array
    inside: jax.Array
    weight: Any


def _weights(t: jax.Array, method: str) -> list[Any]:
    if method == "nearest":
        return [jnp.ones_like(t)]
    s = 1 - t
    if method == "linear":
        return [s, t]
    # Keys' kernel, factored so that whole pixels get weights of exactly 0 and 1.
    ats = (-0.5 if method == "cubic" else -0.75) * t * s
    return [ats * s, s * s * (1 + 2 * t) - ats * t, t * t * (1 + 2 * s) - ats * s, ats * t]


def _taps(position: jax.Array, extent: Any, method: str, border: str) -> list[_Tap]:
    shifted = position if method == "nearest" else position - 0.5
    whole = jnp.floor(shifted)
    weights = _weights(shifted - whole, method)
    first = borders.equivalent_index(whole, extent, border) - (len(weights) - 1) // 2
    return [
        _Tap(*borders.fold_index(first + offset, extent, border), weight)
        for offset, weight in enumerate(weights)
    ]


def sample_points(
    image: Sample,
    positions: Sequence[jax.Array],
    fill: jax.Array,
    *,
    method: str,
    border: str,
) -> jax.Array:
    """Returns `[*points, C]` in the dtype of `fill`, which is `[C]`.

    `positions` are the rows and then the columns.
    """
    fill = jnp.broadcast_to(fill, (*positions[0].shape, *fill.shape))
    if 0 in image.pixels.shape:
        return fill
    has_source = _all([*map(jnp.isfinite, positions), *(jnp.asarray(n) > 0 for n in image.extents)])
    axes = [
        _taps(jnp.where(has_source, position, 0), extent, method, border)
        for position, extent in zip(positions, image.extents, strict=True)
    ]

    def read(taps: Sequence[_Tap]) -> jax.Array:
        pixels = image.read(*(tap.pixel for tap in taps))
        inside = _all([has_source, *(tap.inside for tap in taps)])
        return jnp.where(inside[..., None], pixels.astype(fill.dtype), fill)

    if method == "nearest":
        return read([taps[0] for taps in axes])

    total = jnp.zeros_like(fill)
    for taps in itertools.product(*axes):
        value, weight = (
            read(taps),
            functools.reduce(operator.mul, [tap.weight[..., None] for tap in taps]),
        )
        # A tap of zero weight must not spread a NaN, but a finite one counts in the derivative.
        total += weight * jnp.where((weight == 0) & ~jnp.isfinite(value), 0, value)
    touches = [functools.reduce(jnp.logical_or, [tap.inside for tap in taps]) for taps in axes]
    return jnp.where(_all([has_source, *touches])[..., None], total, fill)


def _all(conditions: Sequence[jax.Array]) -> jax.Array:
    return functools.reduce(jnp.logical_and, conditions)
