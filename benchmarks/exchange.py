"""Measures what a hand-off costs and who waits for it, and how the release queue keeps up."""

import argparse
import os
import statistics
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import cupy
import jax
import jax.numpy as jnp
import torch

import jaxgpu as jg

THREADS = 8
# Passes over 4 GiB, which make a backlog of about 100 ms.
PASSES = 50


def compare(name: str, hand_off: Callable[..., object], stock: Callable[[], object]) -> None:
    """Host time of a hand-off and its drop. Rounds alternate, so that drift hits all alike."""

    def microseconds(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        for _ in range(500):
            call()
        jg.exchange.flush()
        return (time.perf_counter() - start) * 2000

    calls = hand_off, lambda: hand_off(copy=False), stock
    rounds = [[microseconds(call) for call in calls] for _ in range(15)]
    value, view, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{name}: {value:.0f} us by default, {view:.0f} us with copy=False "
        f"({value - view:+.0f} us), {theirs:.0f} us in stock JAX"
    )


def beside_a_backlog() -> None:
    """Hands 100 MB each way while one library has work queued, and then waits for the other."""
    tensor, x = torch.ones(25_000_000, device="cuda"), jnp.ones(25_000_000)
    large, other = jnp.ones(1 << 30), torch.ones(1 << 30, device="cuda")
    long_job = jax.jit(lambda v: jax.lax.fori_loop(0, PASSES, lambda _, v: jnp.sin(v), v))
    add_one = jax.jit(lambda v: v + 1)

    def busy_jax() -> tuple[Callable[[], object], Callable[[], object]]:
        return long_job(large).block_until_ready, lambda: (tensor + 1)[0].item()

    def busy_torch() -> tuple[Callable[[], object], Callable[[], object]]:
        for _ in range(PASSES):
            other.sin_()
        return torch.cuda.current_stream().synchronize, lambda: add_one(x).block_until_ready()

    def milliseconds(queue: Callable[[], tuple[Callable[[], object], ...]]) -> list[float]:
        finish_backlog, own_work = queue()
        start, times = time.perf_counter(), []
        for step in (lambda: (jg.asarray(tensor), jg.to_torch(x)), own_work, finish_backlog):
            step()
            times.append((time.perf_counter() - start) * 1000)
        jg.exchange.flush()
        return times

    for queue, busy, idle in [(busy_jax, "JAX", "PyTorch"), (busy_torch, "PyTorch", "JAX")]:
        rounds = [milliseconds(queue) for _ in range(7)]
        host, own, backlog = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"{busy} has a backlog of {backlog:.0f} ms: both hand-offs return after {host:.2f} ms, "
            f"and {idle} finishes its next work after {own:.2f} ms"
        )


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
        x = jg.asarray(owner, copy=False)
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
    array = cupy.ones(1 << 20, "float32")
    print(f"{x.device.device_kind}, JAX {jax.__version__}, PyTorch {torch.__version__}")
    compare(
        "PyTorch into JAX", partial(jg.asarray, tensor), partial(jax.dlpack.from_dlpack, tensor)
    )
    compare("Out to PyTorch", partial(jg.to_torch, x), partial(torch.from_dlpack, x))
    compare("CuPy into JAX", partial(jg.asarray, array), partial(jax.dlpack.from_dlpack, array))
    compare("Out to CuPy", partial(jg.to_cupy, x), partial(cupy.from_dlpack, x))
    beside_a_backlog()
    idle_use()
    release_delay("the legacy stream", torch.cuda.default_stream())
    release_delay("a side stream", torch.cuda.Stream())
    memory_over_many(options.hand_offs)


if __name__ == "__main__":
    main()
