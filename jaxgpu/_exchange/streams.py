"""CUDA streams, as the protocols number them and as other libraries hold them."""

import contextlib
import functools
import operator
import queue
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from jaxgpu._exchange.queue import core

LEGACY, PER_THREAD = 1, 2
_RELAXED_MODE = 2
# A handle is an address, and nothing is mapped in the first page.
_LOWEST_HANDLE = 4096


class Stream(NamedTuple):
    handle: int
    # The library's own object, which destroys the stream when it is collected.
    holder: Any = None


def protocol_handle(name: str, value: Any) -> int:
    """Checks a stream number as both protocols define it, where 0 is ambiguous and so invalid."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be an int or None; got {value!r}")
    if value not in (LEGACY, PER_THREAD) and not _LOWEST_HANDLE <= value < 2**64:
        raise ValueError(
            f"{name} must be 1 (the legacy default stream), 2 (the per-thread one) or the handle "
            f"of a CUDA stream; got {value}"
        )
    return int(value)


def as_stream(stream: Any) -> Stream:
    """Takes a number, or a stream object of PyTorch, CuPy, Numba, CV-CUDA or cuda.core."""
    if isinstance(stream, int | np.integer):
        return Stream(protocol_handle("stream", stream))
    if hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        names = [name for name in ("cuda_stream", "ptr", "handle") if hasattr(stream, name)]
        if not names:
            raise TypeError(f"stream must be a CUDA stream or its handle; got {stream!r}")
        handle = getattr(stream, names[0])
    # An object's 0 is its library's default stream.
    return Stream(protocol_handle("stream", operator.index(handle) or LEGACY), stream)


def device_of(stream: Stream) -> int:
    """A default stream has the same number on every device, so its object has to say which."""
    named = (getattr(stream.holder, name, -1) for name in ("device_index", "device_id"))
    return device if (device := max(named)) >= 0 else core.device_of(stream.handle)


def torch_stream(device: int) -> Stream:
    stream = sys.modules["torch"].cuda.current_stream(device)
    return Stream(stream.cuda_stream or LEGACY, stream)


def cupy_stream(device: int) -> Stream:
    stream = sys.modules["cupy"].cuda.get_current_stream(device)
    return Stream(stream.ptr or LEGACY, stream)


def likely_streams(device: int) -> list[Stream]:
    """Where a consumer that names no stream probably works."""
    streams = [Stream(LEGACY)]
    if "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized():
        streams.append(torch_stream(device))
    if "cupy" in sys.modules:
        streams.append(cupy_stream(device))
    return streams


def with_holder(handle: int, device: int) -> Stream:
    """Finds the object behind a bare handle, if it is CuPy's. PyTorch never destroys a stream."""
    if handle > PER_THREAD and "cupy" in sys.modules:
        current = cupy_stream(device)
        if current.handle == handle:
            return current
    return Stream(handle)


def caller_is_capturing(device: int) -> bool:
    """Whether this thread's current stream in PyTorch or CuPy is being captured."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return True
    return "cupy" in sys.modules and core.is_capturing(device, cupy_stream(device).handle)


@contextlib.contextmanager
def relaxed_capture_mode() -> Iterator[None]:
    """Lets this thread query events without destroying a capture."""
    before = core.exchange_capture_mode(_RELAXED_MODE)
    try:
        yield
    finally:
        core.exchange_capture_mode(before)


@functools.cache
def compute_stream(device: jax.Device) -> int:
    """The stream that XLA runs programs on. JAX tells it only to code inside one."""
    seen: queue.SimpleQueue[int] = queue.SimpleQueue()
    result = jax.ShapeDtypeStruct((1,), "uint8")
    tell = buffer_callback(
        lambda context, *_: seen.put(context.stream), result, has_side_effect=True
    )
    jax.jit(tell)(jax.device_put(np.zeros(1, "uint8"), device))
    return seen.get(timeout=60)
