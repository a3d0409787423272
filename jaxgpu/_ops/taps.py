"""The taps and weights of a filter along one axis.

At a kink, derivatives are those for a centre that moves on to higher coordinates.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._core import arguments, matrices
from jaxgpu._core.jit import broadcasting
from jaxgpu._core.rounding import computed_once
from jaxgpu._ops import borders

# Exported modules store a method's index in this list.
METHODS = ("nearest", "linear", "cubic", "cubic-pytorch", "lanczos3", "lanczos5", "area")
RADII = {"linear": 1, "cubic": 2, "cubic-pytorch": 2, "lanczos3": 3, "lanczos5": 5}

# A box that reaches beyond this has no source, which keeps every index within 32 bits.
_MAX_BOX_COORDINATE = 2**26
_NARROWEST_AREA = 2**-12


class Filter(NamedTuple):
    """Which source pixels each output along one axis reads, and with what weights."""

    # The largest number of taps of any live output. It is traced.
    max_taps: jax.Array
    # Takes `[N, 1]` tap numbers. Returns three `[N, outputs]` arrays: the source pixels, their
    # weights, and whether each tap reads its pixel rather than adds 0.
    tap: Callable[[Any], tuple[jax.Array, jax.Array, jax.Array]]
    # For each output, whether it has a source. The others are `fill`.
    live: jax.Array
    # Takes the length of the source's axis, padding included. Flags the pixels that taps read.
    covers: Callable[[int], jax.Array]


class Span(NamedTuple):
    """One axis of a box, with whole and fractional parts apart so that whole boxes are exact."""

    start: jax.Array
    start_fraction: jax.Array
    length: jax.Array
    length_fraction: jax.Array

    @classmethod
    def between(cls, ends: jax.Array) -> "Span":
        ends = computed_once(ends)
        ends = jnp.where((abs(ends) <= _MAX_BOX_COORDINATE).all(), ends, -1)
        (start, end), fractions = jnp.floor(ends).astype("int32"), ends - jnp.floor(ends)
        return cls(start, fractions[0], end - start, fractions[1] - fractions[0])

    def centres(self, count: int, from_pixel_centres: bool) -> tuple[jax.Array, jax.Array]:
        """The centres of `count` outputs, as whole pixels and fractions in 0..1."""
        dtype = self.start_fraction.dtype
        odd, period = 2 * jnp.arange(count, dtype="int32") + 1, 2 * count
        along = odd.astype(dtype) / period
        # `odd * length` may overflow int32. A float estimate of the quotient leaves a remainder
        # that is small, and so is exact in wrapping arithmetic.
        estimate = jnp.floor(along * self.length.astype(dtype)).astype("int32")
        shift = count if from_pixel_centres else 0
        carry, remainder = jnp.divmod(odd * self.length - shift - estimate * period, period)
        rest = computed_once(
            remainder.astype(dtype) / period + (self.start_fraction + along * self.length_fraction)
        )
        whole = self.start + estimate + carry + jnp.floor(rest).astype("int32")
        return whole, rest - jnp.floor(rest)


def canonical_filter(method: str, antialias: Any) -> tuple[str, bool]:
    """`nearest` ignores antialiasing, and antialiased `cubic-pytorch` is `cubic`, as in PyTorch."""
    antialias = arguments.as_static_bool("antialias", antialias) and method != "nearest"
    return "cubic" if method == "cubic-pytorch" and antialias else method, antialias


def overshoots(method: str) -> bool:
    """Whether the filter has negative weights, and so can go beyond the range of its pixels."""
    return RADII.get(method, 1) > 1


def _sin_pi(x: jax.Array) -> jax.Array:
    """sin(pi * x), exactly 0 at whole numbers."""
    whole = jnp.round(x)
    return jnp.sin(np.pi * (x - whole)) * (1 - 2 * (whole % 2))


def weighted(weight: jax.Array, value: jax.Array) -> jax.Array:
    """`weight * value`, but 0 for a zero weight on a NaN. A finite value keeps its derivative."""
    return weight * jnp.where((weight == 0) & ~jnp.isfinite(value), 0, value)


def tap_range(fraction: jax.Array, support: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The first and last pixel within `support` of a centre, counted from the pixel before it."""
    first, last = (jnp.floor(fraction + end).astype("int32") for end in (-support, support))
    return first + 1, last


def tap_weight(method: str, distance: jax.Array, width: jax.Array) -> jax.Array:
    """The weight, not normalised, of a tap within the support of a filter widened by `width`."""
    if method == "area":
        low, high, half = distance - 0.5, distance + 0.5, width / 2
        return jnp.where(high <= half, high, half) - jnp.where(low > -half, low, -half)
    x = jnp.where(distance > 0, distance, -distance) / width
    if method == "linear":
        return 1 - x
    if method.startswith("cubic"):
        a = -0.5 if method == "cubic" else -0.75
        return (x - 1) * jnp.where(x < 1, ((a + 2) * x - 1) * x - 1, a * (x - 2) ** 2)
    radius, safe = RADII[method], jnp.maximum(x, 1e-3)
    lobes = radius * _sin_pi(safe) * _sin_pi(safe / radius) / (np.pi * safe) ** 2
    return jnp.where(x < 1e-3, 1, lobes)


def box_filter(span: Span, count: int, extent: Any, method: str, antialias: bool) -> Filter:
    """Spreads `count` outputs evenly over `span`, on an axis of `extent` pixels."""
    whole, fraction = span.centres(count, from_pixel_centres=True)
    length = abs(span.length.astype(fraction.dtype) + span.length_fraction)
    scale = matrices.divide(length, jnp.asarray(count).astype(length.dtype))
    if method == "area":
        width = jnp.where(scale > _NARROWEST_AREA, scale, _NARROWEST_AREA)
        support = (width + 1) / 2
    else:
        width = jnp.where(antialias & (length > count), scale, 1)
        support = RADII[method] * width

    centre = whole + (fraction >= 0.5).astype("int32")
    live = (centre >= 0) & (centre < extent)
    first, last = (whole + end for end in tap_range(fraction, support))
    # PyTorch's cubic repeats the edge. The others stop at it, and are renormalised.
    if method != "cubic-pytorch":
        first, last = jnp.maximum(first, 0), jnp.minimum(last, extent - 1)

    @broadcasting
    def tap(n: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
        index = jnp.minimum(first + n, last)
        counts = live & (first + n <= last)
        distance = jnp.where(counts, (index - whole).astype(fraction.dtype) - fraction, 0)
        weight = jnp.where(counts, tap_weight(method, distance, width), 0)
        return borders.fold_index(index, extent, "edge")[0], weight, counts

    @broadcasting
    def covers(side: int) -> jax.Array:
        start, end = (borders.fold_index(each, extent, "edge")[0] for each in (first, last))
        steps = jnp.zeros(side + 1, "int32").at[jnp.stack([start, end + 1])]
        return steps.add(live.astype("int32") * np.array([[1], [-1]], "int32")).cumsum()[:-1] > 0

    return Filter(jnp.where(live, last - first + 1, 0).max(), tap, live, covers)


def gaussian_filter(sigma: jax.Array, count: int, extent: Any, radius: int, border: str) -> Filter:
    # A sigma of 0.125 has one tap, so this makes 0, negative and NaN sigmas the identity.
    sigma = jnp.where(sigma > 0.125, sigma, 0.125)
    # Beyond this many sigmas, weights are below the resolution of their sum.
    sigmas = 6 if sigma.dtype == "float32" else 9
    reach = jnp.where(sigma > 0.125, jnp.minimum(sigmas * sigma, radius), 0).astype("int32")
    outputs = jnp.arange(count, dtype="int32")
    live = outputs < extent

    @broadcasting
    def tap(n: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
        weight = jnp.where(
            n <= 2 * reach, jnp.exp(-0.5 * ((n - reach).astype(sigma.dtype) / sigma) ** 2), 0
        )
        pixel, inside = borders.fold_index(outputs + (n - reach), extent, border)
        return pixel, jnp.broadcast_to(weight, pixel.shape), live & inside & (n <= 2 * reach)

    return Filter(2 * reach + 1, tap, live, lambda _: live)
