"""The JVP and transpose rules of every primitive. Each binds it again, with another computation."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxgpu._core import jax_internals
from jaxgpu._core.computations import Arrays, Computation, Gradient, Tangent, is_differentiable

Bind = Callable[..., Arrays]


def nonzero_indices(tangents: Sequence[Any]) -> tuple[int, ...]:
    """The indices of the tangents that are not known to be zero."""
    return tuple(
        index
        for index, tangent in enumerate(tangents)
        if not jax_internals.is_symbolic_zero(tangent) and tangent.dtype != jax.dtypes.float0
    )


def jvp_rule(
    bind: Bind, primals: Arrays, tangents: Sequence[Any], computation: Computation, **params: Any
) -> tuple[Arrays, Sequence[Any]]:
    results, indices = bind(primals, computation=computation, **params), nonzero_indices(tangents)
    if not indices or not any(map(is_differentiable, results)):
        return results, list(map(jax_internals.zero_tangent, results))
    arrays = [*primals, *(tangents[index] for index in indices)]
    computed = iter(bind(arrays, computation=Tangent(computation, indices), **params))
    return results, [
        next(computed) if is_differentiable(result) else jax_internals.zero_tangent(result)
        for result in results
    ]


def transpose_rule(
    bind: Bind,
    cotangents: Sequence[Any],
    *arrays: Any,
    computation: Computation,
    batch_ndim: int,
    **params: Any,
) -> list[Any]:
    linear = [index for index, array in enumerate(arrays) if jax_internals.is_linear_input(array)]
    if not isinstance(computation, Tangent) or linear[0] < len(arrays) - len(computation.indices):
        raise TypeError("jaxgpu's ops cannot be transposed directly; use jax.vjp")
    transposed: list[Any] = [None] * len(arrays)
    if not nonzero_indices(cotangents):
        return transposed

    def shared_axes(array: Any) -> set[int]:
        return {axis for axis in range(batch_ndim) if array.shape[axis] == 1}

    count = len(arrays) - len(computation.indices)
    indices = tuple(computation.indices[index - count] for index in linear)
    # A gradient is summed over the axes along which its tangent is shared. The primitive sums over
    # those where the primal is shared too. Under `vmap` there may be others, which are summed here.
    shared = [shared_axes(jax_internals.linear_input_type(arrays[index])) for index in linear]
    fused = [axes & shared_axes(arrays[i]) for axes, i in zip(shared, indices, strict=True)]
    summed = tuple(tuple(sorted(axis - batch_ndim for axis in axes)) for axes in fused)
    gradients = bind(
        [*arrays[:count], *map(jax_internals.instantiate_zeros, cotangents)],
        batch_ndim,
        computation=Gradient(computation.of, count, indices, summed),
        **params,
    )
    for index, gradient, axes, done in zip(linear, gradients, shared, fused, strict=True):
        transposed[index] = gradient.sum(tuple(axes - done), keepdims=True)
    return transposed
