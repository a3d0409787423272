"""The two lowerings of every primitive: to its plain-JAX definition, and to its CUDA handler."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import mlir

from jaxgpu._core import native, sharding
from jaxgpu._core.kernel import Kernel

# A handler follows up to four runs of broadcast axes, and this many axes cannot hold more.
_MAX_BROADCAST_NDIM = 8


def samples(avals: Sequence[Any], batch_ndim: int) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(aval.shape[batch_ndim:], aval.dtype) for aval in avals]


def _lower_untyped(
    function: Callable[..., Sequence[jax.Array]], ctx: mlir.LoweringRuleContext, values: Any
) -> Any:
    """Lowers `function` with no shardings in its types. XLA propagates them from the operands."""
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        avals: Any = ctx.avals_in
        avals = [jax.core.ShapedArray(aval.shape, aval.dtype) for aval in avals]
        return mlir.lower_fun(function)(ctx.replace(avals_in=avals), *values)


def _map_over_batch(
    function: Callable[..., jax.Array], batch_ndim: int, *arrays: jax.Array
) -> jax.Array:
    if batch_ndim == 0:
        return function(*arrays)
    (size,) = jnp.broadcast_shapes(*(array.shape[:1] for array in arrays))
    axes = [0 if array.shape[0] == size else None for array in arrays]
    inner = functools.partial(_map_over_batch, function, batch_ndim - 1)
    return jax.vmap(inner, tuple(axes))(
        *(array if axis == 0 else array[0] for array, axis in zip(arrays, axes, strict=True))
    )


def to_definition(
    kernel: Kernel,
    ctx: mlir.LoweringRuleContext,
    *values: Any,
    batch_ndim: int,
    local_ndim: int,
    plain: bool,
    **options: Any,
) -> Any:
    result: Any = ctx.avals_out[0]

    def batched(*arrays: jax.Array) -> list[jax.Array]:
        if 0 in result.shape:
            return [jnp.zeros(result.shape, result.dtype)]
        definition = functools.partial(kernel.definition, **options)
        return [_map_over_batch(definition, batch_ndim, *arrays)]

    return _lower_untyped(batched, ctx, values)


def to_cuda(kernel: Kernel, ctx: mlir.LoweringRuleContext, *values: Any, **params: Any) -> Any:
    if native.problem:
        native.warn_once_of_missing_kernels()
    return (to_definition if native.problem else to_handler)(kernel, ctx, *values, **params)


def to_handler(
    kernel: Kernel,
    ctx: mlir.LoweringRuleContext,
    *values: Any,
    batch_ndim: int,
    local_ndim: int,
    plain: bool,
    **options: Any,
) -> Any:
    avals: Sequence[Any] = ctx.avals_in
    result: Any = ctx.avals_out[0]
    attributes = kernel.attributes(*samples(avals, batch_ndim), **options)
    if plain or attributes is None:
        return to_definition(
            kernel,
            ctx,
            *values,
            batch_ndim=batch_ndim,
            local_ndim=local_ndim,
            plain=plain,
            **options,
        )

    # A sharding rule needs plain, non-zero sizes.
    sizes = [size for aval in (*avals, result) for size in aval.shape]
    partitioned = sharding.is_partitioned(ctx) and all(isinstance(n, int) and n for n in sizes)
    # XLA's batch partitioner splits an axis of size 1 like any other, and gives wrong numbers.
    split_ndim = batch_ndim - local_ndim
    if partitioned or not kernel.broadcasts or batch_ndim > _MAX_BROADCAST_NDIM:
        shapes = [(*result.shape[:split_ndim], *aval.shape[split_ndim:]) for aval in avals]
        values = _lower_untyped(
            lambda *arrays: list(map(jnp.broadcast_to, arrays, shapes)), ctx, values
        )
        avals = list(map(jax.core.ShapedArray, shapes, (aval.dtype for aval in avals)))

    extra = sharding.partitioning_attributes([*avals, result], split_ndim if partitioned else 0)
    rule = jax.ffi.ffi_lowering(kernel.target, extra_attributes=extra)
    return rule(ctx.replace(avals_in=avals), *values, **attributes)
