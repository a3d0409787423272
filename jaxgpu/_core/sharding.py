"""Batch sharding: in types, for explicit meshes and `shard_map`, and as XLA's partitioning rule."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import mlir
from jax.sharding import NamedSharding, PartitionSpec


def _batch_spec(avals: Sequence[Any], batch_ndim: int) -> list[Any]:
    spec = []
    for axis in range(batch_ndim):
        names = {aval.sharding.spec[axis] for aval in avals} - {None}
        if len(names) > 1:
            raise ValueError(f"operands shard leading axis {axis} in different ways: {names}")
        spec.append(names.pop() if names else None)
    return spec


def _mesh(avals: Sequence[Any]) -> Any:
    return max((aval.sharding.mesh for aval in avals), key=lambda mesh: not mesh.empty)


def align(arrays: Sequence[jax.Array], batch_ndim: int) -> list[jax.Array]:
    """Gives operands one sharding of the batch, whole samples, and the same varying mesh axes."""
    avals = [jax.typeof(array) for array in arrays]
    batch_spec = _batch_spec(avals, batch_ndim)
    varying = frozenset().union(*(aval.mat.varying for aval in avals))
    aligned = []
    for array, aval in zip(arrays, avals, strict=True):
        spec = [None if aval.shape[axis] == 1 else name for axis, name in enumerate(batch_spec)]
        spec += [None] * (aval.ndim - batch_ndim)
        if tuple(spec) != tuple(aval.sharding.spec):
            array = jax.reshard(array, NamedSharding(_mesh(avals), PartitionSpec(*spec)))
        if missing := varying - aval.mat.varying:
            array = jax.lax.pcast(array, tuple(missing), to="varying")
        aligned.append(array)
    return aligned


def result_type(avals: Sequence[Any], batch_ndim: int, sample: jax.ShapeDtypeStruct) -> Any:
    """The type of a batch of `sample`s computed from aligned operands."""
    batch = jnp.broadcast_shapes(*(aval.shape[:batch_ndim] for aval in avals))
    spec = PartitionSpec(*_batch_spec(avals, batch_ndim), *[None] * sample.ndim)
    return avals[0].update(
        shape=(*batch, *sample.shape),
        dtype=sample.dtype,
        weak_type=False,
        sharding=NamedSharding(_mesh(avals), spec),
    )


def is_partitioned(ctx: mlir.LoweringRuleContext) -> bool:
    """Whether XLA may split what is being lowered over several devices."""
    context = ctx.module_context.axis_context
    if isinstance(context, mlir.SPMDAxisContext):
        return context.manual_axes != set(context.mesh.axis_names)
    return context.num_devices > 1


def partitioning_attributes(avals: Sequence[Any], batch_ndim: int) -> dict[str, Any]:
    """Lets XLA split a custom call along the batch axes. The last of `avals` is the result."""
    attributes = {
        "mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(batch_ndim)})
    }
    if batch_ndim == 0:
        return attributes
    # Shardy wants its factors named i to z, then z_1, z_2 and on.
    names = itertools.chain("ijklmnopqrstuvwxyz", (f"z_{n}" for n in itertools.count(1)))
    batch = {next(names): size for size in avals[-1].shape[:batch_ndim]}
    samples = [{next(names): size for size in aval.shape[batch_ndim:]} for aval in avals]
    *operands, result = (f"[{', '.join([*batch, *sample])}]" for sample in samples)
    whole = {name: size for sample in samples for name, size in sample.items()}
    sizes = ", ".join(f"{name}={size}" for name, size in (batch | whole).items())
    rule = (
        f"#sdy.op_sharding_rule<({', '.join(operands)})->({result}) {{{sizes}}} "
        f"need_replication={{{', '.join(whole)}}}, custom>"
    )
    return attributes | {"sdy.sharding_rule": mlir.ir.Attribute.parse(rule)}
