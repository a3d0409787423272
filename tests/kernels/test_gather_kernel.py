"""The kernels that copy pixels of any size, beside NumPy, in rows of every alignment."""

import jax
import numpy as np
import pytest
import scipy.ndimage
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jaxgpu as jg
from helpers import assert_same_bits, collectives, cpu_mesh, noise, random_bits
from launches import run_on

pytestmark = pytest.mark.kernels
formats = pytest.mark.parametrize(
    "dtype, width, channels",
    [
        *(("uint8", width, 9) for width in (1, 6, 7, 8)),
        ("bool", 3, 1),
        ("int16", 7, 5),
        ("int32", 5, 5),
        ("int32", 5, 10),
        ("uint8", 3, 48),
    ],
)


@formats
def test_nearest_resizing(rng, dtype, width, channels):
    x = random_bits(rng, (3, 23, 11, channels), dtype)
    rows, columns = ((2 * np.arange(n) + 1) * old // (2 * n) for old, n in ((23, 71), (11, width)))
    got = run_on("gather_pixels", lambda x: jg.resize(x, (71, width), method="nearest"), x)
    assert_same_bits(got, x[:, rows][:, :, columns])
    assert_same_bits(jg.crop_resize(x, (0, 0, 11, 23), (71, width), method="nearest"), got)


@formats
def test_flipping(rng, dtype, width, channels):
    x = random_bits(rng, (3, 71, width, channels), dtype)
    got = run_on(
        "flip_direct", lambda x: jg.flip(x, horizontal=[True, False, True], vertical=True), x
    )
    assert_same_bits(got, np.stack([x[0, ::-1, ::-1], x[1, ::-1], x[2, ::-1, ::-1]]))


@pytest.mark.parametrize("border", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_a_window_beyond_the_image_is_numpys_padding(rng, border):
    x, fill = random_bits(rng, (5, 4, 3), "uint8"), np.uint8([7, 8, 9])

    def call(x):
        return jg.apply(x, jg.Geometry.of(x).center_crop((25, 22)), border=border, fill=fill)

    expected = np.pad(x, [(10, 10), (9, 9), (0, 0)], border)
    if border == "constant":
        expected += (
            np.pad(np.zeros((5, 4, 1), "uint8"), [(10, 10), (9, 9), (0, 0)], constant_values=1)
            * fill
        )
    assert_same_bits(run_on("gather_pixels", call, x), expected)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_padded_shift_has_fill_within_its_sizes_and_zeros_beyond(rng, dtype):
    data, sizes = noise(rng, (3, 9, 7, 3), dtype), np.int32([[9, 7], [4, 5], [0, 0]])
    images, expected = jg.Padded(data, sizes), np.zeros_like(data)
    geometry = jg.random.shift(jax.random.key(2), jg.Geometry.of(images), 3)
    shifts = np.int32(geometry.matrix[:, 1::-1, 2])
    assert shifts[:2].any(-1).all()
    for image, result, (height, width), shift in zip(data, expected, sizes, shifts, strict=True):
        moved = scipy.ndimage.shift(image[:height, :width], (*shift, 0), order=0, cval=7)
        result[:height, :width] = moved
    got = run_on("gather_pixels", lambda x: jg.apply(x, geometry, fill=7).data, images)
    assert_same_bits(got, expected)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_each_device_gathers_its_own_samples(rng, axis_type):
    @jax.jit
    def call(x, box):
        return jg.crop_resize(x, box, (3, 4), method="nearest")

    x, corners = random_bits(rng, (4, 8, 8, 1), "int32"), rng.integers(0, 4, (4, 2))
    boxes, mesh = np.float32(np.hstack([corners, corners + np.array([4, 3])])), cpu_mesh(axis_type)
    args = jax.device_put((x, boxes), NamedSharding(mesh, PartitionSpec("batch")))
    with jax.set_mesh(mesh):
        assert not collectives(call.lower(*args).compile())
        got = call(*args)
    windows = [
        each[top : top + 3, left : left + 4] for each, (left, top) in zip(x, corners, strict=True)
    ]
    assert_same_bits(got, np.stack(windows))


def test_a_saved_module_holds_plain_jax():
    call = jax.jit(lambda x: jg.resize(x, (3, 4), method="nearest"))
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 5, 6, 1"), "uint8")
    assert "@jaxgpu_" not in jax.export.export(call, platforms=["cuda"])(x).mlir_module()
