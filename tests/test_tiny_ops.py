"""Where XLA's fusion is faster than a kernel, an op lowers to its definition on a GPU too."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu as jg
from helpers import assert_agree, assert_same_bits, lowered_text, noise, random_bits
from jaxgpu._core.settings import always_kernels

TURN = np.float32([[0.875, 0.25, -3], [-0.25, 0.875, 9]])


def converting(dst):
    return lambda x: jg.convert_color(x, "rgb", dst)


def remap(x):
    return jg.sample(x, np.moveaxis(np.indices(x.shape[1:3], "float32")[::-1], 0, -1)[None] * 0.75)


# Each with a dtype, and the most rows of 2 x 256 pixels that are fused.
CASES = {
    "flip": (lambda x: jg.flip(x, horizontal=np.array([True, False])), "uint8", 1024),
    "ycbcr": (converting("ycbcr"), "uint8", 1024),
    "bgr": (converting("bgr"), "float32", 8192),
    "warp": (lambda x: jg.warp(x, TURN, fill=9), "uint8", 128),
    "sample": (remap, "float32", 128),
}


def has_kernel(call, shape, dtype, always=False):
    with always_kernels(always):
        return "@jaxgpu_" in lowered_text(call, [jax.ShapeDtypeStruct(shape, dtype)], "cuda")


@pytest.mark.built
@pytest.mark.parametrize("name", CASES)
def test_the_pixels_of_the_whole_batch_decide(name):
    call, dtype, rows = CASES[name]
    assert not has_kernel(call, (2, rows, 256, 3), dtype)
    assert has_kernel(call, (2, rows + 1, 256, 3), dtype)
    assert has_kernel(call, (2, 1, 1, 3), dtype, always=True)


@pytest.mark.built
def test_only_the_grey_of_bytes_has_a_kernel_at_any_size():
    assert has_kernel(converting("gray"), (99, 1080, 1920, 3), "uint8")
    assert not has_kernel(converting("gray"), (99, 1080, 1920, 3), "float16")


@pytest.mark.built
def test_a_tiny_warp_keeps_the_kernel_of_its_gradient():
    assert has_kernel(jax.grad(lambda x: jg.warp(x, TURN).sum()), (8, 8, 3), "float32")


@pytest.mark.kernels
@pytest.mark.parametrize("name", CASES)
def test_both_ways_agree(rng, name):
    call, dtype, _ = CASES[name]
    x = noise(rng, (2, 37, 45, 3), dtype)
    with always_kernels(False):
        fused = call(x)
    assert_agree(fused, call(x))


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float8_e5m2", "complex64"])
def test_a_tiny_flip_copies_bits(rng, dtype):
    x = random_bits(rng, (64, 64, 3), dtype)
    with always_kernels(False):
        assert_same_bits(jg.flip(x, horizontal=jnp.array(True)), x[:, ::-1])
