"""`fill`, `mean` and `std` as the rows of one operand, and what they do to a result."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxgpu._batch.interface import Batch
from jaxgpu._core import arguments, dtypes
from jaxgpu._core.arguments import ArrayLike
from jaxgpu._core.jit import broadcasting
from jaxgpu._core.operands import Operand, batch_shape


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Levels:
    """How resampled values become a result. It is a pytree.

    Attributes:
        rows: `[..., 3, C]` of fill, mean and std if `normalize`. Else `[..., 1, C]` of fill, or
            `[1, 1]` for a plain number.
        dtype: The result's.
    """

    rows: Any
    normalize: bool = dataclasses.field(metadata={"static": True})
    dtype: np.dtype = dataclasses.field(metadata={"static": True})

    @property
    def operand(self) -> Operand:
        return Operand("fill, mean and std" if self.normalize else "fill", self.rows, 2)


def as_levels(
    x: Batch,
    fill: ArrayLike,
    mean: ArrayLike | None,
    std: ArrayLike | None,
    dtype: DTypeLike | None,
    *,
    nearest: bool,
) -> Levels:
    """Checks the arguments and stacks them.

    Call it outside the op's `jit`. Plain numbers are then stacked on the host, and are one constant
    of a caller's `jit`, where stacking on the GPU would be a launch.
    """
    normalize = normalizes(mean, std)
    if normalize:
        dtype = result_dtype(x.dtype, mean, std, dtype)
    value, dtype = fill_and_dtype(fill, x.dtype, dtype, may_copy_bits=nearest and not normalize)
    if normalize:
        return Levels(_stack(x.channels, value, *mean_and_std(mean, std)), True, dtype)
    # XLA rewrites a constant of one repeated value as a broadcast, which is a launch too.
    is_plain_number = arguments.on_host(value) and value.ndim == 0
    return Levels(_stack(1 if is_plain_number else x.channels, value), False, dtype)


@broadcasting
def _stack(channels: int, fill: Any, *others: Any) -> Any:
    rows = [
        arguments.per_channel(name, dtypes.cast(level, fill.dtype), channels)
        for name, level in zip(("fill", "mean", "std"), (fill, *others), strict=False)
    ]
    batch_shape(rows)
    xp: Any = np if all(arguments.on_host(row.array) for row in rows) else jnp
    # Unlike `stack`, `where` takes operands that are sharded in different ways.
    stacked = rows[0].array[..., None, :]
    for index, row in enumerate(rows[1:], start=1):
        stacked = xp.where(np.arange(len(rows))[:, None] == index, row.array[..., None, :], stacked)
    return stacked


def normalizes(mean: Any, std: Any) -> bool:
    return mean is not None or std is not None


def mean_and_std(mean: ArrayLike | None, std: ArrayLike | None) -> tuple[Any, Any]:
    return (
        arguments.as_real("mean", 0 if mean is None else mean),
        arguments.as_real("std", 1 if std is None else std),
    )


def result_dtype(source: np.dtype, mean: Any, std: Any, dtype: DTypeLike | None) -> np.dtype:
    normalize = normalizes(mean, std)
    default = dtypes.compute_dtype(source) if normalize else source
    result = dtypes.pixel_dtype("dtype", default if dtype is None else dtype)
    if normalize and not dtypes.is_float(result):
        raise TypeError(f"dtype must be a float type with mean or std; got {result}")
    return result


def fill_and_dtype(
    fill: ArrayLike, source: np.dtype, dtype: DTypeLike | None, *, may_copy_bits: bool
) -> tuple[Any, np.dtype]:
    """`fill` in the dtype that pixels are computed in, or copied in, and the result's dtype."""
    if may_copy_bits and (dtype is None or dtype == source):
        # Cast before `jit` does, which would wrap a large Python int.
        return dtypes.narrow(arguments.as_array("fill", fill), source), source
    dtypes.pixel_dtype("x's dtype", source)
    result = dtypes.pixel_dtype("dtype", source if dtype is None else dtype)
    value = dtypes.cast(arguments.as_real("fill", fill), dtypes.compute_dtype(source, result))
    return value, result


def to_result(
    values: jax.Array,
    rows: jax.Array,
    source: np.dtype,
    result: np.dtype,
    *,
    normalize: bool,
    nearest: bool,
) -> jax.Array:
    """Takes one sample's values from the source's scale to the result's, or normalises them."""
    if not normalize:
        return dtypes.resampled(values, source, result, nearest)
    _, mean, std = jnp.expand_dims(rows, range(1, values.ndim))
    return dtypes.narrow((values * (1 / dtypes.full_scale(source)) - mean) / std, result)
