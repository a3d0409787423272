"""A sum with a traced number of terms, differentiable in both modes and to any order.

JAX cannot reverse a loop of traced length. But the tangent of a sum is a sum of tangents, and
likewise its transpose, so each rule here binds the same primitive with another term.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxgpu._core.autodiff import moving, no_tangents
from jaxgpu._core.computations import Arrays, as_function_of

_primitive = Primitive("jaxgpu_series")
_primitive.multiple_results = True


def sum_of_terms(count: Any, term: Callable[[jax.Array], Arrays]) -> Arrays:
    """Adds up `term(n)`, a list of float arrays, for `n` below `count`.

    Under `vmap` all take the largest count, so terms from `count` on must be zero.
    """
    traced = jax.make_jaxpr(term)(jax.ShapeDtypeStruct((), jnp.int32))
    return _primitive.bind(count, *traced.consts, term=_Term(traced.jaxpr))


class _Term:
    """A traced term, as a function of its number and of the arrays that it closed over."""

    def __init__(self, jaxpr: Any) -> None:
        self.jaxpr = jaxpr
        self.types = [jax.core.ShapedArray(v.aval.shape, v.aval.dtype) for v in jaxpr.outvars]

    def __call__(self, n: jax.Array, arrays: Arrays) -> Arrays:
        return jax.core.eval_jaxpr(self.jaxpr, arrays, n)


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
    sums, places = _primitive.bind(*primals, term=term), moving(tangents[1:])
    if not places:
        return sums, no_tangents(sums)

    def tangent_term(n: jax.Array) -> Arrays:
        function = as_function_of(functools.partial(term, n), arrays, places)
        return jax.jvp(function, [arrays[i] for i in places], [tangents[1 + i] for i in places])[1]

    return sums, sum_of_terms(count, tangent_term)


def _transpose_rule(cotangents: Any, count: jax.Array, *arrays: Any, term: _Term) -> list[Any]:
    linear = {i: array.aval for i, array in enumerate(arrays) if ad.is_undefined_primal(array)}

    def transposed_term(n: jax.Array) -> Arrays:
        function = as_function_of(functools.partial(term, n), arrays, list(linear))
        transposed = jax.linear_transpose(function, *linear.values())
        return transposed(list(map(ad.instantiate_zeros, cotangents)))

    sums = dict(zip(linear, sum_of_terms(count, transposed_term), strict=True))
    return [None, *map(sums.get, range(len(arrays)))]


_primitive.def_impl(_loop)
_primitive.def_abstract_eval(lambda *_, term: term.types)
batching.primitive_batchers[_primitive] = _vmap_rule
ad.primitive_jvps[_primitive] = _jvp_rule
ad.primitive_transposes[_primitive] = _transpose_rule
mlir.register_lowering(_primitive, mlir.lower_fun(_loop))
