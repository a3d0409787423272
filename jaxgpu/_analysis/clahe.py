"""Contrast-limited adaptive histogram equalisation, step for step as OpenCV has it."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._analysis import values, windows
from jaxgpu._analysis.plain import define_plain_op
from jaxgpu._batch.convert import as_batch
from jaxgpu._batch.interface import Batch, Layout
from jaxgpu._batch.padded import Padded
from jaxgpu._batch.sample import Sample
from jaxgpu._core import arguments, dtypes, matrices
from jaxgpu._core.arguments import ArrayLike
from jaxgpu._core.jit import broadcasting, jitted
from jaxgpu._core.operands import Operand, check_limit
from jaxgpu._core.primitive import define_primitive
from jaxgpu._core.rounding import computed_once
from jaxgpu._core.spec import OpSpec
from jaxgpu._ops.borders import fold_index

_MAX_KERNEL_CHANNELS = 16


def clahe(
    x: ArrayLike | Padded, *, clip_limit: ArrayLike = 2, grid: tuple[int, int] = (8, 8)
) -> jax.Array | Padded:
    """Equalises each channel tile by tile, and blends between the tiles, as OpenCV's CLAHE does.

    Args:
        x: `[..., H, W, C]` of uint8 or uint16, or a `Padded`, whose images each get their own
            tiles.
        clip_limit: For each sample, the most that a bin of a histogram may hold, as a multiple of
            the mean over all of the dtype's levels. 0 sets no limit.
        grid: The tiles' `(rows, columns)`.

    Example:
        >>> dull = np.uint8([100, 101, 102, 103]).reshape(1, 4, 1)
        >>> jg.clahe(dull, clip_limit=0, grid=(1, 1)).ravel().tolist()
        [64, 128, 191, 255]
    """
    batch, limit = as_batch("x", x), arguments.as_real("clip_limit", clip_limit)
    values.check_dtype("x", batch.dtype, (np.dtype("uint8"), np.dtype("uint16")))
    arguments.check_values("clip_limit", limit, "at least 0", lambda n: n >= 0)
    return _clahe(batch, limit, windows.as_window("grid", grid))


@jitted(static=("grid",))
def _clahe(x: Batch, clip_limit: jax.Array, grid: tuple[int, ...]) -> jax.Array | Padded:
    slot = x.require_slot()
    arguments.check_sampled_sides("x", slot)
    check_limit("the number of pixels in an image of x", math.prod(slot), 2**30)
    bins = math.prod(grid) * x.channels * (dtypes.full_scale(x.dtype) + 1)
    check_limit("the tiles of grid, times the channels and levels of x,", bins, 2**28)
    (height, width), (rows, columns) = x.extents(), grid
    # If either side is no multiple of its tiles, OpenCV lengthens both.
    uneven = jnp.asarray((height % rows != 0) | (width % columns != 0), "int32")
    sides = jnp.stack([height // rows + uneven, width // columns + uneven], -1)
    tile = Operand("x", jnp.maximum(sides, 1), 1)
    counts = Operand("x", x.bind(_histograms_op, tile, grid=grid), 4)
    limit = Operand("clip_limit", clip_limit.astype("float32"), 0)
    return x.bind_same_size(_clahe_op, tile, counts, limit)


def _definition(
    x: jax.Array,
    tile: jax.Array,
    counts: jax.Array,
    clip_limit: jax.Array,
    sizes: Any = None,
    *,
    layout: Layout,
) -> jax.Array:
    image, (rows, columns, _, levels) = Sample(x, sizes, layout), counts.shape
    tables = _tables(counts.reshape(-1, levels), clip_limit, tile[0] * tile[1]).astype(x.dtype)

    def look_up(row: jax.Array, column: jax.Array) -> jax.Array:
        bins = _bins(x, row, column, columns)
        return jnp.take(tables.ravel(), bins, mode="clip").astype("float32")

    above, below, down = _nearest_tiles(x.shape[0], tile[0], rows)
    left, right, across = _nearest_tiles(x.shape[1], tile[1], columns)
    down, across = down[:, None, None], across[:, None]
    upper, lower = (
        look_up(row, left) * (1 - across) + look_up(row, right) * across for row in (above, below)
    )
    return image.zero_padding(dtypes.narrow(upper * (1 - down) + lower * down, x.dtype))


def _bins(x: jax.Array, row: jax.Array, column: jax.Array, columns: int) -> jax.Array:
    """Each value's place in a flat `[rows, columns, C, levels]`, from its `[H]` and `[W]` tiles."""
    channels, levels = x.shape[2], dtypes.full_scale(x.dtype) + 1
    tiles = row[:, None, None] * columns + column[:, None]
    return (tiles * channels + jnp.arange(channels, dtype="int32")) * levels + x.astype("int32")


@broadcasting
def _histograms(
    x: jax.Array, tile: jax.Array, sizes: Any = None, *, layout: Layout, grid: tuple[int, ...]
) -> jax.Array:
    """`[rows, columns, C, levels]` counts. Tiles that reach beyond the image see it reflected."""
    image, shape, tiles = Sample(x, sizes, layout), _histograms_type(x, grid=grid).shape, []
    if 0 in x.shape:
        return jnp.zeros(shape, "int32")
    for axis, count in enumerate(grid):
        places = jnp.arange(x.shape[axis] + count, dtype="int32")
        x = jnp.take(x, fold_index(places, image.extents[axis], "reflect")[0], axis, mode="clip")
        tiles.append(jnp.minimum(places // tile[axis], count))
    counts = jnp.zeros(math.prod(shape), "int32")
    in_grid = (tiles[0] < grid[0])[:, None, None] & (tiles[1] < grid[1])[:, None]
    bins = jnp.where(in_grid, _bins(x, tiles[0], tiles[1], grid[1]), counts.size)
    return counts.at[bins].add(1, mode="drop", wrap_negative_indices=False).reshape(shape)


def _histograms_type(x: Any, *_: Any, grid: tuple[int, ...], **__: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((*grid, x.shape[2], dtypes.full_scale(x.dtype) + 1), np.int32)


def _histograms_attributes(x: Any, *_: Any, layout: Layout, **__: Any) -> dict[str, Any] | None:
    """The bins of uint16 do not fit in shared memory. The kernel reads one channel at a time."""
    has_kernel = x.dtype == np.uint8 and x.shape[2] <= _MAX_KERNEL_CHANNELS
    return {"layout": layout.attribute} if has_kernel else None


def _tables(counts: jax.Array, clip_limit: jax.Array, area: jax.Array) -> jax.Array:
    """What each level becomes. Counts above the limit are spread evenly over all levels."""
    levels, pixels = counts.shape[1], area.astype("float32")
    most = jnp.clip(clip_limit * pixels / levels, 1, pixels).astype("int32")
    kept = jnp.minimum(counts, jnp.where(clip_limit > 0, most, area)).cumsum(-1, dtype="int32")
    each, rest = jnp.divmod(area - kept[:, -1:], levels)
    level, spacing = jnp.arange(levels, dtype="int32"), levels // jnp.maximum(rest, 1)
    below = kept + each * (level + 1) + jnp.minimum(level // spacing + 1, rest)
    return jnp.round(below.astype("float32") * matrices.divide(levels - 1, pixels))


def _nearest_tiles(pixels: int, side: jax.Array, count: int) -> tuple[jax.Array, ...]:
    """Along one axis, the tiles before and after each pixel, and the weight of the second."""
    per_pixel = matrices.divide(1, side.astype("float32"))
    position = computed_once(jnp.arange(pixels, dtype="float32") * per_pixel - 0.5)
    first = jnp.floor(position)
    before, after = (jnp.clip(first.astype("int32") + n, 0, count - 1) for n in (0, 1))
    return before, after, position - first


_histograms_op = define_primitive(
    OpSpec("tile_histograms", _histograms, _histograms_type, _histograms_attributes)
)
_clahe_op = define_plain_op("clahe", _definition)
