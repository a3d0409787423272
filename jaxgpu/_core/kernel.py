"""What an op says of itself. Every JAX rule of its primitive is derived from this."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax


@dataclasses.dataclass(frozen=True, eq=False)
class Kernel:
    """A computation on one sample. Its callables take the operands, then the static options."""

    # The FFI target is `jaxgpu_<name>`.
    name: str
    # The result in plain JAX.
    definition: Callable[..., jax.Array]
    # The result's shape and dtype, from the operands' alone.
    result: Callable[..., jax.ShapeDtypeStruct]
    # The handler's attributes, or None if the handler cannot take these operands.
    attributes: Callable[..., Mapping[str, Any] | None]
    # False if the handler needs every operand to have the whole batch.
    broadcasts: bool = True

    @property
    def target(self) -> str:
        return f"jaxgpu_{self.name}"
