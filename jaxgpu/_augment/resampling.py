"""One pass of resampling by a geometry's matrix, which images and masks share."""

import enum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._batch.interface import Batch
from jaxgpu._core import arguments
from jaxgpu._core.operands import Operand
from jaxgpu._ops import point_sampling
from jaxgpu._ops.borders import TRIM
from jaxgpu._ops.levels import Levels
from jaxgpu._ops.resize import bind_resize
from jaxgpu._ops.sample import bind_warp
from jaxgpu._ops.ties import break_ties, settled_box


class Motion(enum.IntEnum):
    """The most general kind of step in a geometry. It is static, and chooses the kernel."""

    WHOLE_PIXELS = 0
    ALONG_AXES = 1
    ANY = 2


def resample(
    x: Batch,
    backward: jax.Array,
    extents: jax.Array,
    levels: Levels,
    *,
    motion: Motion,
    size: tuple[int, ...],
    method: str,
    antialias: bool,
    border: str,
) -> jax.Array:
    """Moves `x` into an array of `size`, whose samples have the `[..., 2]` widths and heights."""
    options: dict[str, Any] = {"size": size, "method": method, "antialias": antialias}
    nearest = method == "nearest"
    # Whole pixels have no ties, and the warp has a kernel that copies them.
    only_copies = nearest and motion == Motion.WHOLE_PIXELS
    if motion <= Motion.ALONG_AXES and border == "constant" and not only_copies:
        box = settled_box(*source_box(backward, size[::-1]), nearest)
        return bind_resize(x, box, np.False_, levels, **options)
    arguments.check_choice("method, with this geometry and border,", method, point_sampling.METHODS)
    if nearest and not only_copies:
        backward = break_ties(backward, extents)
    border = TRIM if border == "constant" and not nearest else border
    matrix = Operand("geometry", backward, 2)
    return bind_warp(x, matrix, levels, border=border, volume=False, **options)


def source_box(backward: jax.Array, extents: Any) -> tuple[jax.Array, jax.Array]:
    """Where a frame of `extents` begins and ends, under a matrix that only scales and shifts."""
    start = backward[..., :2, 2]
    scale = jnp.where(np.array([True, False]), backward[..., :2, 0], backward[..., :2, 1])
    return start, start + scale * jnp.asarray(extents)
