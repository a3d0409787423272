"""Measures the cost of a hand-off, memory over many, the idle queue, and how late a release is."""

import argparse
import os
import statistics
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp
import torch

import jaxgpu as jg

THREADS = 8


def compare(name: str, ours: Callable[[], object], stock: Callable[[], object]) -> None:
    """Host time of a hand-off and its drop. Rounds alternate, so that drift hits both alike."""

    def microseconds(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        for _ in range(500):
            call()
        jg.exchange.flush()
        return (time.perf_counter() - start) * 2000

    rounds = [(microseconds(ours), microseconds(stock)) for _ in range(15)]
    own, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"{name}: {own:.1f} us, against {theirs:.1f} us in stock JAX: {own / theirs:.2f}x")


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def memory_over_many(count: int) -> None:
    """Each thread hands out a JAX array nine times, and then takes in a new tensor."""
    x = jnp.ones(1024)

    def work(rounds: int) -> None:
        for _ in range(rounds):
            for _ in range(9):
                jg.to_torch(x)
            jg.asarray(torch.empty(1024, device="cuda"))

    print(f"Hand-offs from {THREADS} threads:")
    with ThreadPoolExecutor(THREADS) as pool:
        for step in range(1, 5):
            list(pool.map(work, [count // (4 * 10 * THREADS)] * THREADS))
            jg.exchange.flush()
            device = torch.cuda.memory_allocated() + x.device.memory_stats()["bytes_in_use"]
            print(
                f"  after {count * step // 4}: {resident_mib():.1f} MiB on the host, "
                f"{device} bytes on the device, {jg.exchange.stats()['live']} leases"
            )


def idle_use() -> None:
    def wake_ups() -> int:
        tasks = Path("/proc/self/task").iterdir()
        ours = [task for task in tasks if (task / "comm").read_text().startswith("jaxgpu")]
        assert len(ours) == 2
        return sum(
            int((task / "status").read_text().split("voluntary_ctxt_switches:")[1].split()[0])
            for task in ours
        )

    jg.exchange.flush()
    time.sleep(0.05)
    before = wake_ups()
    time.sleep(1)
    print(f"Idle for a second: the queue's threads woke {wake_ups() - before} times")


def release_delay(name: str, stream: torch.cuda.Stream) -> None:
    """From the end of a stream's work to an owner's release, beside a busy unrelated stream."""

    class Owner:
        def __init__(self) -> None:
            self.tensor = torch.empty(1024, device="cuda")
            self.__cuda_array_interface__ = self.tensor.__cuda_array_interface__

    unrelated, delays = torch.cuda.Stream(), []
    with torch.cuda.stream(unrelated):
        torch.cuda._sleep(4_000_000_000)
    while not unrelated.query():
        owner, released = Owner(), threading.Event()
        weakref.finalize(owner, released.set)
        x = jg.asarray(owner)
        jg.exchange.record_stream(owner.tensor, stream)
        with torch.cuda.stream(stream):
            torch.cuda._sleep(20_000_000)
            done = stream.record_event()
        del owner, x
        done.synchronize()
        finished = time.perf_counter()
        released.wait()
        delays.append((time.perf_counter() - finished) * 1000)
    median, worst = statistics.median(delays), max(delays)
    print(f"Release after {name}: median {median:.2f} ms, worst {worst:.2f} ms of {len(delays)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hand-offs", type=int, default=1_000_000)
    options = parser.parse_args()
    tensor, x = torch.ones(1 << 20, device="cuda"), jnp.ones(1 << 20)
    print(f"{x.device.device_kind}, JAX {jax.__version__}, PyTorch {torch.__version__}")
    compare("Into JAX", lambda: jg.asarray(tensor), lambda: jax.dlpack.from_dlpack(tensor))
    compare("Out to PyTorch", lambda: jg.to_torch(x), lambda: torch.from_dlpack(x))
    idle_use()
    release_delay("the legacy stream", torch.cuda.default_stream())
    release_delay("a side stream", torch.cuda.Stream())
    memory_over_many(options.hand_offs)


if __name__ == "__main__":
    main()
