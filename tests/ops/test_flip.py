import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu as jg
from covering import product_for_kernels
from helpers import DTYPES, assert_same_bits, dirty_padded, photo, random_bits

HORIZONTAL, VERTICAL = np.array([False, True, False, True]), np.array([False, False, True, True])


def four_ways(x):
    return [x[0], x[1][:, ::-1], x[2][::-1], x[3][::-1, ::-1]]


def test_by_hand():
    x = [[[1], [2], [3]], [[4], [5], [6]]]
    assert jg.flip(x, horizontal=True)[..., 0].tolist() == [[3, 2, 1], [6, 5, 4]]
    assert jg.flip(x, vertical=True)[..., 0].tolist() == [[4, 5, 6], [1, 2, 3]]
    assert jg.flip(x, horizontal=False).tolist() == x


def test_photo():
    assert_same_bits(jg.flip(photo(), horizontal=True), np.fliplr(photo()))


@product_for_kernels(
    dtype=[*DTYPES, "bool", "int8", "int32", "complex64"], channels=[1, 2, 3, 4, 5]
)
def test_every_dtype_and_channel_count(rng, dtype, channels):
    x = random_bits(rng, (4, 57, 37, channels), dtype)
    if dtype == "bfloat16":
        # XLA's CPU backend selects bfloat16 through float32, which drops a NaN's payload.
        x[np.isnan(x.astype("float32"))] = 0
    assert_same_bits(jg.flip(x, horizontal=HORIZONTAL, vertical=VERTICAL), four_ways(x))


def test_four_bit_pixels(rng):
    x = rng.integers(-8, 8, (4, 3, 5, 1)).astype(jnp.int4)
    got = jg.flip(x, horizontal=HORIZONTAL, vertical=VERTICAL)
    np.testing.assert_array_equal(got.astype("int8"), np.array(four_ways(x), "int8"))


@pytest.mark.parametrize(
    "size", [(1, 1), (200, 5), (200, 6), (1, 682), (1, 683), (9, 2501), (16, 64)]
)
def test_sizes_on_both_sides_of_the_tiled_kernel(rng, size):
    x = random_bits(rng, (4, *size, 3), "uint8")
    assert_same_bits(jg.flip(x, horizontal=HORIZONTAL, vertical=VERTICAL), four_ways(x))


@pytest.mark.parametrize("shape", [(3, 4, 5, 2), (5, 33, 35, 1)])
def test_volumes(rng, shape):
    x = random_bits(rng, (8, *shape), "uint16")
    flags = np.array(list(itertools.product([False, True], repeat=3)))
    got = jg.flip(x, depthwise=flags[:, 0], vertical=flags[:, 1], horizontal=flags[:, 2])
    assert_same_bits(got, [np.flip(v, np.flatnonzero(f)) for v, f in zip(x, flags, strict=True)])


@pytest.mark.parametrize("dtype, channels", [("uint8", 1), ("uint8", 3), ("int32", 3), ("int8", 5)])
def test_padded_samples_flip_within_their_own_sizes(rng, dtype, channels):
    sizes = [(5, 1301), (30, 7), (11, 1), (29, 1100)]
    images = [random_bits(rng, (*size, channels), dtype) for size in sizes]
    got = jg.flip(dirty_padded(rng, images, (31, 1303)), horizontal=HORIZONTAL, vertical=VERTICAL)
    expected = jg.Padded.from_list(four_ways(images), size=(31, 1303))
    jax.tree.map(assert_same_bits, got, expected)


def test_empty_sample_between_two_real_ones():
    data = np.arange(1, 13, dtype="uint8").reshape(3, 2, 2, 1)
    got = jg.flip(jg.Padded(data, [[1, 2], [0, 2], [2, 2]]), horizontal=True)
    assert got.data[..., 0].tolist() == [[[2, 1], [0, 0]], [[0, 0], [0, 0]], [[10, 9], [12, 11]]]


def test_no_channels():
    assert jg.flip(np.zeros((2, 3, 4, 0), "uint8"), horizontal=True).shape == (2, 3, 4, 0)


@pytest.mark.plain
@pytest.mark.parametrize(
    "x, flags, error, message",
    [
        (np.zeros((2, 2, 1)), {}, ValueError, "at least one of horizontal"),
        (np.zeros((2, 2)), {"vertical": True}, ValueError, r"x must be \[..., H, W, C\].*\(2, 2\)"),
        (np.zeros((2, 2, 1)), {"depthwise": True}, ValueError, r"\[..., D, H, W, C\]"),
        (np.zeros((2, 2, 1)), {"vertical": 0.5}, TypeError, "vertical must be a bool.*float"),
        (
            np.zeros((3, 2, 2, 1)),
            {"vertical": [True] * 2},
            ValueError,
            r"x \(3,\), vertical \(2,\)",
        ),
        (jg.Padded(np.zeros((2, 2, 1)), [1, 1]), {"depthwise": True}, ValueError, "Padded"),
        ("photo.png", {"vertical": True}, TypeError, "x must be an array of numbers"),
    ],
)
def test_errors(x, flags, error, message):
    with pytest.raises(error, match=message):
        jg.flip(x, **flags)
