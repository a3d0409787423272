"""Every image kernel, on the first and last pixels of buffers whose sizes fit no word or vector.

A read past the end changes no value. It shows under the emulator's `sanitize` or compute-sanitizer.
"""

import functools

import jax
import numpy as np
import pytest

import jaxgpu as jg
from helpers import assert_agree, assert_same_bits, cotangent_for, gradients_of, noise, unit
from launches import run_on

HEIGHT, WIDTH = 35, 67
CENTRES = np.moveaxis(np.indices((HEIGHT, WIDTH), "float32")[::-1], 0, -1) + 0.5
# Each gives back its argument, by way of a kernel.
IDENTITIES = {
    "flip": lambda x: jg.flip(jg.flip(x, horizontal=True), horizontal=True),
    "flip-tiny": lambda x: jg.flip(x.reshape(-1, 1, 1, x.shape[3]), vertical=True).reshape(x.shape),
    "warp": lambda x: jg.warp(x, np.eye(3)),
    "warp-nearest": lambda x: jg.warp(x, np.eye(3), method="nearest"),
    "warp-cubic": lambda x: jg.warp(x, np.eye(3), method="cubic", border="wrap"),
    "warp-antialias": lambda x: jg.warp(x, np.eye(3), antialias=True),
    "sample": lambda x: jg.sample(x, CENTRES[None]),
    "sample-cubic": lambda x: jg.sample(x, CENTRES[None], method="cubic"),
    "warp-volume": lambda x: jg.warp(x, np.eye(4)),
    "resize": lambda x: jg.resize(x, (HEIGHT, WIDTH)),
    "resize-cubic": lambda x: jg.resize(x, (HEIGHT, WIDTH), method="cubic"),
    "resize-lanczos": lambda x: jg.resize(x, (HEIGHT, WIDTH), method="lanczos3"),
    "resize-box": lambda x: jg.crop_resize(x, (0, 0, WIDTH, HEIGHT), (HEIGHT, WIDTH)),
    "blur-wide": lambda x: jg.gaussian_blur(x, 0.13, radius=40),
    "blur": lambda x: jg.gaussian_blur(x, 0.13, radius=2),
    "correlate": lambda x: jg.correlate(x, np.pad([[1]], 2)),
    "sharpness": lambda x: jg.sharpness(x, 1),
    "color": lambda x: jg.convert_color(x, *[{1: "gray", 3: "rgb"}[x.shape[-1]]] * 2),
    "jitter": lambda x: jg.adjust_color(x, contrast=1 + 2**-20),
}

pytestmark = pytest.mark.kernels
formats = pytest.mark.parametrize(
    "dtype, channels", [("uint8", 1), ("uint8", 3), ("float16", 3), ("float32", 3)]
)


@formats
@pytest.mark.parametrize("name", IDENTITIES)
def test_identities_and_their_gradients(rng, name, dtype, channels):
    x, call = noise(rng, (3, HEIGHT, WIDTH, channels), dtype), IDENTITIES[name]
    assert_agree(call(x), x)
    if dtype != "uint8" and name.startswith(("warp", "sample", "resize", "blur")):
        cotangent = cotangent_for(rng, call, [x])
        assert_agree(jax.jit(gradients_of(call))(cotangent, x), (cotangent,))


@pytest.mark.parametrize("name", ["warp", "resize", "resize-box", "blur"])
def test_deterministic_gradients_of_identities(rng, name):
    x, cotangent = noise(rng, (2, 3, HEIGHT, WIDTH, 3))
    with jg.deterministic():
        assert_agree(jax.jit(gradients_of(IDENTITIES[name]))(cotangent, x), (cotangent,))


def test_images_that_span_every_level_keep_their_contrast(rng):
    x = noise(rng, (3, 3 * HEIGHT, WIDTH, 3), "uint8")
    x[:, -1, -2:] = [[0], [255]]
    assert_same_bits(jg.autocontrast(x), x)


@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_frames_there_and_back(rng, dtype):
    x = noise(rng, (3, 51, 66, 1), dtype)
    assert_agree(jg.convert_color(jg.convert_color(x, "nv12", "i420"), "i420", "nv12"), x)


def packed_to_the_end(images):
    return jg.Packed.from_list(images, capacity=len(images) * HEIGHT * WIDTH)


@formats
@pytest.mark.parametrize("side", [7, 19, 23, 31, 131, 132])
@pytest.mark.parametrize("container", [np.stack, packed_to_the_end], ids=["dense", "packed"])
def test_resizing_flat_images_at_each_number_of_taps(rng, container, side, dtype, channels):
    colors = noise(rng, (3, 1, 1, channels), dtype)
    x = container(list(np.tile(colors, (1, HEIGHT, WIDTH, 1))))
    assert abs(unit(jg.resize(x, (side, side))) - unit(colors)).max() < 1e-3


@pytest.mark.parametrize("channels", [1, 3])
def test_shrinking_flat_images_whose_rows_are_whole_vectors(rng, channels):
    colors = noise(rng, (3, 1, 1, channels), "uint8")
    got = jg.resize(np.tile(colors, (1, HEIGHT, 80, 1)), (7, 19))
    assert_same_bits(got, np.broadcast_to(colors, got.shape))


@pytest.mark.parametrize("channels", [1, 3])
def test_an_antialiased_warp_of_flat_images_up_to_their_last_pixels(rng, channels):
    colors = noise(rng, (3, 1, 1, channels), "uint8")
    x, matrix = np.tile(colors, (1, HEIGHT, WIDTH, 1)), np.diag([WIDTH / 55, HEIGHT / 30, 1])
    shrink = functools.partial(jg.warp, size=(30, 55), inverse=True, antialias=True, border="edge")
    got = run_on("warp_tiles", shrink, x, matrix)
    assert_same_bits(got, np.broadcast_to(colors, got.shape))
