"""A step at its neutral amount changes nothing, in value or in derivative, for any pixel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu as jg
from helpers import noise
from jaxgpu._ops.jitter import STEPS
from jaxgpu.random import Policy

ODD = [-0.8, 400, np.nan, np.inf, -np.inf, np.finfo("float32").min, 0, 1]


def jitter(step, **options):
    return lambda x, amount: jg.adjust_color(x, **{step: amount}, **options)


def policy(x, amount, name):
    ops = np.full((2, 1), Policy.NAMES.index(name), "int32")
    return Policy(ops, amount[:, None]).apply(x)


# Each step as a function of images and amounts, its neutral amount, and another.
STEPS_AND_AMOUNTS = {
    **{step: (jitter(step), 1, 0.5) for step in STEPS[:3]},
    "hue": (jitter("hue"), 0, 0.25),
    "shuffled": (jitter("contrast", order=[3, 2, 1, 0]), 1, 0.5),
    "one channel": (lambda x, a: jitter("contrast", saturation=2, hue=0.1)(x, a), 1, 0.5),
    "sharpness": (jg.sharpness, 1, 0.5),
    "solarize": (jg.solarize, np.inf, 0.5),
    "posterize": (jg.posterize, 24, 2),
    "blur": (lambda x, sigma: jg.gaussian_blur(x, sigma, radius=2), 0, 1),
    "policy": (lambda x, a: policy(x, a, "contrast"), 0, -0.5),
}


def images(rng, channels=3):
    x = noise(rng, (2, 6, 8, channels))
    x[0, 1, :, 0] = x[0, 3, :, -1] = ODD
    x[0, 4] = x[0, 4, :, :1]
    return x


@pytest.mark.parametrize("name", STEPS_AND_AMOUNTS)
def test_a_sample_whose_step_is_off_is_unchanged_beside_one_whose_step_is_on(rng, name):
    step, neutral, other = STEPS_AND_AMOUNTS[name]
    x, amounts = images(rng, 1 if name == "one channel" else 3), np.float32([neutral, other])
    direction = noise(rng, x.shape)

    @jax.jit
    def traced(x, amounts, direction):
        got, pull_back = jax.vjp(step, x, amounts)
        tangent = jax.jvp(lambda x: step(x, amounts), [x], [direction])[1]
        return got, tangent, *pull_back(direction)

    got, tangent, of_x, of_amounts = traced(x, amounts, direction)
    for result in (got, step(x, amounts)):
        np.testing.assert_array_equal(result[0], x[0])
        assert abs(result[1] - x[1]).max() > 0.01
    np.testing.assert_array_equal(tangent[0], direction[0])
    np.testing.assert_array_equal(of_x[0], direction[0])
    assert np.isfinite(of_amounts).all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_the_defaults_change_nothing_in_any_float_type(dtype):
    x = np.float32([[[-0.8, 400, np.nan]]]).astype(jnp.dtype(dtype))
    for got in (jg.adjust_color(x), jg.sharpness(x, 1)):
        np.testing.assert_array_equal(np.float32(got), np.float32(x))


@pytest.mark.parametrize("name", [*STEPS, "sharpness"])
def test_the_amount_of_a_step_that_is_off_keeps_its_derivative(rng, name):
    step, neutral, _ = STEPS_AND_AMOUNTS[name]
    x, h = 0.25 + noise(rng, (4, 5, 3)) / 2, 2.0**-13
    x[0, 0, 0], x[3, 4, 1] = 1.5, -0.25
    slope = jax.jit(jax.jacfwd(lambda amount: step(x, amount)))(np.float32(neutral))
    expected = (step(x, neutral + 2 * h) - step(x, neutral + h)) / h
    assert abs(expected).max() > 0.1
    np.testing.assert_allclose(slope, expected, atol=5e-3)
