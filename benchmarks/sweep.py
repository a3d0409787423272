"""Times each op at other sizes, channels, dtypes and containers than those of its row in run.py."""

import argparse
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

# Results are compared as in the tests.
sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))

import jax
import jax.numpy as jnp
import numpy as np

import jaxgpu as jg
from helpers import DTYPES, assert_agree, assert_gradients_agree, gradients_of, noise, plain
from timing import announce_copy_rate, microseconds
from workloads import KINK_TOLERANCE, flags, matrices

CONTAINERS = (jg.Padded, jg.Packed)


@dataclasses.dataclass(frozen=True)
class Batch:
    count: int
    height: int
    width: int
    channels: int = 3
    dtype: str = "uint8"
    container: Any = None
    nv12: bool = False

    def make(self) -> Any:
        """Samples fill their slots, so that a container changes nothing but the path taken."""
        shape = self.height, self.width, self.channels
        if self.nv12:
            shape = self.height // 2 * 3, self.width // 2 * 2, 1
        x = jnp.tile(noise(np.random.default_rng(0), shape, self.dtype), (self.count, 1, 1, 1))
        sizes = jnp.tile(jnp.array(shape[:2]), (self.count, 1))
        if self.container is jg.Packed:
            offsets = jnp.arange(self.count) * self.height * self.width
            return jg.Packed(x.reshape(1, -1, self.channels), sizes, offsets)
        return jg.Padded(x, sizes) if self.container else x


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    listed: Batch
    # Takes the batch's description, the images, and then the parameters.
    call: Callable[..., Any]
    parameters: Callable[[Batch], tuple[Any, ...]] = lambda _: ()
    channels: tuple[int, ...] = (1, 4)
    containers: tuple[Any, ...] = CONTAINERS[:1]
    dtypes: Sequence[str] = tuple(DTYPES)
    compare: Callable[[Any, Any], None] = lambda got, expected: assert_agree(got, expected, 2e-3)

    def arguments(self, batch: Batch) -> tuple[Any, ...]:
        return batch.make(), *self.parameters(batch)

    def variants(self) -> Iterator[tuple[str, Batch]]:
        own = self.listed
        changes = {
            "listed": {},
            "odd sizes": {"height": own.height - 1, "width": own.width - 3},
            **{f"{n} channels": {"channels": n} for n in self.channels},
            **{dtype: {"dtype": dtype} for dtype in self.dtypes if dtype != own.dtype},
            **{each.__name__: {"container": each} for each in self.containers},
            "10 x the batch": {"count": 10 * own.count},
            "a tenth": {"count": own.count // 10},
            "one image": {"count": 1},
            "one of 224²": {"count": 1, "height": 224, "width": 224},
        }
        for name, change in changes.items():
            yield name, dataclasses.replace(own, **change)


def converting(name: str, listed: Batch) -> Row:
    return Row(name, listed, lambda _, x: jg.convert_color(x, "rgb", name), channels=())


def warping(name: str, listed: Batch, method: str) -> Row:
    def call(batch: Batch, x: Any, matrix: jax.Array) -> Any:
        return jg.warp(x, matrix, (batch.height, batch.width), inverse=True, method=method)

    return Row(name, listed, call, lambda b: (matrices(b.count, b.width),), containers=CONTAINERS)


def resizing(name: str, listed: Batch, side: int, **options: Any) -> Row:
    def call(_: Batch, x: Any) -> Any:
        return jg.resize(x, (side, side), **options)

    return Row(name, listed, call, containers=CONTAINERS)


def backward(name: str, forward: Row, listed: Batch) -> Row:
    """The gradients of the image and of the geometry, for a row that keeps the image's size."""

    def call(batch: Batch, x: Any, geometry: jax.Array, cotangent: jax.Array) -> Any:
        return gradients_of(functools.partial(forward.call, batch))(cotangent, x, geometry)

    def parameters(batch: Batch) -> tuple[Any, ...]:
        return *forward.parameters(batch), dataclasses.replace(batch, container=None).make() - 0.5

    return dataclasses.replace(
        forward,
        name=name,
        listed=listed,
        call=call,
        parameters=parameters,
        dtypes=("float16", "bfloat16"),
        compare=functools.partial(assert_gradients_agree, tolerance=KINK_TOLERANCE),
    )


def ripples(batch: Batch) -> tuple[jax.Array]:
    centres = jnp.moveaxis(jnp.indices((batch.height, batch.width), "float32")[::-1], 0, -1) + 0.5
    return (jnp.tile(centres + 8 * jnp.sin(centres[..., ::-1] / 16), (batch.count, 1, 1, 1)),)


def spread(low: float, high: float) -> Callable[[Batch], tuple[jax.Array]]:
    return lambda batch: (jnp.linspace(high, low, batch.count),)


FRAMES, SQUARES, CROPS = Batch(32, 1080, 1920), Batch(256, 512, 512), Batch(1024, 224, 224)
FLOATS = Batch(64, 512, 512, dtype="float32")
WARP = warping("warp_u8", SQUARES, "linear")
REMAP = Row("remap", FLOATS, lambda _, x, at: jg.sample(x, at), ripples, containers=CONTAINERS)
ROWS = [
    Row("flip", FRAMES, lambda _, x, f: jg.flip(x, horizontal=f), lambda b: (flags(b.count),)),
    converting("ycbcr", FRAMES),
    converting("gray", FRAMES),
    Row(
        "nv12",
        dataclasses.replace(FRAMES, nv12=True),
        lambda _, x: jg.convert_color(x, "nv12", "rgb"),
        channels=(),
        containers=(),
    ),
    converting("hsv", FLOATS),
    WARP,
    warping("warp_cubic", SQUARES, "cubic"),
    REMAP,
    backward("warp_grad", WARP, FLOATS),
    backward("remap_grad", REMAP, FLOATS),
    resizing("resize_down", FRAMES, 224),
    resizing("resize_cubic", SQUARES, 224, method="cubic"),
    resizing("resize_up", Batch(64, 256, 256, dtype="float32"), 512),
    resizing("normalise", SQUARES, 224, mean=0.45, std=0.22, dtype="bfloat16"),
    Row(
        "jitter",
        CROPS,
        lambda _, x, a: jg.adjust_color(x, brightness=a, contrast=a, saturation=a, hue=a / 8),
        spread(0.6, 1.4),
        channels=(1,),
    ),
    Row("blur", CROPS, lambda _, x, sigma: jg.gaussian_blur(x, sigma, radius=6), spread(0.1, 2)),
]


@dataclasses.dataclass(frozen=True)
class Variant:
    name: str
    batch: Batch
    # Programs that are being compiled.
    ours: Future[Any]
    theirs: Future[Any] | None


def prepare(row: Row, pool: Executor) -> Iterator[Variant]:
    for name, batch in row.variants():
        types = jax.eval_shape(functools.partial(row.arguments, batch))
        call = jax.jit(functools.partial(row.call, batch))
        ours = call.lower(*types)
        # Plain JAX's intermediates would not fit beside a larger batch, and an op with no kernel
        # would only be timed against itself.
        compared = batch.count <= row.listed.count and "@jaxgpu_" in ours.as_text()
        theirs = pool.submit(plain(call.lower, *types).compile) if compared else None
        yield Variant(name, batch, pool.submit(ours.compile), theirs)


def sweep(row: Row, variants: Sequence[Variant], rate: float) -> None:
    for variant in variants:
        name, batch, ours = variant.name, variant.batch, variant.ours.result()
        arguments, memory = row.arguments(batch), ours.memory_analysis()
        floor = (memory.argument_size_in_bytes + memory.output_size_in_bytes) / rate
        time, in_jax = time_of(ours, arguments), None
        if variant.theirs:
            theirs = variant.theirs.result()
            row.compare(last_sample(ours(*arguments)), last_sample(theirs(*arguments)))
            in_jax = time_of(theirs, arguments)
        scratch = memory.temp_size_in_bytes / memory.output_size_in_bytes
        cells = f"{time:.1f}", f"{time / floor:.2f}", f"{in_jax / time:.1f}x" if in_jax else ""
        print(f"| {row.name} | {name} | {' | '.join(cells)} | {scratch:.1f} |", flush=True)


def time_of(call: Any, arguments: tuple[Any, ...]) -> float:
    return microseconds(lambda: call(*arguments), jax.block_until_ready)


def last_sample(result: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[-1], result)


def main() -> None:
    by_name = {row.name: row for row in ROWS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    rows, rate = [by_name[name] for name in parser.parse_args().only], announce_copy_rate()
    # All is compiled before anything is timed, as compiling may use the GPU.
    with ThreadPoolExecutor() as pool:
        prepared = [list(prepare(row, pool)) for row in rows]
    print("\n| Row | Variant | jaxgpu | / floor | Over JAX | Scratch / result |")
    print("|---|---|--:|--:|--:|--:|")
    for row, variants in zip(rows, prepared, strict=True):
        sweep(row, variants, rate)


if __name__ == "__main__":
    main()
