"""Holds objects, and keeps host memory page-locked, for as long as streams need them."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from jaxgpu._exchange import devices, settings, streams
from jaxgpu._exchange.queue import core

_Array = TypeVar("_Array")


def keep_alive(obj: Any, stream: Any) -> None:
    """Holds a reference to `obj` until the work on `stream` so far is done, without blocking.

    While `stream` is being captured, it holds it instead as long as the graph, its clones, the
    graphs that embed it, their executables and their launches in flight.

    Args:
        obj: Any object.
        stream: A CUDA stream, as an object or a handle.
    """
    user = streams.as_stream(stream)
    core.keep_alive((obj, user), streams.device_of(user), user.handle)


def pin(array: np.ndarray) -> Any:
    """An object that keeps `array` page-locked while it lives, or None if JAX has no GPU."""
    if not devices.gpus():
        return None
    layout = array.ctypes.data, array.itemsize, array.shape, array.strides
    return core.pin(next(iter(devices.gpus())), *layout, array)


@contextlib.contextmanager
def pinned(array: _Array) -> Iterator[_Array]:
    """Page-locks the memory of a host array, so that copies to and from a GPU are direct.

    It locks all of it, or nothing and raises `RuntimeError`. Uses may nest and overlap. Leaving
    does not block: the memory is unlocked after JAX's uploads so far, and after the work so far on
    the legacy stream and on the current streams of PyTorch and CuPy. With no GPU it does nothing.

    Args:
        array: A NumPy array of any rank and strides, or a CPU tensor that NumPy can view.
    """
    if not isinstance(array, np.ndarray) and not hasattr(array, "__dlpack__"):
        raise TypeError(f"array must be a NumPy array or a CPU tensor; got {type(array).__name__}")
    view: Any = array
    if not isinstance(view, np.ndarray) and view.__dlpack_device__()[0] in devices.ON_GPU:
        raise ValueError("array must be in host memory, but it is on a GPU")
    lock = pin(view if isinstance(view, np.ndarray) else np.from_dlpack(view))
    try:
        yield array
    finally:
        for ordinal, device in devices.gpus().items():
            for user in [_behind_uploads(device, ordinal), *streams.likely_streams(ordinal)]:
                core.keep_alive((lock, user), ordinal, user.handle)
        del lock


def _behind_uploads(device: jax.Device, ordinal: int) -> streams.Stream:
    """A stream that waits for JAX's uploads so far. They share one of its own, which it hides."""
    handle = core.private_stream(ordinal, "uploads")
    with streams.relaxed_capture_mode(), settings.neutral():
        core.Tensor.from_jax(jax.device_put(np.zeros(1, "uint8"), device), handle).close()
    return streams.Stream(handle)
