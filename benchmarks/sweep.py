"""Searches at random for calls that are slow: far from their floor, or behind PyTorch or plain JAX.

A case's floor is the longer of the times to move its bytes and to do its multiply-adds. Each result
is compared with that of plain JAX.
"""

import argparse
import dataclasses
import functools
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

# PyTorch needs memory too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))

import jax
import numpy as np

from helpers import plain
from random_cases import Case, draw_case
from timing import (
    announce_copy_rate,
    announce_multiply_add_rate,
    first_line,
    microseconds,
    wall_microseconds,
)

# Cases are compiled this many at a time, and then timed while nothing else runs.
ROUND = 50
# Only calls of more than this many microseconds are ranked. Shorter ones are mostly host time.
LEAST_RANKED = 100
# How many times slower than each peer a call may be.
ALLOWED = {"JAX": 1.5, "PyTorch": 1.0}
# A shorter call is worth no code of its own. Behind a peer, it is listed but does not fail.
LEAST_JUDGED = 30
# Plain JAX is left out if it needs more. XLA waits for seconds before it gives up on memory.
MOST_SCRATCH = 16e9
WORST_SHOWN = 20

# A call, and the function that waits for its result.
Way = tuple[Callable[[], Any], Callable[[Any], Any]]


@dataclasses.dataclass
class Outcome:
    number: int
    case: Case
    floor: float
    time: float = 0
    peers: dict[str, float] = dataclasses.field(default_factory=dict)
    # Why jaxgpu failed, if it did, and why peers were left out.
    failure: str = ""
    notes: list[str] = dataclasses.field(default_factory=list)

    def is_behind(self, peer: str) -> bool:
        return self.time > ALLOWED[peer] * self.peers.get(peer, np.inf)

    def __str__(self) -> str:
        times = self.floor, self.time, *map(self.peers.get, ALLOWED)
        cells = [f"{each:.0f}" if each else "" for each in times]
        ratio = f"{self.time / self.floor:.1f}" if self.time else ""
        remarks = "; ".join(filter(None, [self.failure, *self.notes]))
        return f"| {' | '.join([str(self.number), str(self.case), ratio, *cells, remarks])} |"


def print_table(title: str, outcomes: list[Outcome]) -> None:
    print(f"\n{title}\n\n| Case | Call | / floor | Floor | jaxgpu | JAX | PyTorch | |")
    print("|--:|---|--:|--:|--:|--:|--:|---|", *outcomes, sep="\n", flush=True)


@jax.jit
def excerpt(result: jax.Array) -> jax.Array:
    """Some 10,000 values from all over a result. All of it would take too long to fetch."""
    return result.ravel()[:: result.size // 10_000 | 1].astype("float32")


def agree(got: jax.Array, expected: jax.Array) -> bool:
    """Allows for 16-bit floats, and for a few points that round to another nearest pixel."""
    a, b = (np.asarray(excerpt(each)) for each in (got, expected))
    return bool((abs(a - b) <= 0.01 * abs(b).max()).mean() > 0.99)


def prepare(outcome: Outcome) -> tuple[Any, Any]:
    """Compiles a case, with its kernels, and its plain-JAX lowering if that is another program."""
    arguments, function = outcome.case.arguments(), jax.jit(outcome.case.function)
    lowered = function.lower(*arguments)
    ours = lowered.compile()
    excerpt(ours(*arguments)).block_until_ready()
    if "@jaxgpu_" not in lowered.as_text():
        outcome.notes.append("no kernel")
        return ours, None
    try:
        theirs = plain(function.lower, *arguments).compile()
        if (scratch := theirs.memory_analysis().temp_size_in_bytes) > MOST_SCRATCH:
            raise MemoryError(f"{scratch / 1e9:.0f} GB of scratch")
    except Exception as error:
        outcome.notes.append(f"JAX: {first_line(error)}")
        return ours, None
    return ours, theirs


def time_peer(outcome: Outcome, peer: str, ours: Way, way: Way) -> None:
    """Keeps the peer's best time. Host time must not decide, so the profiler confirms a loss."""
    taken = wall_microseconds(*way)
    if outcome.time > ALLOWED[peer] * taken:
        outcome.time, taken = microseconds(*ours), microseconds(*way)
    outcome.peers[peer] = min(taken, outcome.peers.get(peer, np.inf))


def measure(outcome: Outcome, ours: Any, theirs: Any, pytorch: ModuleType | None) -> None:
    arguments = jax.block_until_ready(outcome.case.arguments())
    own = functools.partial(ours, *arguments), jax.block_until_ready
    outcome.time = wall_microseconds(*own)
    if theirs:
        try:
            if not agree(ours(*arguments), theirs(*arguments)):
                outcome.failure = "WRONG: it differs from plain JAX"
            time_peer(outcome, "JAX", own, (lambda: theirs(*arguments), jax.block_until_ready))
        except Exception as error:
            outcome.notes.append(f"JAX: {first_line(error)}")
    if pytorch and outcome.case.in_torch:
        try:
            for layout in pytorch.LAYOUTS:
                call = pytorch.call_in(layout, outcome.case.in_torch, *arguments)
                time_peer(outcome, "PyTorch", own, (call, pytorch.wait))
        except Exception as error:
            outcome.notes.append(f"PyTorch: {first_line(error)}")


def load_pytorch() -> ModuleType | None:
    try:
        from peers import torch_functions
    except ImportError as error:
        print(f"Leaving out PyTorch: {error}")
        return None
    if not torch_functions.has_gpu():
        print("Leaving out PyTorch: it sees no GPU")
        return None
    return torch_functions


def summarise(outcomes: list[Outcome]) -> bool:
    """Prints the findings, and returns whether any case failed, or is long and behind a peer."""
    ranked = [each for each in outcomes if each.time > LEAST_RANKED]
    ranked.sort(key=lambda each: -each.time / each.floor)
    title = f"The worst of the {len(ranked)} calls of more than {LEAST_RANKED} microseconds:"
    print_table(title, ranked[:WORST_SHOWN])
    found = [each for each in outcomes if each.failure]
    print_table(f"{len(found)} of {len(outcomes)} cases failed or are wrong:", found)
    for peer, allowed in ALLOWED.items():
        compared = [each for each in outcomes if peer in each.peers]
        behind = [each for each in compared if each.is_behind(peer)]
        title = f"{len(behind)} of {len(compared)} take over {allowed} times as long as {peer}:"
        print_table(title, behind)
        found += [each for each in behind if each.time >= LEAST_JUDGED]
    return bool(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the cases to run")
    parser.add_argument("--seconds", type=float, default=np.inf, help="start no case after this")
    options = parser.parse_args()
    deadline, numbers = time.monotonic() + options.seconds, options.only or range(options.cases)
    copy_rate, arithmetic_rate = announce_copy_rate(), announce_multiply_add_rate()
    pytorch, outcomes = load_pytorch(), []

    def drawn(number: int) -> Outcome:
        case = draw_case(options.seed, number)
        floor = max(case.bytes_moved / copy_rate, case.multiply_adds / arithmetic_rate)
        return Outcome(number, case, floor)

    print_table(f"Seed {options.seed}:", [])
    for start in range(0, len(numbers), ROUND):
        if time.monotonic() > deadline:
            break
        waiting = list(map(drawn, numbers[start : start + ROUND]))
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
            programs = [pool.submit(prepare, outcome) for outcome in waiting]
        for outcome, compiled in zip(waiting, programs, strict=True):
            if time.monotonic() > deadline:
                break
            try:
                measure(outcome, *compiled.result(), pytorch)
            except Exception as error:
                outcome.failure = f"FAILED: {first_line(error)}"
            outcomes.append(outcome)
            print(outcome, flush=True)
        if pytorch:
            pytorch.release_memory()
    if len(outcomes) < len(numbers):
        print(f"\nThe time ran out after {len(outcomes)} of {len(numbers)} cases.")
    sys.exit(int(summarise(outcomes) or len(outcomes) < len(numbers)))


if __name__ == "__main__":
    main()
