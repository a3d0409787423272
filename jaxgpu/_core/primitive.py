"""The one function that turns a `Kernel` into a JAX primitive with all its rules.

Every operand of a primitive has `batch_ndim` leading axes, each of the batch's size or of size 1,
and then the axes of one sample. Batch axes are never folded together, which would cost all-gathers.
The last `local_ndim` batch axes stay whole on each device, so broadcasting along them is free.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir, xla

from jaxgpu._core import lowering, sharding
from jaxgpu._core.kernel import Kernel

# Inside `with plain_jax(True):` ops lower to their definitions on every platform.
plain_jax = jax.make_user_context(default_value=False)

primitives: dict[Kernel, Primitive] = {}


class Operand(NamedTuple):
    name: str  # As the user knows it.
    array: jax.Array
    rank: int  # Of one sample.

    @property
    def batch(self) -> tuple[int, ...]:
        return self.array.shape[: self.array.ndim - self.rank]


def batch_shape(operands: Sequence[Operand]) -> tuple[int, ...]:
    try:
        return jnp.broadcast_shapes(*(operand.batch for operand in operands))
    except ValueError:
        shapes = ", ".join(f"{each.name} {each.batch}" for each in operands if each.batch)
        raise ValueError(f"leading axes must broadcast together; got {shapes}") from None


def define_primitive(kernel: Kernel) -> Callable[..., jax.Array]:
    """Returns a function of `Operand`s and static options that binds the new primitive."""
    primitive = primitives[kernel] = Primitive(kernel.target)

    def bind(arrays: Sequence[jax.Array], batch_ndim: int, **params: Any) -> jax.Array:
        return primitive.bind(*sharding.align(arrays, batch_ndim), batch_ndim=batch_ndim, **params)

    def abstract_eval(
        *avals: Any, batch_ndim: int, local_ndim: int, plain: bool, **options: Any
    ) -> Any:
        sample = kernel.result(*lowering.samples(avals, batch_ndim), **options)
        return sharding.result_type(avals, batch_ndim, sample)

    def vmap_rule(
        arrays: Sequence[jax.Array], axes: Sequence[int | None], batch_ndim: int, **params: Any
    ) -> tuple[jax.Array, int]:
        arrays = [
            array[None] if axis is None else jnp.moveaxis(array, axis, 0)
            for array, axis in zip(arrays, axes, strict=True)
        ]
        return bind(arrays, batch_ndim + 1, **params), 0

    primitive.def_impl(functools.partial(xla.apply_primitive, primitive))
    primitive.def_abstract_eval(abstract_eval)
    batching.primitive_batchers[primitive] = vmap_rule
    mlir.register_lowering(primitive, functools.partial(lowering.to_definition, kernel))
    mlir.register_lowering(primitive, functools.partial(lowering.to_cuda, kernel), platform="cuda")

    def call(*operands: Operand, local_ndim: int = 0, **options: Any) -> jax.Array:
        batch_ndim = len(batch_shape(operands))
        arrays = [
            jnp.expand_dims(operand.array, range(batch_ndim - len(operand.batch)))
            for operand in operands
        ]
        return bind(arrays, batch_ndim, local_ndim=local_ndim, plain=plain_jax.value, **options)

    return call
