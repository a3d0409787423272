"""The gradients of `apply`."""

import functools

import jax
import numpy as np
import pytest

import jaxgpu as jg
from helpers import (
    assert_agree,
    assert_gradients_agree,
    cotangent_for,
    gradients_of,
    lowered_text,
    noise,
    photo,
    plain,
)

# The pixels' dtype, the kind of batch, the leading axes of mean and std, and `apply`'s options.
CASES = {
    "not normalised": ("float32", np.stack, None, {}),
    "shared levels": ("float32", np.stack, (), {"antialias": False}),
    "uint8 to bfloat16": ("uint8", jg.Padded.from_list, (2,), {"dtype": "bfloat16"}),
    "packed cubic": ("float16", jg.Packed.from_list, (2,), {"method": "cubic"}),
    "nearest": ("float32", np.stack, (), {"method": "nearest", "border": "wrap"}),
    "two views": ("float32", np.stack, (3, 1), {"method": "cubic-pytorch", "antialias": False}),
}


def case(rng, dtype, batch, levels_batch, options):
    def call(x, matrix, fill, mean=None, std=None):
        geometry = jg.Geometry.of(x).transform(matrix, (9, 11))
        return jg.apply(x, geometry, fill=fill, mean=mean, std=std, **options)

    sizes = [(14, 19), (14, 19) if batch is np.stack else (17, 12)]
    x = batch([noise(rng, (*size, 3), dtype) for size in sizes])
    matrix = np.float32(
        [[[0.61, 0.2, -1.3], [-0.17, 0.73, 1.1]], [[1.1, -0.3, 2.2], [0.2, 0.9, -3]]]
    )
    args = x, matrix + noise(rng, (2, 2, 3)) / 50, noise(rng, (3,))
    if levels_batch is not None:
        args += noise(rng, (*levels_batch, 3)), noise(rng, (*levels_batch, 3)) + 0.5
    return gradients_of(call), (cotangent_for(rng, call, args), *args)


@pytest.mark.kernels
@pytest.mark.parametrize("name", CASES)
def test_the_kernels_agree_with_the_definition(rng, name):
    gradients, args = case(rng, *CASES[name])
    assert "jaxgpu_warp_gradient" in lowered_text(gradients, args, "cuda")
    assert_gradients_agree(jax.jit(gradients)(*args), plain(jax.jit(gradients), *args))


@pytest.mark.built
def test_constant_levels_cost_the_gradient_no_forward_pass(rng):
    def loss(x):
        geometry = jg.Geometry.of(x).transform(jg.transforms.rotation(degrees=20))
        return jg.apply(x, geometry, mean=0.4, std=0.2).sum()

    text = lowered_text(jax.grad(loss), (noise(rng, (2, 8, 8, 3)),), "cuda")
    assert "@jaxgpu_warp_gradient(" in text and "@jaxgpu_warp(" not in text


def test_the_gradient_through_colour_to_bfloat16_is_that_of_float32(rng):
    x, weights = photo()[:24, :24], rng.integers(-2, 3, (24, 24, 3)).astype("float32")

    def turn(degrees, dtype):
        matrix = jg.transforms.rotation(degrees=degrees, center=(12, 12))
        geometry, color = jg.Geometry.of(x).transform(matrix), jg.Color(0.9, 1.1)
        return jg.apply(x, geometry, color=color, antialias=False, dtype=dtype).astype("float32")

    @functools.partial(jax.jit, static_argnums=0)
    def gradients(dtype):
        value, pull_back = jax.vjp(lambda degrees: turn(degrees, dtype), 10.0)
        scales = np.float32([2**-27, 1, 2**16])
        return value, jax.vmap(lambda scale: pull_back(scale * weights)[0] / scale)(scales)

    value, got = gradients("bfloat16")
    np.testing.assert_allclose(got, gradients("float32")[1], rtol=1e-4)
    assert_agree(value.astype("bfloat16"), turn(10.0, "bfloat16").astype("bfloat16"))


@pytest.mark.built
def test_without_a_gradient_the_pixels_between_the_passes_are_float16():
    text = lowered_text(jg.recipes.cameras, (jax.random.key(0), photo()[None, None]), "cuda")
    assert "224x224x3xf16" in text and "224x224x3xf32" not in text
