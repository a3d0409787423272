"""Device time, from the profiler. It sees every library's kernels and none of their host time."""

import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.profiler import ProfileData, ProfileOptions

from jaxgpu._core import native

CALLS = 12


def device_events(work: Callable[[], None]) -> list[tuple[str, float]]:
    """The name and microseconds of each kernel and copy that `work` runs, in order."""
    options = ProfileOptions()
    options.python_tracer_level = options.host_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            work()
        profile = ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
        events = [
            (event.start_ns, event.name, event.duration_ns / 1000)
            for plane in profile.planes
            if plane.name.startswith("/device:GPU")
            for line in plane.lines
            if line.name.startswith("Stream")
            for event in line.events
        ]
    return [(name, duration) for _, name, duration in sorted(events)]


def microseconds(call: Callable[[], Any], wait: Callable[[Any], Any]) -> float:
    """The device time of one call: the median of each of its kernels, over back-to-back calls."""

    def repeat(count: int) -> None:
        for _ in range(count):
            result = call()
        wait(result)

    repeat(3)
    durations = [duration for _, duration in device_events(lambda: repeat(CALLS))]
    if not durations:
        raise RuntimeError("the profiler saw no work on the GPU")
    per_call, uneven = divmod(len(durations), CALLS)
    if uneven:
        return sum(durations) / CALLS
    return sum(statistics.median(durations[i::per_call]) for i in range(per_call))


def announce_copy_rate() -> float:
    """Names the card, and returns the bytes that a copy of 1 GiB moves in a microsecond."""
    if jax.default_backend() != "gpu" or native.problem():
        sys.exit(native.problem() or "The benchmark needs a GPU, and JAX sees none.")
    data, copy = (
        jnp.tile(jax.random.bits(jax.random.key(0), (1 << 24,), "uint8"), 64),
        jax.jit(jnp.copy),
    )
    rate = 2 * data.nbytes / microseconds(lambda: copy(data), jax.block_until_ready)
    print(
        f"{jax.devices()[0].device_kind}, copying at {rate / 1e6:.2f} TB/s. Times in microseconds."
    )
    return rate
