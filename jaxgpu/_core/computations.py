"""What a primitive computes: an op, or a derivative of it of any order, in plain JAX.

A derivative takes the operands of what it differentiates and then tangents or cotangents. It
recomputes all else, so reverse mode saves only an op's inputs.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxgpu._core import dtypes
from jaxgpu._core.kernel import Kernel

Arrays = Sequence[jax.Array]
Samples = Sequence[jax.ShapeDtypeStruct]


class Result(NamedTuple):
    sample: jax.ShapeDtypeStruct
    # The batch axes that it is summed over. They count from the last, so `vmap` leaves them alone.
    summed: tuple[int, ...] = ()

    def shape(self, batch: tuple[int, ...]) -> tuple[int, ...]:
        kept = (1 if axis in self.summed else batch[axis] for axis in range(-len(batch), 0))
        return (*kept, *self.sample.shape)


def samples(arrays: Sequence[Any], batch_ndim: int) -> Samples:
    return [jax.ShapeDtypeStruct(array.shape[batch_ndim:], array.dtype) for array in arrays]


def batch_of(arrays: Sequence[Any], batch_ndim: int) -> tuple[int, ...]:
    return jnp.broadcast_shapes(*(array.shape[:batch_ndim] for array in arrays))


def as_function_of(
    function: Callable[[Arrays], Arrays], arrays: Arrays, places: Sequence[int]
) -> Callable[..., Arrays]:
    """`function` of the arrays at `places`, with the others held fixed."""

    def partial(*varying: jax.Array) -> Arrays:
        given = dict(zip(places, varying, strict=True))
        return list(function([given.get(place, array) for place, array in enumerate(arrays)]))

    return partial


def _map_over_batch(
    function: Callable[..., jax.Array], batch_ndim: int, *arrays: jax.Array
) -> jax.Array:
    if batch_ndim == 0:
        return function(*arrays)
    (size,) = batch_of(arrays, 1)
    axes = [0 if array.shape[0] == size else None for array in arrays]
    inner = functools.partial(_map_over_batch, function, batch_ndim - 1)
    return jax.vmap(inner, tuple(axes))(
        *(array if axis == 0 else array[0] for array, axis in zip(arrays, axes, strict=True))
    )


@dataclasses.dataclass(frozen=True, repr=False)
class Forward:
    kernel: Kernel
    static: tuple[tuple[str, Any], ...]

    def __repr__(self) -> str:
        return f"{self.kernel.name}({', '.join(f'{k}={v}' for k, v in self.static)})"

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.static)

    def results(self, operands: Samples) -> list[Result]:
        return [Result(self.kernel.result(*operands, **self.options))]

    def evaluate(self, arrays: Arrays, batch: tuple[int, ...]) -> Arrays:
        (result,) = self.results(samples(arrays, len(batch)))
        shape = result.shape(batch)
        if 0 in shape:
            return [jnp.zeros(shape, result.sample.dtype)]
        definition = functools.partial(self.kernel.definition, **self.options)
        return [jnp.broadcast_to(_map_over_batch(definition, len(batch), *arrays), shape)]


@dataclasses.dataclass(frozen=True)
class Tangent:
    """Forward mode. The tangents of the operands at `places` follow the operands."""

    of: "Computation"
    places: tuple[int, ...]

    def results(self, operands: Samples) -> list[Result]:
        return self.of.results(operands[: -len(self.places)])

    def evaluate(self, arrays: Arrays, batch: tuple[int, ...]) -> Arrays:
        operands, tangents = arrays[: -len(self.places)], arrays[-len(self.places) :]
        # Under `vmap`, either of a pair may have an axis that the other lacks.
        primals, tangents = zip(
            *map(jnp.broadcast_arrays, (operands[place] for place in self.places), tangents),
            strict=True,
        )
        function = functools.partial(self.of.evaluate, batch=batch)
        return jax.jvp(as_function_of(function, operands, self.places), primals, tangents)[1]


@dataclasses.dataclass(frozen=True)
class Gradient:
    """Reverse mode, for the operands at `places`. Cotangents follow the `count` operands."""

    of: "Computation"
    count: int
    places: tuple[int, ...]
    # For each place, the batch axes along which the operand was shared.
    summed: tuple[tuple[int, ...], ...]

    def results(self, operands: Samples) -> list[Result]:
        return [Result(operands[i], axes) for i, axes in zip(self.places, self.summed, strict=True)]

    def evaluate(self, arrays: Arrays, batch: tuple[int, ...]) -> Arrays:
        operands, cotangents = arrays[: self.count], arrays[self.count :]
        shapes = [result.shape(batch) for result in self.results(samples(arrays, len(batch)))]
        primals = map(jnp.broadcast_to, (operands[place] for place in self.places), shapes)
        function = functools.partial(self.of.evaluate, batch=batch)
        results, pull_back = jax.vjp(as_function_of(function, operands, self.places), *primals)
        return pull_back(
            [
                jnp.broadcast_to(cotangent, result.shape).astype(result.dtype)
                for cotangent, result in zip(cotangents, results, strict=True)
            ]
        )


Computation = Forward | Tangent | Gradient


def widened(computation: Computation) -> Computation:
    """With float32 in place of a narrower float as the op's result, so that no sum is in that."""
    if not isinstance(computation, Forward):
        return dataclasses.replace(computation, of=widened(computation.of))
    static = ((k, dtypes.widened(v) if k == "dtype" else v) for k, v in computation.static)
    return Forward(computation.kernel, tuple(static))
