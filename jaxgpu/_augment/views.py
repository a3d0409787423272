"""The part of a source that a geometry's result shows, and the points and boxes within it.

That part is worked out in the source, where a box is always a rectangle. In the result, a box that
crosses the horizon of a perspective is not the hull of its corners: it passes through infinity.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu import transforms
from jaxgpu._augment.resampling import source_box
from jaxgpu._core import matrices
from jaxgpu._ops.ties import rounding_error, source_reach

# Covers the rounding of an area, and of a share such as 0.2.
_SHARE_MARGIN = 1 - 2**-18


class View(NamedTuple):
    """The points of a box that also lie in any one of a few convex pieces.

    Every frame is widened by `margin`, so that rounding cannot put what lies on its edge outside.

    Attributes:
        window: `[..., 4]`, the box.
        planes: `[..., pieces, K, 3]`. A piece is where `a * x + b * y + c >= 0` for all of its rows
            `(a, b, c)`. None for the whole window.
        margin: `[...]`, in the source's pixels.
    """

    window: jax.Array
    planes: jax.Array | None
    margin: jax.Array

    @classmethod
    def of_source(cls, source_extents: jax.Array, backward: jax.Array, extents: jax.Array) -> View:
        """The whole source, with the margin that a chain which ends in `backward` needs."""
        reach = jnp.maximum(source_reach(backward, extents), source_extents)
        margin = 4 * rounding_error(jnp.maximum(reach[..., 0], reach[..., 1]))
        return cls(jnp.concatenate([0 * source_extents, source_extents], -1), None, margin)

    def within_upright_frame(self, backward: jax.Array, extents: jax.Array) -> View:
        """Narrows to a frame from which `backward` only scales and shifts."""
        ends, margin = source_box(backward, extents), self.margin[..., None]
        box = jnp.concatenate([jnp.minimum(*ends) - margin, jnp.maximum(*ends) + margin], -1)
        return self._replace(window=_clip_to_box(box, self.window))

    def within_frame(self, forward: jax.Array, extents: jax.Array, new_horizon: bool) -> View:
        """Narrows to a frame into which `forward` maps the source.

        A warp divides by a negative `w` as by any other, so a frame that holds the horizon shows
        both sides of it. Each matrix that may have a `new_horizon` therefore doubles the pieces.
        """
        near, w = forward[..., :2, :], forward[..., 2:, :]
        sides = jnp.concatenate(jnp.broadcast_arrays(near, extents[..., None] * w - near), -2)
        # The sign of `w` in each piece so far. The last horizon made the second half negative.
        count = 1 if self.planes is None else self.planes.shape[-3]
        total = 2 * count if new_horizon else count
        signs = np.where(2 * np.arange(total) < total, 1, -1).astype("float32")
        planes = signs[:, None, None] * sides[..., None, :, :]
        slope = jax.lax.stop_gradient(abs(planes[..., :1]) + abs(planes[..., 1:2]))
        planes += self.margin[..., None, None, None] * slope * np.array([0, 0, 1], "float32")
        if self.planes is not None:
            earlier = jnp.concatenate([self.planes] * (total // count), -3)
            leading = jnp.broadcast_shapes(earlier.shape[:-2], planes.shape[:-2])
            both = [jnp.broadcast_to(a, (*leading, *a.shape[-2:])) for a in (earlier, planes)]
            planes = jnp.concatenate(both, -2)
        return self._replace(planes=planes)

    def move_points(
        self, points: jax.Array, forward: jax.Array, extents: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """`[..., N, 2]` points in the result, and whether it shows each."""
        start, end = jnp.split(self.window[..., None, :], 2, axis=-1)
        moved = transforms.apply(forward, points)
        visible = ((points >= start) & (points <= end) & (end > start) & jnp.isfinite(moved)).all(
            -1
        )
        if self.planes is not None:
            heights = _height(points[..., None, None, :], self.planes[..., None, :, :, :])
            visible &= (heights >= 0).all(-1).any(-1)
        return jnp.where(visible[..., None], _clip(moved, 0, extents[..., None, :]), moved), visible

    def move_boxes(
        self, boxes: jax.Array, forward: jax.Array, extents: jax.Array, min_visible: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The box around what the result shows of each of `[..., N, 4]`, and whether it is kept."""
        sides = boxes[..., 2:] - boxes[..., :2]
        whole = sides[..., 0] * sides[..., 1]
        # `[..., N, pieces, vertices, 2]`.
        polygons = _corners(_clip_to_box(boxes, self.window[..., None, :]))[..., None, :, :]
        if self.planes is not None:
            polygons = _clip_polygons(polygons, self.planes[..., None, :, :, :])

        # A box that only touches a frame leaves a sliver, about as wide as the margin.
        areas, span = _area(polygons), (polygons.max(-2) - polygons.min(-2)).sum(-1)
        sliver = 2 * self.margin[..., None, None] * span
        shown = areas > jnp.minimum(sliver, whole[..., None] / 2)
        seen = jnp.where(shown, areas, 0).sum(-1)

        # Pieces that are not shown may lie on the horizon, where a division would spoil gradients.
        shown, rows = shown[..., None, None], forward[..., None, None, None, :, :]
        mapped = _height(polygons[..., None, :], rows)
        moved = matrices.divide(mapped[..., :2], jnp.where(shown, mapped[..., 2:], 1))
        start = jnp.where(shown, moved, jnp.inf).min((-3, -2))
        end = jnp.where(shown, moved, -jnp.inf).max((-3, -2))
        start, end = (_clip(each, 0, extents[..., None, :]) for each in (start, end))
        keep = ((sides > 0) & (end > start)).all(-1) & (seen >= _SHARE_MARGIN * min_visible * whole)
        return jnp.where(keep[..., None], jnp.concatenate([start, end], -1), 0), keep


def _clip(values: jax.Array, low: jax.typing.ArrayLike, high: jax.Array) -> jax.Array:
    """Unlike `jnp.clip`, it passes the whole gradient of a value that is on a limit."""
    return jnp.where(values < low, low, jnp.where(values > high, high, values))


def _clip_to_box(boxes: jax.Array, limits: jax.Array) -> jax.Array:
    low, high = (jnp.concatenate([each, each], -1) for each in jnp.split(limits, 2, axis=-1))
    return _clip(boxes, low, high)


def _corners(boxes: jax.Array) -> jax.Array:
    """`[..., 4, 2]`, in order around each box."""
    is_end = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], bool)
    return jnp.where(is_end, boxes[..., None, 2:], boxes[..., None, :2])


def _height(points: jax.Array, planes: jax.Array) -> jax.Array:
    """`a * x + b * y + c`."""
    return planes[..., 0] * points[..., 0] + planes[..., 1] * points[..., 1] + planes[..., 2]


def _area(polygons: jax.Array) -> jax.Array:
    # Working from the first vertex keeps the precision of small figures far from the origin.
    x, y = jnp.unstack(polygons - polygons[..., :1, :], axis=-1)
    return (x[..., :-1] * y[..., 1:] - x[..., 1:] * y[..., :-1]).sum(-1) / 2


def _clip_polygons(polygons: jax.Array, planes: jax.Array) -> jax.Array:
    """Clips convex `[..., V, 2]` polygons by `[..., K, 3]` half-planes, to V + K vertices."""
    count, cuts = polygons.shape[-2], planes.shape[-2]
    # A singular matrix shows nothing. This also gives the polygons the planes' leading axes.
    polygons = jnp.where(jnp.isfinite(planes).all((-2, -1), keepdims=True), polygons, 0)
    polygons = jnp.pad(polygons, [(0, 0)] * (polygons.ndim - 2) + [(0, cuts), (0, 0)])
    steps: Any = jnp.moveaxis(planes, -2, 0), np.arange(count, count + cuts, dtype="int32")
    return jax.lax.scan(lambda own, step: (_cut(own, *step), None), polygons, steps)[0]


def _cut(polygons: jax.Array, plane: jax.Array, count: jax.Array) -> jax.Array:
    """Clips polygons of `count` vertices by a half-plane. The results have one more.

    The ring is opened at its lowest vertex, which is put at both ends. The vertices to be cut off
    are then a run at each end, and each run moves to where the ring crosses the line. However
    rounding places the vertices that are on the line, no further slot is needed.
    """
    slots = np.arange(polygons.shape[-2], dtype="int32")
    heights = _height(polygons, plane[..., None, :])
    lowest = jnp.where(slots < count, heights, jnp.inf).argmin(-1, keepdims=True)
    ring = jnp.concatenate([polygons, heights[..., None]], -1)
    ring = _take(ring, (lowest + jnp.minimum(slots, count)) % count)
    inside = ring[..., 2] >= 0
    first = inside.argmax(-1, keepdims=True)
    last = slots[-1] - inside[..., ::-1].argmax(-1, keepdims=True)

    def crossing(kept: jax.Array, cut_off: jax.Array) -> jax.Array:
        inner, outer = map(functools.partial(_take, ring), (kept, cut_off))
        drop = inner[..., 2:] - outer[..., 2:]
        return inner + (outer - inner) * (inner[..., 2:] / jnp.where(drop > 0, drop, 1))

    entering, leaving = crossing(first, first - 1), crossing(last, last + 1)
    ring = jnp.where((slots < first)[..., None], entering, ring)
    ring = jnp.where((slots > last)[..., None], leaving, ring)
    return jnp.where(inside.any(-1)[..., None, None], ring[..., :2], 0)


def _take(rows: jax.Array, indices: jax.Array) -> jax.Array:
    """The rows of `[..., V, C]` at `[..., M]` indices, for any sharding. Zeros beyond them."""
    chosen = indices[..., None] == np.arange(rows.shape[-2], dtype="int32")
    return jnp.where(chosen[..., None], rows[..., None, :, :], 0).sum(-2)
