"""What is timed: each workload's data, jaxgpu's call, the oracle for one sample, and the bar."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import skimage.color
import skimage.transform

import jaxgpu as jg
from helpers import unit
from oracles import itu_ycbcr, scipy_sample, source_points


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    # The speed-up to reach over the best peer.
    bar: float | None
    # Makes the arguments. Each has the batch as its first axis.
    arguments: Callable[[], tuple[Any, ...]]
    call: Callable[..., Any]
    # One sample's result in float64 and the 0..1 scale, from its arguments.
    oracle: Callable[..., np.ndarray]
    tolerance: float


def pixels(*shape: int, dtype: str = "uint8", low: int = 0, high: int = 256) -> jax.Array:
    generator = np.random.default_rng(0)
    if dtype == "uint8":
        return jnp.asarray(generator.integers(low, high, shape, np.uint8))
    return jnp.asarray(generator.random(shape, np.float32), dtype)


def flags(count: int) -> jax.Array:
    return jnp.asarray(np.random.default_rng(1).random(count) < 0.5)


def matrices(count: int, side: int) -> jax.Array:
    """Destination to source: up to 30 degrees either way, and a scale of 0.8 to 1.25."""
    generator, centre = np.random.default_rng(2), (side / 2, side / 2)
    turn = jg.transforms.rotation(degrees=generator.uniform(-30, 30, count), center=centre)
    zoom = jg.transforms.scaling(
        generator.uniform(0.8, 1.25, (count, 1)).repeat(2, 1), center=centre
    )
    return jg.transforms.compose(turn, zoom)[:, :2]


@functools.cache
def frames() -> jax.Array:
    return pixels(32, 1080, 1920, 3)


@functools.cache
def squares() -> jax.Array:
    return pixels(256, 512, 512, 3)


@functools.cache
def float_squares() -> jax.Array:
    return pixels(64, 512, 512, 3, dtype="float32")


def linear_warp_oracle(x: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return scipy_sample(unit(x), source_points(matrix, x.shape[:2]), "constant")


def cubic_warp_oracle(x: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    backward = np.asarray(jg.transforms.to_opencv(matrix), "float64")
    return skimage.transform.warp(unit(x), backward, order=3, clip=False)


WARP_TOLERANCE = 4e-7 * 512

WORKLOADS = [
    Workload(
        "flip",
        1.7,
        lambda: (frames(), flags(32)),
        lambda x, flag: jg.flip(x, horizontal=flag),
        lambda x, flag: unit(x[:, ::-1] if flag else x),
        0,
    ),
    Workload(
        "ycbcr",
        1.45,
        lambda: (frames(),),
        lambda x: jg.convert_color(x, "rgb", "ycbcr"),
        lambda x: itu_ycbcr(unit(x)),
        2e-6,
    ),
    Workload(
        "gray",
        1.3,
        lambda: (frames(),),
        lambda x: jg.convert_color(x, "rgb", "gray"),
        lambda x: itu_ycbcr(unit(x))[..., :1],
        2e-6,
    ),
    Workload(
        "nv12",
        1.7,
        lambda: (pixels(32, 1620, 1920, 1, low=16, high=236),),
        lambda x: jg.convert_color(x, "nv12", "rgb"),
        lambda x: unit(cv2.cvtColor(x, cv2.COLOR_YUV2RGB_NV12)),
        1 / 255,
    ),
    Workload(
        "hsv",
        1.03,
        lambda: (float_squares(),),
        lambda x: jg.convert_color(x, "rgb", "hsv"),
        lambda x: skimage.color.rgb2hsv(unit(x)),
        1e-5,
    ),
    Workload(
        "warp_u8",
        2.8,
        lambda: (squares(), matrices(256, 512)),
        lambda x, matrix: jg.warp(x, matrix, inverse=True),
        linear_warp_oracle,
        WARP_TOLERANCE,
    ),
    Workload(
        "warp_cubic",
        3,
        lambda: (squares(), matrices(256, 512)),
        lambda x, matrix: jg.warp(x, matrix, inverse=True, method="cubic"),
        cubic_warp_oracle,
        WARP_TOLERANCE,
    ),
    Workload(
        "warp_f32",
        1.4,
        lambda: (float_squares(), matrices(64, 512)),
        lambda x, matrix: jg.warp(x, matrix, inverse=True),
        linear_warp_oracle,
        WARP_TOLERANCE,
    ),
]
