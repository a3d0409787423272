"""The description of an op, from which `define_primitive` derives every JAX rule."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from jaxgpu._core.exporting import STABLE_TARGETS

# Takes the types of one sample's operands, and the static options. Returns a handler's attributes,
# or None if the handler cannot take this call, which then runs as plain JAX.
Attributes = Callable[..., Mapping[str, Any] | None]


@dataclasses.dataclass(frozen=True)
class GradientSpec:
    """First-order reverse mode in CUDA. `Handlers.gradient` lists the calling convention."""

    # Consulted only if the image and the cotangents have dtypes that kernels take.
    attributes: Attributes
    # Takes the shape of one sample's cotangents. Returns, for each operand after the image, how
    # many partial sums the handler writes for one element of its gradient.
    partial_sums: Callable[..., Sequence[int]]
    # A JAX function to lower in place of `Handlers.gradient`, if the handler does only part of the
    # work. It has that method's arguments, `self` included, and its result.
    function: Callable[..., dict[int, jax.Array]] | None = None
    # Takes what `attributes` does. Returns the most results that read one pixel of the image along
    # either axis, or None if the handler cannot gather the image's gradient from them.
    gathered_taps: Callable[..., int | None] = lambda *operands, **options: None
    # Takes the same. Returns whether plain JAX scatters the image's gradient faster than the
    # handler, which then serves only to gather it or to add it up exactly.
    prefers_plain: Callable[..., bool] = lambda *operands, **options: False


@dataclasses.dataclass(frozen=True, eq=False)
class OpSpec:
    """An op on one sample. Its callables take the operands, then the static options by name."""

    # The FFI target is `jaxgpu_<name>`.
    name: str
    # The op in plain JAX: an array, or a tuple of them. It is the kernels' specification, the
    # lowering on other platforms, and the source of every derivative that has no handler.
    definition: Callable[..., Any]
    # The `ShapeDtypeStruct` of the result, or a tuple of them, from those of the operands.
    result: Callable[..., Any]
    attributes: Attributes
    gradient: GradientSpec | None = None
    # The types of a sample's scratch buffers, which the handler gets as results after the real
    # ones. Besides the options, it takes `samples`, the size of the batch.
    scratch: Callable[..., Sequence[jax.ShapeDtypeStruct]] = lambda *operands, **options: ()
    # Takes what `attributes` does. Returns a function to lower in place of `Handlers.forward`, with
    # that method's arguments, if the handler of another op can do this call.
    substitute: Callable[..., Callable[..., Any] | None] = lambda *operands, **options: None
    # Whether the handler takes operands whose batch axes have size 1, and broadcasts them itself.
    broadcasts: bool = True
    # Why `jax.export` cannot save the op, if its definition is not plain JAX.
    export_refusal: str | None = None

    @property
    def target(self) -> str:
        return f"jaxgpu_{self.name}"

    @property
    def gradient_target(self) -> str:
        return f"{self.target}_gradient"

    @property
    def targets(self) -> list[str]:
        return [self.target, self.gradient_target] if self.gradient else [self.target]

    @property
    def exported(self) -> bool:
        """Whether `jax.export` saves calls of the handlers, rather than the definition."""
        return all(target in STABLE_TARGETS for target in self.targets)
