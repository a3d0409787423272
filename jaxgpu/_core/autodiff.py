"""The JVP and transpose rules of every primitive. Each binds it again, with another computation."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from jaxgpu._core.computations import Arrays, Computation, Gradient, Tangent

Bind = Callable[..., Arrays]


def moving(tangents: Sequence[Any]) -> tuple[int, ...]:
    """The places of the tangents that are not known to be zero."""
    return tuple(
        place
        for place, tangent in enumerate(tangents)
        if not isinstance(tangent, ad.Zero) and tangent.dtype != jax.dtypes.float0
    )


def no_tangents(results: Arrays) -> list[Any]:
    return [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]


def jvp_rule(
    bind: Bind, primals: Arrays, tangents: Sequence[Any], computation: Computation, **params: Any
) -> tuple[Arrays, Sequence[Any]]:
    results, places = bind(primals, computation=computation, **params), moving(tangents)
    if not places or not jnp.issubdtype(results[0].dtype, jnp.inexact):
        return results, no_tangents(results)
    arrays = [*primals, *(tangents[place] for place in places)]
    return results, bind(arrays, computation=Tangent(computation, places), **params)


def transpose_rule(
    bind: Bind,
    cotangents: Sequence[Any],
    *arrays: Any,
    computation: Computation,
    batch_ndim: int,
    **params: Any,
) -> list[Any]:
    linear = [place for place, array in enumerate(arrays) if ad.is_undefined_primal(array)]
    if not isinstance(computation, Tangent) or linear[0] < len(arrays) - len(computation.places):
        raise TypeError("jaxgpu's ops cannot be transposed directly; use jax.vjp")
    transposed: list[Any] = [None] * len(arrays)
    if not moving(cotangents):
        return transposed

    def axes_of_one(shape: tuple[int, ...]) -> set[int]:
        return {axis for axis in range(batch_ndim) if shape[axis] == 1}

    count = len(arrays) - len(computation.places)
    places = tuple(computation.places[place - count] for place in linear)
    # Under `vmap`, a tangent may be shared where its primal is not, or the reverse.
    shared = [axes_of_one(arrays[place].aval.shape) for place in linear]
    fused = [axes & axes_of_one(arrays[i].shape) for axes, i in zip(shared, places, strict=True)]
    summed = tuple(tuple(sorted(axis - batch_ndim for axis in axes)) for axes in fused)
    gradients = bind(
        [*arrays[:count], *map(ad.instantiate_zeros, cotangents)],
        batch_ndim,
        computation=Gradient(computation.of, count, places, summed),
        **params,
    )
    for place, gradient, axes, done in zip(linear, gradients, shared, fused, strict=True):
        transposed[place] = gradient.sum(tuple(axes - done), keepdims=True)
    return transposed
