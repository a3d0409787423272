"""Batches of images of mixed sizes, in slots of one size."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._batch.containers import Container, host_images, register_saved_names
from jaxgpu._batch.interface import Batch, Layout
from jaxgpu._core import dtypes
from jaxgpu._core.arguments import ArrayLike, as_numbers, as_size, check_fits_without_x64, on_host
from jaxgpu._core.jit import broadcasting
from jaxgpu._core.operands import Operand
from jaxgpu._core.primitive import Op


@jax.tree_util.register_pytree_with_keys_class
class Padded(Container):
    """Images of mixed sizes, each in the top-left corner of a slot of one size.

    It is a pytree, and new sizes cause no recompile while `data` keeps its shape.

    Attributes:
        data: `[..., Hmax, Wmax, C]`. The padding may hold anything.
        sizes: `[..., 2]` integers, each sample's `(h, w)`. They may be 0. Sizes beyond the slot
            raise, unless they are a JAX array, which is clamped.

    Example:
        >>> batch = jg.Padded.from_list([np.ones((3, 5, 3)), np.ones((4, 2, 3))], multiple=4)
        >>> batch.data.shape, batch.sizes.tolist()
        ((2, 4, 8, 3), [[3, 5], [4, 2]])
        >>> [image.shape for image in jg.flip(batch, vertical=True).to_list()]
        [(3, 5, 3), (4, 2, 3)]
    """

    _fields = ("data", "sizes")
    data: Any
    sizes: Any

    def __init__(self, data: ArrayLike, sizes: ArrayLike) -> None:
        self.data, self.sizes = as_numbers("data", data), as_numbers("sizes", sizes)
        self._check()
        slot = self.data.shape[-3:-1]
        if on_host(self.sizes) and not any(map(jax.export.is_symbolic_dim, slot)):
            outside = ((self.sizes < 0) | (self.sizes > np.array(slot))).any(-1)
            if outside.any():
                raise ValueError(
                    f"sizes must be (h, w) from (0, 0) to the slot of data, {slot}; got "
                    f"{tuple(self.sizes[outside][0].tolist())}"
                )
        self.sizes = dtypes.narrow(self.sizes, jnp.dtype("int32"))

    def _check(self) -> None:
        if self.data.ndim < 3:
            raise ValueError(f"data must be [..., Hmax, Wmax, C]; got shape {self.data.shape}")
        if not jnp.issubdtype(self.sizes.dtype, jnp.integer):
            raise TypeError(f"sizes must be integers; got {self.sizes.dtype}")
        if self.sizes.shape != (expected := (*self.data.shape[:-3], 2)):
            raise ValueError(f"sizes must have shape {expected}; got {self.sizes.shape}")
        check_fits_without_x64("data", self.data)

    @classmethod
    def from_list(
        cls, images: Iterable[ArrayLike], *, size: tuple[int, int] | None = None, multiple: int = 1
    ) -> Padded:
        """Pads `[H, W, C]` images with zeros, in host memory.

        Args:
            images: At least one image. All have the same dtype and channels.
            size: `(Hmax, Wmax)`. By default, the largest sides, rounded up to `multiple`.
            multiple: A coarser one leads to fewer shapes, and so to fewer compilations.
        """
        arrays, sizes = host_images(images)
        if operator.index(multiple) < 1:
            raise ValueError(f"multiple must be at least 1; got {multiple}")
        needed = tuple(sizes.max(axis=0).tolist())
        if size is None:
            slot = tuple(-(-side // multiple) * multiple for side in needed)
        else:
            slot = as_size("size", size)
            if slot[0] < needed[0] or slot[1] < needed[1]:
                raise ValueError(f"size must be at least {needed} for these images; got {slot}")
        data = np.zeros((len(arrays), *slot, arrays[0].shape[2]), arrays[0].dtype)
        for target, image in zip(data, arrays, strict=True):
            target[: image.shape[0], : image.shape[1]] = image
        return cls(data, sizes)

    def to_list(self) -> list[np.ndarray]:
        """The images without their padding, on the host, in row-major order of the batch."""
        data, sizes = np.asarray(self.data), np.maximum(np.asarray(self.sizes), 0)
        return [data[i][: sizes[i][0], : sizes[i][1]] for i in np.ndindex(data.shape[:-3])]


register_saved_names(Padded, "jaxgpu.Padded", "jaxgpu._core.padded")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class PaddedBatch(Batch):
    layout = Layout.PADDED

    @property
    def data(self) -> jax.Array:
        return self.images.data

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape[:-3]

    @property
    def slot(self) -> tuple[int, ...]:
        return self.data.shape[-3:-1]

    @property
    def _sizes(self) -> jax.Array:
        return self.images.sizes.astype(jnp.int32)

    def extents(self) -> Sequence[Any]:
        return clamp_sizes(self._sizes, self.slot)

    def bind(self, op: Op, *parameters: Operand, **options: Any) -> Any:
        pixels, sizes = Operand("x", self.data, 3), Operand("x.sizes", self._sizes, 1)
        return op(pixels, *parameters, sizes, layout=self.layout, **options)

    def like(self, result: jax.Array) -> Padded:
        return with_sizes(result, jnp.stack(self.extents(), axis=-1))

    def zero_padding(self, result: jax.Array) -> jax.Array:
        return fill_padding(0, result, self._sizes)


def clamp_sizes(sizes: jax.Array, slot: Sequence[int]) -> list[jax.Array]:
    """The height and the width that lie within `slot`, from any `[..., 2]` sizes."""
    return [jnp.clip(sizes[..., axis], 0, side) for axis, side in enumerate(slot)]


def with_sizes(data: jax.Array, sizes: jax.Array) -> Padded:
    """A `Padded` of `[..., H, W, C]` data, with `sizes` broadcast to its leading axes."""
    return Padded(data, jnp.broadcast_to(sizes, (*data.shape[:-3], 2)))


@broadcasting
def fill_padding(value: Any, images: jax.Array, sizes: jax.Array) -> jax.Array:
    """Sets what is beyond the `[..., 2]` sizes of images to `value`, a scalar or `[..., C]`."""
    height, width = jnp.unstack(sizes[..., None, None, None, :], axis=-1)
    y, x, _ = jnp.indices((*images.shape[-3:-1], 1), "int32", sparse=True)
    value = jnp.atleast_1d(jnp.asarray(value, images.dtype))[..., None, None, :]
    return jnp.where((y < height) & (x < width), images, value)
