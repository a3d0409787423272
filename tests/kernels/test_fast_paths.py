"""Each fast path beside the general kernel, on both sides of every threshold that picks it."""

import functools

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
    dirty_padded,
    gradients_of,
    noise,
    plain,
    scale_of,
    unit,
)
from jaxgpu._core import lowering
from jaxgpu._ops.borders import BORDERS

pytestmark = pytest.mark.kernels


def general(call):
    """Pixels of five channels have no fast path."""

    def widened(x, *args):
        more = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, 5 - x.shape[-1])])
        return call(more, *args)[..., : x.shape[-1]]

    return widened


def boxes_of_every_scale(rng, height, width):
    corner = rng.uniform(-0.3, 1, (24, 2))
    extent = rng.choice([-1, 1], (24, 2)) * 3 * rng.random((24, 2)) ** 3
    boxes = np.hstack([corner, corner + extent]) * [width, height, width, height]
    whole = [[0, 0, 40, 37], [40, 37, 0, 0], [0, 0, width, height], [0, 0, 0, 0]]
    # The rows of the first all but coincide, on the centre of a pixel.
    thin = [[3, 7.4999, 9, 7.5001], [3, 7.99999, 9, 8.00001]]
    hostile = [[0, 0, np.nan, 9], [-6e7, -6e7, 6e7, 6e7], [0, 0, 3e9, 9], [-3e4, 0, 3e4, 9]]
    return np.float32([*boxes, *whole, *thin, *hostile])


@pytest.mark.parametrize("method", ["linear", "cubic", "area"])
@pytest.mark.parametrize("width", [7, 161, 700])
@pytest.mark.parametrize(
    "source, channels, result",
    [
        *(("uint8", channels, "float16") for channels in (1, 3, 4)),
        ("uint8", 3, "float32"),
        ("float16", 3, "float16"),
        ("float32", 1, "float32"),
    ],
)
def test_resizing_at_every_scale(rng, source, channels, result, width, method):
    def call(x, box):
        return jg.crop_resize(x, box, (37, 40), method=method, fill=0.25, dtype=result)

    args = noise(rng, (83, width, channels), source), boxes_of_every_scale(rng, 83, width)
    assert_agree(call(*args), general(call)(*args), 1e-5 if result == "float32" else 5e-5)


@pytest.mark.parametrize("method", ["linear", "cubic"])
@pytest.mark.parametrize("width, copies", [(32, 1), (224, 1), (225, 1), (32, 30)])
def test_resizing_with_and_without_a_spare_warp(rng, method, width, copies):
    """A block has one if it is at most 224 wide, and if all blocks run at once."""

    def call(x, box):
        return jg.crop_resize(x, box, (37, width), method=method, fill=0.25, dtype="float16")

    x, boxes = noise(rng, (61, 301, 3), "uint8"), boxes_of_every_scale(rng, 61, 301)
    expected = np.tile(general(call)(x, boxes), (copies, 1, 1, 1))
    assert_agree(call(x, np.tile(boxes, (copies, 1))), expected, 5e-5)


@pytest.mark.parametrize("method", ["linear", "cubic", "area"])
def test_a_scale_of_one_is_exact_where_a_reciprocal_is_not(rng, method):
    """In float32, 41 * (1 / 41) is not 1, and likewise 47. A wider filter would spread the NaN."""
    x = np.array(noise(rng, (41, 47, 3), "float32"))
    x[20, 20] = np.nan
    got = jg.crop_resize(x, jnp.float32([0, 0, 47, 41]), (41, 47), method=method)
    np.testing.assert_array_equal(got, x)


@pytest.mark.parametrize("method, antialias", [("linear", True), ("linear", False), ("area", True)])
@pytest.mark.parametrize(
    "source, shape, result, size",
    [
        # On both sides of a scale of 3 / 4, and of rows of whole runs of four elements.
        ("uint8", (27, 30, 3), "uint8", (36, 40)),
        ("uint8", (28, 30, 3), "uint8", (36, 40)),
        ("uint8", (27, 30, 3), "uint8", (36, 41)),
        ("uint8", (21, 11, 2), "bfloat16", (37, 42)),
        ("uint8", (1, 1, 1), "float32", (37, 40)),
        ("uint16", (9, 1, 4), "uint16", (37, 41)),
        # Several tiles, whose rows come in several stages if the box is larger than the image.
        ("uint8", (43, 61, 3), "float32", (131, 348)),
        ("uint16", (43, 301, 1), "float16", (131, 1028)),
    ],
)
def test_enlarging_integers(rng, source, shape, result, size, method, antialias):
    def call(x, box):
        options = {"method": method, "antialias": antialias, "dtype": result}
        return jg.crop_resize(x, box, size, fill=0.25 * scale_of(source), **options)

    own_scale = np.float32([[-2.3, -3.6, size[1] - 2.3, size[0] - 3.6], [size[1], size[0], 0, 0]])
    boxes = np.vstack([boxes_of_every_scale(rng, *shape[:2]), own_scale, 1.02 * own_scale])
    args = noise(rng, shape, source), boxes
    assert_agree(call(*args), general(call)(*args), 1e-5 if result == "float32" else 5e-5)


@pytest.mark.parametrize("fill", [7, -np.inf, np.nan])
def test_enlarging_two_pixels_beside_any_fill(fill):
    x = np.uint8([[[0], [204]]])
    got = jg.crop_resize(x, (-1, 0, 3, 2), (4, 8), fill=fill, dtype="float32")
    row = [fill / 255] * 2 + [0, 0.2, 0.6, 0.8] + [fill / 255] * 2
    np.testing.assert_allclose(got[..., 0], [row, row, [fill / 255] * 8, [fill / 255] * 8], 1e-6)


@pytest.mark.parametrize(
    "shape, result, size",
    [
        # On both sides of scales of 2 and of 24, and of rows of whole vectors.
        ((74, 80, 3), "uint8", (37, 40)),
        ((73, 80, 3), "uint8", (37, 40)),
        ((74, 81, 3), "uint8", (37, 40)),
        ((120, 960, 1), "float16", (5, 40)),
        ((121, 960, 1), "float16", (5, 40)),
        # Tiles that end in the middle of a pixel.
        ((43, 1600, 3), "float16", (9, 201)),
        ((43, 520, 2), "bfloat16", (13, 173)),
        ((43, 500, 4), "uint8", (6, 37)),
    ],
)
def test_shrinking_bytes(rng, shape, result, size):
    def call(x, box):
        return jg.crop_resize(x, box, size, fill=np.arange(x.shape[-1]) * 50, dtype=result)

    boxes = boxes_of_every_scale(rng, *shape[:2])
    args = noise(rng, shape, "uint8"), boxes
    assert_agree(call(*args), general(call)(*args), 5e-5)


def test_shrinking_a_padded_batch(rng):
    sizes = [(90, 112), (0, 9), (9, 0), (1, 1), (2, 111), (89, 3), (47, 59)]
    x = dirty_padded(rng, [noise(rng, (*size, 3), "uint8") for size in sizes], (90, 112))

    def call(data, fit):
        options = {"fit": fit, "fill": 77, "mean": 0.4, "dtype": "float16"}
        return jg.resize(jg.Padded(data, x.sizes), (11, 13), **options)

    for fit in ("stretch", "pad"):
        assert_agree(call(x.data, fit), general(call)(x.data, fit), 5e-5)


@pytest.mark.parametrize("count", [264, 265, 1056, 1057])
def test_shrinking_in_taller_tiles_while_all_run_at_once(rng, count):
    """On 132 SMs, the first two have tiles of 4 and 8 rows, and the last is too many for 16."""
    x, box = noise(rng, (70, 16, 1), "uint8"), np.float32([0.5, 2, 15, 69])
    got = jg.crop_resize(x, np.tile(box, (count, 1)), (32, 5), dtype="float16")
    expected = general(lambda x: jg.crop_resize(x, box, (32, 5), dtype="float16"))(x)
    assert_agree(got, np.broadcast_to(expected, got.shape), 5e-5)


def test_shrinking_one_bright_pixel():
    x = np.zeros((8, 16, 1), "uint8")
    x[3, 6] = 255
    expected = np.zeros((4, 8, 1), "float16")
    expected[1:3, 2:4, 0] = np.outer([3 / 8, 1 / 8], [1 / 8, 3 / 8])
    assert_same_bits(jg.resize(x, (4, 8), dtype="float16"), expected)


def test_shrinking_stripes_loses_under_a_fiftieth_of_a_level():
    """Each stripe's edge adds to the error of rounded weights. Near 0, float16 shows it."""
    x = np.tile(np.uint8([0, 255])[:, None, None], (600, 32, 1))
    options = {"size": (53, 16), "mean": 0.5}
    got, expected = (jg.resize(x, dtype=dtype, **options) for dtype in ("float16", "float32"))
    assert abs(np.float32(got) - expected).max() < 0.02 / 255


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("width", [500, 1000, 2000, 4000, 8000])
def test_resizing_rows_that_outgrow_shared_memory(rng, dtype, width):
    """The kernel is chosen by a dense batch's size, and by a guess for a packed one."""
    x = noise(rng, (1, 9, width, 3), dtype)
    expected = general(lambda x: jg.resize(x, (4, 40)))(x)
    assert_agree(jg.resize(x, (4, 40)), expected)
    assert_agree(jg.resize(jg.Packed.from_list(list(x)), (4, 40)), expected)


@pytest.mark.parametrize("method", ["linear", "cubic"])
@pytest.mark.parametrize("dtype, channels", [("uint8", 1), ("uint8", 3), ("float32", 3)])
def test_wide_packed_images_are_resized_in_slices(rng, dtype, channels, method):
    """The narrowest takes the usual tiles, and the widest outgrows even the slices."""

    def call(x, box):
        return jg.crop_resize(x, box, (23, 101), method=method, fill=0.25)

    images = [noise(rng, (29, width, channels), dtype) for width in 300 * 2 ** np.arange(8)]
    boxes = np.float32([[-0.1 * x.shape[1], 27, x.shape[1], -4] for x in images])
    expected = np.stack([general(call)(x, box) for x, box in zip(images, boxes, strict=True)])
    assert_agree(call(jg.Packed.from_list(images), boxes), expected)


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
@pytest.mark.parametrize(
    "border, fill", [*((border, 0) for border in BORDERS), ("constant", 114), ("constant", 0.3)]
)
@pytest.mark.parametrize("dtype, channels", [("uint8", 1), ("uint8", 3), ("bfloat16", 4)])
def test_warping_with_a_staged_border(rng, dtype, channels, border, fill, method):
    def call(x, matrix):
        options = {"method": method, "border": border, "fill": fill / 255 * scale_of(dtype)}
        return jg.warp(x, matrix, (50, 70), inverse=True, **options)

    args = noise(rng, (61, 83, channels), dtype), MATRICES
    assert_agree(call(*args), general(call)(*args), 5e-5)


@pytest.mark.parametrize("count", [64, 128, 256])
@pytest.mark.parametrize("method", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("dtype, channels", [("uint8", 1), ("uint8", 3), ("float16", 3)])
def test_warping_in_the_taller_tiles_of_a_larger_batch(rng, dtype, channels, method, count):
    def call(x, matrix):
        return jg.warp(x, matrix, (107, 30), inverse=True, method=method, fill=scale_of(dtype))

    x, order = noise(rng, (61, 83, channels), dtype), np.arange(count) % len(MATRICES)
    assert_agree(call(x, MATRICES[order]), general(call)(x, MATRICES)[order], 5e-5)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_a_grey_fill_is_staged_up_to_every_byte_of_the_image(rng, dtype):
    x = noise(rng, (9, 21, 1), dtype)
    shifts = np.stack([turned(0, 1, (-n, -3)) for n in range(35)])
    got = jg.warp(x, shifts, (16, 60), inverse=True, fill=1)
    expected = [np.pad(x, [(3, 4), (n, 39 - n), (0, 0)], constant_values=1) for n in range(35)]
    assert_same_bits(got, np.stack(expected))


@pytest.mark.parametrize("border", ["constant", "reflect"])
@pytest.mark.parametrize("dtype, channels", [("uint8", 1), ("uint8", 3), ("float32", 4)])
def test_warping_in_perspective(rng, dtype, channels, border):
    """The horizon of the last two crosses the result."""

    def call(x, matrix):
        return jg.warp(x, matrix, (110, 70), inverse=True, border=border)

    last_rows = [(1e-3, 2e-3, 1), (0, -4e-3, 1), (0, -(2**-6), 1), (-(2**-5), 0, 1)]
    matrices = np.float32([[[1, 0.25, 2], [-0.25, 1, 3], row] for row in last_rows])
    args = noise(rng, (61, 83, channels), dtype), matrices
    assert_agree(call(*args), general(call)(*args), 5e-5)


@pytest.mark.parametrize("method", ["nearest", "linear"])
@pytest.mark.parametrize("dtype, channels", [("uint8", 1), ("uint8", 3), ("float16", 3)])
def test_warping_a_trimmed_image(rng, dtype, channels, method):
    """`apply` repeats the edge for the taps of a point in the image, and fills the rest."""

    def call(x):
        geometry = jg.Geometry.of(x).transform(MATRICES[1:], (50, 70))
        return jg.apply(x, geometry, method=method, antialias=False, fill=scale_of(dtype))

    x = noise(rng, (len(MATRICES) - 1, 61, 83, channels), dtype)
    assert_agree(call(x), general(call)(x), 5e-5)


@pytest.mark.parametrize("size", [(7, 16), (8, 15), (8, 16), (37, 45)])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_sampling_cells(rng, dtype, channels, size):
    x = noise(rng, (2, 21, 33, channels), dtype)
    points = np.float32(rng.uniform(-2, (35, 23), (2, *size, 2)))
    assert_agree(jg.sample(x, points), general(jg.sample)(x, points), 5e-5)


@pytest.mark.parametrize("method", ["linear", "cubic"])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "bfloat16"])
def test_short_weights_keep_flat_images_exactly(dtype, method):
    x = np.tile(np.arange(255, dtype="uint8").reshape(85, 1, 1, 3), (1, 12, 32, 1))
    expected = (unit(x) * scale_of(dtype) + (dtype == "uint8") / 2).astype(jnp.dtype(dtype))
    options = {"method": method, "dtype": dtype}
    assert_same_bits(jg.warp(x, turned(17, 0.9), border="edge", **options), expected)
    assert_same_bits(jg.crop_resize(x, (0.3, 1, 17, 11.2), (12, 32), **options), expected)
    assert_same_bits(jg.resize(x, (5, 7), **options), expected[:, :5, :7])


@pytest.mark.parametrize("border", ["constant", "reflect"])
@pytest.mark.parametrize("size", [(7, 16), (8, 15), (8, 16), (37, 45)])
@pytest.mark.parametrize(
    "dtype, channels",
    [("uint8", 3), ("bfloat16", 3), ("float32", 3), ("uint8", 1), ("float32", 1), ("float16", 4)],
)
def test_gradients_added_up_in_shared_memory(rng, dtype, channels, size, border):
    def call(x, matrix, points):
        options = {"border": border, "fill": 0.3, "dtype": "float32"}
        warped = jg.warp(x, matrix, size, inverse=True, **options)
        return warped + jg.sample(x, points, **options)

    # Sixteenths keep both kernels on the same side of every kink.
    matrices = np.round(16 * MATRICES[:-1]) / 16
    centres = np.moveaxis(np.indices(size)[::-1], 0, -1) + 0.5
    spread = np.geomspace(0.1, 60, len(matrices))[:, None, None, None]
    points = np.round(16 * (centres + spread * rng.normal(size=(len(matrices), *size, 2)))) / 16
    args = noise(rng, (len(matrices), 61, 83, channels), dtype), matrices, np.float32(points)
    cotangent = noise(rng, (len(matrices), *size, channels)) - 0.5
    got, expected = (jax.jit(gradients_of(f))(cotangent, *args) for f in (call, general(call)))
    assert_gradients_agree(got, expected)


def matrices_to_gather_and_not():
    """Sixty-fourths keep all kernels on the same side of every kink."""
    affine = [
        *(turned(d, s, (30.3, 20.1)) for d in (0, 10, 45, 90, 200) for s in (0.56, 0.82, 1, 2.8)),
        # On both sides of the most that may be enlarged, and shrunk.
        *(turned(0, s, (-3.25, 2)) for s in (0, 36 / 64, 37 / 64, 4, 4 + 1 / 64)),
        *(turned(0, 1, shift) for shift in [(0, 0), (-60.5, 40), (500, 3), (3, -(2.0**23))]),
        *np.float32([[[-1, 0, 70], [0, 1, 0]], [[1, 0.7, -9], [0, 1, 0]], [[1, 1, 0], [1, 1, 0]]]),
    ]
    others = [np.eye(3) * 2, [[1, 0, 0.3], [0, 1, 0.3], [2**-9, 0, 1]]]
    return np.float32([*([*np.round(64 * m) / 64, [0, 0, 1]] for m in affine), *others])


TO_GATHER_AND_NOT = matrices_to_gather_and_not()


def assert_warp_gradients_agree(rng, x, size, as_batch=lambda x: x, **options):
    def call(x, matrix):
        result = jg.warp(as_batch(x), matrix, size, inverse=True, fill=0.3, **options)
        return jax.tree.leaves(result)[0]

    args = x, TO_GATHER_AND_NOT
    cotangent = cotangent_for(rng, call, args)
    got, expected = (jax.jit(gradients_of(f))(cotangent, *args) for f in (call, general(call)))
    assert_gradients_agree(got, expected)


@pytest.mark.parametrize(
    "dtype, channels, size, options",
    [
        *((dtype, n, (67, 45), {}) for dtype in ("float16", "bfloat16") for n in (1, 3, 4)),
        *(("float32", n, (67, 45), {}) for n in (1, 3)),
        # On both sides of a third and of three times the source's pixels.
        *(("float16", 3, size, {}) for size in [(17, 50), (16, 50), (102, 75), (103, 75)]),
        ("float16", 3, None, {"dtype": "float32"}),
        ("float16", 3, None, {"border": "edge"}),
    ],
)
def test_gathered_gradients(rng, as_large_batch, dtype, channels, size, options):
    x = noise(rng, (len(TO_GATHER_AND_NOT), 34, 75, channels), dtype)
    assert_warp_gradients_agree(rng, x, size, **options)


@pytest.mark.parametrize("size", [None, (40, 50)])
@pytest.mark.parametrize("dtype, channels", [("float16", 3), ("float32", 1)])
def test_gathered_gradients_of_a_padded_batch(rng, as_large_batch, dtype, channels, size):
    sizes = np.int32(rng.integers(0, (35, 76), (len(TO_GATHER_AND_NOT), 2)))
    sizes[1:4] = (34, 75), (0, 9), (1, 2)
    x = noise(rng, (len(sizes), 34, 75, channels), dtype)
    assert_warp_gradients_agree(rng, x, size, lambda x: jg.Padded(x, sizes))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_gathered_cotangent_reaches_only_its_taps(as_large_batch, dtype):
    cotangent = np.zeros((2, 40, 40, 1), dtype)
    cotangent[:, 7, 33, 0] = 16, np.nan
    # The centre of that pixel, (33.5, 7.5), goes to (31.75, 9).
    matrix = np.float32([[0.75, 0.25, 4.75], [-0.25, 0.75, 11.75]])
    gradients = jax.jit(gradients_of(lambda x: jg.warp(x, matrix, inverse=True)))
    expected = np.zeros_like(cotangent)
    expected[0, 8:10, 31:33, 0], expected[1, 8:10, 31:33] = [[6, 2], [6, 2]], np.nan
    np.testing.assert_array_equal(gradients(cotangent, np.ones_like(cotangent))[0], expected)


def points_to_gather_and_not(rng, source, size):
    """Sixteenths keep all kernels on the same side of every kink."""
    centres = np.moveaxis(np.indices(size)[::-1], 0, -1) + 0.5
    spanning = centres * np.divide(source, size)[::-1]
    broken = np.where(rng.random((*size, 2)) < 0.1, rng.choice([np.nan, np.inf, -3e9], 2), spanning)
    fields = [
        # Cells at every edge, and points that touch no pixel.
        *(spanning + shift for shift in [0, (-1, -1), (1, 1), (-9.3, 7.1), (500, 3)]),
        broken,
        # Patches that reach ever more tiles.
        *(spanning + spread * rng.normal(size=centres.shape) for spread in (0.3, 3, 9, 30, 300)),
        # Tiles that have ever more patches, and at last one cell that has every point.
        *(20 + centres * scale for scale in (1, 0.8, 0.6, 0.4, 0)),
    ]
    return np.float32(np.round(16 * np.array(fields)) / 16)


def assert_sample_gradients_agree(rng, x, points, as_batch=lambda x: x):
    def call(x, points):
        return jg.sample(as_batch(x), points, fill=0.3)

    cotangent = cotangent_for(rng, call, (x, points))
    got, expected = (jax.jit(gradients_of(f))(cotangent, x, points) for f in (call, general(call)))
    for sample in zip(*got, *expected, strict=True):
        assert_gradients_agree(sample[:2], sample[2:])
    (alone,) = jax.jit(gradients_of(lambda x: call(x, points)))(cotangent, x)
    assert_gradients_agree([alone], expected[:1])


@pytest.mark.parametrize(
    "dtype, shape, size",
    [
        *((dtype, (70, 75, n), (67, 85)) for dtype in ("float16", "bfloat16") for n in (1, 3, 4)),
        # Whole tiles, and more of them than a patch may reach, across and down.
        ("float16", (64, 62, 3), (100, 104)),
        ("float16", (33, 290, 3), (40, 100)),
        ("float16", (170, 32, 3), (40, 50)),
        # On both sides of scratch enough for a list a tile.
        *(("float16", (side, 16, 3), (16, 32)) for side in (16, 17)),
    ],
)
def test_gradients_gathered_from_points(rng, as_large_batch, dtype, shape, size):
    points = points_to_gather_and_not(rng, shape[:2], size)
    assert_sample_gradients_agree(rng, noise(rng, (len(points), *shape), dtype), points)


def test_gradients_of_a_padded_batch_gathered_from_points(rng, as_large_batch):
    points = points_to_gather_and_not(rng, (70, 75), (45, 60))
    sizes = np.int32(rng.integers(0, (71, 76), (len(points), 2)))
    sizes[:5] = (32, 31), (70, 75), (64, 62), (0, 9), (1, 2)
    x = noise(rng, (len(points), 70, 75, 3), "float16")
    assert_sample_gradients_agree(rng, x, points, lambda x: jg.Padded(x, sizes))


def test_a_point_between_four_tiles_has_gradients_worked_out_by_hand(as_large_batch):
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
    x = noise(rng, shape, dtype)

    def call(x, matrix):
        return jg.warp(x, matrix, (37, 45), inverse=True, border=border, fill=0.3, dtype=result)

    def by_matrix(call):
        return jax.jit(gradients_of(functools.partial(call, x)))(cotangent, TO_GATHER_AND_NOT)

    cotangent = cotangent_for(rng, call, (x, TO_GATHER_AND_NOT))
    assert_gradients_agree(by_matrix(call), by_matrix(general(call)))


IN_ROUNDS = {
    "warp": lambda x, amount: jg.warp(x, amount[:, None, None] * turned(20, 1, (2, 3))),
    "cubic warp": lambda x, amount: jg.warp(
        x, amount[:, None, None] * turned(9, 1), method="cubic"
    ),
    "sample": lambda x, amount: jg.sample(x, amount[:, None, None, None] * jnp.ones((9, 17, 2))),
    "resize": lambda x, amount: jg.crop_resize(x, amount[:, None] * jnp.arange(4.0)[None], (5, 7)),
    "blur": lambda x, amount: jg.gaussian_blur(x, amount, radius=2),
}


@pytest.mark.parametrize("name", IN_ROUNDS)
@pytest.mark.parametrize("dtype, count", [("float16", 2), ("bfloat16", 9)])
def test_narrow_gradients_added_up_a_few_samples_at_a_time(rng, monkeypatch, dtype, count, name):
    args = noise(rng, (count, 19, 37, 3), dtype), np.float32(rng.uniform(0.7, 1.4, count))
    with jax.numpy_rank_promotion("allow"):
        args = cotangent_for(rng, IN_ROUNDS[name], args), *args
        expected = jax.jit(gradients_of(IN_ROUNDS[name]))(*args)
        monkeypatch.setattr(lowering, "_MOST_SUMS_AT_ONCE", 0)
        in_rounds = jax.jit(gradients_of(IN_ROUNDS[name]))
        room = max(count // 4, 1) * 19 * 37 * 3 + count
        assert f"tensor<{room}xf32>" in in_rounds.lower(*args).as_text()
        assert_gradients_agree(in_rounds(*args), expected, 1e-6)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize(
    "dtype, shape, radius",
    [
        ("uint8", (37, 260, 3), 6),
        ("uint8", (37, 131, 3), 32),
        ("uint8", (37, 131, 3), 33),
        ("float16", (18, 430, 1), 3),
        ("float32", (18, 30, 32), 1),
        ("float32", (18, 30, 33), 1),
    ],
)
def test_blurring_in_tiles(rng, dtype, shape, radius, border):
    args = noise(rng, shape, dtype), np.float32([0, 0.2, 1, 9])
    options = {"radius": radius, "border": border}
    # On a GPU, compute-sanitizer's initcheck reports XLA's own loop over the taps.
    with jax.default_device(jax.devices("cpu")[0]):
        expected = plain(jg.gaussian_blur, *args, **options)
    assert_agree(jg.gaussian_blur(*args, **options), expected)


def test_a_large_batch_has_other_blocks_and_the_same_result(rng):
    image, count = noise(rng, (70, 9, 1), "uint8"), 2000
    sigmas, boxes = np.full(count, 1.1), np.tile(np.float32([0.5, 2, 8, 69]), (count, 1))
    for call, parameters in [
        (lambda sigma: jg.gaussian_blur(image, sigma, radius=3), sigmas),
        (lambda box: jg.crop_resize(image, box, (45, 5)), boxes),
        # On 132 SMs, all the tiles of 66 samples run at once, and those of 67 do not.
        *((lambda box: jg.crop_resize(image, box, (128, 40)), boxes[:n]) for n in (66, 67, 520)),
        # Shrinking much, 88 samples have two tiles for each SM, and 89 have four.
        *((lambda box: jg.crop_resize(image, box, (12, 5)), boxes[:n]) for n in (88, 89)),
    ]:
        got = call(parameters)
        assert_same_bits(got, np.broadcast_to(call(parameters[0]), got.shape))


@pytest.mark.parametrize(
    "source, result", [("uint8", "uint8"), ("uint8", "bfloat16"), ("float16", "uint8")]
)
def test_a_large_batch_is_jittered_in_longer_spans_to_the_same_result(rng, source, result):
    """Results overwrite a span as it is read, and every second sample begins off a vector."""
    images = noise(rng, (2, 67, 71, 3), source)

    def call(hue):
        return jg.adjust_color(images, contrast=0.7, hue=hue, dtype=result)

    got = call(np.full((650, 1), 0.3))
    assert_same_bits(got, np.broadcast_to(call(0.3), got.shape))


@pytest.mark.parametrize("pixels", [1, 127, 128, 129, 1001])
@pytest.mark.parametrize("src, dst", [("rgb", "hsv"), ("hsv", "bgr"), ("ycbcr", "lab")])
def test_converting_three_floats_a_warp_at_a_time(rng, src, dst, pixels):
    """A padded batch has no fast path."""
    x = noise(rng, (1, 1, pixels, 3), "float32")
    padded = jg.convert_color(jg.Padded(x, np.int32([[1, pixels]])), src, dst)
    np.testing.assert_allclose(jg.convert_color(x, src, dst), padded.data, rtol=1e-5, atol=1e-4)
