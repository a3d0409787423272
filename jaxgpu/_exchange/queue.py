"""The Python face of the release queue."""

import atexit
import gc
import math
import operator
import time
from typing import Any, TypedDict

import jax  # noqa: F401 - registers JAX's exit handler first, so that ours runs before it

from jaxgpu._core import native

_SECONDS_TO_DRAIN_AT_EXIT = 2.0
# An owner may hold another lease, as after a round trip between two libraries.
_LONGEST_CHAIN = 16


class _Unbuilt:
    def __getattr__(self, name: str) -> Any:
        raise RuntimeError(f"Tensor exchange needs the compiled module. {native.problem()}")


core: Any = _Unbuilt()
if native.module:
    core = native.module.exchange
    atexit.register(core.shut_down, _SECONDS_TO_DRAIN_AT_EXIT)


class Stats(TypedDict):
    live: int
    live_bytes: int
    pending: int
    pending_bytes: int
    parked: int
    failing: int
    released: int
    errors: int
    last_error: str | None


def stats() -> Stats:
    """Counts the leases. Each holds the memory of a view, or of a copy or its source.

    Returns:
        A dict. `live` leases are still in use, and `pending` ones are dropped but not yet released;
        `live_bytes` and `pending_bytes` are their memory. Of the pending, `parked` wait for a graph
        capture to end and `failing` for the driver to work again, each counted once a stream.
        `released` and `errors` are totals, and `last_error` is the driver's latest message.
    """
    return core.stats()


def flush(timeout: float | None = None) -> bool:
    """Waits until everything dropped so far is released, and returns whether it is.

    Args:
        timeout: In seconds. With None, it gives up only once a graph capture or driver errors have
            held up a stream for 5 seconds.
    """
    if timeout is not None and (math.isnan(timeout) or timeout < 0):
        raise ValueError(f"timeout must be None or at least 0 seconds; got {timeout}")
    deadline = None if timeout is None else time.monotonic() + timeout
    released = None
    for _ in range(_LONGEST_CHAIN):
        # XLA puts off dropping Python objects until the next JAX call or garbage collection.
        gc.collect(0)
        if not core.flush(None if deadline is None else max(deadline - time.monotonic(), 0)):
            return False
        before, released = released, core.stats()["released"]
        if released == before:
            break
    return True


def configure(*, max_pending_bytes: int) -> None:
    """Sets how much dropped memory may await its release. It starts at 2 GiB.

    Past the limit, each exchange first waits up to a second for releases, except during a capture.
    """
    if operator.index(max_pending_bytes) < 0:
        raise ValueError(f"max_pending_bytes must be at least 0; got {max_pending_bytes}")
    core.set_max_pending_bytes(min(max_pending_bytes, 2**63 - 1))
