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

# A JAX function that calls a handler, to lower in place of a computation.
HandlerCall = Callable[..., Arrays]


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
    op = computation.of if isinstance(computation, Gradient) else computation
    exported = jax_internals.is_exported(ctx)
    if plain or not isinstance(op, Forward) or (exported and not op.spec.exported):
        return to_definition(ctx, *values, computation=computation, batch_ndim=batch_ndim)

    handlers = Handlers(
        op.spec,
        batch=batch_of(operands, batch_ndim),
        split_ndim=batch_ndim - local_ndim,
        partitioned=jax_internals.is_partitioned(ctx) and sharding.can_split(*operands, *results),
        exact_sums=exact_sums,
        exported=exported,
    )
    types = sample_types(operands, batch_ndim)
    if isinstance(computation, Gradient):
        wanted = dict(zip(computation.indices, results, strict=True))
        function = _gradient_call(handlers, op, types, computation.operand_count, wanted)
    else:
        function = _forward_call(handlers, op, types)
    if function is None:
        return to_definition(ctx, *values, computation=computation, batch_ndim=batch_ndim)
    return jax_internals.lower_function(function, ctx, values)


def _forward_call(handlers: Handlers, op: Forward, types: Sequence[Any]) -> HandlerCall | None:
    if op.spec.attributes(*types, **op.options) is not None:
        return functools.partial(handlers.forward, **op.options)
    substitute = None if handlers.exported else op.spec.substitute(*types, **op.options)
    return substitute and functools.partial(substitute, handlers, **op.options)


def _gradient_call(
    handlers: Handlers, op: Forward, types: Sequence[Any], count: int, wanted: dict[int, Any]
) -> HandlerCall | None:
    """The first `count` of `types` are those of the op's operands, and the rest its cotangents."""
    spec, operands, options = op.spec.gradient, types[:count], op.options
    typed = dtypes.has_kernels(*(each.dtype for each in (types[0], *types[count:])))
    if not spec or not typed or spec.attributes(*operands, **options) is None:
        return None
    if spec.prefers_plain(*operands, **options) and not (
        handlers.exact_sums or handlers.gathered_taps(wanted, *operands, **options)
    ):
        return None
    return functools.partial(_gradients, handlers, op, wanted, count)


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
