"""Sizes at which grids overflow and 32-bit indices wrap, and the limits beyond them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu as jg
from helpers import assert_same_bits, gradients_of, noise
from jaxgpu import transforms


def test_65537_images_each_with_its_own_parameters(rng):
    x, turns = noise(rng, (65537, 2, 2, 1), "uint8"), rng.integers(0, 4, 65537)
    got = jg.warp(x, transforms.rotation(degrees=90 * turns, center=(1, 1)))
    options = np.stack([np.rot90(x, k, (1, 2)) for k in range(4)])
    assert_same_bits(got, options[turns, np.arange(65537)])
    flags = turns < 2
    mirrored = np.where(flags[:, None, None, None], x[:, :, ::-1], x)
    assert_same_bits(jg.crop_resize(x, [0, 0, 2, 2], (2, 2), flip=flags), mirrored)
    assert_same_bits(
        jg.flip(x, vertical=flags), np.where(flags[:, None, None, None], x[:, ::-1], x)
    )


@pytest.mark.parametrize("size", [(70_000, 2), (70_000, 18), (2, 70_000)])
def test_a_side_of_70000(rng, size):
    x = noise(rng, (*size, 3), "uint8")
    half_turn = transforms.rotation(degrees=180, center=(size[1] / 2, size[0] / 2))
    assert_same_bits(jg.warp(x, half_turn), x[::-1, ::-1])
    assert_same_bits(jg.flip(x, horizontal=True, vertical=True), x[::-1, ::-1])
    assert_same_bits(jg.convert_color(x, "rgb", "bgr"), x[..., ::-1])
    assert_same_bits(jg.crop_resize(x, [size[1], size[0], 0, 0], size), x[::-1, ::-1])


def abstract(*shape):
    return jax.ShapeDtypeStruct(shape, "uint8")


@pytest.mark.plain
@pytest.mark.parametrize(
    "call, shape, most, message",
    [
        (lambda x: jg.flip(x, vertical=True), lambda n: (n, 1, 1, 1), 2**31 - 1, "samples in a"),
        (lambda x: jg.flip(x, vertical=True), lambda n: (1, n, 1), 2**29, "axis of a sample of x"),
        (jg.adjust_color, lambda n: (n, 1, 3), 2**29, "axis of a sample of x"),
        (lambda x: jg.warp(x, np.eye(3)), lambda n: (1, n, 1), 2**22, "each side of x"),
        (lambda x: jg.resize(x, (1, 1)), lambda n: (n, 1, 1), 2**22, "each side of x"),
        (lambda x: jg.gaussian_blur(x, 1), lambda n: (n, 1, 1), 2**22, "each side of x"),
        (lambda x: jg.resize(x, (1, len(x))), lambda n: (n, 1, 1, 1), 2**22, "each side of size"),
        (
            lambda x: jg.warp(x[0], np.eye(4), (len(x), 2**15, 1)),
            lambda n: (n, 1, 1, 1, 1),
            2**14,
            "depth times the height",
        ),
        (lambda p: jg.sample([[[0.0]]], p), lambda n: (n, 2), 2**29, "axis of a sample of coords"),
        (lambda p: jg.sample([[[0.0]]], p), lambda n: (n, 2**15, 1, 2), 2**14, "rows of points"),
        (jg.equalize, lambda n: (n, 2**16, 1), 2**15 - 1, "pixels in an image"),
    ],
)
def test_one_past_each_limit_raises_before_any_work(call, shape, most, message):
    assert jax.eval_shape(call, abstract(*shape(most))).size
    with pytest.raises(ValueError, match=rf"{message}.* is limited to 2\*\*"):
        jax.eval_shape(call, abstract(*shape(most + 1)))


def test_gradients_of_a_side_of_70000(rng):
    """A half turn only reorders, so the image's gradient is the cotangent turned back."""
    x, cotangent = noise(rng, (2, 70_000, 2, 1))
    half_turn = transforms.rotation(degrees=180, center=(1, 35_000))
    for call in (
        lambda x: jg.warp(x, half_turn),
        lambda x: jg.crop_resize(x, [2, 70_000, 0, 0], (70_000, 2)),
    ):
        (got,) = jax.jit(gradients_of(call))(cotangent, x)
        assert_same_bits(got, cotangent[::-1, ::-1])


def marked(shape):
    """Zeros on the device, but for 200 in the last element."""
    return jax.jit(lambda: jnp.zeros(shape, "uint8").at[(-1,) * len(shape)].set(200))()


def assert_only_marker(x, index, value=200):
    # In a jitted function, so that no wider copy of the array is made.
    at_index, total = jax.jit(lambda x: (x[index], x.sum(dtype="uint32")))(x)
    assert (at_index.item(), total.item()) == (value, value)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "shape", [(1, 46341, 46341, 1), (1400, 1024, 1024, 3), (2100, 512, 512, 5)]
)
def test_a_marker_past_two_to_the_31_elements_arrives(shape):
    x, (_, height, width, channels) = marked(shape), shape
    last, first_pixel = (-1, -1, -1, -1), (-1, 0, 0, -1)
    assert_only_marker(jg.flip(x, horizontal=False), last)
    assert_only_marker(jg.flip(x, horizontal=True, vertical=True), first_pixel)
    half_turn = transforms.rotation(degrees=180, center=(width / 2, height / 2))
    for method in ("nearest", "linear"):
        assert_only_marker(jg.warp(x, np.eye(3), method=method), last)
        assert_only_marker(jg.warp(x, half_turn, method=method), first_pixel)
    assert_only_marker(jg.resize(x, (height, width)), last)
    assert_only_marker(jg.gaussian_blur(x, 0.0, radius=2), last)
    if channels == 1:
        assert_only_marker(jg.convert_color(x, "gray", "gray"), last)
    if channels == 3:
        assert_only_marker(jg.convert_color(x, "rgb", "bgr"), (-1, -1, -1, 0))


@pytest.mark.gpu
def test_a_420_frame_past_two_to_the_31_elements():
    assert_only_marker(jg.convert_color(marked((69513, 46342, 1)), "nv12", "i420"), (-1, -1, -1))
