"""From the user's argument to a `Batch`. Only this module asks which kind of batch came."""

from typing import Any

import jax

from jaxgpu._batch.containers import Container
from jaxgpu._batch.dense import DenseBatch
from jaxgpu._batch.interface import Batch
from jaxgpu._batch.packed import Packed, PackedBatch
from jaxgpu._batch.padded import Padded, PaddedBatch
from jaxgpu._core.arguments import as_array


def as_images(name: str, value: Any) -> Any:
    """A `Padded` or a `Packed` as it is, and anything else as an array."""
    return value if isinstance(value, Container) else as_array(name, value)


def as_batch(name: str, value: Any, *, volume: bool = False) -> Batch:
    if not isinstance(value, Padded | Packed):
        array, rank = as_array(name, value), 4 if volume else 3
        if array.ndim < rank:
            axes = "[..., D, H, W, C]" if volume else "[..., H, W, C]"
            raise ValueError(f"{name} must be {axes}; got shape {array.shape}")
        return DenseBatch(array, rank)
    if volume:
        raise ValueError(
            f"depthwise and 3-D coordinates need a volume, but {name} is a "
            f"{type(value).__name__} of images"
        )
    # `vmap`, `scan` and `jax.tree.map` rebuild a container without its constructor's checks.
    value._check()
    return PaddedBatch(value) if isinstance(value, Padded) else PackedBatch(value)


def as_masks(name: str, value: Any) -> Batch:
    """Masks as images of one channel, which an array of masks has no axis for."""
    masks = as_images(name, value)
    if not isinstance(masks, Container):
        if masks.ndim < 2:
            raise ValueError(f"{name} must be [..., H, W]; got shape {masks.shape}")
        masks = masks[..., None]
    batch = as_batch(name, masks)
    if batch.channels != 1:
        raise ValueError(f"{name} must have one channel; got {batch.channels}")
    return batch


def dtype_of(images: Any) -> Any:
    """The pixels' dtype in a result of `as_images`."""
    pixels = images.data if isinstance(images, Padded | Packed) else images
    return jax.dtypes.canonicalize_dtype(pixels.dtype)
