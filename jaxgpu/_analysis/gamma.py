"""The power law."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from jaxgpu._analysis import values
from jaxgpu._analysis.plain import define_plain_op
from jaxgpu._batch.convert import as_batch
from jaxgpu._batch.interface import Batch, Layout
from jaxgpu._batch.padded import Padded
from jaxgpu._batch.sample import Sample
from jaxgpu._core import arguments, dtypes
from jaxgpu._core.arguments import ArrayLike
from jaxgpu._core.jit import jitted
from jaxgpu._core.operands import Operand


def adjust_gamma(x: ArrayLike | Padded, gamma: ArrayLike) -> jax.Array | Padded:
    """Raises each value, in the 0..1 scale, to its sample's `gamma`. Above 1 darkens, and 1 is off.

    A negative float keeps its sign. At black, where the slope may be infinite, the gradient is 0.

    Example:
        >>> jg.adjust_gamma(np.uint8([[[0, 128, 255]]]), [0.5, 2]).squeeze().tolist()
        [[0, 181, 255], [0, 64, 255]]
    """
    batch, power = as_batch("x", x), arguments.as_positive("gamma", gamma)
    values.check_dtype("x", batch.dtype, dtypes.PIXEL_DTYPES)
    return _adjust_gamma(batch, power)


@jitted()
def _adjust_gamma(x: Batch, gamma: jax.Array) -> jax.Array | Padded:
    power = Operand("gamma", gamma.astype(dtypes.compute_dtype(x.dtype)), 0)
    return x.bind_same_size(_gamma_op, power)


def _definition(x: jax.Array, gamma: jax.Array, sizes: Any = None, *, layout: Layout) -> jax.Array:
    x = Sample(x, sizes, layout).zero_padding(x)
    if x.dtype != "uint8":
        return _raised(x, gamma)
    # A power costs several times as much as a look-up.
    table = jax.lax.optimization_barrier(_raised(jnp.arange(256, dtype=x.dtype), gamma))
    return jnp.take(table, x.astype("int32"), mode="clip")


def _raised(x: jax.Array, gamma: jax.Array) -> jax.Array:
    white = dtypes.full_scale(x.dtype)
    unit = values.as_floats(x) / white
    # Black, infinities and NaN stay as they are, and must not reach the derivatives.
    moves = (unit != 0) & jnp.isfinite(unit)
    base = jnp.where(moves, unit, 1)
    raised = jnp.sign(base) * abs(base) ** gamma
    # At 1, a power may be off in its last bit. This mends the value and keeps the derivatives.
    raised += jax.lax.stop_gradient(jnp.where(gamma == 1, base - raised, 0))
    still = jnp.where(gamma == 1, unit, jax.lax.stop_gradient(unit))
    return dtypes.narrow(jnp.where(moves, raised, still) * white, x.dtype)


_gamma_op = define_plain_op("adjust_gamma", _definition)
