"""The kernels of resizing and blur that take any channels, at shapes that divide their work.

The oracles are matrices: Pillow's or SciPy's filter of an identity, along each axis. Their
transposes give the gradients.
"""

import functools

import jax
import numpy as np
import pytest
import scipy.ndimage
from PIL import Image

import jaxgpu as jg
from helpers import (
    assert_agree,
    assert_gradients_agree,
    assert_matches,
    assert_same_bits,
    cotangent_for,
    gradients_of,
    noise,
    plain,
    unit,
)
from jaxgpu._ops.taps import METHODS
from launches import run_on
from oracles import SCIPY_MODES

pytestmark = pytest.mark.kernels

FILTERS = {"linear": Image.BILINEAR, "cubic": Image.BICUBIC, "lanczos3": Image.LANCZOS}


def pillow_matrix(side, count, method):
    identity = Image.fromarray(np.eye(side, dtype="float32"))
    return np.float64(identity.resize((side, count), FILTERS[method]))


def filtered(down, across, x):
    return np.einsum("yh,xw,...hwc->...yxc", down, across, x, optimize=True)


def assert_is_product(rng, kernel, call, x, down, across, *equal_calls):
    """The `equal_calls` are the same product, but may have another kernel for their gradient."""
    assert_matches(run_on(kernel, call, x), filtered(down, across, unit(x)), 2e-5)
    if x.dtype != "uint8":
        cotangent = cotangent_for(rng, call, [x])
        expected = filtered(down.T, across.T, unit(cotangent)).astype(x.dtype)
        for each in (call, *equal_calls):
            assert_gradients_agree(jax.jit(gradients_of(each))(cotangent, x), [expected], 2e-5)


def assert_resizes(rng, kernel, dtype, shape, size, method):
    down, across = (pillow_matrix(*sides, method) for sides in zip(shape[1:3], size, strict=True))
    call = functools.partial(jg.resize, size=size, method=method)
    # A box's gradient is always scattered, where that of a plain resize may be gathered.
    of_box = functools.partial(jg.crop_resize, box=(0, 0, *shape[2:0:-1]), size=size, method=method)
    assert_is_product(rng, kernel, call, noise(rng, shape, dtype), down, across, of_box)


@pytest.mark.parametrize(
    "dtype, shape, size, method",
    [
        # Splits of the taps, down and across, and lanes that share them.
        ("uint8", (1, 300, 1100, 3), (1, 1), "linear"),
        ("float32", (1, 300, 701, 2), (3, 2), "cubic"),
        ("float32", (1, 1, 2000, 40), (1, 3), "linear"),
        # Several chunks, in rows that are aligned and in rows that are not.
        ("uint8", (2, 70, 1500, 3), (11, 75), "lanczos3"),
        ("uint8", (2, 70, 1501, 3), (11, 75), "lanczos3"),
        ("float16", (2, 70, 1302, 2), (20, 1400), "cubic"),
        ("float32", (1, 25, 1300, 1), (7, 1700), "lanczos3"),
        # Slabs of channels, whole and not.
        ("float16", (2, 60, 41, 64), (9, 82), "linear"),
        ("uint8", (2, 30, 40, 103), (9, 21), "cubic"),
        ("float32", (70, 20, 6, 70), (3, 4), "linear"),
        ("float32", (1, 26, 5, 1030), (4, 7), "linear"),
        ("float16", (3, 40, 40, 36), (1, 1), "linear"),
        # Vectors of channels whose taps take several chunks.
        ("float32", (1, 400, 2500, 4), (7, 30), "lanczos3"),
        # Tall tiles, and several teams and rounds of samples.
        ("float32", (30, 150, 26, 2), (200, 4), "linear"),
        ("float32", (700, 3, 20, 2), (2, 3), "linear"),
    ],
)
def test_resizing_with_many_taps(rng, dtype, shape, size, method):
    assert_resizes(rng, "resize_strips", dtype, shape, size, method)


@pytest.mark.parametrize(
    "dtype, shape, size, method",
    [
        # Parts of 1, 2, 3, 4 and 8 channels, in several tiles.
        ("float32", (1, 5, 300, 1), (7, 400), "lanczos3"),
        ("float16", (2, 9, 202, 2), (20, 150), "cubic"),
        ("uint8", (2, 21, 70, 3), (17, 75), "lanczos3"),
        ("float32", (2, 40, 30, 8), (9, 21), "linear"),
        ("float16", (2, 9, 41, 64), (18, 82), "linear"),
        # Slabs of channels, of which the last is short.
        ("uint8", (2, 19, 40, 103), (9, 21), "cubic"),
        ("float32", (1, 6, 5, 1030), (4, 7), "linear"),
        # The most taps that fit, forward and backward, and an image with fewer pixels than taps.
        ("float32", (1, 59, 8, 2), (10, 47), "linear"),
        ("float32", (3, 2, 1, 2), (1, 2), "lanczos3"),
        # The scattered gradient of an enlargement splits its taps.
        ("float32", (1, 2, 3, 2), (300, 500), "cubic"),
        # Tall tiles in bands, and many samples.
        ("float32", (300, 150, 5, 2), (200, 4), "linear"),
    ],
)
def test_resizing_with_few_taps(rng, dtype, shape, size, method):
    assert_resizes(rng, "filter_direct", dtype, shape, size, method)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("antialias", [False, True])
def test_a_gathered_gradient_equals_a_scattered_one_at_every_scale(rng, method, antialias):
    """Whole and simple ratios put results at the very ends of their filters."""
    options = {"method": method, "antialias": antialias, "std": 0.5}
    for shape, size in [((12, 96), (12, 4)), ((12, 21), (16, 14)), ((5, 7), (25, 14))]:
        x, cotangent = noise(rng, (*shape, 2)), noise(rng, (*size, 2))
        whole = functools.partial(jg.resize, size=size, **options)
        of_box = functools.partial(jg.crop_resize, box=(0, 0, *shape[::-1]), size=size, **options)
        got, expected = (jax.jit(gradients_of(each))(cotangent, x) for each in (whole, of_box))
        assert_gradients_agree(got, expected, 2e-5)


def test_a_gathered_gradient_needs_no_float32_copy_of_the_image():
    x, cotangent = np.ones((2, 64, 64, 8), "float16"), np.ones((2, 4, 4, 8), "float16")

    def scratch(**options):
        call = gradients_of(lambda x: jg.resize(x, (4, 4), **options))
        return jax.jit(call).lower(cotangent, x).compile().memory_analysis().temp_size_in_bytes

    assert scratch() < x.nbytes / 8 and scratch(fit="crop") >= 2 * x.nbytes


def test_no_scale_falls_between_few_taps_and_many(rng):
    x, sides = noise(rng, (80, 80, 2)), np.linspace(20, 80, 61)
    boxes = np.float32([[0.3, 0.6, *ends] for side in sides for ends in [(side, 9), (9, side)]])
    got = run_on("filter_direct resize_strips", lambda x: jg.crop_resize(x, boxes, (8, 8)), x)
    for own, box in zip(np.asarray(got), boxes.tolist(), strict=True):
        expected = Image.fromarray(x[..., 1]).resize((8, 8), Image.BILINEAR, box)
        np.testing.assert_allclose(own[..., 1], expected, atol=1e-4)


@pytest.mark.parametrize("border", SCIPY_MODES)
@pytest.mark.parametrize(
    "dtype, shape, sigma",
    [
        ("uint8", (1, 20, 801, 3), 12),
        ("float32", (1, 11, 500, 3), 30),
        ("float16", (2, 19, 70, 40), 2),
        # The filter is many times as wide as the image.
        ("float32", (2, 3, 7, 7), 20),
    ],
)
def test_blurring(rng, dtype, shape, sigma, border):
    down, across = (
        scipy.ndimage.gaussian_filter1d(
            np.eye(side), sigma, 0, mode=SCIPY_MODES[border], radius=int(np.ceil(3 * sigma))
        )
        for side in shape[1:3]
    )
    call = functools.partial(jg.gaussian_blur, sigma=sigma, border=border)
    assert_is_product(rng, "blur_strips", call, noise(rng, shape, dtype), down, across)


@pytest.mark.parametrize("method", ["linear", "lanczos5"])
def test_a_large_shrink_without_antialiasing_skips_rows(rng, method):
    x = noise(rng, (2, 700, 90, 2))
    options = {"method": method, "antialias": False}
    oracle = functools.partial(jax.image.resize, shape=(2, 19, 7, 2), **options)
    call = functools.partial(jg.resize, size=(19, 7), **options)
    assert_matches(run_on("filter_direct", call, x), np.float64(oracle(x)), 1e-4)

    of_box = functools.partial(jg.crop_resize, box=(0, 0, 90, 700), size=(19, 7), **options)
    cotangent = cotangent_for(rng, call, [x])
    got = run_on("resize_gradient", gradients_of(of_box), cotangent, x)
    assert_gradients_agree(got, gradients_of(oracle)(cotangent, x), 1e-4)


def test_a_far_zoom_is_a_small_picture_amid_fill(rng):
    x, box = noise(rng, (200, 900, 3), "uint8"), np.float32([-3150, -700, 4050, 900])
    got = jg.crop_resize(x, box, (32, 48), fill=51, dtype="float32")
    expected = np.full((32, 48, 3), 0.2)
    matrices = pillow_matrix(200, 4, "linear"), pillow_matrix(900, 6, "linear")
    expected[14:18, 21:27] = filtered(*matrices, unit(x))
    assert_matches(got, expected, 2e-5)


@pytest.mark.parametrize("size", [(3, 4), (40, 50)])
def test_one_large_photo_among_small_ones(rng, size):
    shapes = [(30, 40)] * 20 + [(400, 2500)] + [(50, 31)] * 20
    images = [noise(rng, (*shape, 3), "uint8") for shape in shapes]
    got = jg.resize(jg.Packed.from_list(images), size, method="cubic", dtype="float32")
    for own, image in zip(got, images, strict=True):
        matrices = (
            pillow_matrix(*sides, "cubic") for sides in zip(image.shape, size, strict=False)
        )
        assert_matches(own, filtered(*matrices, unit(image)), 2e-5)


@pytest.mark.parametrize("size", [(10, 3), (10, 15)], ids=["many taps", "few taps"])
def test_a_nan_reaches_only_the_results_whose_taps_hold_it(rng, size):
    x = np.array(noise(rng, (50, 75, 2)))
    x[24, 37, 0] = np.nan
    down, across = pillow_matrix(50, size[0], "linear"), pillow_matrix(75, size[1], "linear")
    expected = np.zeros((*size, 2), bool)
    expected[..., 0] = np.outer(down[:, 24] > 1e-6, across[:, 37] > 1e-6)
    assert expected.sum() == 2
    np.testing.assert_array_equal(np.isnan(jg.resize(x, size)), expected)


def test_a_large_batch_is_resized_to_the_bits_of_one_image(rng):
    image, box = noise(rng, (90, 400, 2)), np.float32([0.5, 2, 390, 89])
    got = jg.crop_resize(image, np.tile(box, (40, 1)), (20, 30))
    assert_same_bits(got, np.broadcast_to(jg.crop_resize(image, box, (20, 30)), got.shape))


@pytest.mark.parametrize(
    "shape, size",
    [((2, 60, 900, 3), (37, 20)), ((2, 9, 5, 1101), (20, 7)), ((2, 90, 90, 1), (1, 1))],
)
def test_the_gradients_of_a_box_and_the_levels(rng, shape, size):
    def call(x, box, fill, std):
        return jg.crop_resize(x, box, size, method="cubic", fill=fill, mean=0.4, std=std)

    boxes = np.float32([[0.11, 0.23, 0.82, 0.94], [1.21, -0.32, -0.13, 0.71]])
    levels = noise(rng, (2, shape[-1])) + 0.5
    args = noise(rng, shape), boxes * np.float32(shape[2:0:-1] * 2), *levels
    cotangent = cotangent_for(rng, call, args)
    with jax.default_device(jax.devices("cpu")[0]):
        expected = plain(jax.jit(gradients_of(call)), cotangent, *args)
    assert_gradients_agree(jax.jit(gradients_of(call))(cotangent, *args), expected)


def test_a_module_without_scratch_gives_the_same_thumbnail(rng):
    """Those of format 1 call the handler with one result, and no `inside`."""
    x = noise(rng, (300, 1100, 3), "uint8")
    handler = jax.ffi.ffi_call("jaxgpu_resize", jax.ShapeDtypeStruct((2, 2, 3), "uint8"))
    operands = np.float32([0, 0, 1100, 300]), np.False_, np.zeros((1, 3), "float32")
    got = handler(x, *operands, method=np.int32(1), antialias=True)
    assert_agree(got, jg.resize(x, (2, 2)))
