"""Turns an `OpSpec` into a JAX primitive with all its rules.

Every operand of a primitive has `batch_ndim` leading axes, each of the batch's size or of size 1,
and then the axes of one sample. Batch axes are never folded together, which would cost all-gathers.
The last `local_ndim` batch axes stay whole on each device, so broadcasting along them is free.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp

from jaxgpu._core import autodiff, jax_internals, lowering, settings, sharding
from jaxgpu._core.computations import Arrays, Computation, Forward, sample_types
from jaxgpu._core.operands import Operand, batch_shape, check_limit
from jaxgpu._core.spec import OpSpec

# Takes `Operand`s and static options. Returns an array, or a tuple if the op has several results.
Op = Callable[..., Any]

primitives: dict[OpSpec, jax_internals.Primitive] = {}


def define_primitive(spec: OpSpec) -> Op:
    """Registers the op's primitive, and returns the function that binds it."""
    primitive = primitives[spec] = jax_internals.new_primitive(spec.target)

    def bind(arrays: Arrays, batch_ndim: int, **params: Any) -> Arrays:
        return primitive.bind(*sharding.align(arrays, batch_ndim), batch_ndim=batch_ndim, **params)

    def abstract_eval(*avals: Any, computation: Computation, batch_ndim: int, **_: Any) -> Any:
        results = computation.results(sample_types(avals, batch_ndim))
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

    jax_internals.register_rules(
        primitive,
        abstract_eval=abstract_eval,
        vmap=vmap_rule,
        jvp=functools.partial(autodiff.jvp_rule, bind),
        transpose=functools.partial(autodiff.transpose_rule, bind),
        lowering=lowering.to_definition,
        cuda_lowering=lowering.to_cuda,
    )

    def op(*operands: Operand, local_ndim: int = 0, **options: Any) -> Any:
        batch = batch_shape(operands)
        batch_ndim = len(batch)
        # The handlers' limits are checked here too, so that every platform refuses the same calls.
        check_limit("the number of samples in a batch", math.prod(batch), 2**31 - 1)
        for operand in operands:
            for side in operand.array.shape[len(operand.batch) :]:
                check_limit(f"each axis of a sample of {operand.name}", side, 2**29)
        arrays = [
            jnp.expand_dims(operand.array, range(batch_ndim - len(operand.batch)))
            for operand in operands
        ]
        results = bind(
            arrays,
            batch_ndim,
            computation=Forward(spec, tuple(options.items())),
            local_ndim=local_ndim,
            plain=settings.plain_jax.value,
            exact_sums=settings.exact_sums.value,
        )
        return results[0] if len(results) == 1 else tuple(results)

    return op
