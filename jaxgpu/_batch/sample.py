"""One sample of a batch, as an op's definition sees it."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._batch.interface import Layout
from jaxgpu._batch.packed import readable_placement
from jaxgpu._batch.padded import clamp_sizes, fill_padding


class Sample:
    """One image or volume.

    Attributes:
        pixels: The buffer. For a packed batch it is the whole shard, as `[1, capacity, C]`.
        extents: The sample's size along each axis but the channels: ints, or traced scalars.
    """

    extents: Sequence[Any]

    def __init__(self, pixels: jax.Array, sizes: Any, layout: Layout) -> None:
        """`sizes` is None if dense, `(h, w)` if padded and `(h, w, offset)` if packed."""
        self.pixels, self.layout, self._sizes = pixels, layout, sizes
        match layout:
            case Layout.DENSE:
                self.extents = pixels.shape[:-1]
            case Layout.PADDED:
                self.extents = clamp_sizes(sizes, pixels.shape[:2])
            case Layout.PACKED:
                *self.extents, self._offset = readable_placement(sizes, pixels.shape[1])

    def read(self, *indices: Any) -> jax.Array:
        """The pixels at indices that lie within the extents, or are 0 where an extent is 0."""
        if self.layout is Layout.PACKED:
            flat = self._offset + indices[0] * self.extents[1] + indices[1]
            indices = 0, jnp.minimum(flat, self.pixels.shape[1] - 1)
        return self.pixels.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def zero_padding(self, values: jax.Array) -> jax.Array:
        """Zeroes what lies beyond the extents in an array of the size of the sample's slot."""
        return fill_padding(0, values, self._sizes) if self.layout is Layout.PADDED else values


def resampled_type(
    x: jax.ShapeDtypeStruct,
    *_: Any,
    dtype: np.dtype,
    size: tuple[int, ...] | None = None,
    **__: Any,
) -> jax.ShapeDtypeStruct:
    """One sample's result, for an op that keeps the channels, and the size unless it is given."""
    return jax.ShapeDtypeStruct((*(size or x.shape[:-1]), x.shape[-1]), dtype)
