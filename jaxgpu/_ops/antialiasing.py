"""How an antialiased warp widens its filter at each point, and which of its taps it reads.

The filter always has its full width. Reading every tap takes time in proportion to the image as
long as the filters tile it. They do not far outside the image, where a border repeats it without
end, nor under a map that squashes the image almost to a line. There, evenly spaced taps stand for
the rest, so that no matrix can take unbounded time.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxgpu._core import matrices
from jaxgpu._core.rounding import computed_once
from jaxgpu._ops.borders import TRIM

# Four times the longest side of an image. It keeps the offsets of taps within 32 bits.
_MAX_WIDTH = 2**24
# The widest filter of which every tap is read, where the filters do not tile the image.
_SPARSE_WIDTH = 16
# Where they do, that width is the image's extent, within these bounds. The upper one, by the number
# of dimensions, keeps a point's taps countable in 32 bits.
_MIN_DENSE_WIDTH, _MAX_DENSE_WIDTH = 64, {2: 2**13, 3: 2**8}
# Filters follow the source's axes, so those of a sheared map overlap. They tile the image if each
# covers at most this many times the area of its pixel.
_MAX_OVERLAP = 16


class Widening(NamedTuple):
    """The filter of each point along one axis."""

    # The factor by which it is stretched.
    width: jax.Array
    # The distance, in pixels, between the taps that are read.
    stride: jax.Array


def widenings(
    matrix: jax.Array, points: Sequence[jax.Array], w: Any, extents: Sequence[Any], border: str
) -> list[Widening]:
    """`points` and `w` are from `source_points`. They, `extents` and the result have x first."""
    matrix = matrices.square(jnp.where(jnp.isfinite(matrix), matrix, 0))
    points = [jnp.where(jnp.isfinite(point), point, 0) for point in points]
    extents = [jnp.asarray(extent).astype(matrix.dtype) for extent in extents]
    jacobian = [
        [
            jnp.clip((own - point * of_w) / w, -_MAX_WIDTH, _MAX_WIDTH)
            for own, of_w in zip(row[:-1], matrix[-1, :-1], strict=True)
        ]
        for row, point in zip(matrix[:-1], points, strict=True)
    ]
    squares = [matrices.dot(row, row) for row in jacobian]
    covered = functools.reduce(operator.mul, map(jnp.sqrt, squares))
    tiles = covered <= _MAX_OVERLAP * abs(matrices.determinant_of(jacobian))
    for point, extent in zip(points, extents, strict=True):
        tiles &= (point >= -extent) & (point <= 2 * extent)

    results = []
    for width, extent in zip(map(_width, squares), extents, strict=True):
        dense_width = jnp.clip(extent, _MIN_DENSE_WIDTH, _MAX_DENSE_WIDTH[len(points)])
        # Under `trim`, taps stop at the image's edge.
        spanned = jnp.minimum(width, extent) if border == TRIM else width
        excess = computed_once(spanned / jnp.where(tiles, dense_width, _SPARSE_WIDTH))
        # Strides of 1, 3, 5, 9, 17 and so on seldom depend on rounding, and being odd do not lock
        # on to a checkerboard. The factor keeps round widths away from the steps between them.
        bits = 32 - jax.lax.clz((0.98 * excess).astype("int32"))
        results.append(Widening(width, 1 << bits | 1))
    return results


def _width(squared: jax.Array) -> jax.Array:
    """How far a source coordinate moves from a pixel to the next, at least 1, from its square."""
    # The margin keeps the rounding of a rotation from counting as a shrink.
    widened = (squared > 1 + 2**-16) & (squared < float(_MAX_WIDTH**2))
    limit = jnp.where(squared < 2, 1, float(_MAX_WIDTH**2)).astype(squared.dtype)
    return jnp.sqrt(jnp.where(widened, squared, limit))
