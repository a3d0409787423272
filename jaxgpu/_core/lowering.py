"""The two lowerings of every primitive: to plain JAX, and to its CUDA handlers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxgpu._core import dtypes, jax_internals, native, sharding
from jaxgpu._core.computations import (
    Arrays,
    Computation,
    Forward,
    Gradient,
    batch_of,
    sample_types,
    widened,
)
from jaxgpu._core.handlers import Handlers


def to_definition(
    ctx: Any, *values: Any, computation: Computation, batch_ndim: int, **_: Any
) -> Any:
    match computation:
        case Forward(spec) if spec.export_refusal and jax_internals.is_exported(ctx):
            raise NotImplementedError(f"jax.export cannot save {spec.name}: {spec.export_refusal}")
    is_derivative = not isinstance(computation, Forward)
    computation = widened(computation) if is_derivative else computation

    def evaluate(*arrays: jax.Array) -> Arrays:
        if is_derivative:
            arrays = tuple(array.astype(dtypes.widened(array.dtype)) for array in arrays)
        results = computation.evaluate(arrays, batch_of(arrays, batch_ndim))
        pairs = zip(results, jax_internals.result_types(ctx), strict=True)
        return [result.astype(declared.dtype) for result, declared in pairs]

    return jax_internals.lower_function(evaluate, ctx, values)


def to_cuda(ctx: Any, *values: Any, **params: Any) -> Any:
    return (to_handler if native.kernels_are_usable() else to_definition)(ctx, *values, **params)


def to_handler(
    ctx: Any,
    *values: Any,
    computation: Computation,
    batch_ndim: int,
    local_ndim: int,
    plain: bool,
    exact_sums: bool,
) -> Any:
    """Lowers to a handler if the op has one for this call, and else to the definition."""
    operands, results = jax_internals.operand_types(ctx), jax_internals.result_types(ctx)
    types, exported = sample_types(operands, batch_ndim), jax_internals.is_exported(ctx)
    op = None if plain else _handled_op(computation, types, exported)
    if op is None or (exported and not op.spec.exported):
        return to_definition(ctx, *values, computation=computation, batch_ndim=batch_ndim)
    handlers = Handlers(
        op.spec,
        batch=batch_of(operands, batch_ndim),
        split_ndim=batch_ndim - local_ndim,
        partitioned=jax_internals.is_partitioned(ctx) and sharding.can_split(*operands, *results),
        exact_sums=exact_sums,
        exported=exported,
    )
    function: Callable[..., Arrays]
    if isinstance(computation, Gradient):
        assert op.spec.gradient
        wanted = dict(zip(computation.indices, results, strict=True))
        count = computation.operand_count
        if op.spec.gradient.prefers_plain(*types[:count], **op.options) and not (
            exact_sums or handlers.gathered_taps(wanted, *types[:count], **op.options)
        ):
            return to_definition(ctx, *values, computation=computation, batch_ndim=batch_ndim)
        function = functools.partial(_gradients, handlers, op, wanted, count)
    else:
        substitute = None if exported else op.spec.substitute(*types, **op.options)
        function = functools.partial(substitute or Handlers.forward, handlers, **op.options)
    return jax_internals.lower_function(function, ctx, values)


def _handled_op(computation: Computation, types: Sequence[Any], exported: bool) -> Forward | None:
    """The op whose handler, or gradient handler, takes this computation."""
    match computation:
        case Forward(spec) as op if spec.attributes(*types, **op.options) is not None:
            return op
        case Forward(spec) as op if not exported and spec.substitute(*types, **op.options):
            return op
        case Gradient(Forward(spec) as op, count) if spec.gradient:
            typed = dtypes.has_kernels(*(each.dtype for each in (types[0], *types[count:])))
            if typed and spec.gradient.attributes(*types[:count], **op.options) is not None:
                return op
    return None


def _gradients(
    handlers: Handlers, op: Forward, wanted: dict[int, Any], operand_count: int, *arrays: jax.Array
) -> Arrays:
    """Runs the op's CUDA gradient, sums it over the samples that share an operand, and casts."""
    assert op.spec.gradient
    batch = handlers.batch
    cotangents = [
        jnp.broadcast_to(cotangent, (*batch, *cotangent.shape[len(batch) :]))
        for cotangent in arrays[operand_count:]
    ]
    function = op.spec.gradient.function or Handlers.gradient
    gradients = function(handlers, wanted, cotangents, *arrays[:operand_count], **op.options)
    results = []
    for index, declared in wanted.items():
        shared = [axis for axis in range(len(batch)) if declared.shape[axis] == 1]
        results.append(gradients[index].sum(shared, keepdims=True).astype(declared.dtype))
    return results
