"""What `Padded` and `Packed` share."""

import sys
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import jax
import numpy as np

from jaxgpu._core.arguments import ArrayLike, as_array

CHANNEL_ADVICE = "Give a grey image an axis of channels: np.asarray(image)[..., None]"


class Container:
    """A pytree whose leaves are the attributes that `_fields` names."""

    _fields: ClassVar[tuple[str, ...]]

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._fields)
        return f"{type(self).__name__}({fields})"

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], None]:
        key = jax.tree_util.GetAttrKey
        return [(key(name), getattr(self, name)) for name in self._fields], None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: Any) -> Self:
        # JAX puts shardings, axes and placeholders in the leaves, so they are not checked.
        batch = object.__new__(cls)
        vars(batch).update(zip(cls._fields, leaves, strict=True))
        return batch


def register_saved_names(container: type[Container], exported: str, pickled_module: str) -> None:
    """Registers the names by which modules of `jax.export`, and pickles, refer to a container."""
    jax.export.register_pytree_node_serialization(
        container,
        serialized_name=exported,
        serialize_auxdata=lambda _: b"",
        deserialize_auxdata=lambda _: None,
    )
    sys.modules[pickled_module] = sys.modules[container.__module__]


def host_images(images: Iterable[ArrayLike]) -> tuple[list[np.ndarray], np.ndarray]:
    """Checks that `images` can share a batch, and returns them with their sizes."""
    arrays = [np.asarray(as_array("images", image)) for image in images]
    if not arrays:
        raise ValueError("images must hold at least one image, to give the dtype and channels")
    first = arrays[0]
    for index, image in enumerate(arrays):
        if image.ndim != 3:
            advice = f". {CHANNEL_ADVICE}" if image.ndim == 2 else ""
            raise ValueError(f"images[{index}] must be [H, W, C]; got shape {image.shape}{advice}")
        if (image.dtype, image.shape[2]) != (first.dtype, first.shape[2]):
            raise ValueError(
                f"images[{index}] must be {first.dtype} with {first.shape[2]} channels, like the "
                f"first; got {image.dtype} with {image.shape[2]}"
            )
    return arrays, np.array([image.shape[:2] for image in arrays], np.int32)
