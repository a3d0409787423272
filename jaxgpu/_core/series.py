"""A sum with a traced number of terms, differentiable in both modes and to any order.

JAX cannot reverse a loop of traced length. But the tangent of a sum is a sum of tangents, and
likewise its transpose, so each rule here binds the same primitive with another term.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxgpu._core import jax_internals
from jaxgpu._core.autodiff import nonzero_indices
from jaxgpu._core.computations import Arrays, as_function_of

_primitive = jax_internals.new_primitive("jaxgpu_series")


def sum_of_terms(count: Any, term: Callable[[jax.Array], Arrays]) -> Arrays:
    """Adds up `term(n)`, a list of float arrays, for `n` below `count`.

    Under `vmap` every sample runs to the largest count, so terms from `count` on must be zero.
    """
    traced = jax.make_jaxpr(term)(jax.ShapeDtypeStruct((), jnp.int32))
    return _primitive.bind(count, *traced.consts, term=_Term(traced.jaxpr, traced.out_avals))


class _Term:
    """A traced term, as a function of its number and of the arrays that it closed over."""

    def __init__(self, jaxpr: Any, results: Sequence[Any]) -> None:
        self.jaxpr = jaxpr
        self.types = list(map(jax_internals.unsharded_type, results))

    def __call__(self, n: jax.Array, arrays: Arrays) -> Arrays:
        return jax_internals.eval_jaxpr(self.jaxpr, arrays, n)


def _loop(count: jax.Array, *arrays: jax.Array, term: _Term) -> Arrays:
    def add(n: jax.Array, sums: Arrays) -> Arrays:
        return list(map(jnp.add, sums, term(n, arrays)))

    zeros = [jnp.zeros(each.shape, each.dtype) for each in term.types]
    return jax.lax.fori_loop(jnp.int32(0), count, add, zeros)


def _vmap_rule(operands: Arrays, axes: Sequence[int | None], term: _Term) -> tuple[Arrays, Any]:
    count, *arrays = operands
    size = next(a.shape[axis] for a, axis in zip(operands, axes, strict=True) if axis is not None)
    mapped = jax.vmap(term, (None, list(axes[1:])), axis_size=size)
    sums = sum_of_terms(count.max(), lambda n: mapped(n, arrays))
    return sums, [0] * len(sums)


def _jvp_rule(primals: Arrays, tangents: Any, term: _Term) -> tuple[Arrays, Sequence[Any]]:
    count, *arrays = primals
    sums, indices = _primitive.bind(*primals, term=term), nonzero_indices(tangents[1:])
    if not indices:
        return sums, list(map(jax_internals.zero_tangent, sums))

    def tangent_term(n: jax.Array) -> Arrays:
        function = as_function_of(functools.partial(term, n), arrays, indices)
        varying = [arrays[i] for i in indices]
        return jax.jvp(function, varying, [tangents[1 + i] for i in indices])[1]

    return sums, sum_of_terms(count, tangent_term)


def _transpose_rule(cotangents: Any, count: jax.Array, *arrays: Any, term: _Term) -> list[Any]:
    linear = {
        index: jax_internals.linear_input_type(array)
        for index, array in enumerate(arrays)
        if jax_internals.is_linear_input(array)
    }

    def transposed_term(n: jax.Array) -> Arrays:
        function = as_function_of(functools.partial(term, n), arrays, list(linear))
        transposed = jax.linear_transpose(function, *linear.values())
        return transposed(list(map(jax_internals.instantiate_zeros, cotangents)))

    sums = dict(zip(linear, sum_of_terms(count, transposed_term), strict=True))
    return [None, *map(sums.get, range(len(arrays)))]


def _lowering(ctx: Any, *values: Any, term: _Term) -> Any:
    return jax_internals.lower_function(functools.partial(_loop, term=term), ctx, values)


jax_internals.register_rules(
    _primitive,
    abstract_eval=lambda *_, term: term.types,
    vmap=_vmap_rule,
    jvp=_jvp_rule,
    transpose=_transpose_rule,
    lowering=_lowering,
)
