"""Batches of images of mixed sizes, in slots of one size."""

import operator
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._core import dtypes
from jaxgpu._core.arguments import ArrayLike, as_array, as_size
from jaxgpu._core.containers import ArrayFields, host_images
from jaxgpu._core.primitive import Operand


@jax.tree_util.register_pytree_with_keys_class
class Padded(ArrayFields):
    """Images of mixed sizes, each in the top-left corner of a slot of one size.

    It is a pytree, and new sizes cause no recompile while `data` keeps its shape.

    Attributes:
        data: `[..., Hmax, Wmax, C]`. The padding may hold anything.
        sizes: `[..., 2]` integers, each sample's `(h, w)`. They may be 0, and are clamped to the
            slot.
    """

    _fields = ("data", "sizes")
    data: Any
    sizes: Any

    def __init__(self, data: ArrayLike, sizes: ArrayLike) -> None:
        self.data, self.sizes = as_array("data", data), as_array("sizes", sizes)
        self._check()
        self.sizes = dtypes.narrow(self.sizes, jnp.dtype("int32"))

    def _check(self) -> None:
        if self.data.ndim < 3:
            raise ValueError(f"data must be [..., Hmax, Wmax, C]; got shape {self.data.shape}")
        if not jnp.issubdtype(self.sizes.dtype, jnp.integer):
            raise TypeError(f"sizes must be integers; got {self.sizes.dtype}")
        if self.sizes.shape != (expected := (*self.data.shape[:-3], 2)):
            raise ValueError(f"sizes must have shape {expected}; got {self.sizes.shape}")

    @classmethod
    def from_list(
        cls, images: Iterable[ArrayLike], *, size: tuple[int, int] | None = None, multiple: int = 1
    ) -> "Padded":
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

    def _operands(self) -> tuple[Operand, list[Operand]]:
        self._check()
        return Operand("x", self.data, 3), [Operand("x.sizes", self.sizes.astype(jnp.int32), 1)]
