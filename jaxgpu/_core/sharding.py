"""Batch sharding: in types, for explicit meshes and `shard_map`, and as XLA's partitioning rule."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from jaxgpu._core import jax_internals
from jaxgpu._core.computations import Result, batch_of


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
    varying = frozenset().union(*map(jax_internals.varying_axes, avals))
    aligned = []
    for array, aval in zip(arrays, avals, strict=True):
        spec = [None if aval.shape[axis] == 1 else name for axis, name in enumerate(batch_spec)]
        spec += [None] * (aval.ndim - batch_ndim)
        if tuple(spec) != tuple(aval.sharding.spec):
            array = jax.reshard(array, NamedSharding(_mesh(avals), PartitionSpec(*spec)))
        if missing := varying - jax_internals.varying_axes(aval):
            array = jax.lax.pcast(array, tuple(missing), to="varying")
        aligned.append(array)
    return aligned


def result_type(avals: Sequence[Any], batch_ndim: int, result: Result) -> Any:
    """The type of a result that is computed from aligned operands."""
    spec = [
        None if axis in result.summed else name
        for axis, name in enumerate(_batch_spec(avals, batch_ndim), -batch_ndim)
    ]
    return jax_internals.updated_type(
        avals[0],
        result.shape(batch_of(avals, batch_ndim)),
        result.sample.dtype,
        NamedSharding(_mesh(avals), PartitionSpec(*spec, *[None] * result.sample.ndim)),
    )


def can_split(*arrays: Any) -> bool:
    """Whether a sharding rule can describe these arrays: it has no symbolic or zero sizes."""
    return all(isinstance(size, int) and size for array in arrays for size in array.shape)


def shardy_rule(operands: Sequence[Any], results: Sequence[Any], batch_ndim: int) -> str:
    """Lets XLA split a custom call along the batch axes, which all its arrays have in full."""
    avals = [*operands, *results]
    # Shardy wants its factors named i to z, then z_1, z_2 and on.
    names = itertools.chain("ijklmnopqrstuvwxyz", (f"z_{n}" for n in itertools.count(1)))
    batch = {next(names): size for size in avals[-1].shape[:batch_ndim]}
    samples = [{next(names): size for size in aval.shape[batch_ndim:]} for aval in avals]
    factors = [f"[{', '.join([*batch, *sample])}]" for sample in samples]
    inputs, outputs = ", ".join(factors[: len(operands)]), ", ".join(factors[len(operands) :])
    whole = {name: size for sample in samples for name, size in sample.items()}
    sizes = ", ".join(f"{name}={size}" for name, size in (batch | whole).items())
    return (
        f"#sdy.op_sharding_rule<({inputs})->({outputs}) {{{sizes}}} "
        f"need_replication={{{', '.join(whole)}}}, custom>"
    )
