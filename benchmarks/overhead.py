"""Host time: an eager call beside a jitted `x + 1`."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

import jaxgpu as jg

CALLS, ROUNDS, SIZE = 100, 25, (224, 224)


def microseconds(*calls: Callable[[], Any]) -> list[float]:
    """The calls take turns, so that a host's changes of pace reach them all."""

    def one_round(call: Callable[[], Any]) -> float:
        start = time.perf_counter()
        for _ in range(CALLS):
            result = call()
        jax.block_until_ready(result)
        return 1e6 / CALLS * (time.perf_counter() - start)

    rounds = [[one_round(call) for call in calls] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def eager_calls() -> None:
    # Small enough for the kernels' time to hide behind the host's.
    x, key = jnp.zeros((2, 512, 640, 3), "uint8"), jax.random.key(0)
    flags, matrix, box = jnp.array([True, False]), jnp.eye(3), jnp.array([0.0, 0, 300, 300])
    points, geometry = jnp.ones((2, 224, 224, 2)), jg.Geometry.of(x).transform(matrix)
    calls: dict[str, tuple[Any, ...]] = {
        "flip": (lambda x, flags: jg.flip(x, horizontal=flags), x, flags),
        "convert_color": (lambda x: jg.convert_color(x, "rgb", "ycbcr"), x),
        "warp": (jg.warp, x, matrix),
        "sample": (jg.sample, x, points),
        "resize": (lambda x: jg.resize(x, SIZE), x),
        "crop_resize": (lambda *a: jg.crop_resize(*a, SIZE, mean=(0.5, 0.4, 0.3), std=0.2), x, box),
        "gaussian_blur": (lambda x: jg.gaussian_blur(x, 0.3), x),
        "adjust_color": (lambda x: jg.adjust_color(x, brightness=1.2), x),
        "apply": (lambda *a: jg.apply(*a, antialias=False), x, geometry),
        "random.resized_crop": (lambda *a: jg.random.resized_crop(*a, SIZE), key, geometry),
        "recipes.imagenet_train": (jg.recipes.imagenet_train, key, x),
    }
    print("Over the time of a jitted x + 1:")
    add_one = partial(jax.jit(lambda x: x + 1), x)
    for name, (call, *args) in calls.items():
        ways = partial(call, *args), partial(jax.jit(call), *args)
        least, eager, jitted = microseconds(add_one, *ways)
        print(f"  {name}: {eager / least:.2f} eager, {jitted / least:.2f} jitted ({least:.0f} us)")


if __name__ == "__main__":
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}")
    eager_calls()
