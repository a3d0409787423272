"""Host time: an eager call beside a jitted `x + 1`, and tracing and compiling whole recipes."""

import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import jaxgpu as jg

CALLS, ROUNDS, SIZE = 200, 9, (224, 224)


def microseconds(call: Callable[[], Any]) -> float:
    def one_round() -> None:
        jax.block_until_ready([call() for _ in range(CALLS)])

    one_round()
    return 1e6 / CALLS * statistics.median(timeit.repeat(one_round, number=1, repeat=ROUNDS))


def eager_calls() -> None:
    # Large enough to get the kernels, whose time still hides behind the host's.
    x, key = jnp.zeros((2, 512, 640, 3), "uint8"), jax.random.key(0)
    flags, matrix, box = jnp.array([True, False]), jnp.eye(3), jnp.array([0.0, 0, 300, 300])
    points, geometry = jnp.ones((2, 224, 224, 2)), jg.Geometry.of(x).transform(matrix)
    add_one = jax.jit(lambda x: x + 1)
    calls = {
        "flip": lambda: jg.flip(x, horizontal=flags),
        "convert_color": lambda: jg.convert_color(x, "rgb", "ycbcr"),
        "warp": lambda: jg.warp(x, matrix),
        "sample": lambda: jg.sample(x, points),
        "resize": lambda: jg.resize(x, SIZE),
        "crop_resize": lambda: jg.crop_resize(x, box, SIZE, mean=(0.5, 0.4, 0.3), std=0.2),
        "gaussian_blur": lambda: jg.gaussian_blur(x, 0.3),
        "adjust_color": lambda: jg.adjust_color(x, brightness=1.2),
        "apply": lambda: jg.apply(x, geometry, antialias=False),
        "random.resized_crop": lambda: jg.random.resized_crop(key, geometry, SIZE),
        "recipes.imagenet_train": lambda: jg.recipes.imagenet_train(key, x),
    }
    least = microseconds(lambda: add_one(x))
    print(f"A jitted x + 1 takes {least:.0f} us. Eagerly:")
    for name, call in calls.items():
        taken = microseconds(call)
        print(f"  {name}: {taken:.0f} us, {taken / least:.1f}x")


def first_calls() -> None:
    x, key = jax.ShapeDtypeStruct((64, 3, 256, 256, 3), "uint8"), jax.random.key(0)
    print("With empty caches, in seconds:")
    for recipe in (jg.recipes.imagenet_train, jg.recipes.simclr, jg.recipes.cameras):
        jax.clear_caches()
        start = time.perf_counter()
        lowered = jax.jit(recipe).lower(key, x)
        traced = time.perf_counter()
        lowered.compile()
        tracing, compiling = traced - start, time.perf_counter() - traced
        print(f"  {recipe.__name__}: {tracing:.2f} to trace, {compiling:.2f} to compile")


if __name__ == "__main__":
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}")
    eager_calls()
    first_calls()
