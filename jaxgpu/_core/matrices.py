"""Closed-form algebra on batches of small matrices.

Everything is elementwise: a float32 matmul on a GPU rounds to TF32, a quarter of a pixel at 512,
and general solvers neither fuse nor give exact results for whole numbers.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

# A matrix as rows of entries. An entry is a Python number or an array over the batch.
Entries = Sequence[Sequence[Any]]


_P = ParamSpec("_P")
_R = TypeVar("_R")


def broadcasting(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Batches and precisions mix here by design, whatever the user's promotion settings are."""

    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return function(*args, **kwargs)

    return wrapper


def assemble(rows: Entries) -> jax.Array:
    """Matrices from entries, whose batches broadcast."""
    shape = len(rows), len(rows[0])
    flat = [entry for row in rows for entry in row]
    dtype = jnp.result_type(*flat)
    places = np.arange(len(flat)).reshape(shape)
    varying = [isinstance(entry, jax.Array) or np.ndim(entry) > 0 for entry in flat]
    fixed = [0 if varies else entry for entry, varies in zip(flat, varying, strict=True)]
    matrix: Any = np.reshape(fixed, shape).astype(dtype)
    for place in np.flatnonzero(varying):
        matrix = jnp.where(places == place, flat[place][..., None, None], matrix)
    return jnp.asarray(matrix)


def dot(left: Sequence[Any], right: Sequence[Any]) -> Any:
    return sum(a * b for a, b in zip(left, right, strict=True))


def square(matrix: jax.Array) -> jax.Array:
    """Adds the last row to affine matrices."""
    rows, columns = matrix.shape[-2:]
    if rows == columns:
        return matrix
    last = np.zeros((columns, columns), matrix.dtype)
    last[-1, -1] = 1
    return jnp.pad(matrix, [(0, 0)] * (matrix.ndim - 2) + [(0, 1), (0, 0)]) + last


def product(left: jax.Array, right: jax.Array) -> jax.Array:
    # Written out, it fuses with its neighbours, where a reduction would be a kernel of its own.
    terms = (left[..., :, k, None] * right[..., None, k, :] for k in range(left.shape[-1]))
    return functools.reduce(operator.add, terms)


def _expand(rows: Entries, sign: int) -> Any:
    """The determinant if `sign` is -1, and the permanent if it is 1."""
    if len(rows) == 1:
        return rows[0][0]
    terms = [
        entry * _expand([[*row[:j], *row[j + 1 :]] for row in rows[1:]], sign)
        for j, entry in enumerate(rows[0])
    ]
    return functools.reduce(operator.add, terms[::2]) + sign * functools.reduce(
        operator.add, terms[1::2]
    )


def _minors(matrix: jax.Array, sign: int) -> jax.Array:
    """Expands every entry's minor at once, its rows and columns taken cyclically from the entry."""
    size = matrix.shape[-1]
    # Unlike a concatenation, this fuses with what follows.
    tiled = jnp.tile(matrix, (2, 2))
    steps = range(1, size)
    return _expand([[tiled[..., i : i + size, j : j + size] for j in steps] for i in steps], sign)


@jax.custom_jvp
@jax.jit
@broadcasting
def inverse(matrix: jax.Array) -> jax.Array:
    """The inverse of square matrices: all NaN, with zero gradient, where there is none."""
    # Scaling rows by powers of two is exact, and keeps the determinant from under- or overflowing.
    scales = _reciprocal_power_of_two(abs(matrix).max(-1, keepdims=True))
    scaled = matrix * scales
    cofactors = _minors(scaled, -1)
    if matrix.shape[-1] % 2 == 0:
        # Cycling an even number of rows changes the sign.
        cofactors *= (-1.0) ** np.indices(matrix.shape[-2:]).sum(0).astype(matrix.dtype)
    # Expanding along the last row keeps that of an affine matrix exact.
    determinant = (scaled * cofactors)[..., -1:, :].sum(-1, keepdims=True)
    result = divide(cofactors * scales, determinant).mT
    # A determinant within its own rounding error is zero. Without this, a singular matrix would
    # have an inverse on the platforms that fuse multiplication and addition.
    terms = (abs(scaled) * _minors(abs(scaled), 1))[..., -1:, :].sum(-1, keepdims=True)
    regular = abs(determinant) > jnp.finfo(matrix.dtype).eps * terms
    return jnp.where(regular & jnp.isfinite(result).all((-2, -1), keepdims=True), result, jnp.nan)


@inverse.defjvp
@broadcasting
def _inverse_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[Any, Any]:
    result = inverse(*primals)
    defined = jnp.where(jnp.isnan(result), 0, result)
    return result, jnp.where(jnp.isnan(result), 0, -product(product(defined, *tangents), defined))


def _reciprocal_power_of_two(x: jax.Array) -> jax.Array:
    info = jnp.finfo(x.dtype)
    bits = jax.lax.bitcast_convert_type(x, f"int{info.bits}")
    exponent = jnp.maximum(2 * (info.maxexp - 1) - (bits >> info.nmant), 1)
    return jax.lax.bitcast_convert_type(exponent << info.nmant, x.dtype)


def divide(numerator: Any, denominator: jax.Array) -> jax.Array:
    """A quotient that is exact where it can be. XLA's own is up to 2 ulp off on a GPU."""
    quotient = numerator / denominator
    correction = (numerator - quotient * denominator) / denominator
    return quotient + jax.lax.stop_gradient(jnp.where(jnp.isfinite(correction), correction, 0))
