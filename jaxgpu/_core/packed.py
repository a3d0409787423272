"""Batches of images of mixed sizes, end to end in one buffer."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._core import dtypes
from jaxgpu._core.arguments import MAX_SAMPLED_SIDE, ArrayLike, as_array
from jaxgpu._core.containers import ArrayFields, host_images
from jaxgpu._core.primitive import Operand, batch_shape, check_limit


@jax.tree_util.register_pytree_with_keys_class
class Packed(ArrayFields):
    """Images of mixed sizes with no padding, as a source for the ops that are given a size.

    It is a pytree, and new sizes cause no recompile while `data` keeps its shape. It has one batch
    axis, which `vmap` and `scan` cannot slice. To shard it, split every leaf along its first axis.

    Attributes:
        data: `[shards, capacity, C]`. Each shard holds the pixels of `B / shards` images in turn.
        sizes: `[B, 2]` integers, each image's `(h, w)`.
        offsets: `[B]` integers, where each image begins in its shard, in pixels.

    An offset is clamped to the shard, and then the width and the height to what fits there.
    """

    _fields = ("data", "sizes", "offsets")
    data: Any
    sizes: Any
    offsets: Any

    def __init__(self, data: ArrayLike, sizes: ArrayLike, offsets: ArrayLike) -> None:
        self.data, self.sizes = as_array("data", data), as_array("sizes", sizes)
        self.offsets = as_array("offsets", offsets)
        self._check()
        self.sizes, self.offsets = (
            dtypes.narrow(a, jnp.dtype("int32")) for a in (self.sizes, self.offsets)
        )

    def _check(self) -> None:
        shapes = self.data.shape, self.sizes.shape, self.offsets.shape
        if self.data.ndim != 3 or self.offsets.ndim != 1 or shapes[1] != (*shapes[2], 2):
            raise ValueError(
                "a Packed has data [shards, capacity, C], sizes [B, 2] and offsets [B], and vmap "
                f"and scan cannot slice it; got shapes {shapes}"
            )
        if not all(jnp.issubdtype(a.dtype, jnp.integer) for a in (self.sizes, self.offsets)):
            raise TypeError(
                f"sizes and offsets must be integers; got {self.sizes.dtype}, {self.offsets.dtype}"
            )
        _check_shards(shapes[2][0], shapes[0][0])
        _check_capacity(shapes[0][1])

    @classmethod
    def from_list(
        cls, images: Iterable[ArrayLike], *, capacity: int | None = None, shards: int = 1
    ) -> "Packed":
        """Packs `[H, W, C]` images, in host memory.

        Args:
            images: At least one image. All have the same dtype and channels.
            capacity: The pixels that a shard holds. By default, just enough; a fixed one spares
                recompiles.
            shards: How many equal runs the images are dealt into, one or more for each device.
        """
        arrays, sizes = host_images(images)
        _check_shards(len(arrays), operator.index(shards))
        areas = sizes.prod(axis=1, dtype=np.int64).reshape(shards, -1)
        needed = int(areas.sum(axis=1).max())
        capacity = needed if capacity is None else operator.index(capacity)
        if capacity < needed:
            raise ValueError(
                f"capacity must be at least {needed} pixels for these images; got {capacity}"
            )
        _check_capacity(capacity)
        offsets = areas.cumsum(axis=1) - areas
        data = np.zeros((shards, capacity, arrays[0].shape[2]), arrays[0].dtype)
        for image, (shard, place) in zip(arrays, np.ndindex(areas.shape), strict=True):
            start = offsets[shard, place]
            data[shard, start : start + areas[shard, place]].reshape(image.shape)[...] = image
        return cls(data, sizes, offsets.ravel())

    def to_list(self) -> list[np.ndarray]:
        """The images, on the host."""
        data = np.asarray(self.data)
        placements = np.column_stack([self.sizes, self.offsets])
        clamped = zip(*clamp_placement(placements, data.shape[1]), strict=True)
        return [
            data[i * len(data) // len(placements), start : start + h * w].reshape(
                h, w, data.shape[2]
            )
            for i, (h, w, start) in enumerate(clamped)
        ]

    def _operands(self) -> tuple[Operand, list[Operand]]:
        """The buffer as one row of pixels a shard, and each image's height, width and offset."""
        self._check()
        placements = jnp.concatenate(
            [self.sizes.astype("int32"), self.offsets.astype("int32")[:, None]], -1
        )
        return Operand("x", self.data[:, None, None], 3), [Operand("x", placements, 1)]

    def _bind(
        self, bind: Callable[..., jax.Array], *operands: Operand, **options: Any
    ) -> jax.Array:
        """Calls a primitive with the batch split into shards, and the images of each."""
        pixels, *others = operands
        count, shards = self.sizes.shape[0], self.data.shape[0]
        batch = batch_shape(others)
        if batch[-1] != count:
            raise ValueError(f"leading axes must end in the Packed's {count} or in 1; got {batch}")

        def split(operand: Operand) -> Operand:
            *outer, last = operand.batch or (1,)
            sample = operand.array.shape[len(operand.batch) :]
            parts = (shards, count // shards) if last == count else (1, 1)
            return operand._replace(array=operand.array.reshape(*outer, *parts, *sample))

        result = bind(pixels, *map(split, others), local_ndim=1, **options)
        return result.reshape(*batch, *result.shape[len(batch) + 1 :])


def _check_shards(count: int, shards: int) -> None:
    if (isinstance(shards, int) and shards < 1) or count % shards != 0:
        raise ValueError(f"shards must divide the number of images, {count}; got {shards}")


def _check_capacity(capacity: int) -> None:
    check_limit("the number of pixels in a shard", capacity, 2**29, ". Use more shards.")


def clamp_placement(placement: Any, capacity: int) -> Sequence[Any]:
    """The height, width and offset that lie within a shard, from `[..., 3]` of any."""
    xp, most = placement.__array_namespace__(), MAX_SAMPLED_SIDE
    offset = xp.clip(placement[..., 2], 0, capacity)
    room = capacity - offset
    width = xp.clip(placement[..., 1], 0, xp.minimum(room, most))
    rows = xp.where(width > 0, room // xp.maximum(width, 1), most)
    return xp.clip(placement[..., 0], 0, xp.minimum(rows, most)), width, offset
