"""Jits an op's body, and keeps the small host arguments of its eager calls on the device.

Uploading one costs several times as much as a launch, and most, such as `fill`, never change.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

_MOST_BYTES, _MOST_ARRAYS = 256, 256
_uploaded: dict[Any, jax.Array] = {}


def op_body(static_argnums: int | Sequence[int] = ()) -> Callable[[Any], Callable[..., Any]]:
    """A `jit` that takes positional arguments, and leaves no trace of itself in a caller's."""
    static = [static_argnums] if isinstance(static_argnums, int) else static_argnums

    def decorate(function: Any) -> Callable[..., Any]:
        jitted = jax.jit(function, static_argnums=static, inline=True)

        @functools.wraps(function)
        def call(*args: Any) -> Any:
            device = _only_device(args[0])
            if device is None:
                return jitted(*args)
            return jitted(*(a if i in static else _on(device, a) for i, a in enumerate(args)))

        return call

    return decorate


def _only_device(images: Any) -> Any:
    """That of a concrete batch, unless it has several or a mesh is set."""
    pixels = images if isinstance(images, jax.Array | np.ndarray) else getattr(images, "data", None)
    if isinstance(pixels, jax.core.Tracer) or not isinstance(pixels, jax.Array):
        return None
    devices = pixels.sharding.device_set
    alone = len(devices) == 1 and jax.sharding.get_abstract_mesh().empty
    return next(iter(devices)) if alone else None


def _on(device: Any, value: Any) -> Any:
    if type(value) is dict:
        return {name: _on(device, each) for name, each in value.items()}
    if type(value) is list:
        return [_on(device, each) for each in value]
    if not isinstance(value, np.ndarray | np.generic) or value.nbytes > _MOST_BYTES:
        return value
    key = device, value.dtype, value.shape, value.tobytes()
    array = _uploaded.get(key)
    if array is not None and not array.is_deleted():
        return array
    # Uncommitted, as the host value was, so that the result is placed as it would have been.
    with jax.default_device(device):
        array = jax.device_put(value.copy())
    if isinstance(array, jax.core.Tracer) or array.dtype != value.dtype:
        return value
    if len(_uploaded) >= _MOST_ARRAYS:
        _uploaded.clear()
    _uploaded[key] = array
    return array
