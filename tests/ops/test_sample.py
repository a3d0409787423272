"""`sample`, and volumes."""

import numpy as np
import pytest
import skimage.transform

import jaxgpu as jg
from covering import each_pair, product_for_kernels
from helpers import (
    DTYPES,
    assert_agree,
    assert_resampled,
    assert_same_bits,
    noise,
    photo,
    plain,
    random_bits,
    unit,
)
from jaxgpu import transforms
from jaxgpu._ops.borders import BORDERS
from jaxgpu._ops.point_sampling import METHODS
from op_table import matrices, volume_matrices
from oracles import scipy_sample, source_points


@each_pair(border=BORDERS, order=[0, 1], shape=[(13, 17, 3), (5, 13, 17, 2)])
def test_matches_scipy(rng, border, order, shape):
    x, extents = noise(rng, shape), np.array(shape[-2::-1])
    points = rng.uniform(-extents, 2 * extents, (9, 50, len(extents))).astype("float32")
    points[:5] = rng.uniform(0, extents, points[:5].shape)
    got = jg.sample(x, points, method=METHODS[order], border=border, fill=0.25)
    assert_resampled(got, scipy_sample(unit(x), points, border, 0.25, order), 1e-5)


@product_for_kernels(dtype=DTYPES, channels=[1, 3, 4, 5, 64, 260])
def test_every_dtype_and_width_of_pixel(rng, dtype, channels):
    x, points = noise(rng, (9, 11, channels), dtype), 10 * noise(rng, (9, 7, 2))
    points[:4] = points[:4] / 2 + 1
    expected = scipy_sample(unit(x), points, "constant")
    assert_resampled(jg.sample(x, points), expected, 1e-5)
    assert_resampled(jg.sample(x, points, dtype="float32"), expected, 1e-5)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(7, 16), (8, 15), (8, 16), (13, 45)])
def test_three_channels_on_both_sides_of_the_lean_kernels_threshold(rng, dtype, shape):
    x, points = noise(rng, (2, 9, 17, 3), dtype), rng.uniform(-1, [18, 10], (*shape, 2))
    points[0, :4] = [[15.9, 8.4], [15.4, 8.4], [16.4, 8.4], [0.5, 0.5]]
    expected = [scipy_sample(unit(each), points.astype("float32"), "constant") for each in x]
    assert_resampled(jg.sample(x, points[None]), np.stack(expected), 1e-5)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_pixel_centres_keep_nan_and_infinity_in_place(rng, channels):
    x = noise(rng, (9, 17, channels))
    x[3, 4, 0], x[5, 9, -1], x[5, 11] = np.nan, np.inf, -np.inf
    np.testing.assert_array_equal(jg.sample(x, source_points(np.eye(3), (9, 17))), x)


@pytest.mark.kernels
@pytest.mark.parametrize("points", [(1 << 17) + 3, (259, 511)], ids=["list", "grid"])
def test_enough_points_for_long_strips(rng, points):
    x, coords = noise(rng, (9, 11, 33)), 10 * noise(rng, (*np.atleast_1d(points), 2))
    assert_agree(jg.sample(x, coords), plain(jg.sample, x, coords))


@pytest.mark.parametrize("points", [(), (1,), (7,), (3, 2), (2, 3, 4), (0,), (3, 0)])
def test_any_shape_of_points(rng, points):
    x, coords = noise(rng, (2, 6, 6, 3)), 1 + 4 * noise(rng, (1, *points, 2))
    expected = [scipy_sample(unit(each), coords.reshape(-1, 2), "edge") for each in x]
    assert_resampled(jg.sample(x, coords), np.reshape(expected, (2, *points, 3)), 1e-5)


def test_values_worked_out_by_hand():
    ramp = np.float32([[[0], [1], [2], [3]]])
    points = [[0, 0], [1, 0], [2, 0], [3, 0]]
    assert jg.sample(ramp, points, method="nearest").ravel().tolist() == [0, 1, 2, 3]
    assert jg.sample(np.ones((1, 3, 1), "float32"), [3.25, 0.5]).tolist() == [0.25]
    cube = np.arange(8, dtype="float32").reshape(2, 2, 2, 1)
    assert jg.sample(cube, [[1, 1, 1], [0.5, 1.5, 0.75]]).ravel().tolist() == [3.5, 3]
    assert jg.sample(cube[:0], [[1, 1, 1]], fill=9, border="wrap").tolist() == [[9]]


@product_for_kernels(method=METHODS[:3], border=BORDERS, ndim=[2, 3])
def test_hostile_points(rng, method, border, ndim):
    values = np.float32([np.nan, np.inf, -np.inf, 1e20, -1e20, 3e9, 2**31, -(2**31)])
    points = np.full((ndim, len(values), ndim), 1.5, "float32")
    for axis in range(ndim):
        points[axis, :, axis] = values
    x = np.full((3,) * ndim + (2,), 0.5, "float32")
    got = np.asarray(jg.sample(x, points, method=method, border=border, fill=7))
    assert (got[:, :3] == 7).all()
    np.testing.assert_allclose(got[:, 3:], 7 if border == "constant" else 0.5, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["bool", "int32", "float16", "complex64"])
def test_nearest_copies_the_bits_of_a_volume(rng, dtype):
    x = random_bits(rng, (4, 4, 4, 3), dtype)
    turn = transforms.rotation(degrees=90, axis=(0, 0, 1), center=(2, 2, 2))
    assert_same_bits(jg.warp(x, turn, method="nearest"), np.rot90(x, axes=(1, 2)))


@product_for_kernels(method=METHODS[1:], antialias=[False, True])
def test_a_quarter_turn_of_a_volume_is_exact_and_keeps_nan_in_place(rng, method, antialias):
    x = noise(rng, (5, 5, 3, 1))
    x[1, 2, 1] = np.nan
    turn = transforms.rotation(degrees=90, axis=(1, 0, 0), center=(1.5, 2.5, 2.5))
    got = jg.warp(x, turn, method=method, antialias=antialias)
    np.testing.assert_array_equal(got, np.rot90(x, axes=(0, 1)))


@pytest.mark.parametrize("rows", [3, 4])
def test_warp_of_a_volume_matches_scipy(rng, rows):
    x, matrix = noise(rng, (6, 13, 17, 2)), volume_matrices(rng, ())[0][:rows]
    got = jg.warp(x, matrix, (5, 9, 20), inverse=True)
    assert_resampled(
        got, scipy_sample(unit(x), source_points(matrix, (5, 9, 20)), "constant"), 1e-5
    )


def test_cubic_matches_scikit_image_in_an_image_and_in_a_slice_of_a_volume(rng):
    x, matrix = photo("float32"), matrices(rng, ())
    points = source_points(matrix, x.shape[:2]).astype("float32")
    backward = np.asarray(transforms.to_opencv(matrix), "float64")
    expected = skimage.transform.warp(unit(x), backward, order=3, clip=False)
    assert_resampled(jg.sample(x, points, method="cubic"), expected, 1e-4)
    in_slice = np.dstack([points, np.full(points.shape[:2], 1.5, "float32")])[::5, ::5]
    assert_resampled(jg.sample([0 * x, x], in_slice, method="cubic"), expected[::5, ::5], 1e-4)


@pytest.mark.plain
@pytest.mark.parametrize(
    "call, message",
    [
        (lambda x: jg.sample(x, np.zeros((2, 5, 4))), r"coords must be \[..., 2\] or"),
        (lambda x: jg.sample(x, np.zeros(2)), "all of x's batch axes"),
        (lambda x: jg.sample(x, np.zeros((5, 2))), r"x \(2,\), coords \(5,\)"),
        (lambda x: jg.sample(x[0], np.zeros(3)), r"\[..., D, H, W, C\]"),
        (lambda x: jg.sample(x, np.zeros((2, 2)), method="area"), "method must be one of"),
        (lambda x: jg.sample(jg.Padded.from_list(x), np.zeros((2, 3))), "need a volume"),
        (lambda x: jg.warp(x, np.eye(4), (3, 3)), "three non-negative ints"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.zeros((2, 4, 4, 3), "float32"))
