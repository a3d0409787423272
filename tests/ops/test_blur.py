import jax
import numpy as np
import pytest

import jaxgpu as jg
from covering import product_for_kernels
from helpers import DTYPES, assert_agree, assert_matches, dirty_padded, noise, photo, unit
from oracles import SCIPY_MODES, scipy_blur

borders = pytest.mark.parametrize("border", SCIPY_MODES)
# Makes the weights 1/4, 1/2 and 1/4 at a radius of 1.
BINOMIAL = (2 * np.log(2)) ** -0.5


def test_by_hand_with_an_empty_sample_between_two_real_ones():
    batch = jg.Padded(
        np.uint8([[0, 80, 0], [9, 9, 9], [40, 80, 9]])[:, None, :, None], [[1, 3], [0, 3], [1, 2]]
    )
    got = jg.gaussian_blur(batch, BINOMIAL, radius=1, border="edge")
    assert got.data[:, 0, :, 0].tolist() == [[20, 40, 20], [0, 0, 0], [50, 70, 0]]


@product_for_kernels(border=SCIPY_MODES, dtype=["uint8", "float32"])
def test_a_sigma_for_each_sample_matches_scipy(rng, border, dtype):
    x, sigmas = (
        np.concatenate([photo(dtype), noise(rng, (20, 151, 3), dtype)]),
        np.float32([0.3, 1, 2.5]),
    )
    expected = np.stack([scipy_blur(unit(x), sigma, 6, border) for sigma in sigmas])
    assert_matches(jg.gaussian_blur(x, sigmas, radius=6, border=border), expected, 5e-6)


@product_for_kernels(dtype=DTYPES, channels=[1, 4, 5])
def test_every_dtype_with_the_default_radius(rng, dtype, channels):
    x = noise(rng, (21, 45, channels), dtype)
    assert_matches(jg.gaussian_blur(x, 1.1), scipy_blur(unit(x), 1.1, 4), 5e-6)


def test_dtype_converts_the_scale(rng):
    x = noise(rng, (9, 9, 1), "uint8")
    assert_matches(jg.gaussian_blur(x, 1, dtype="float32"), scipy_blur(unit(x), 1, 3), 5e-6)


@product_for_kernels(
    border=SCIPY_MODES, case=[((2, 3, 1), 11), ((1, 1, 3), 2), ((5, 1500, 3), 200)]
)
def test_more_taps_than_pixels_or_than_fit_at_once(rng, border, case):
    shape, radius = case
    x, sigma = noise(rng, shape), radius / 3
    got = jg.gaussian_blur(x, sigma, radius=radius, border=border)
    assert_matches(got, scipy_blur(unit(x), sigma, radius, border), 5e-6)


def test_hostile_traced_sigmas(rng):
    x = noise(rng, (9, 9, 1))
    blur = jax.jit(lambda x, sigma: jg.gaussian_blur(x, sigma, radius=4, border="wrap"))
    np.testing.assert_allclose(blur(x, np.float32([np.inf, 1e30])), x.mean(), rtol=1e-5)
    x[4, 4] = np.nan
    np.testing.assert_array_equal(blur(x, np.float32([0, 1e-20, -1, np.nan])), [x] * 4)


def test_a_nan_reaches_only_the_outputs_that_cover_it(rng):
    x = noise(rng, (30, 30, 1))
    x[15, 15] = np.nan
    assert np.isnan(jg.gaussian_blur(x, 1, radius=2)).sum() == 25


@borders
def test_padded_samples_have_their_own_borders(rng, border):
    images = [noise(rng, (*size, 3)) for size in [(40, 99), (1, 1), (0, 5), (13, 18)]]
    got = jg.gaussian_blur(dirty_padded(rng, images, (41, 100)), 1.5, border=border)
    each = [scipy_blur(image, 1.5, 5, border) for image in images]
    assert_agree(got, jg.Padded.from_list(each, size=(41, 100)), 5e-6)


X = np.zeros((4, 4, 1), "uint8")


@pytest.mark.plain
@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: jax.jit(jg.gaussian_blur)(X, 1.0), ValueError, "radius is required"),
        (lambda: jg.gaussian_blur(X, -1), ValueError, "sigma must be finite and at least 0"),
        (lambda: jg.gaussian_blur(X, np.nan, radius=1), ValueError, "sigma must be finite"),
        (lambda: jg.gaussian_blur(X, 1e9), ValueError, "must be 0 to 32768"),
        (lambda: jg.gaussian_blur(X, 1, radius=-1), ValueError, "must be 0 to 32768"),
        (lambda: jg.gaussian_blur(X, 1, radius=1.5), TypeError, "radius must be an int"),
        (lambda: jg.gaussian_blur(X, 1, border="nearest"), ValueError, "border must be one of"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
