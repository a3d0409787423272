"""`fill`, `mean` and `std` as the rows of one operand, and what they do to a result."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxgpu._core import arguments, dtypes, matrices, sources
from jaxgpu._core.arguments import ArrayLike
from jaxgpu._core.primitive import batch_shape


def normalises(mean: Any, std: Any) -> bool:
    return mean is not None or std is not None


def result_dtype(own: np.dtype, mean: Any, std: Any, dtype: DTypeLike | None) -> np.dtype:
    normalised = normalises(mean, std)
    default = dtypes.compute_dtype(own) if normalised else own
    result = dtypes.pixel_dtype("dtype", default if dtype is None else dtype)
    if normalised and not dtypes.is_float(result):
        raise TypeError(f"dtype must be a float type with mean or std; got {result}")
    return result


def mean_and_std(mean: ArrayLike | None, std: ArrayLike | None) -> tuple[Any, Any]:
    return (
        arguments.as_real("mean", 0 if mean is None else mean),
        arguments.as_real("std", 1 if std is None else std),
    )


def check(
    x: sources.Images,
    nearest: bool,
    fill: ArrayLike,
    mean: ArrayLike | None,
    std: ArrayLike | None,
    dtype: DTypeLike | None,
) -> tuple[Any, np.dtype]:
    """Returns the rows, only `fill` if there is no mean or std, and the result's dtype."""
    own, normalised = sources.dtype_of(x), normalises(mean, std)
    if normalised:
        dtype = result_dtype(own, mean, std, dtype)
    fill, checked = arguments.fill_and_dtype(fill, own, dtype, nearest and not normalised)
    rows = (fill, *mean_and_std(mean, std)) if normalised else (fill,)
    return _stack(rows, sources.channels_of(x)), checked


def _stack(levels: tuple[Any, ...], channels: int) -> Any:
    """Host values become one constant, which costs no kernel."""
    shapes = ((), (channels,)) if isinstance(channels, int) else ()
    if not all(isinstance(level, np.ndarray) and level.shape in shapes for level in levels):
        return _stack_by_sample(levels, channels)
    # The usual case, in which broadcasting would take most of an eager call's time.
    stacked = np.empty((len(levels), channels), levels[0].dtype)
    for place, level in enumerate(levels):
        stacked[place] = level
    return stacked


@matrices.broadcasting
def _stack_by_sample(levels: tuple[Any, ...], channels: int) -> Any:
    rows = [
        arguments.per_channel(name, dtypes.cast(level, levels[0].dtype), channels)
        for name, level in zip(("fill", "mean", "std"), levels, strict=False)
    ]
    batch_shape(rows)
    xp: Any = jnp if any(isinstance(row.array, jax.Array) for row in rows) else np
    # Unlike `stack`, `where` takes operands that are sharded in different ways.
    stacked = rows[0].array[..., None, :]
    for place, row in enumerate(rows[1:], start=1):
        stacked = xp.where(np.arange(len(rows))[:, None] == place, row.array[..., None, :], stacked)
    return stacked


def finish(
    values: jax.Array, levels: jax.Array, source: np.dtype, result: np.dtype, nearest: bool
) -> jax.Array:
    """Takes `[h, w, C]` values in the source's scale to the result."""
    if len(levels) == 1:
        return dtypes.resampled(values, source, result, nearest)
    _, mean, std = levels[:, None, None]
    return dtypes.narrow((values * (1 / dtypes.full_scale(source)) - mean) / std, result)
