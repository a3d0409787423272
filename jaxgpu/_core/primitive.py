"""The one function that turns a `Kernel` into a JAX primitive with all its rules.

Every operand of a primitive has `batch_ndim` leading axes, each of the batch's size or of size 1,
and then the axes of one sample. Batch axes are never folded together, which would cost all-gathers.
The last `local_ndim` batch axes stay whole on each device, so broadcasting along them is free.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from jaxgpu._core import autodiff, lowering, settings, sharding
from jaxgpu._core.computations import Arrays, Computation, Forward, samples
from jaxgpu._core.kernel import Kernel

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
        shapes = dict.fromkeys(f"{each.name} {each.batch}" for each in operands if each.batch)
        raise ValueError(f"leading axes must broadcast together; got {', '.join(shapes)}") from None


def check_limit(what: str, count: Any, most: int, advice: str = "") -> None:
    """`most` is a power of two, or one less. A symbolic count is left to the handler."""
    if isinstance(count, int) and count > most:
        power = f"2**{most.bit_length()} - 1" if most % 2 else f"2**{most.bit_length() - 1}"
        raise ValueError(f"{what} is limited to {power}; got {count}{advice}")


def define_primitive(kernel: Kernel) -> Callable[..., jax.Array]:
    """Returns a function of `Operand`s and static options that binds the new primitive."""
    primitive = primitives[kernel] = Primitive(kernel.target)
    primitive.multiple_results = True

    def bind(arrays: Arrays, batch_ndim: int, **params: Any) -> Arrays:
        return primitive.bind(*sharding.align(arrays, batch_ndim), batch_ndim=batch_ndim, **params)

    def abstract_eval(*avals: Any, computation: Computation, batch_ndim: int, **_: Any) -> Any:
        results = computation.results(samples(avals, batch_ndim))
        return [sharding.result_type(avals, batch_ndim, result) for result in results]

    def vmap_rule(
        arrays: Arrays, axes: Sequence[int | None], batch_ndim: int, **params: Any
    ) -> tuple[Arrays, list[int]]:
        arrays = [
            array[None] if axis is None else jnp.moveaxis(array, axis, 0)
            for array, axis in zip(arrays, axes, strict=True)
        ]
        results = bind(arrays, batch_ndim + 1, **params)
        return results, [0] * len(results)

    primitive.def_impl(functools.partial(xla.apply_primitive, primitive))
    primitive.def_abstract_eval(abstract_eval)
    batching.primitive_batchers[primitive] = vmap_rule
    ad.primitive_jvps[primitive] = functools.partial(autodiff.jvp_rule, bind)
    ad.primitive_transposes[primitive] = functools.partial(autodiff.transpose_rule, bind)
    mlir.register_lowering(primitive, lowering.to_definition)
    mlir.register_lowering(primitive, lowering.to_cuda, platform="cuda")

    def call(*operands: Operand, local_ndim: int = 0, **options: Any) -> jax.Array:
        batch = batch_shape(operands)
        batch_ndim = len(batch)
        # The handlers' own limits, here for every platform and before anything is allocated.
        check_limit("the number of samples in a batch", math.prod(batch), 2**31 - 1)
        for operand in operands:
            for side in operand.array.shape[len(operand.batch) :]:
                check_limit(f"each axis of a sample of {operand.name}", side, 2**29)
        arrays = [
            jnp.expand_dims(operand.array, range(batch_ndim - len(operand.batch)))
            for operand in operands
        ]
        (result,) = bind(
            arrays,
            batch_ndim,
            computation=Forward(kernel, tuple(options.items())),
            local_ndim=local_ndim,
            plain=settings.plain_jax.value,
            always_kernels=settings.always_kernels.value,
            exact_sums=settings.exact_sums.value,
        )
        return result

    return call
