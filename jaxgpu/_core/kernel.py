"""What an op says of itself. Every JAX rule of its primitive is derived from this."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

# Takes the operands' types and the static options. Returns a handler's attributes, or None if the
# handler cannot take these operands.
Attributes = Callable[..., Mapping[str, Any] | None]


@dataclasses.dataclass(frozen=True)
class GradientHandler:
    """First-order reverse mode in CUDA, as the target `jaxgpu_<name>_gradient`.

    It takes the result's cotangent and then the op's operands. Its float32 results are for those
    operands whose bits are set in the attribute `wanted`. The first operand is the image, whose
    gradient it adds up itself. Any other's comes as partial sums, which need no atomics.
    A last result is scratch: for exact sums, or in a large batch for the float32 sums of some of
    the samples and then a flag for each, in which case the image's gradient has the image's dtype.
    """

    # It is asked only if the image and the cotangent have dtypes that kernels take.
    attributes: Attributes
    # From the shape of one sample's result, how many partial sums each parameter has.
    parts: Callable[[tuple[int, ...]], Sequence[int]]


@dataclasses.dataclass(frozen=True, eq=False)
class Kernel:
    """A computation on one sample. Its callables take the operands, then the static options."""

    # The FFI target is `jaxgpu_<name>`.
    name: str
    # The result in plain JAX. It is also the source of every derivative that has no handler.
    definition: Callable[..., jax.Array]
    # The result's shape and dtype, from the operands' alone.
    result: Callable[..., jax.ShapeDtypeStruct]
    attributes: Attributes
    gradient: GradientHandler | None = None
    # From one sample's image, the type of a second result that the handler works in.
    scratch: Callable[[jax.ShapeDtypeStruct], jax.ShapeDtypeStruct] | None = None
    # False if the handler needs every operand to have the whole batch.
    broadcasts: bool = True
    # Up to how many pixels in the whole result XLA's fusion of the definition is faster.
    fused_pixels: Callable[..., float] | None = None
    # False if `jax.export` is to save the definition, and never the target.
    exported: bool = True

    @property
    def target(self) -> str:
        return f"jaxgpu_{self.name}"

    @property
    def gradient_target(self) -> str:
        return f"{self.target}_gradient"

    @property
    def targets(self) -> list[str]:
        return [self.target, self.gradient_target] if self.gradient else [self.target]


def columns_of_strips(result_shape: tuple[int, ...]) -> int:
    """A gradient kernel's thread sums over one column of a strip of 16 rows of the result."""
    *outer, width, _ = (1, *result_shape)
    return (math.prod(outer) + 15) // 16 * width
