"""Integer pixels saturate before they are normalised."""

import jax
import numpy as np
import pytest

import jaxgpu as jg
from covering import product_for_kernels
from helpers import assert_gradients_agree, gradients_of, noise, scale_of

BOX = np.float32([1.3, 0.6, 10.2, 8.9])
LEVELS = {"mean": 0.5, "std": 0.5}


def cropped(x, box, method, **options):
    return jg.crop_resize(x, box, (16, 32), method=method, antialias=False, **options)


def warped(x, box, method, **options):
    geometry = jg.Geometry.of(x).transform(jg.transforms.from_box(box, (16, 32)), (16, 32))
    return jg.apply(x, geometry, method=method, antialias=False, border="edge", **options)


CALLS = {
    "resize_columns": (cropped, "cubic"),
    "filter_direct": (cropped, "lanczos3"),
    "warp": (warped, "cubic-pytorch"),
}


def edges(rng, dtype):
    return (rng.integers(0, 2, (10, 12, 3)) * scale_of(dtype)).astype(dtype)


def test_a_step_stays_within_the_normalised_range():
    step = np.uint8([0, 0, 255, 255]).reshape(1, 4, 1)
    got = jg.resize(step, (1, 8), method="cubic", **LEVELS)
    np.testing.assert_allclose([got.min(), got.max()], [-1, 1], atol=1e-6)
    assert jg.resize(step / np.float32(255), (1, 8), method="cubic", **LEVELS).max() > 1.1


@product_for_kernels(name=CALLS, dtype=["uint8", "uint16"])
def test_normalising_equals_clipping_the_float_result_first(rng, name, dtype):
    (call, method), x = CALLS[name], edges(rng, dtype)
    unclipped = np.asarray(call(x, BOX, method, dtype="float32"))
    assert unclipped.min() < -0.05 and unclipped.max() > 1.05
    expected = (unclipped.clip(0, 1) - 0.5) / 0.5
    np.testing.assert_allclose(call(x, BOX, method, **LEVELS), expected, atol=1e-5)


def test_a_large_shrink_saturates_too():
    step = np.repeat(np.uint8([0, 255]), 64).reshape(1, 128, 1)
    assert jg.resize(step, (1, 8), method="lanczos3", dtype="float32").max() > 1.005
    got = jg.resize(step, (1, 8), method="lanczos3", **LEVELS)
    np.testing.assert_allclose([got.min(), got.max()], [-1, 1], atol=1e-6)


@pytest.mark.parametrize("name", ["resize_columns", "warp"])
def test_saturated_pixels_have_no_gradient_but_by_the_levels(rng, name):
    (call, method), x = CALLS[name], edges(rng, "uint8")

    def ours(box, mean, std):
        return call(x, box, method, mean=mean, std=std)

    def in_steps(box, mean, std):
        return (call(x, box, method, dtype="float32").clip(0, 1) - mean) / std

    args = noise(rng, (16, 32, 3)), BOX, np.float32(0.4), np.float32(0.3)
    got, expected = (jax.jit(gradients_of(each))(*args) for each in (ours, in_steps))
    assert_gradients_agree(got, expected, 1e-3)


@pytest.mark.parametrize("name", CALLS)
def test_a_fill_of_nan_is_kept(rng, name):
    call, method = CALLS[name]
    got = call(edges(rng, "uint8"), jax.device_put(BOX * np.nan), method, fill=np.nan, **LEVELS)
    assert np.isnan(got).all()
