"""What an op needs of a batch of images, whatever its layout in memory."""

import abc
import dataclasses
import enum
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import numpy as np

from jaxgpu._core.operands import Operand
from jaxgpu._core.primitive import Op


class Layout(enum.Enum):
    """The values are the handlers' `layout` attribute, which exported modules store."""

    DENSE = 0
    PADDED = 1
    PACKED = 2

    @property
    def attribute(self) -> np.int32:
        return np.int32(self.value)


@dataclasses.dataclass(frozen=True, eq=False)
class Batch(abc.ABC):
    """An op's view of the user's images. `as_batch` makes one. It is a pytree."""

    layout: ClassVar[Layout]
    # An array, a `Padded` or a `Packed`.
    images: Any

    @property
    @abc.abstractmethod
    def data(self) -> jax.Array:
        """The buffer of pixels, with channels last."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The leading axes."""

    @property
    @abc.abstractmethod
    def slot(self) -> tuple[int, ...] | None:
        """The static size that holds each sample, padding included. None if there is none."""

    @abc.abstractmethod
    def extents(self) -> Sequence[Any]:
        """Each sample's height and width as ops read them: ints, or arrays over the batch."""

    @abc.abstractmethod
    def bind(self, op: Op, *parameters: Operand, **options: Any) -> Any:
        """Calls `op(pixels, *parameters, [sizes], layout=..., **options)`."""

    def like(self, result: jax.Array) -> Any:
        """Gives a result that has these images' slot, and zero padding, their sizes too."""
        return result

    def zero_padding(self, result: jax.Array) -> jax.Array:
        """Zeroes what lies beyond each sample's size, in a result that has these images' slot."""
        return result

    @property
    def dtype(self) -> np.dtype:
        return jax.dtypes.canonicalize_dtype(self.data.dtype)

    @property
    def channels(self) -> int:
        return self.data.shape[-1]

    def require_slot(self) -> tuple[int, ...]:
        """The slot, for an op whose result has the size of its input."""
        if self.slot is None:
            raise TypeError(
                "x cannot be a Packed here: only the ops that are given a result's size or points "
                "read one. Use a Padded."
            )
        return self.slot

    def bind_same_size(self, op: Op, *parameters: Operand, **options: Any) -> Any:
        """As `bind`, for an op that keeps each sample's size and zeroes the padding."""
        self.require_slot()
        return self.like(self.bind(op, *parameters, **options))
