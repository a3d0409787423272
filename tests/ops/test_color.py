import functools
import itertools

import cv2
import jax
import numpy as np
import pytest
import skimage.color

import jaxgpu as jg
from covering import each_pair, product_for_kernels
from helpers import (
    DTYPES,
    assert_agree,
    assert_matches,
    assert_same_bits,
    dirty_padded,
    noise,
    photo,
    plain,
    scale_of,
    unit,
)
from jaxgpu._ops.color import SPACES
from oracles import ITU, itu_ycbcr

standards = pytest.mark.parametrize("standard", ITU)
ranges = pytest.mark.parametrize("full_range", [True, False])


def subsample(ycbcr, layout):
    height, width = ycbcr.shape[:2]
    chroma = ycbcr[..., 1:].reshape(height // 2, 2, width // 2, 2, 2).mean((1, 3))
    chroma = chroma if layout == "nv12" else np.moveaxis(chroma, -1, 0)
    return np.concatenate([ycbcr[..., 0].ravel(), chroma.ravel()]).reshape(-1, width, 1)


def picture(rng, dtype="float32"):
    """A photograph above noise, with even sides."""
    return np.concatenate([photo(dtype)[:, :150], noise(rng, (20, 150, 3), dtype)])


def test_by_hand():
    x = np.array([[[255, 0, 0], [0, 0, 255], [255, 255, 255]]], "uint8")
    assert jg.convert_color(x, "rgb", "gray").tolist() == [[[76], [29], [255]]]
    assert jg.convert_color(x, "rgb", "ycbcr")[0].tolist() == [
        [76, 85, 255],
        [29, 255, 107],
        [255, 128, 128],
    ]
    assert jg.convert_color(x, "rgb", "hsv")[0].tolist() == [
        [0, 255, 255],
        [170, 255, 255],
        [0, 0, 255],
    ]


@each_pair(standard=ITU, full_range=[True, False], dtype=["uint8", "float32"])
def test_ycbcr_and_gray_follow_the_standards(rng, standard, full_range, dtype):
    x, options = picture(rng, dtype), {"standard": standard, "full_range": full_range}
    expected = itu_ycbcr(unit(x), standard, full_range)
    assert_matches(jg.convert_color(x, "rgb", "ycbcr", **options), expected, 2e-6)
    assert_matches(
        jg.convert_color(x, "rgb", "gray", **options), itu_ycbcr(unit(x), standard)[..., :1], 2e-6
    )
    back = jg.convert_color(expected.astype("float32"), "ycbcr", "rgb", dtype=dtype, **options)
    assert_matches(back, unit(x), 2e-6)


@product_for_kernels(source=DTYPES, result=DTYPES[2:] + DTYPES[:2])
def test_dtypes_convert_between_scales(rng, source, result):
    x = noise(rng, (2, 23, 31, 3), source)
    assert_matches(jg.convert_color(x, "rgb", "ycbcr", dtype=result), itu_ycbcr(unit(x)), 2e-6)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_every_code_survives_a_trip_through_float(dtype):
    x = np.arange(np.iinfo(dtype).max + 1, dtype=dtype).reshape(16, -1, 1)
    floats = jg.convert_color(x, "gray", "gray", dtype="float32")
    assert (floats.min(), floats.max()) == (0, 1)
    assert_same_bits(jg.convert_color(floats, "gray", "gray", dtype=dtype), x)


def test_integer_results_saturate_and_float_ones_do_not():
    x = np.float32([-0.5, 1.5, np.nan, np.inf, -np.inf]).reshape(1, 5, 1)
    assert jg.convert_color(x, "gray", "gray", dtype="uint8").ravel().tolist() == [
        0,
        255,
        0,
        255,
        0,
    ]
    assert jg.convert_color(x, "gray", "gray", dtype="uint16").ravel().tolist() == [
        0,
        65535,
        0,
        65535,
        0,
    ]
    np.testing.assert_array_equal(jg.convert_color(x, "gray", "rgb"), np.repeat(x, 3, -1))


@pytest.mark.parametrize("dtype", DTYPES)
def test_reordering_and_alpha_are_exact(rng, dtype):
    x = noise(rng, (2, 9, 13, 4), dtype)
    assert_same_bits(jg.convert_color(x, "rgba", "bgra"), x[..., [2, 1, 0, 3]])
    assert_same_bits(jg.convert_color(x, "bgra", "rgb"), x[..., 2::-1])
    opaque = np.asarray(jg.convert_color(x[..., :3], "rgb", "rgba"))
    assert_same_bits(opaque[..., :3], x[..., :3])
    assert (unit(opaque[..., 3]) == 1).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_hsv_matches_scikit_image(rng, dtype):
    x = picture(rng, dtype)
    expected = skimage.color.rgb2hsv(unit(x))
    got = jg.convert_color(x, "rgb", "hsv", dtype="float32")
    # Hue is a circle.
    expected[..., 0] -= np.round(expected[..., 0] - unit(got)[..., 0])
    assert_matches(got, expected, 1e-5)
    assert_matches(jg.convert_color(x, "hsv", "rgb"), skimage.color.hsv2rgb(unit(x)), 1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
def test_hue_stays_below_one_after_rounding(dtype):
    x = np.ones((1, 60, 3), "float32")
    x[..., 1], x[..., 2] = 0, np.logspace(-9, -1, 60)
    hue = unit(jg.convert_color(x, "rgb", "hsv", dtype=dtype))[..., 0]
    assert hue.min() == 0 and 0.98 < hue.max() < 1


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_lab_matches_scikit_image(rng, dtype):
    x = picture(rng, dtype)
    expected = skimage.color.rgb2lab(unit(x))
    got = jg.convert_color(x, "rgb", "lab")
    assert got.dtype == "float32"
    assert_matches(got, expected, 0.01)
    assert_matches(jg.convert_color(got, "lab", "rgb", dtype=dtype), unit(x), 1e-4)


@pytest.mark.parametrize("src", ["rgb", "bgr", "rgba"])
def test_hsv_of_bytes_matches_scikit_image(rng, src):
    levels = [0, 1, 2, 3, 85, 127, 128, 170, 253, 254, 255]
    corners = np.uint8(list(itertools.product(levels, repeat=3)))
    x = np.concatenate([corners, noise(rng, (50_000, 3), "uint8")])[None]
    stored = {"rgb": x, "bgr": x[..., ::-1], "rgba": np.dstack([x, x[..., :1]])}[src]
    got = np.asarray(jg.convert_color(stored, src, "hsv"))
    error = got - 255 * skimage.color.rgb2hsv(unit(x))
    error[..., 0] = (error[..., 0] + 128) % 255 - 128
    assert abs(error).max() < 0.501 and got[..., 0].max() == 254


@pytest.mark.parametrize("space", ["hsv", "lab"])
def test_black_and_grey_are_finite_and_neutral(space):
    x = np.float32([0, 0.5, 1]).repeat(3).reshape(1, 3, 3)
    got = jg.convert_color(x, "rgb", space)
    neutral = got[..., :2] if space == "hsv" else got[..., 1:]
    np.testing.assert_allclose(neutral, 0, atol=1e-3)
    np.testing.assert_allclose(jg.convert_color(got, space, "rgb"), x, atol=1e-5)


@pytest.mark.parametrize(
    "src, dst", [("rgb", "hsv"), ("hsv", "rgb"), ("rgb", "lab"), ("lab", "rgb")]
)
def test_a_nan_shows_in_its_own_pixel_alone(rng, src, dst):
    x = noise(rng, (1, 4, 3))
    x[0, [0, 1, 2], [0, 1, 2]] = np.nan
    assert np.isnan(jg.convert_color(x, src, dst)).any(-1).tolist() == [[True, True, True, False]]


def test_colours_out_of_range_match_scikit_image_but_have_no_negative_saturation(rng):
    x = 3 * noise(rng, (20, 20, 3)) - 1.5
    hsv, lit = skimage.color.rgb2hsv(unit(x)), x.max(-1) > 0
    assert 0 < lit.mean() < 1
    expected = np.where(lit[..., None], hsv, hsv * [1, 0, 1])
    np.testing.assert_allclose(jg.convert_color(x, "rgb", "hsv"), expected, 1e-5, 1e-5)
    np.testing.assert_allclose(jg.convert_color(np.float32(hsv), "hsv", "rgb"), x, atol=1e-5)
    lab = jg.convert_color(x, "rgb", "lab")
    assert_matches(lab, skimage.color.rgb2lab(unit(x)), 0.03)
    np.testing.assert_allclose(jg.convert_color(lab, "lab", "rgb"), x, atol=1e-3)
    assert_matches(jg.convert_color(x, "rgb", "ycbcr"), itu_ycbcr(unit(x)), 2e-6)


def test_derivatives_where_two_channels_tie():
    ties = np.float32(list(itertools.product([0.25, 0.75], repeat=3)))[1:-1]

    def there_and_back(color):
        hsv = jg.convert_color(color[None, None], "rgb", "hsv")
        return hsv[0, 0, 0], jg.convert_color(hsv, "hsv", "rgb")[0, 0]

    of_hue, of_trip = jax.jit(jax.vmap(jax.jacrev(there_and_back)))(ties)
    after, before = (skimage.color.rgb2hsv(ties[:, None] + h * np.eye(3)) for h in (1e-6, -1e-6))
    change = (after - before)[..., 0]
    np.testing.assert_allclose(of_hue, (change - change.round()) / 2e-6, atol=1e-4)
    np.testing.assert_allclose(of_trip, [np.eye(3)] * len(ties), atol=1e-5)


LAYOUTS = ["nv12", "i420"]


@each_pair(layout=LAYOUTS, standard=ITU, full_range=[True, False])
def test_420_encodes_by_averaging_and_decodes_by_replicating(rng, layout, standard, full_range):
    x, options = picture(rng), {"standard": standard, "full_range": full_range}
    frame = jg.convert_color(x, "rgb", layout, **options)
    assert_matches(frame, subsample(itu_ycbcr(unit(x), standard, full_range), layout), 2e-6)
    blocks = x[::2, ::2].repeat(2, 0).repeat(2, 1)
    frame = subsample(itu_ycbcr(unit(blocks), standard, full_range), layout).astype("float32")
    assert_matches(jg.convert_color(frame, layout, "rgb", **options), unit(blocks), 2e-6)


@product_for_kernels(layout=LAYOUTS, size=[(2, 2), (6, 10), (130, 150), (36, 2080)])
def test_420_decodes_as_opencv_does(rng, layout, size):
    frames = rng.integers(16, 236, (2, size[0] // 2 * 3, size[1], 1), np.uint8)
    code = cv2.COLOR_YUV2RGB_NV12 if layout == "nv12" else cv2.COLOR_YUV2RGB_I420
    expected = np.stack([cv2.cvtColor(frame, code) for frame in frames])
    assert_agree(jg.convert_color(frames, layout, "rgb"), expected, 0)


@product_for_kernels(layout=LAYOUTS, dtype=DTYPES)
def test_420_in_every_dtype(rng, layout, dtype):
    x = picture(rng, dtype)
    frame = jg.convert_color(x, "rgb", layout)
    assert_matches(frame, subsample(itu_ycbcr(unit(x), full_range=False), layout), 2e-6)
    other = "i420" if layout == "nv12" else "nv12"
    assert_same_bits(jg.convert_color(jg.convert_color(frame, layout, other), other, layout), frame)


@standards
@ranges
def test_neutral_chroma_is_grey(standard, full_range):
    frame = np.uint8([[16, 235], [126, 126], [128, 128]])[..., None]
    got = jg.convert_color(frame, "nv12", "rgb", standard=standard, full_range=full_range)
    expected = [[16, 235], [126, 126]] if full_range else [[0, 255], [128, 128]]
    np.testing.assert_array_equal(got, np.repeat(np.array(expected)[..., None], 3, -1))


@functools.partial(jax.jit, static_argnums=1)
def to_every_space(x, src):
    return {dst: jg.convert_color(x, src, dst) for dst in SPACES}


@pytest.mark.parametrize("src", SPACES)
def test_any_pair_equals_the_way_through_rgb(rng, src):
    # Flat 2 x 2 blocks of vivid colours: 4:2:0 loses nothing, and hue is well defined.
    hsv = (0.2 + 0.6 * noise(rng, (2, 3, 5, 3))).repeat(2, 1).repeat(2, 2)
    x = plain(jg.convert_color, hsv, "hsv", src)
    rgb = plain(jg.convert_color, x, src, "rgb")
    for dst, got in to_every_space(x, src).items():
        expected = plain(jg.convert_color, rgb, "rgb", dst)
        assert_agree(got, expected, 2e-3 if dst == "lab" else 2e-5)


@pytest.mark.parametrize("dtype, width", [("uint8", 3), ("uint8", 131), ("float32", 64)])
def test_padded_keeps_sizes_and_zeroes_the_padding(rng, dtype, width):
    images = [noise(rng, (*size, 3), dtype) for size in [(40, width), (0, 2), (17, width - 2)]]
    got = jg.convert_color(dirty_padded(rng, images, (41, width)), "rgb", "bgra")
    converted = [np.insert(image[..., ::-1], 3, scale_of(dtype), -1) for image in images]
    jax.tree.map(assert_same_bits, got, jg.Padded.from_list(converted, size=(41, width)))


def test_empty_sample_between_two_real_ones():
    data = np.full((3, 1, 2, 3), [255, 0, 0], "uint8")
    got = jg.convert_color(jg.Padded(data, [[1, 1], [1, 0], [1, 2]]), "rgb", "gray")
    assert got.data[:, 0, :, 0].tolist() == [[76, 0], [0, 0], [76, 76]]


@pytest.mark.plain
@pytest.mark.parametrize(
    "shape, dtype, arguments, error, message",
    [
        ((4, 4, 1), "uint8", {"src": "nv12"}, ValueError, r"even H and W.*\(4, 4, 1\)"),
        ((6, 3, 1), "uint8", {"src": "i420"}, ValueError, "even H and W"),
        ((3, 4, 3), "uint8", {"dst": "nv12"}, ValueError, "even H and W"),
        ((2, 2, 4), "uint8", {}, ValueError, r"x must be \[..., 3\] in rgb"),
        ((2, 2, 3), "int32", {}, TypeError, "x's dtype must be one of uint8.*got int32"),
        ((2, 2, 3), "uint8", {"dtype": "int8"}, TypeError, "dtype must be one of"),
        ((2, 2, 3), "uint8", {"src": "lab"}, TypeError, "float"),
        ((2, 2, 3), "uint8", {"dst": "lab", "dtype": "uint8"}, TypeError, "float"),
        ((2, 2, 3), "uint8", {"dst": "yuv"}, ValueError, "dst must be one of 'rgb'.*got 'yuv'"),
        ((2, 2, 3), "uint8", {"standard": "pal"}, ValueError, "standard must be one of"),
        ((2, 2, 3), "uint8", {"full_range": "yes"}, TypeError, "full_range must be True or False"),
    ],
)
def test_errors(shape, dtype, arguments, error, message):
    with pytest.raises(error, match=message):
        jg.convert_color(np.zeros(shape, dtype), **{"src": "rgb", "dst": "rgb", **arguments})


@pytest.mark.plain
def test_420_refuses_padded():
    with pytest.raises(ValueError, match="Padded"):
        jg.convert_color(jg.Padded(np.zeros((2, 2, 3), "uint8"), [2, 2]), "rgb", "nv12")


@product_for_kernels(space=["gray", "ycbcr"], size=[(900, 1), (300, 7), (40, 131), (3, 9001)])
def test_padding_becomes_zeros_in_rows_of_any_width(rng, size, space):
    sizes = [size, (0, 0), *rng.integers(1, np.add(size, 1), (5, 2))]
    images = [noise(rng, (*each, 3), "uint8") for each in sizes]
    padded = dirty_padded(rng, images, size)
    expected = np.array(jg.convert_color(padded.data, "rgb", space))
    for slot, (height, width) in zip(expected, sizes, strict=True):
        slot[height:], slot[:, width:] = 0, 0
    assert_same_bits(jg.convert_color(padded, "rgb", space).data, expected)
