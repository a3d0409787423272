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

from jaxgpu._exchange import devices, settings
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


def wait_for_likely_writers(named: Stream) -> None:
    """Blocks until `named` and every likely stream have done their work so far."""
    ordinals = set(devices.gpus())
    if "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized():
        ordinals.add(sys.modules["torch"].cuda.current_device())
    waits = {(ordinal, each.handle) for ordinal in ordinals for each in likely_streams(ordinal)}
    for ordinal, handle in waits | {(device_of(named), named.handle)}:
        core.synchronize(ordinal, handle)


class _StreamHandle(int):
    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)


@functools.cache
def external_stream(library: Any, handle: int, device: int) -> Any:
    """PyTorch's or CuPy's object for a stream that it did not make."""
    if hasattr(library.cuda.Stream, "from_external"):
        return library.cuda.Stream.from_external(_StreamHandle(handle))
    return library.cuda.ExternalStream(handle, device)


@contextlib.contextmanager
def working_on(library: Any, handle: int, device: int, current: Stream) -> Iterator[None]:
    """Makes a device and a stream current in PyTorch or CuPy, in place of the stream `current`."""
    cuda, stream = library.cuda, external_stream(library, handle, device)
    if library.__name__ == "cupy":
        with cuda.Device(device), stream:
            yield
        return
    # `torch.cuda.stream` takes as long as a whole zero-copy hand-off.
    with cuda.device(device):
        cuda.set_stream(stream)
        try:
            yield
        finally:
            cuda.set_stream(current.holder)


def record_in_torch(tensor: Any, handle: int, device: int) -> None:
    """PyTorch will record an event on the stream when it frees `tensor`, even in CuPy's capture."""
    safe = core.safe_to_record_on(device, handle)
    tensor.record_stream(external_stream(sys.modules["torch"], safe, device))


def with_holder(handle: int, device: int) -> Stream:
    """Finds the object behind a bare handle, if it is CuPy's. PyTorch never destroys a stream."""
    if handle > PER_THREAD and "cupy" in sys.modules:
        current = cupy_stream(device)
        if current.handle == handle:
            return current
    return Stream(handle)


def caller_is_capturing(device: int) -> bool:
    """Whether this thread's current stream in PyTorch or CuPy is being captured."""
    # PyTorch's own function for this raises while CuPy captures a blocking stream.
    return any(core.is_capturing(device, each.handle) for each in likely_streams(device)[1:])


def capture_error() -> RuntimeError:
    return RuntimeError(
        "A tensor cannot be imported while its stream is being captured into a CUDA graph, as "
        "its values do not exist yet. Import it after the graph has been replayed."
    )


def refuse_import_in_capture(device: int, producer: Stream | None = None) -> None:
    if caller_is_capturing(device) or (producer and core.is_capturing(device, producer.handle)):
        raise capture_error()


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
    with settings.neutral():
        jax.jit(tell)(jax.device_put(np.zeros(1, "uint8"), device))
    handle = seen.get(timeout=60)
    # XLA traces its command buffers on other streams.
    core.declare_uncaptured(device.local_hardware_id, handle)
    return handle
