"""Batches of images of mixed sizes."""

import operator
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._core import dtypes
from jaxgpu._core.arguments import ArrayLike, as_array, as_size
from jaxgpu._core.primitive import Operand


@jax.tree_util.register_pytree_with_keys_class
class Padded:
    """Images of mixed sizes, each in the top-left corner of a slot of one size.

    It is a pytree, and new sizes cause no recompile while `data` keeps its shape.

    Attributes:
        data: `[..., Hmax, Wmax, C]`. The padding may hold anything.
        sizes: `[..., 2]` integers, each sample's `(h, w)`. They may be 0, and are clamped to the
            slot.
    """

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

    def __repr__(self) -> str:
        return f"Padded(data={self.data!r}, sizes={self.sizes!r})"

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], None]:
        key = jax.tree_util.GetAttrKey
        return [(key("data"), self.data), (key("sizes"), self.sizes)], None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: Any) -> "Padded":
        # JAX puts shardings, axes and placeholders in the leaves, so they are not checked.
        batch = object.__new__(cls)
        batch.data, batch.sizes = leaves
        return batch


def host_images(images: Iterable[ArrayLike]) -> tuple[list[np.ndarray], np.ndarray]:
    """Checks that `images` can share a batch, and returns them with their sizes."""
    arrays = [np.asarray(as_array("images", image)) for image in images]
    if not arrays:
        raise ValueError("images must hold at least one image, to give the dtype and channels")
    first = arrays[0]
    for index, image in enumerate(arrays):
        if image.ndim != 3:
            raise ValueError(f"images[{index}] must be [H, W, C]; got shape {image.shape}")
        if (image.dtype, image.shape[2]) != (first.dtype, first.shape[2]):
            raise ValueError(
                f"images[{index}] must be {first.dtype} with {first.shape[2]} channels, like the "
                f"first; got {image.dtype} with {image.shape[2]}"
            )
    return arrays, np.array([image.shape[:2] for image in arrays], np.int32)


def as_images(x: Any) -> Any:
    return x if isinstance(x, Padded) else as_array("x", x)


def unpack(x: jax.Array | Padded, rank: int = 3) -> tuple[Operand, list[Operand]]:
    """The pixels of `x`, and its sizes if it has any: a primitive's first and last operands."""
    if isinstance(x, Padded):
        x._check()
        return Operand("x", x.data, 3), [Operand("x.sizes", x.sizes.astype(jnp.int32), 1)]
    if x.ndim < rank:
        layout = "[..., H, W, C]" if rank == 3 else "[..., D, H, W, C]"
        raise ValueError(f"x must be {layout}; got shape {x.shape}")
    return Operand("x", x, rank), []


def like(x: jax.Array | Padded, result: jax.Array) -> jax.Array | Padded:
    """Wraps the result of an op that keeps the size."""
    if not isinstance(x, Padded):
        return result
    sizes = jnp.stack(valid_size(x.data, x.sizes.astype(jnp.int32)), axis=-1)
    return Padded(result, jnp.broadcast_to(sizes, (*result.shape[:-3], 2)))


def valid_size(pixels: jax.Array, sizes: jax.Array | None) -> tuple[Any, Any]:
    """The height and width of the pixels that are not padding."""
    height, width = pixels.shape[-3:-1]
    if sizes is None:
        return height, width
    return jnp.clip(sizes[..., 0], 0, height), jnp.clip(sizes[..., 1], 0, width)


def zero_padding(image: jax.Array, sizes: jax.Array | None) -> jax.Array:
    if sizes is None:
        return image
    rows = jnp.arange(image.shape[0], dtype=jnp.int32)[:, None, None] < sizes[0]
    columns = jnp.arange(image.shape[1], dtype=jnp.int32)[None, :, None] < sizes[1]
    return jnp.where(rows & columns, image, jnp.zeros((), image.dtype))
