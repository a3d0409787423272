"""Device time, from the profiler. It sees every library's kernels and none of their host time."""

import statistics
import sys
import tempfile
import time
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


def wall_microseconds(call: Callable[[], Any], wait: Callable[[Any], Any]) -> float:
    """The wall time of one of several back-to-back calls, in far less time than a profile takes.

    It includes host time, if that is longer than the device's.
    """

    def seconds_each(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            result = call()
        wait(result)
        return (time.perf_counter() - start) / count

    # A first call loads code, so its time counts only if that is a small part of it.
    best = seconds_each(1)
    if best < 1:
        best = seconds_each(1)
    if best < 0.01:
        best = min(seconds_each(min(int(0.01 / best), 2 * CALLS)) for _ in range(2))
    return best * 1e6


def first_line(error: Exception) -> str:
    """An error, short enough for a cell of a table."""
    return f"{type(error).__name__}: {error}".splitlines()[0][:160]


def announce_multiply_add_rate() -> float:
    """Prints and returns the float32 multiply-adds that the card does in a microsecond.

    It times multiplications, which cost the same. XLA does not always fuse an addition with one.
    """
    steps, data = 256, jnp.zeros(1 << 25, "float32")

    @jax.jit
    def iterate(x: jax.Array) -> jax.Array:
        for _ in range(steps):
            x = jax.lax.square(x)
        return x

    rate = steps * data.size / microseconds(lambda: iterate(data), jax.block_until_ready)
    print(f"It does {rate / 1e6:.1f} trillion multiply-adds a second.")
    return rate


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
