"""Matrices that move pixels, points and boxes alike.

Every function is batched over leading axes, which broadcast, and is differentiable. Results are
`[..., 3, 3]` in 2-D and `[..., 4, 4]` in 3-D; affine `[..., 2, 3]` and `[..., 3, 4]` matrices are
accepted too. Vectors are `(x, y[, z])`, and their length chooses between 2-D and 3-D.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxgpu._core import matrices
from jaxgpu._core.arguments import ArrayLike, as_real
from jaxgpu._core.jit import broadcasting
from jaxgpu._core.matrices import Entries, assemble, product, square
from jaxgpu._core.operands import Operand, batch_shape

__all__ = [
    "apply",
    "compose",
    "from_box",
    "from_opencv",
    "from_points",
    "invert",
    "rotation",
    "scaling",
    "shear",
    "to_opencv",
    "translation",
]


def _shaped(name: str, value: ArrayLike, *shapes: tuple[int, ...]) -> Operand:
    array, rank = jnp.asarray(as_real(name, value)), len(shapes[0])
    if array.shape[max(array.ndim - rank, 0) :] not in shapes:
        accepted = " or ".join(f"[..., {', '.join(map(str, shape))}]" for shape in shapes)
        raise ValueError(f"{name} must be {accepted}; got shape {array.shape}")
    return Operand(name, array, rank)


def _matrix(name: str, value: ArrayLike) -> Operand:
    return _shaped(name, value, (2, 3), (3, 3), (3, 4), (4, 4))


def _parts(vector: Operand) -> Sequence[jax.Array]:
    return jnp.unstack(vector.array, axis=-1)


def _diagonal(values: Sequence[Any]) -> Entries:
    return [[value if i == j else 0 for j in range(len(values))] for i, value in enumerate(values)]


def _affine(linear: Entries, offset: Sequence[Any]) -> Entries:
    rows = [[*row, shift] for row, shift in zip(linear, offset, strict=True)]
    return [*rows, [0] * len(rows) + [1]]


def _about(center: ArrayLike | None, linear: Entries, *sources: Operand) -> jax.Array:
    """The matrix that applies `linear`, which came from `sources`, and leaves `center` in place."""
    if center is None:
        return assemble(_affine(linear, [0] * len(linear)))
    fixed = _shaped("center", center, (len(linear),))
    batch_shape([*sources, fixed])
    point = _parts(fixed)
    offset = [own - matrices.dot(row, point) for own, row in zip(point, linear, strict=True)]
    return assemble(_affine(linear, offset))


@broadcasting
def translation(offset: ArrayLike) -> jax.Array:
    """Moves by `offset`, `[..., 2]` or `[..., 3]`."""
    parts = _parts(_shaped("offset", offset, (2,), (3,)))
    return assemble(_affine(_diagonal([1] * len(parts)), parts))


@broadcasting
def scaling(factors: ArrayLike, *, center: ArrayLike | None = None) -> jax.Array:
    """Enlarges by `factors`, `[..., 2]` or `[..., 3]`, about `center` or else the origin."""
    given = _shaped("factors", factors, (2,), (3,))
    return _about(center, _diagonal(_parts(given)), given)


@broadcasting
def shear(slopes: ArrayLike, *, center: ArrayLike | None = None) -> jax.Array:
    """Does `x += slopes[0] * y` and `y += slopes[1] * x` at once, about `center`. 2-D only."""
    given = _shaped("slopes", slopes, (2,))
    along_x, along_y = _parts(given)
    return _about(center, [[1, along_x], [along_y, 1]], given)


def _cos_sin_of_degrees(degrees: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Takes whole quarter turns out first, so that they are exact."""
    quarters = jnp.round(degrees / 90)
    rest = jnp.deg2rad(degrees - 90 * quarters)
    cos, sin = jnp.cos(rest), jnp.sin(rest)
    odd, opposite = quarters % 2 == 1, quarters % 4 >= 2
    cos, sin = jnp.where(odd, -sin, cos), jnp.where(odd, cos, sin)
    return jnp.where(opposite, -cos, cos), jnp.where(opposite, -sin, sin)


@broadcasting
def rotation(
    *,
    degrees: ArrayLike | None = None,
    radians: ArrayLike | None = None,
    center: ArrayLike | None = None,
    axis: ArrayLike | None = None,
) -> jax.Array:
    """Turns counter-clockwise on screen, where y points down, about `center` or else the origin.

    Args:
        degrees: The angle. Multiples of 90 are exact.
        radians: The angle, if `degrees` is not given.
        center: `[..., 2]`, or `[..., 3]` with `axis`.
        axis: `[..., 3]` of any length but 0, to rotate in 3-D. The turn is counter-clockwise as
            seen looking along it, so `(0, 0, 1)` turns each slice as in 2-D.
    """
    if degrees is not None and radians is None:
        angle = _shaped("degrees", degrees, ())
        cos, sin = _cos_sin_of_degrees(angle.array)
    elif radians is not None and degrees is None:
        angle = _shaped("radians", radians, ())
        cos, sin = jnp.cos(angle.array), jnp.sin(angle.array)
    else:
        raise ValueError("rotation needs exactly one of degrees and radians")
    if axis is None:
        return _about(center, [[cos, sin], [-sin, cos]], angle)

    direction = _shaped("axis", axis, (3,))
    batch_shape([angle, direction])
    length = jnp.sqrt((direction.array**2).sum(-1))
    x, y, z = unit = [matrices.divide(part, length) for part in _parts(direction)]
    turn = [[cos, z * sin, -y * sin], [-z * sin, cos, x * sin], [y * sin, -x * sin, cos]]
    linear = [[turn[i][j] + unit[i] * unit[j] * (1 - cos) for j in range(3)] for i in range(3)]
    return _about(center, linear, angle, direction)


@broadcasting
def from_box(box: ArrayLike, size: ArrayLike) -> jax.Array:
    """Maps `box`, `(x0, y0, x1, y1)`, onto an image of `size`, `(h, w)`.

    In 3-D they are `(x0, y0, z0, x1, y1, z1)` and `(d, h, w)`.
    """
    corners = _shaped("box", box, (4,), (6,))
    ndim = corners.array.shape[-1] // 2
    sides = _shaped("size", size, (ndim,))
    batch_shape([corners, sides])
    low, high = _parts(corners)[:ndim], _parts(corners)[ndim:]
    scales = [
        matrices.divide(n, b - a) for n, a, b in zip(_parts(sides)[::-1], low, high, strict=True)
    ]
    return assemble(_affine(_diagonal(scales), [-a * k for a, k in zip(low, scales, strict=True)]))


def _from_unit_frame(points: jax.Array) -> jax.Array:
    """Maps (0, 0), (1, 0), (0, 1) and, if there is a fourth, (1, 1) onto `points`."""
    origin, *others = (jnp.unstack(point, axis=-1) for point in jnp.unstack(points, axis=-2))
    # Working from the first point keeps the precision of small figures far from the origin.
    (ax, ay), (bx, by), *last = ([x - origin[0], y - origin[1]] for x, y in others)
    frame = assemble([[ax, bx, 0], [ay, by, 0], [0, 0, 1]])
    if last:
        # The fourth point is at (u, v) in the frame of the other three.
        ((x, y),), area = last, ax * by - ay * bx
        u, v = (x * by - y * bx) / area, (ax * y - ay * x) / area
        p, q = u / (u + v - 1), v / (u + v - 1)
        frame = assemble([[ax * p, bx * q, 0], [ay * p, by * q, 0], [p - 1, q - 1, 1]])
    return frame


@broadcasting
def from_points(src: ArrayLike, dst: ArrayLike) -> jax.Array:
    """Maps the points `src` onto `dst`: `[..., 3, 2]` affinely, `[..., 4, 2]` in perspective.

    Three source points in a line give NaN, which `warp` answers with `fill`.
    """
    source = _shaped("src", src, (3, 2), (4, 2))
    target = _shaped("dst", dst, source.array.shape[-2:])
    batch_shape([source, target])
    return compose(
        translation(-source.array[..., 0, :]),
        matrices.inverse(_from_unit_frame(source.array)),
        _from_unit_frame(target.array),
        translation(target.array[..., 0, :]),
    )


@broadcasting
def compose(first: ArrayLike, *others: ArrayLike) -> jax.Array:
    """The matrix that applies `first`, and then each of the `others` in turn.

    Example:
        >>> t = jg.transforms
        >>> t.apply(t.compose(t.translation([10, 0]), t.scaling([2, 2])), [[1, 1]]).tolist()
        [[22.0, 2.0]]
    """
    steps = [_matrix(f"matrix {i}", matrix) for i, matrix in enumerate((first, *others))]
    if len({step.array.shape[-1] for step in steps}) > 1:
        shapes = ", ".join(str(step.array.shape) for step in steps)
        raise ValueError(f"matrices must be all 2-D or all 3-D; got shapes {shapes}")
    batch_shape(steps)
    return functools.reduce(product, [square(step.array) for step in steps[::-1]])


@broadcasting
def invert(matrix: ArrayLike) -> jax.Array:
    """The inverse. It is all NaN where `matrix` is singular to working precision."""
    return matrices.inverse(square(_matrix("matrix", matrix).array))


@broadcasting
def apply(matrix: ArrayLike, points: ArrayLike) -> jax.Array:
    """Moves `points`, `[..., N, 2]` or `[..., N, 3]`, whose `...` broadcasts with `matrix`."""
    given = _matrix("matrix", matrix)
    ndim = given.array.shape[-1] - 1
    cloud = Operand("points", jnp.asarray(as_real("points", points)), 2)
    if cloud.array.ndim < 2 or cloud.array.shape[-1] != ndim:
        raise ValueError(f"points must be [..., N, {ndim}]; got shape {cloud.array.shape}")
    batch_shape([given, cloud])
    columns = square(given.array).mT
    moved = product(cloud.array, columns[..., :-1, :]) + columns[..., -1:, :]
    return matrices.divide(moved[..., :-1], moved[..., -1:])


def _move_origin(matrix: ArrayLike, by: float) -> jax.Array:
    given = _matrix("matrix", matrix).array
    ndim = given.shape[-1] - 1
    return compose(translation([-by] * ndim), given, translation([by] * ndim))


@broadcasting
def from_opencv(matrix: ArrayLike) -> jax.Array:
    """Converts a matrix whose origin is the centre of the first pixel, as OpenCV's is."""
    return _move_origin(matrix, 0.5)


@broadcasting
def to_opencv(matrix: ArrayLike) -> jax.Array:
    """Converts to a matrix whose origin is the centre of the first pixel, as OpenCV's is."""
    return _move_origin(matrix, -0.5)
