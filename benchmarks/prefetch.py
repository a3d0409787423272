"""Measures how fast host batches reach the GPU, beside a pinned cudaMemcpy in the same run."""

import argparse
import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import cupy
import jax
import numpy as np

import jaxgpu as jg

WARM_UP, BATCHES, ROUNDS = 8, 12, 5


def rate(batches: Iterator[Any], size: int) -> float:
    """GB/s, the median of several rounds. Each batch has arrived when it is yielded."""

    def one_round(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            next(batches)
        return count * size / (time.perf_counter() - start) / 1e9

    one_round(WARM_UP)
    return statistics.median(one_round(BATCHES) for _ in range(ROUNDS))


def measure(count: int) -> None:
    arrays = np.random.default_rng(0).integers(0, 256, (4, count, 512, 512, 3), np.uint8)
    size, target = arrays[0].nbytes, cupy.empty(arrays[0].shape, "uint8")

    def puts() -> Iterator[jax.Array]:
        return (jax.device_put(each).block_until_ready() for each in itertools.cycle(arrays))

    def filling(empty: Callable[..., np.ndarray]) -> Iterator[np.ndarray]:
        """It writes one row, so that the transfer is what is timed, and not a decoder."""
        for source in itertools.cycle(arrays):
            batch = empty(source.shape, "uint8")
            batch[-1, -1] = source[-1, -1]
            yield batch

    plain = rate(puts(), size)
    with jg.exchange.pinned(arrays):
        to_device = cupy.cuda.runtime.memcpyHostToDevice

        def copy(source: np.ndarray) -> None:
            cupy.cuda.runtime.memcpy(target.data.ptr, source.ctypes.data, size, to_device)

        bus = rate(map(copy, itertools.cycle(arrays)), size)
        rates = {"device_put": plain, "device_put, pinned": rate(puts(), size)}
    jg.exchange.flush()
    for name, loader in [("ordinary arrays", itertools.cycle(arrays)), ("its buffers", filling)]:
        batches = jg.exchange.prefetch(loader)
        for source in arrays:
            np.testing.assert_array_equal(next(batches)[-1, -1], source[-1, -1])
        rates[f"prefetch, {name}"] = rate(batches, size)
        batches.close()
        jg.exchange.flush()

    print(f"Batches of {size / 1e6:.0f} MB. A pinned cudaMemcpy does {bus:.1f} GB/s.")
    for name, own in rates.items():
        print(f"  {name}: {own:.1f} GB/s, {own / bus:.0%} of that, {own / plain:.1f}x device_put")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[256, 64], help="512² RGB a batch")
    counts = parser.parse_args().images
    print(f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores, JAX {jax.__version__}")
    for count in counts:
        measure(count)


if __name__ == "__main__":
    main()
