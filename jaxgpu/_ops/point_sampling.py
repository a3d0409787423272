"""Reads an image or a volume at arbitrary points.

Positions, extents and widths are listed by array axis, so x comes last.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxgpu._batch.sample import Sample
from jaxgpu._core.series import sum_of_terms
from jaxgpu._ops import borders
from jaxgpu._ops.taps import METHODS as ALL_METHODS
from jaxgpu._ops.taps import RADII, tap_range, tap_weight, weighted

METHODS = ALL_METHODS[:4]


class _Tap(NamedTuple):
    pixel: jax.Array
    inside: jax.Array
    weight: Any


class _Axis(NamedTuple):
    """The taps of every point along one axis."""

    # The largest number of taps of any point. It is traced if the filter is widened.
    count: Any
    tap: Callable[[Any], _Tap]
    # Whether any of a point's taps reads the image.
    touches: jax.Array


def _weights(t: jax.Array, method: str) -> list[Any]:
    if method == "nearest":
        return [jnp.ones_like(t)]
    s = 1 - t
    if method == "linear":
        return [s, t]
    # Keys' kernel, factored so that whole pixels get weights of exactly 0 and 1.
    ats = (-0.5 if method == "cubic" else -0.75) * t * s
    return [ats * s, s * s * (1 + 2 * t) - ats * t, t * t * (1 + 2 * s) - ats * s, ats * t]


def _touches(first: jax.Array, last: jax.Array, extent: Any, border: str) -> jax.Array:
    return (last >= 0) & (first < extent) if border == "constant" else jnp.ones_like(first, bool)


def _fixed_width_axis(position: jax.Array, extent: Any, method: str, border: str) -> _Axis:
    shifted = position if method == "nearest" else position - 0.5
    whole = jnp.floor(shifted)
    weights = _weights(shifted - whole, method)
    first = borders.equivalent_index(whole, extent, border) - (len(weights) - 1) // 2
    return _Axis(
        len(weights),
        lambda n: _Tap(*borders.fold_index(first + n, extent, border), weights[n]),
        _touches(first, first + len(weights) - 1, extent, border),
    )


def _widened_axis(
    position: jax.Array, width: jax.Array, extent: Any, method: str, border: str
) -> _Axis:
    whole = jnp.floor(position - 0.5)
    fraction = position - 0.5 - whole
    base = borders.equivalent_index(whole, extent, border)
    first, last = tap_range(fraction, RADII[method] * width)
    # Under `trim` taps stop at the edge, except for PyTorch's cubic, which repeats the edge.
    if border == borders.TRIM and method != "cubic-pytorch":
        first, last = jnp.maximum(first, -base), jnp.minimum(last, extent - 1 - base)

    def tap(n: Any) -> _Tap:
        offset = jnp.minimum(first + n, last)
        weight = tap_weight(method, offset.astype(fraction.dtype) - fraction, width)
        weight = jnp.where(first + n <= last, weight, 0)
        return _Tap(*borders.fold_index(base + offset, extent, border), weight)

    touches = _touches(base + first, base + last, extent, border)
    return _Axis(jnp.where(touches, last - first + 1, 1).max(), tap, touches)


def sample_points(
    image: Sample,
    positions: Sequence[jax.Array],
    fill: jax.Array,
    widths: Sequence[jax.Array] | None = None,
    *,
    method: str,
    border: str,
) -> jax.Array:
    """Returns `[*points, C]` in the dtype of `fill`, which is `[C]`. `widths` widen the filter."""
    fill = jnp.broadcast_to(fill, (*positions[0].shape, *fill.shape))
    if 0 in image.pixels.shape:
        return fill
    has_source = _all([*map(jnp.isfinite, positions), *(jnp.asarray(n) > 0 for n in image.extents)])
    if border == borders.TRIM:
        pairs = zip(positions, image.extents, strict=True)
        has_source &= _all([(at >= 0) & (at < jnp.asarray(n, at.dtype)) for at, n in pairs])
    positions = [jnp.where(has_source, position, 0) for position in positions]
    if (
        widths is None
        and method.startswith("cubic")
        and (len(positions) == 3 or border == borders.TRIM)
    ):
        # Use the loop of the widened filter: `trim` needs its renormalisation, and a volume's 64
        # taps would be slow to compile unrolled.
        widths = [jnp.ones_like(position) for position in positions]
    axes = [
        _fixed_width_axis(positions[i], extent, method, border)
        if widths is None
        else _widened_axis(positions[i], widths[i], extent, method, border)
        for i, extent in enumerate(image.extents)
    ]
    has_source = _all([has_source, *(axis.touches for axis in axes)])[..., None]
    # A `fill` of NaN must not reach the derivatives of points that are nothing but `fill`.
    outside = jnp.where(has_source, fill, jnp.zeros((), fill.dtype))

    def read(taps: Sequence[_Tap]) -> jax.Array:
        pixels = image.read(*(tap.pixel for tap in taps)).astype(fill.dtype)
        return jnp.where(has_source & _all([t.inside for t in taps])[..., None], pixels, outside)

    def term(numbers: Sequence[Any]) -> list[jax.Array]:
        taps = [axis.tap(n) for axis, n in zip(axes, numbers, strict=True)]
        weight = functools.reduce(operator.mul, [tap.weight[..., None] for tap in taps])
        return [weighted(weight, read(taps)), weight]

    counts = [axis.count for axis in axes]
    if method == "nearest":
        values = read([axis.tap(0) for axis in axes])
    elif widths is None:
        terms = [term(numbers)[0] for numbers in itertools.product(*map(range, counts))]
        values = functools.reduce(operator.add, terms)
    else:
        total, weights = sum_of_terms(math.prod(counts), lambda n: term(_unravel(n, counts)))
        values = total / jnp.where(has_source, weights, 1)
    return jnp.where(has_source, values, fill)


def _unravel(number: jax.Array, bases: Sequence[jax.Array]) -> list[jax.Array]:
    """As `unravel_index`, but unclipped, so that a number past the last tap stays past it."""
    digits = []
    for base in bases[:0:-1]:
        number, digit = jnp.divmod(number, base)
        digits.append(digit)
    return [number, *digits[::-1]]


def _all(conditions: Sequence[jax.Array]) -> jax.Array:
    return functools.reduce(jnp.logical_and, conditions)
