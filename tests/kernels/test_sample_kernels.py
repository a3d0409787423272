"""The fast sampling kernels beside the general ones, on both sides of their conditions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu as jg
from helpers import (
    assert_agree,
    assert_gradients_agree,
    assert_same_bits,
    cotangent_for,
    gradients_of,
    noise,
    scale_of,
    unit,
)
from jaxgpu._ops.borders import BORDERS
from launches import run_on, run_widened, with_five_channels

pytestmark = pytest.mark.kernels


def assert_like_general(kernel, call, *args):
    assert_agree(run_on(kernel, call, *args), run_widened("sample_general", call, *args), 5e-5)


def turned(degrees, scale, shift=(0, 0)):
    angle = np.radians(degrees)
    linear = scale * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return np.float32(np.c_[linear, shift])


# From many points a source pixel to windows that do not fit, and from inside to far outside.
MATRICES = np.stack(
    [
        *(turned(20, scale, (3.3, 20.1)) for scale in (0, 0.1, 0.4, 0.9, 1.3, 1.7, 4)),
        *(turned(0, 1, shift) for shift in [(0, 0), (-30.25, -9.5), (500.5, 3), (2.0**22 - 40, 0)]),
    ]
)


@pytest.mark.parametrize("method", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("dtype, channels", [("uint8", 1), ("uint8", 3), ("bfloat16", 4)])
def test_warping_with_a_staged_border(rng, dtype, channels, border, method):
    def call(x, matrix, fill):
        options = {"method": method, "border": border, "fill": fill}
        return jg.warp(x, matrix, (50, 70), inverse=True, **options)

    # A fill that no pixel can hold is not staged.
    fills = np.float32([0, 114, 0.3] if border == "constant" else [0]) / 255 * scale_of(dtype)
    args = noise(rng, (61, 83, channels), dtype), MATRICES, fills[:, None, None]
    assert_like_general("warp_tiles", call, *args)


@pytest.mark.parametrize("method", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("dtype, channels", [("uint8", 1), ("uint8", 3), ("float16", 3)])
@pytest.mark.parametrize(
    "size, counts", [((107, 35), (32, 64, 256)), ((59, 30), (256,)), ((9, 35), (256,))]
)
def test_warping_in_tiles_that_follow_the_batch_and_the_result(
    rng, size, counts, dtype, channels, method
):
    def call(x, matrix):
        return jg.warp(x, matrix, size, inverse=True, method=method, fill=scale_of(dtype))

    x = noise(rng, (61, 83, channels), dtype)
    expected = run_widened("sample_general", call, x, MATRICES)
    for count in counts:
        order = np.arange(count) % len(MATRICES)
        assert_agree(run_on("warp_tiles", call, x, MATRICES[order]), expected[order], 5e-5)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_a_grey_fill_is_staged_up_to_every_byte_of_the_image(rng, dtype):
    x = noise(rng, (9, 21, 1), dtype)
    shifts = np.stack([turned(0, 1, (-n, -3)) for n in range(35)])
    got = jg.warp(x, shifts, (16, 60), inverse=True, fill=1)
    expected = [np.pad(x, [(3, 4), (n, 39 - n), (0, 0)], constant_values=1) for n in range(35)]
    assert_same_bits(got, np.stack(expected))


@pytest.mark.parametrize("border", ["constant", "reflect"])
@pytest.mark.parametrize(
    "dtype, channels, kernel",
    [
        ("uint8", 1, "warp_tiles"),
        ("uint8", 3, "warp_tiles"),
        ("float32", 4, "warp_tiles"),
        ("float32", 3, "sample_bilinear"),
    ],
)
def test_warping_in_perspective(rng, dtype, channels, kernel, border):
    """The horizon of the last two crosses the result."""

    def call(x, matrix):
        return jg.warp(x, matrix, (110, 70), inverse=True, border=border)

    last_rows = [(1e-3, 2e-3, 1), (0, -4e-3, 1), (0, -(2**-6), 1), (-(2**-5), 0, 1)]
    matrices = np.float32([[[1, 0.25, 2], [-0.25, 1, 3], row] for row in last_rows])
    args = noise(rng, (61, 83, channels), dtype), matrices
    assert_like_general(kernel, call, *args)


@pytest.mark.parametrize("method", ["nearest", "linear"])
@pytest.mark.parametrize("dtype, channels", [("uint8", 1), ("uint8", 3), ("float16", 3)])
def test_warping_a_trimmed_image(rng, dtype, channels, method):
    """`apply` repeats the edge for the taps of a point in the image, and fills the rest."""

    def call(x):
        geometry = jg.Geometry.of(x).transform(MATRICES[1:], (50, 70))
        return jg.apply(x, geometry, method=method, antialias=False, fill=scale_of(dtype))

    x = noise(rng, (len(MATRICES) - 1, 61, 83, channels), dtype)
    assert_like_general("warp_tiles", call, x)


SIZES_AROUND_A_TILE = [((7, 16), False), ((8, 15), False), ((8, 16), True), ((37, 45), True)]


@pytest.mark.parametrize("size, is_fast", SIZES_AROUND_A_TILE)
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_sampling_bilinearly(rng, dtype, channels, size, is_fast):
    x = noise(rng, (2, 21, 33, channels), dtype)
    points = np.float32(rng.uniform(-2, (35, 23), (2, *size, 2)))
    assert_like_general("sample_bilinear" if is_fast else "sample_general", jg.sample, x, points)


@pytest.mark.parametrize("method", ["linear", "cubic"])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "bfloat16"])
def test_short_weights_keep_flat_images_exactly(dtype, method):
    x = np.tile(np.arange(255, dtype="uint8").reshape(85, 1, 1, 3), (1, 12, 32, 1))
    expected = (unit(x) * scale_of(dtype) + (dtype == "uint8") / 2).astype(jnp.dtype(dtype))
    options = {"method": method, "dtype": dtype}
    assert_same_bits(jg.warp(x, turned(17, 0.9), border="edge", **options), expected)
    assert_same_bits(jg.crop_resize(x, (0.3, 1, 17, 11.2), (12, 32), **options), expected)
    assert_same_bits(jg.resize(x, (5, 7), **options), expected[:, :5, :7])


def assert_gradients_like_general(kernel, call, cotangent, x, *args):
    got = run_on(kernel, gradients_of(call), cotangent, x, *args)
    widened = map(with_five_channels, (cotangent, x))
    expected = run_on("sample_gradient_general", gradients_of(call), *widened, *args)
    # An image's gradient is the only one that has channels.
    narrowed = [
        np.asarray(each)[..., : own.shape[-1]] for each, own in zip(expected, got, strict=True)
    ]
    assert_gradients_agree(got, narrowed)


@pytest.mark.parametrize(
    "source, size, border",
    [
        ((17, 22), (8, 16), "constant"),
        ((61, 83), (37, 47), "constant"),
        ((61, 83), (37, 47), "reflect"),
    ],
)
@pytest.mark.parametrize(
    "dtype, channels",
    [("uint8", 3), ("bfloat16", 3), ("float32", 3), ("uint8", 1), ("float32", 1), ("float16", 4)],
)
def test_gradients_added_up_in_shared_memory(rng, dtype, channels, source, size, border):
    def call(x, matrix, points):
        options = {"border": border, "fill": 0.3, "dtype": "float32"}
        warped = jg.warp(x, matrix, size, inverse=True, **options)
        return warped + jg.sample(x, points, **options)

    # Sixteenths keep both kernels on the same side of every kink.
    matrices = np.round(16 * MATRICES[:-1]) / 16
    centres = np.moveaxis(np.indices(size)[::-1], 0, -1) + 0.5
    spread = np.geomspace(0.1, 60, len(matrices))[:, None, None, None]
    points = np.round(16 * (centres + spread * rng.normal(size=(len(matrices), *size, 2)))) / 16
    args = noise(rng, (len(matrices), *source, channels), dtype), matrices, np.float32(points)
    cotangent = noise(rng, (len(matrices), *size, channels)) - 0.5
    assert_gradients_like_general("sample_gradient_bilinear", call, cotangent, *args)


def matrices_of_every_kind():
    """Sixty-fourths keep all kernels on the same side of every kink."""
    affine = [
        *(turned(d, s, (30.3, 20.1)) for d in (0, 10, 45, 90, 200) for s in (0.56, 0.82, 1, 2.8)),
        *(turned(0, s, (-3.25, 2)) for s in (0, 4)),
        *(turned(0, 1, shift) for shift in [(0, 0), (-60.5, 40), (500, 3), (3, -(2.0**23))]),
        *np.float32([[[-1, 0, 70], [0, 1, 0]], [[1, 0.7, -9], [0, 1, 0]], [[1, 1, 0], [1, 1, 0]]]),
    ]
    others = [np.eye(3) * 2, [[1, 0, 0.3], [0, 1, 0.3], [2**-9, 0, 1]]]
    return np.float32([*([*np.round(64 * m) / 64, [0, 0, 1]] for m in affine), *others])


@pytest.mark.parametrize("size", [None, (40, 50)])
@pytest.mark.parametrize("dtype, channels", [("float16", 3), ("float32", 1)])
def test_warp_gradients_of_a_padded_batch(rng, dtype, channels, size):
    def call(x, sizes, matrix):
        result = jg.warp(jg.Padded(x, sizes), matrix, size, inverse=True, fill=0.3)
        return jax.tree.leaves(result)[0]

    matrices = matrices_of_every_kind()
    sizes = np.int32(rng.integers(0, (35, 76), (len(matrices), 2)))
    sizes[1:4] = (34, 75), (0, 9), (1, 2)
    args = noise(rng, (len(sizes), 34, 75, channels), dtype), sizes, matrices
    cotangent = cotangent_for(rng, call, args)
    assert_gradients_like_general("sample_gradient_bilinear", call, cotangent, *args)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_cotangent_reaches_only_its_taps(dtype):
    cotangent = np.zeros((2, 40, 40, 1), dtype)
    cotangent[:, 7, 33, 0] = 16, np.nan
    # The centre of that pixel, (33.5, 7.5), goes to (31.75, 9).
    matrix = np.float32([[0.75, 0.25, 4.75], [-0.25, 0.75, 11.75]])
    gradients = jax.jit(gradients_of(lambda x: jg.warp(x, matrix, inverse=True)))
    expected = np.zeros_like(cotangent)
    expected[0, 8:10, 31:33, 0], expected[1, 8:10, 31:33] = [[6, 2], [6, 2]], np.nan
    np.testing.assert_array_equal(gradients(cotangent, np.ones_like(cotangent))[0], expected)


def points_of_every_kind(rng, source, size):
    """Sixteenths keep all kernels on the same side of every kink."""
    centres = np.moveaxis(np.indices(size)[::-1], 0, -1) + 0.5
    spanning = centres * np.divide(source, size)[::-1]
    broken = np.where(rng.random((*size, 2)) < 0.1, rng.choice([np.nan, np.inf, -3e9], 2), spanning)
    fields = [
        # Cells at every edge, and points that touch no pixel.
        *(spanning + shift for shift in [0, (-1, -1), (1, 1), (-9.3, 7.1), (500, 3)]),
        broken,
        # Points that scatter ever more.
        *(spanning + spread * rng.normal(size=centres.shape) for spread in (0.3, 3, 9, 30, 300)),
        # Points that crowd ever more, until all share their taps.
        *(20 + centres * scale for scale in (1, 0.8, 0.6, 0.4, 0)),
    ]
    return np.float32(np.round(16 * np.array(fields)) / 16)


@pytest.mark.parametrize("dtype, channels", [("float16", 3), ("bfloat16", 4), ("float32", 1)])
def test_sample_gradients_of_a_padded_batch(rng, dtype, channels):
    def call(x, sizes, points):
        return jg.sample(jg.Padded(x, sizes), points, fill=0.3)

    points = points_of_every_kind(rng, (70, 75), (45, 60))
    sizes = np.tile(np.int32([70, 75]), (len(points), 1))
    sizes[1:5] = (32, 31), (64, 62), (0, 9), (1, 2)
    args = noise(rng, (len(points), 70, 75, channels), dtype), sizes, points
    cotangent = cotangent_for(rng, call, args)
    assert_gradients_like_general("sample_gradient_bilinear", call, cotangent, *args)


def test_one_point_has_gradients_worked_out_by_hand():
    x, cotangent = np.zeros((2, 2, 40, 40, 3), "float16")
    x[:, 31:33, 30:32, 0], cotangent[:, 7, 33, 0] = [[1, 2], [4, 8]], 16
    points = np.full((2, 40, 40, 2), -9, "float32")
    points[:, 7, 33] = 30.75, 32
    by_x, by_points = jax.jit(gradients_of(jg.sample))(cotangent, x, points)
    expected_by_x, expected_by_points = np.zeros_like(x), np.zeros_like(points)
    expected_by_x[:, 31:33, 30:32, 0], expected_by_points[:, 7, 33] = [[6, 2], [6, 2]], (40, 60)
    np.testing.assert_array_equal(by_x, expected_by_x)
    np.testing.assert_array_equal(by_points, expected_by_points)


@pytest.mark.parametrize("border", ["constant", "reflect"])
@pytest.mark.parametrize(
    "dtype, shape, result",
    [
        ("uint8", (34, 75, 3), "float32"),
        ("uint8", (34, 75, 3), "float16"),
        ("uint16", (34, 75, 4), "float32"),
        ("bfloat16", (34, 75, 3), "bfloat16"),
        ("float32", (34, 75, 1), "float32"),
        # Too narrow for any point to be inside.
        ("float32", (34, 2, 3), "float32"),
    ],
)
def test_the_gradient_of_a_matrix_alone(rng, dtype, shape, result, border):
    def by_matrix(cotangent, x, matrices):
        options = {"inverse": True, "border": border, "fill": 0.3, "dtype": result}
        return jax.vjp(lambda m: jg.warp(x, m, (37, 45), **options), matrices)[1](cotangent)

    x, matrices = noise(rng, shape, dtype), matrices_of_every_kind()
    cotangent = rng.uniform(-1, 1, (len(matrices), 37, 45, shape[-1])).astype(jnp.dtype(result))
    widened = map(with_five_channels, (cotangent, x))
    assert_gradients_agree(
        run_on("sample_gradient_bilinear", by_matrix, cotangent, x, matrices),
        run_on("sample_gradient_general", by_matrix, *widened, matrices),
    )
