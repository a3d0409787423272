"""Feeds host batches to devices while they compute."""

import atexit
import operator
import queue
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager
from typing import Any

import jax

from jaxgpu._exchange import settings
from jaxgpu._exchange.staging import Staging

_END = object()
# How long closing waits for a loader, which may be blocked for ever.
_SECONDS_TO_CLOSE = 0.25
# Exit waits longer: Python ends a daemon thread where it stands, and inside C++ that may abort.
_SECONDS_TO_EXIT = 1.0


def prefetch(
    batches: Iterable[Any] | Callable[..., Iterable[Any]], device: Any = None, *, depth: int = 2
) -> Generator[Any, None, None]:
    """Yields `batches` on a device, loading and uploading the next ones on another thread.

    Batches arrive as `jax.device_put` would place them at this call: under the same mesh, default
    device and `enable_x64`. Arrays are copied into reused page-locked buffers, so the loader may
    overwrite its own. An exception of the loader's is raised in its batch's turn. Closing or
    dropping the generator frees everything, and does not wait for a loader that is blocked.

    Args:
        batches: An iterable of pytrees of host arrays, such as `Padded` and `Packed`. Or, to spare
            the copy, a function that takes `empty` and returns such an iterable. `empty(shape,
            dtype)` gives a page-locked array, to be filled and yielded once.
        device: What `jax.device_put` takes: a device, a sharding, or a pytree of them. With a
            sharding over several processes, each gives its own part of the batch.
        depth: How many batches to keep ahead.
    """
    if operator.index(depth) < 1:
        raise ValueError(f"depth must be at least 1; got {depth}")
    if not _is_iterable(batches) and not callable(batches):
        raise TypeError(f"batches must be an iterable or a function; got {batches!r:.80}")
    return _prefetch(_Loader(batches, device, depth, settings.of_this_thread()))


def _is_iterable(batches: Any) -> bool:
    return isinstance(batches, Iterable) or hasattr(batches, "__getitem__")


def _upload(batch: Any, device: Any) -> Any:
    if all(getattr(each, "is_fully_addressable", True) for each in jax.tree.leaves(device)):
        return jax.device_put(batch, device)
    return jax.make_array_from_process_local_data(device, batch)


class _Loader(threading.Thread):
    """A daemon, so that a blocked source cannot keep the process alive."""

    def __init__(
        self, source: Any, device: Any, depth: int, context: AbstractContextManager[None]
    ) -> None:
        super().__init__(name="jaxgpu-prefetch", daemon=True)
        self.source, self._device, self._callers_context = source, device, context
        self._room = threading.Semaphore(depth)
        self._uploaded: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._error: BaseException | None = None
        self.is_stopped = False

    def run(self) -> None:
        staging = Staging()
        try:
            # One that was closed in mid-batch may still be inside the same source.
            for other in _running_loaders():
                if other is not self and other.is_stopped and other.source is self.source:
                    other.join()
            with self._callers_context:
                self._load(staging)
        except BaseException as error:
            self._error = error
        finally:
            staging.close()
            self._uploaded.put(_END)

    def _load(self, staging: Staging) -> None:
        batches = iter(self.source if _is_iterable(self.source) else self.source(staging.empty))
        while self._room.acquire() and not self.is_stopped:
            batch = next(batches, _END)
            if batch is _END or self.is_stopped:
                return
            self._uploaded.put(_upload(staging.stage(batch), self._device))
            del batch

    def take(self) -> Any:
        batch = self._uploaded.get()
        if batch is _END and self._error:
            raise self._error
        self._room.release()
        return batch

    def stop(self, deadline: float) -> None:
        self.is_stopped = True
        self._room.release()
        # The garbage collector may close the generator on this very thread.
        if self is not threading.current_thread():
            self.join(max(deadline - time.monotonic(), 0))

    def discard_batches(self) -> None:
        self._uploaded, self._error = queue.SimpleQueue(), None


def _running_loaders() -> list[_Loader]:
    return [each for each in threading.enumerate() if isinstance(each, _Loader) and each.is_alive()]


@atexit.register
def _stop_loaders() -> None:
    deadline = time.monotonic() + _SECONDS_TO_EXIT
    for loader in _running_loaders():
        loader.stop(deadline)


def _prefetch(loader: _Loader) -> Generator[Any, None, None]:
    loader.start()
    try:
        while (batch := loader.take()) is not _END:
            # Waiting here bounds the uploads in flight, and so the buffers.
            yield jax.block_until_ready(batch)
    finally:
        # At exit the loader has been stopped, and modules may be gone.
        if not sys.is_finalizing():
            loader.stop(time.monotonic() + _SECONDS_TO_CLOSE)
            # A traceback keeps this frame, and with it whatever these refer to.
            loader.discard_batches()
            batch = None
