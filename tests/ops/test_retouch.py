"""Pillow's operations, alone and in policies."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from PIL import Image, ImageEnhance, ImageOps

import jaxgpu as jg
from covering import product_for_kernels
from helpers import assert_matches, assert_same_bits, dirty_padded, noise, photo, unit
from jaxgpu.random import Policy
from launches import run_on


def sheared(*entries):
    return lambda im: im.transform(im.size, Image.AFFINE, entries, Image.NEAREST)


# Each operation's magnitude in a policy, and Pillow's result.
PILLOW = {
    "identity": (0, lambda im: im),
    "shear_x": (0.31, sheared(1, 0.31, 0, 0, 1, 0)),
    "shear_y": (-0.17, sheared(1, 0, 0, -0.17, 1, 0)),
    "translate_x": (7.9, sheared(1, 0, -7, 0, 1, 0)),
    "translate_y": (-3.2, sheared(1, 0, 0, 0, 1, 3)),
    "rotate": (23, lambda im: im.rotate(23)),
    "brightness": (0.375, lambda im: ImageEnhance.Brightness(im).enhance(1.375)),
    "saturation": (0.75, lambda im: ImageEnhance.Color(im).enhance(1.75)),
    "contrast": (-0.625, lambda im: ImageEnhance.Contrast(im).enhance(0.375)),
    "sharpness": (0.875, lambda im: ImageEnhance.Sharpness(im).enhance(1.875)),
    "posterize": (3, lambda im: ImageOps.posterize(im, 3)),
    "solarize": (100, lambda im: ImageOps.solarize(im, 100)),
    "autocontrast": (0, ImageOps.autocontrast),
    "equalize": (0, ImageOps.equalize),
}
PUBLIC = {
    "invert": (jg.invert, ImageOps.invert),
    "solarize": (lambda x: jg.solarize(x, 100), PILLOW["solarize"][1]),
    "posterize": (lambda x: jg.posterize(x, 3), PILLOW["posterize"][1]),
    "sharpness": (lambda x: jg.sharpness(x, 1.875), PILLOW["sharpness"][1]),
    "autocontrast": (jg.autocontrast, ImageOps.autocontrast),
    "equalize": (jg.equalize, ImageOps.equalize),
}


def pillow(function, x):
    image = Image.fromarray(x[..., 0] if x.shape[-1] == 1 else x)
    return np.asarray(function(image)).reshape(x.shape)


def assert_as_pillow(name, got, expected):
    differences = np.asarray(got, int) - expected
    if name in ("rotate", "shear_x", "shear_y"):
        # Pillow's coordinates have 16 bits of fraction.
        assert (differences != 0).mean() < 0.003
    else:
        # Its table is in floats, which now and then fall just short of a whole number.
        assert set(differences.ravel()) <= ({0, 1} if name == "autocontrast" else {0})
        assert differences.mean() < 0.05


def dull(channels=3):
    return (photo()[..., :channels] // 2 + 40).astype("uint8")


@product_for_kernels(name=PUBLIC, channels=[3, 1])
def test_public_ops_match_pillow(rng, name, channels):
    ours, theirs = PUBLIC[name]
    images = [
        dull(channels),
        noise(rng, (9, 11, channels), "uint8"),
        np.full((30, 2, channels), 7, "uint8"),
    ]
    assert_as_pillow(name, ours(images[0]), pillow(theirs, images[0]))
    batch = jax.device_get(ours(dirty_padded(rng, [*images, images[0][:0]], (133, 160))))
    for got, image in zip(batch.to_list(), images, strict=False):
        assert_as_pillow(name, got, pillow(theirs, image))
    assert not np.any(batch.data[:, 130:]) and not np.any(batch.data[3])


@pytest.mark.kernels
@pytest.mark.parametrize("channels", [2, 4, 9, 37, 68])
def test_kernels_take_any_number_of_channels(rng, channels):
    """Parts of 1, 2 and 4 bytes, several parts, and groups of which the last is short."""
    ranges = rng.integers(2, 200, channels)
    images = [np.uint8(rng.integers(0, ranges, (*size, channels))) for size in [(66, 67), (5, 9)]]
    batch = dirty_padded(rng, [*images, images[0][:0]], (66, 69))
    for name in ("sharpness", "autocontrast", "equalize"):
        ours, theirs = PUBLIC[name]
        tables = "" if name == "sharpness" else "tone_histogram tone_lookup_tables"
        got = jax.device_get(run_on(f"{tables} tone_apply", ours, batch))
        for own, image in zip(got.to_list(), images, strict=False):
            planes = [pillow(theirs, plane) for plane in np.split(image, channels, -1)]
            assert_as_pillow(name, own, np.concatenate(planes, -1))
        assert not got.data[:, :, 67:].any() and not got.data[1:, 5:].any()


def test_pixels_without_channels():
    assert jg.equalize(np.zeros((2, 3, 4, 0), "uint8")).shape == (2, 3, 4, 0)


@pytest.mark.parametrize("dtype", ["uint16", "float16", "bfloat16"])
def test_large_images_of_16_bits_are_equalized_by_rank(rng, dtype):
    """They are counted in bins, where small ones are sorted."""
    if dtype == "uint16":
        x = noise(rng, (128, 129, 1), dtype)
        x[0, :2, 0] = 0, 65535
    else:
        x = rng.normal(0, 99, (128, 129, 1)).astype(jnp.dtype(dtype))
        x[0, :5, 0] = 0, -0.0, np.nan, -np.inf, jnp.finfo(dtype).min
    got = jg.equalize(dirty_padded(rng, [x], (130, 130))).to_list()[0]
    finite = np.isfinite(unit(x))
    lower = scipy.stats.rankdata(unit(x)[finite], "min") - 1
    assert_matches(got[finite], lower / lower.max(), 2e-7)
    np.testing.assert_array_equal(unit(got)[~finite], unit(x)[~finite])


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_other_dtypes_agree_with_bytes_to_a_level(dtype):
    top = 65535 if dtype == "uint16" else 1
    x = (dull() * (top / 255)).astype(dtype)
    for name, (ours, theirs) in PUBLIC.items():
        got = jg.solarize(x, 99.5 / 255 * top) if name == "solarize" else ours(x)
        assert got.dtype == dtype
        # Pillow's equalize rounds the pixels of a level down, here from 76.98 to 76.
        levels = 4 if name == "equalize" else 1.5
        np.testing.assert_allclose(unit(got), unit(pillow(theirs, dull())), atol=levels / 255)


@pytest.mark.parametrize("dtype, step", [("uint16", 1), ("float32", 1e-6), ("float32", 3)])
def test_close_levels_stay_apart(rng, dtype, step):
    x = (step * rng.permutation(np.arange(1000, 1504).repeat(2))).astype(dtype).reshape(28, 36, 1)
    assert len(np.unique(jg.autocontrast(x))) == 504
    # A hot pixel must not crowd the others into a few bins.
    x[0, 0] = 60_000
    lower = scipy.stats.rankdata(x, "min").reshape(x.shape) - 1
    flat = np.full((3, 5, 1), x[1, 1, 0])
    got = jg.equalize(dirty_padded(rng, [x, flat, x[:0]], (30, 36))).to_list()
    assert_matches(got[0], lower / lower.max(), 1e-7)
    assert len(np.unique(got[0])) == 505
    assert_same_bits(got[1], flat)


@pytest.mark.plain
def test_equalize_and_sharpness_export_with_a_symbolic_size():
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("h, w, 1"), "float32")
    module = jax.export.export(jax.jit(jg.equalize))(spec)
    got = module.call(np.float32([[[5], [-2]], [[0], [-0.0]]]))
    np.testing.assert_allclose(got.ravel(), [1, 0, 1 / 3, 1 / 3])
    module = jax.export.export(jax.jit(lambda x: jg.sharpness(x, 0)))(spec)
    np.testing.assert_allclose(
        module.call(np.pad(np.float32([[1]]), 1)[..., None])[1, 1], 5 / 13, 1e-6
    )


def test_posterize_keeps_more_than_eight_bits():
    x = np.arange(4096).reshape(64, 64, 1)
    assert_same_bits(jg.posterize(np.uint16(x), 14), np.uint16(x & ~3))
    assert_same_bits(jg.posterize(np.float32(x / 2**16), 14), np.float32((x & ~3) / 2**16))


@pytest.mark.parametrize("op", [jg.autocontrast, jg.equalize])
def test_values_that_are_not_finite_stay_and_spoil_no_derivative(op):
    x = np.float32([0.25, np.nan, 0.5, -np.inf, 0.75, np.inf]).reshape(1, 6, 1)
    np.testing.assert_array_equal(op(x).ravel(), [0, np.nan, 0.5, -np.inf, 1, np.inf])
    expected = [-1, 0, 2, 0, -1, 0] if op is jg.autocontrast else 0
    np.testing.assert_allclose(jax.grad(lambda x: op(x)[0, 2, 0])(x).ravel(), expected)


@pytest.mark.plain
@pytest.mark.parametrize(
    "op, dtype, amount, message",
    [
        (jg.solarize, "float32", 128, "threshold must be in the input's scale, from 0 to 1,.*128"),
        (jg.solarize, "uint8", [256, -1], "from 0 to 255,.*got -1"),
        (jg.solarize, "uint8", 0.5, "from 0 to 255,.*got 0.5"),
        (jg.posterize, "uint8", 16, "bits must be a whole number from 0 to 8; got 16"),
        (jg.posterize, "uint16", 0.5, "from 0 to 16; got 0.5"),
        (jg.sharpness, "uint8", -0.5, "factor must be finite and at least 0.*got -0.5"),
    ],
)
def test_errors(op, dtype, amount, message):
    with pytest.raises(ValueError, match=message):
        op(np.zeros((2, 2, 3), dtype), amount)


def test_values_worked_out_by_hand_with_an_amount_for_each_sample():
    x = np.uint8([[[0], [100], [200]]])
    assert jg.solarize(x, [100, 101, np.inf])[:, 0, :, 0].tolist() == [
        [0, 155, 55],
        [0, 100, 55],
        [0, 100, 200],
    ]
    assert jg.posterize(x, [0, 2, 8])[:, 0, :, 0].tolist() == [
        [0, 0, 0],
        [0, 64, 192],
        [0, 100, 200],
    ]
    assert jg.autocontrast(x).ravel().tolist() == [0, 127, 255]
    assert jg.autocontrast(np.float32([[[0.25], [np.nan], [0.5]]])).ravel()[::2].tolist() == [0, 1]
    erased = jg.erase(x, [[1, 0, 2, 1], [3, 0, 0, 1], [-9, -9, 1.6, 9]], fill=9)
    assert erased[:, 0, :, 0].tolist() == [[0, 9, 200], [0, 100, 200], [9, 9, 200]]
    assert jg.erase(jg.Padded(x, [1, 2]), [1, 0, 3, 1], fill=9).data.ravel().tolist() == [0, 9, 0]


@pytest.mark.parametrize("channels", [1, 3])
def test_each_sample_takes_its_own_operation(channels):
    assert tuple(PILLOW) == Policy.NAMES[:14]
    magnitudes = np.float32([magnitude for magnitude, _ in PILLOW.values()])
    got = Policy(np.arange(14)[:, None], magnitudes[:, None]).apply(dull(channels))
    for own, (name, (_, theirs)) in zip(got, PILLOW.items(), strict=True):
        assert_as_pillow(name, own, pillow(theirs, dull(channels)))


def test_operations_follow_one_another_and_labels_follow_them():
    names = ["translate_x", "solarize", "shear_y"]
    policy = Policy(
        np.int32([Policy.NAMES.index(n) for n in names]), np.float32([0.1, 100, 0.25]), True
    )
    expected = pillow(sheared(1, 0, -15, 0, 1, 0), dull())
    expected = pillow(sheared(1, 0, 0, 0.25, 1, 0), pillow(PILLOW["solarize"][1], expected))
    assert_same_bits(policy.apply(dull()), expected)
    moved, _ = policy.after(jg.Geometry.of(dull())).points([[25, 50]])
    assert_matches(moved, np.array([[40, 40]]), 1e-4)


@pytest.mark.kernels
def test_hostile_choices_and_amounts_are_harmless(rng):
    ops, magnitudes = np.meshgrid(
        np.int32([-1, 99, *range(14)]), np.float32([np.nan, np.inf, -1e20])
    )
    x = noise(rng, (9, 70, 3), "uint8")
    got = jax.jit(Policy.apply)(Policy(ops[..., None], magnitudes[..., None]), x)
    assert (np.asarray(got[:, :3]) == x).all() and not np.any(got[:2, 3:8])
