"""Closed-form algebra on batches of small matrices.

Everything is elementwise: a float32 matmul on a GPU rounds to TF32, a quarter of a pixel at 512,
and general solvers neither fuse nor give exact results for whole numbers.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._core.jit import broadcasting

# A matrix as rows of entries. An entry is a Python number or an array over the batch.
Entries = Sequence[Sequence[Any]]


def assemble(rows: Entries) -> jax.Array:
    """Matrices from entries, whose batches broadcast."""
    shape = len(rows), len(rows[0])
    flat = [entry for row in rows for entry in row]
    dtype = jnp.result_type(*flat)
    positions = np.arange(len(flat)).reshape(shape)
    varying = [isinstance(entry, jax.Array) or np.ndim(entry) > 0 for entry in flat]
    fixed = [0 if varies else entry for entry, varies in zip(flat, varying, strict=True)]
    matrix: Any = np.reshape(fixed, shape).astype(dtype)
    # Selects broadcast and fuse, and take entries that are sharded in different ways.
    for index in np.flatnonzero(varying):
        matrix = jnp.where(positions == index, flat[index][..., None, None], matrix)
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
    # An unrolled sum fuses with its neighbours. A reduction would be a launch of its own.
    terms = (left[..., :, k, None] * right[..., None, k, :] for k in range(left.shape[-1]))
    return functools.reduce(operator.add, terms)


def _laplace_expansion(rows: Entries, sign: int) -> Any:
    """The determinant if `sign` is -1, and the permanent if it is 1."""
    if len(rows) == 1:
        return rows[0][0]
    terms = [
        entry * _laplace_expansion([[*row[:j], *row[j + 1 :]] for row in rows[1:]], sign)
        for j, entry in enumerate(rows[0])
    ]
    return functools.reduce(operator.add, terms[::2]) + sign * functools.reduce(
        operator.add, terms[1::2]
    )


def determinant_of(rows: Entries) -> Any:
    return _laplace_expansion(rows, -1)


def _cofactor(rows: Entries, i: int, j: int) -> Any:
    minor = determinant_of([[*row[:j], *row[j + 1 :]] for row in (*rows[:i], *rows[i + 1 :])])
    return -minor if (i + j) % 2 else minor


def _largest(entries: Sequence[jax.Array]) -> jax.Array:
    return functools.reduce(jnp.maximum, map(abs, entries))


@jax.custom_jvp
@jax.jit
@broadcasting
def inverse(matrix: jax.Array) -> jax.Array:
    """The inverse of square matrices: all NaN, with zero gradient, where there is none."""
    # Written entry by entry, the inverse fuses into one kernel. Each reduction would be a launch.
    indices, last = range(matrix.shape[-1]), matrix.shape[-1] - 1
    rows = [[matrix[..., i, j] for j in indices] for i in indices]
    # Scaling rows by powers of two is exact, and keeps the determinant from under- or overflowing.
    scales = [_row_scale(_largest(row)) for row in rows]
    rows = [[entry * scale for entry in row] for row, scale in zip(rows, scales, strict=True)]
    cofactors = [[_cofactor(rows, i, j) for j in indices] for i in indices]
    adjugate = [cofactors[i][j] * scales[i] for j in indices for i in indices]
    # Expanding along the last row keeps the last row of an affine inverse exactly (0, 0, 1).
    determinant = dot(rows[last], cofactors[last])
    # A determinant within its own rounding error is zero. Without this, a singular matrix would
    # have an inverse on the platforms that fuse multiplication and addition.
    terms = _laplace_expansion([[abs(entry) for entry in row] for row in rows], 1)
    regular = abs(determinant) > jnp.finfo(matrix.dtype).eps * terms
    regular &= jnp.isfinite(_largest(adjugate) / determinant)
    # Select by an iota: `assemble` would pass the kernel a mask an entry, and `stack` is slower.
    positions = jnp.arange(len(adjugate)).reshape(matrix.shape[-2:])
    cases = jnp.broadcast_arrays(positions, *(entry[..., None, None] for entry in adjugate))
    result = divide(jax.lax.select_n(*cases), determinant[..., None, None])
    return jnp.where(regular[..., None, None], result, jnp.nan)


@inverse.defjvp
@broadcasting
def _inverse_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[Any, Any]:
    result = inverse(*primals)
    defined = jnp.where(jnp.isnan(result), 0, result)
    return result, jnp.where(jnp.isnan(result), 0, -product(product(defined, *tangents), defined))


def _row_scale(x: jax.Array) -> jax.Array:
    """A power of two that brings a row's largest entry near 1, or 1 if that entry is moderate.

    XLA may compute an entry in several fusions that round differently. Were there a step in the
    scale at an ordinary value such as 1, they could disagree on the scale by a factor of two.
    """
    info = jnp.finfo(x.dtype)
    bits = jax.lax.bitcast_convert_type(x, f"int{info.bits}")
    exponent = jnp.maximum(2 * (info.maxexp - 1) - (bits >> info.nmant), 1)
    scale = jax.lax.bitcast_convert_type(exponent << info.nmant, x.dtype)
    return jnp.where((x > 2**-16) & (x < 2**16), 1, scale)


def divide(numerator: Any, denominator: jax.Array) -> jax.Array:
    """A quotient that is exact where it can be. XLA's own is up to 2 ulp off on a GPU."""
    quotient = numerator / denominator
    correction = (numerator - quotient * denominator) / denominator
    return quotient + jax.lax.stop_gradient(jnp.where(jnp.isfinite(correction), correction, 0))
