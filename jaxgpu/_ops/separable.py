"""Applies a filter down an image and another across it, in time proportional to their taps."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._batch.interface import Layout
from jaxgpu._batch.sample import Sample
from jaxgpu._core import arguments, dtypes
from jaxgpu._core.series import sum_of_terms
from jaxgpu._ops.taps import Filter, weighted

# Taps per iteration of the loop. Each iteration reads and writes the whole sum, so unrolling pays.
_UNROLLED = 4
# A CUDA block filters all channels of its pixels, so with more channels plain JAX does less work.
_MAX_KERNEL_CHANNELS, _MAX_KERNEL_ROW = 512, 2**29


def fits_kernel(x: jax.ShapeDtypeStruct, result_width: int, dtype: np.dtype) -> bool:
    _, width, channels = x.shape
    if not isinstance(channels, int) or not dtypes.has_kernels(x.dtype, dtype):
        return False
    widths = [n for n in (width, result_width) if isinstance(n, int)]
    row = channels * min(max(widths, default=0), arguments.MAX_SAMPLED_SIDE)
    return channels <= _MAX_KERNEL_CHANNELS and row <= _MAX_KERNEL_ROW


def _weighted_mean(
    along: Filter,
    axis: int,
    read: Callable[[jax.Array], jax.Array],
    dtype: np.dtype,
    may_hold_nan: bool,
) -> jax.Array:
    """`read` takes a pixel for each output along `axis`, and returns their values."""

    def along_axis(per_output: jax.Array) -> jax.Array:
        return jnp.expand_dims(per_output, (1 - axis, 2))

    def term(pixel: jax.Array, weight: jax.Array, counts: jax.Array) -> jax.Array:
        values = read(pixel).astype(dtype)
        if may_hold_nan:
            return weighted(along_axis(weight), jnp.where(along_axis(counts), values, 0))
        # On a CPU, masking every value takes as long as the sum.
        return along_axis(jnp.where(counts, weight, 0)) * values

    def unrolled_taps(iteration: jax.Array) -> list[jax.Array]:
        pixels, weights, reads = along.tap(
            iteration * _UNROLLED + np.arange(_UNROLLED, dtype="int32")[:, None]
        )
        terms = list(map(term, *map(jnp.unstack, (pixels, weights, reads))))
        return [sum(terms[1:], terms[0]), weights.sum(0)]

    total, weights = sum_of_terms((along.max_taps + _UNROLLED - 1) // _UNROLLED, unrolled_taps)
    return total / along_axis(jnp.where(weights == 0, 1, weights))


def filter_image(image: Sample, down: Filter, across: Filter, fill: jax.Array) -> jax.Array:
    """Returns `[h, w, C]` in the dtype of `fill`, which is `[C]`."""
    shape, dtype = (*down.live.shape, *across.live.shape, *fill.shape), fill.dtype
    if 0 in image.pixels.shape:
        return jnp.broadcast_to(fill, shape)

    may_hold_nan = dtypes.is_float(image.pixels.dtype)
    mean = functools.partial(_weighted_mean, dtype=dtype, may_hold_nan=may_hold_nan)

    def read_rows(covered: jax.Array | None, rows: jax.Array) -> jax.Array:
        pixels = jnp.take(image.pixels, rows, 0, mode="clip")
        return pixels if covered is None else jnp.where(covered[None, :, None], pixels, 0)

    def read_windows(rows: jax.Array) -> jax.Array:
        def read(columns: jax.Array) -> jax.Array:
            return jnp.where(down.live[:, None, None], image.read(rows[:, None], columns[None]), 0)

        return mean(across, 1, read)

    if image.layout is not Layout.PACKED:
        # The vertical pass filters every column. Those that no output reads are masked, or a NaN in
        # one would reach the derivatives of the vertical weights, as 0 times NaN.
        covered = across.covers(image.pixels.shape[1]) if may_hold_nan else None
        filtered_rows = mean(down, 0, functools.partial(read_rows, covered))
        values = mean(across, 1, lambda columns: jnp.take(filtered_rows, columns, 1, mode="clip"))
    else:
        # A packed image has no static width for an intermediate, so each output reads its window.
        values = mean(down, 0, read_windows)
    return jnp.where(
        down.live[:, None, None] & across.live[None, :, None], values, fill[None, None]
    )
