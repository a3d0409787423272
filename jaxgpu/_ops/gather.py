"""Picks rows and columns of images, copying bits. Nearest resizing and whole shifts do that."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from jaxgpu._batch.interface import Batch, Layout
from jaxgpu._batch.sample import Sample
from jaxgpu._core import dtypes
from jaxgpu._core.operands import Operand
from jaxgpu._core.primitive import define_primitive
from jaxgpu._core.spec import OpSpec
from jaxgpu._ops import borders
from jaxgpu._ops.levels import Levels

# The index of a row or a column that is padding in the result. ffi/ops/gather/plans.h has it too.
PADDING = -(2**31)


def bind_gather(
    x: Batch, name: str, rows: jax.Array, columns: jax.Array, levels: Levels
) -> jax.Array:
    """The pixels at int32 `[..., h]` rows and `[..., w]` columns, or `fill` outside the image.

    An index of `PADDING` gives zeros. `name` is what error messages call the indices.
    """
    fill = levels.rows[..., 0, :]
    return x.bind(
        _gather_op,
        Operand(name, rows, 1),
        Operand(name, columns, 1),
        Operand("fill", jnp.broadcast_to(fill, (*fill.shape[:-1], x.channels)), 1),
    )


def gather_sample(image: Sample, rows: jax.Array, columns: jax.Array, fill: jax.Array) -> jax.Array:
    """Returns `[h, w, C]` in the dtype of `fill`, which is `[C]`."""
    if 0 in image.pixels.shape:
        return jnp.broadcast_to(fill, (*rows.shape, *columns.shape, *fill.shape))
    (rows, live_rows), (columns, live_columns) = (
        borders.fold_index(indices, extent, "constant")
        for indices, extent in zip((rows, columns), image.extents, strict=True)
    )
    pixels = image.read(rows[:, None], columns[None]).astype(fill.dtype)
    return jnp.where(
        live_rows[:, None, None] & live_columns[None, :, None], pixels, fill[None, None]
    )


def _definition(
    x: jax.Array,
    rows: jax.Array,
    columns: jax.Array,
    fill: jax.Array,
    sizes: jax.Array | None = None,
    *,
    layout: Layout,
) -> jax.Array:
    pixels = gather_sample(Sample(x, sizes, layout), rows, columns, fill)
    is_padding = (rows == PADDING)[:, None, None] | (columns == PADDING)[None, :, None]
    return jnp.where(is_padding, jnp.zeros_like(pixels), pixels)


def _result(x: Any, rows: Any, columns: Any, *_: Any, **__: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((*rows.shape, *columns.shape, x.shape[-1]), x.dtype)


def _attributes(x: jax.ShapeDtypeStruct, *_: Any, layout: Layout) -> dict[str, Any] | None:
    return {"layout": layout.attribute} if dtypes.is_whole_bytes(x.dtype) else None


GATHER = OpSpec("gather", _definition, _result, _attributes)
_gather_op = define_primitive(GATHER)
