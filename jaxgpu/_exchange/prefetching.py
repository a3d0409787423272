"""Feeds host batches to devices while they compute."""

import collections
import contextlib
import operator
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from jaxgpu._exchange.staging import Staging

_END = object()


def prefetch(
    batches: Iterable[Any] | Callable[..., Iterable[Any]], device: Any = None, *, depth: int = 2
) -> Generator[Any, None, None]:
    """Yields `batches` on a device, loading and uploading the next ones on another thread.

    Arrays are copied into reused page-locked buffers, so the loader may overwrite its own. An
    exception of the loader's is raised in its batch's turn. Closing or dropping the generator waits
    for the batch that is being loaded, and frees everything.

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
    if not isinstance(batches, Iterable) and not hasattr(batches, "__getitem__"):
        if not callable(batches):
            raise TypeError(f"batches must be an iterable or a function; got {batches!r:.80}")
        return _prefetch(batches, device, depth)
    iterable: Any = batches
    return _prefetch(lambda _: iterable, device, depth)


def _upload(batch: Any, device: Any) -> Any:
    if all(getattr(each, "is_fully_addressable", True) for each in jax.tree.leaves(device)):
        return jax.device_put(batch, device)
    return jax.make_array_from_process_local_data(device, batch)


def _prefetch(
    load: Callable[..., Iterable[Any]], device: Any, depth: int
) -> Generator[Any, None, None]:
    staging, worker = Staging(), ThreadPoolExecutor(1, "jaxgpu-prefetch")

    def uploads() -> Iterator[Any]:
        for batch in load(staging.empty):
            yield _upload(staging.stage(batch), device)

    source = uploads()
    ahead = collections.deque(worker.submit(next, source, _END) for _ in range(depth))
    try:
        while (batch := ahead.popleft().result()) is not _END:
            ahead.append(worker.submit(next, source, _END))
            # Waiting here bounds the uploads in flight, and so the buffers.
            yield jax.block_until_ready(batch)
    finally:
        # At exit the worker has been joined, and its module may be gone.
        if not sys.is_finalizing():
            # It refuses to join itself, if the garbage collector closes this generator there.
            with contextlib.suppress(RuntimeError):
                worker.shutdown(cancel_futures=True)
            # A traceback keeps this frame, and with it whatever these refer to.
            batch = source = None  # type: ignore[assignment]
            ahead.clear()
            staging.close()
