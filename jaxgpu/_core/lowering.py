"""The two lowerings of every primitive: to plain JAX, and to its CUDA handlers."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import mlir

from jaxgpu._core import dtypes, native, sharding
from jaxgpu._core.computations import (
    Arrays,
    Computation,
    Forward,
    Gradient,
    Samples,
    batch_of,
    samples,
    widened,
)

# A handler follows up to four runs of broadcast axes, and this many axes cannot hold more.
_MAX_BROADCAST_NDIM = 8
# With fewer, more launches would cost more than the memory that they save is worth.
_MOST_SUMS_AT_ONCE = 2**23


def _lower_untyped(function: Callable[..., Arrays], ctx: Any, avals: Any, values: Any) -> Any:
    """Lowers `function` with no shardings in its types. XLA propagates them from the operands."""
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        avals = [jax.core.ShapedArray(aval.shape, aval.dtype) for aval in avals]
        return mlir.lower_fun(function)(ctx.replace(avals_in=avals), *values)


def to_definition(
    ctx: Any, *values: Any, computation: Computation, batch_ndim: int, **_: Any
) -> Any:
    is_derivative = not isinstance(computation, Forward)
    computation = widened(computation) if is_derivative else computation

    def evaluate(*arrays: jax.Array) -> Arrays:
        if is_derivative:
            arrays = tuple(array.astype(dtypes.widened(array.dtype)) for array in arrays)
        results = computation.evaluate(arrays, batch_of(arrays, batch_ndim))
        return [each.astype(aval.dtype) for each, aval in zip(results, ctx.avals_out, strict=True)]

    return _lower_untyped(evaluate, ctx, ctx.avals_in, values)


def to_cuda(ctx: Any, *values: Any, **params: Any) -> Any:
    return (to_handler if native.kernels_are_usable() else to_definition)(ctx, *values, **params)


def to_handler(
    ctx: Any,
    *values: Any,
    computation: Computation,
    batch_ndim: int,
    local_ndim: int,
    plain: bool,
    always_kernels: bool,
    exact_sums: bool,
) -> Any:
    operands = samples(ctx.avals_in, batch_ndim)
    call = _Call(ctx, batch_of(ctx.avals_in, batch_ndim), batch_ndim - local_ndim)
    match None if plain else computation:
        case Forward(kernel) as op if _wants_handler(call, op, operands, always_kernels):
            if (attributes := kernel.attributes(*operands, **op.options)) is not None:
                whole = call.needs_whole_batch or not kernel.broadcasts
                shapes = [call.spread(aval) if whole else aval for aval in ctx.avals_in]
                rooms = [kernel.scratch(operands[0])] if kernel.scratch else []
                scratch = [jax.core.ShapedArray((*call.batch, *s.shape), s.dtype) for s in rooms]
                results = [*ctx.avals_out, *scratch]
                return call.lower(kernel.target, values, shapes, results, attributes)[:1]
        case Gradient(Forward(kernel) as op) as gradient if kernel.gradient:
            typed = dtypes.has_kernels(operands[0].dtype, operands[-1].dtype)
            attributes = kernel.gradient.attributes(*operands[:-1], **op.options) if typed else None
            if attributes is not None:
                parts = kernel.gradient.parts(operands[-1].shape)
                target = kernel.gradient_target
                return _lower_gradient(
                    call, target, values, gradient, parts, exact_sums, attributes
                )
    return to_definition(ctx, *values, computation=computation, batch_ndim=batch_ndim)


def _wants_handler(call: "_Call", op: Forward, operands: Samples, always_kernels: bool) -> bool:
    if call.exported and not op.kernel.exported:
        return False
    pixels = math.prod(call.ctx.avals_out[0].shape[:-1])
    if always_kernels or not op.kernel.fused_pixels or not isinstance(pixels, int):
        return True
    return pixels > op.kernel.fused_pixels(*operands, **op.options)


@dataclasses.dataclass
class _Call:
    """One call of a handler."""

    ctx: Any
    batch: tuple[int, ...]
    # How many batch axes may be split over devices.
    split_ndim: int

    @property
    def partitioned(self) -> bool:
        # A sharding rule needs plain, non-zero sizes.
        sizes = [n for aval in (*self.ctx.avals_in, *self.ctx.avals_out) for n in aval.shape]
        return sharding.is_partitioned(self.ctx) and all(isinstance(n, int) and n for n in sizes)

    @property
    def exported(self) -> bool:
        return self.ctx.module_context.lowering_parameters.for_export

    @property
    def needs_whole_batch(self) -> bool:
        # XLA's batch partitioner splits an axis of size 1 like any other, and gives wrong numbers.
        return self.partitioned or len(self.batch) > _MAX_BROADCAST_NDIM

    def spread(self, aval: Any) -> Any:
        shape = (*self.batch[: self.split_ndim], *aval.shape[self.split_ndim :])
        return jax.core.ShapedArray(shape, aval.dtype)

    def lower(
        self, target: str, values: Any, operands: Any, results: Any, attributes: Mapping[str, Any]
    ) -> Any:
        """Broadcasts and casts `values` to the types `operands`, and calls the handler."""

        def prepare(*arrays: jax.Array) -> Arrays:
            pairs = zip(arrays, operands, strict=True)
            return [jnp.broadcast_to(array.astype(to.dtype), to.shape) for array, to in pairs]

        values = _lower_untyped(prepare, self.ctx, self.ctx.avals_in, values)
        split_ndim = self.split_ndim if self.partitioned else 0
        extra = sharding.partitioning_attributes(operands, results, split_ndim)
        rule = jax.ffi.ffi_lowering(target, extra_attributes=extra)
        return rule(self.ctx.replace(avals_in=operands, avals_out=results), *values, **attributes)


def _room_of_large_batch(call: _Call, image: Any) -> int:
    """Scratch for a flag a sample, and for a round's float32 sums if the image is narrower."""
    samples, elements = math.prod(call.batch), math.prod(image.shape)
    if call.partitioned or call.exported or not isinstance(elements * samples, int):
        return 0
    own = image.shape[: len(call.batch)] == call.batch and samples > 1
    if not own or elements <= _MOST_SUMS_AT_ONCE:
        return 0
    at_once = 0 if image.dtype == np.float32 else max(samples // 4, 1)
    return at_once * (elements // samples) + samples


def _sum_of_parts(array: jax.Array, axis: int) -> jax.Array:
    """XLA reads a long column of short rows slowly, so many are first laid side by side."""
    batch, parts, sample = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
    abreast = math.gcd(parts, 128) if isinstance(parts, int) and parts >= 1024 else 1
    rows = array.reshape(*batch, parts // abreast, abreast * math.prod(sample)).sum(axis)
    return rows.reshape(*batch, abreast, *sample).sum(axis)


def _lower_gradient(
    call: _Call,
    target: str,
    values: Sequence[Any],
    gradient: Gradient,
    parts: Sequence[int],
    exact_sums: bool,
    attributes: Mapping[str, Any],
) -> Any:
    """Follows the convention that `GradientHandler` states."""
    ctx, batch, array_type = call.ctx, call.batch, jax.core.ShapedArray
    fit = call.spread if call.needs_whole_batch else lambda aval: aval
    image, *parameters, cotangent = map(fit, ctx.avals_in)
    operands = [
        array_type((*batch, *cotangent.shape[len(batch) :]), cotangent.dtype),
        image,
        *(array_type(each.shape, dtypes.widened(each.dtype)) for each in parameters),
    ]
    results = [
        array_type((*batch, parts[place - 1], *aval.shape[len(batch) :]), np.float32)
        if place
        else fit(array_type(aval.shape, np.float32))
        for place, aval in zip(gradient.places, ctx.avals_out, strict=True)
    ]
    # Room for a 64-bit sum an element.
    exact = exact_sums and 0 in gradient.places
    scratch = [array_type((*results[0].shape, 2), np.uint32)] if exact else []
    room = _room_of_large_batch(call, ctx.avals_out[0]) if 0 in gradient.places else 0
    if room and not exact:
        results[0], scratch = ctx.avals_out[0], [array_type((room,), np.float32)]
    attributes = {
        **attributes,
        "wanted": np.int32(sum(1 << place for place in gradient.places)),
        "exact_sums": exact,
    }
    reordered = ctx.replace(avals_in=[ctx.avals_in[-1], *ctx.avals_in[:-1]])
    outputs = dataclasses.replace(call, ctx=reordered).lower(
        target, [values[-1], *values[:-1]], operands, [*results, *scratch], attributes
    )

    def finish(*arrays: jax.Array) -> Arrays:
        sums = []
        for place, array, aval in zip(gradient.places, arrays, ctx.avals_out, strict=True):
            array = _sum_of_parts(array, len(batch)) if place else array
            shared = [axis for axis in range(len(batch)) if aval.shape[axis] == 1]
            sums.append(array.sum(shared, keepdims=True).astype(aval.dtype))
        return sums

    return _lower_untyped(finish, ctx, results, outputs[: len(results)])
