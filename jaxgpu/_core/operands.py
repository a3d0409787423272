"""An array with its batch axes told from those of a sample, and checks of their sizes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class Operand(NamedTuple):
    name: str  # The user's argument, for error messages.
    array: jax.Array
    rank: int  # The number of axes of one sample.

    @property
    def batch(self) -> tuple[int, ...]:
        return self.array.shape[: self.array.ndim - self.rank]


def batch_shape(operands: Sequence[Operand]) -> tuple[int, ...]:
    return broadcast_leading_axes([(operand.name, operand.batch) for operand in operands])


def broadcast_leading_axes(named: Sequence[tuple[str, tuple[int, ...]]]) -> tuple[int, ...]:
    """`broadcast_shapes`, with an error that names the arguments."""
    try:
        return jnp.broadcast_shapes(*(shape for _, shape in named))
    except ValueError:
        shapes = dict.fromkeys(f"{name} {shape}" for name, shape in named if shape)
        raise ValueError(f"leading axes must broadcast together; got {', '.join(shapes)}") from None


def check_limit(what: str, count: Any, most: int, advice: str = "") -> None:
    """`most` is a power of two, or one less. A symbolic count is left for the handler to check."""
    if isinstance(count, int) and count > most:
        power = f"2**{most.bit_length()} - 1" if most % 2 else f"2**{most.bit_length() - 1}"
        raise ValueError(f"{what} is limited to {power}; got {count}{advice}")
