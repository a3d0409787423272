"""Derivatives against other people's, and at the edges."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import jaxgpu as jg
from covering import each_pair, each_value, product_for_kernels
from helpers import (
    assert_gradients_agree,
    assert_same_bits,
    cotangent_for,
    gradients_of,
    noise,
    photo,
    plain,
)
from jaxgpu._core.settings import xla_is_deterministic
from jaxgpu._ops.borders import BORDERS
from jaxgpu._ops.taps import METHODS
from op_table import matrices, volume_matrices
from oracles import jax_sample, jax_warp


def compare(rng, call, oracle, *args, tolerance=2e-4):
    cotangent = cotangent_for(rng, call, args)
    got, expected = (jax.jit(gradients_of(each))(cotangent, *args) for each in (call, oracle))
    assert_gradients_agree(got, expected, tolerance)
    return jax.device_get(got)


def compare_with_plain(rng, call, *args):
    gradients, cotangent = jax.jit(gradients_of(call)), cotangent_for(rng, call, args)
    got = jax.device_get(gradients(cotangent, *args))
    assert_gradients_agree(got, plain(gradients, cotangent, *args))
    return got


@pytest.mark.parametrize(
    "antialias, unread", [(True, [0, 1, 28, 29]), (False, [0, 6, 11, 17, 29])], ids=str
)
def test_a_nan_in_a_column_that_no_output_reads_reaches_no_gradient(rng, antialias, unread):
    """Beside the box, or between the taps of a shrink."""

    def crop(x, box):
        return jg.crop_resize(x, box, (4, 3), antialias=antialias)

    x, box = noise(rng, (12, 30, 1)), np.float32([6.2, 1.3, 24.2, 10.6])
    cotangent, gradients = cotangent_for(rng, crop, (x, box)), jax.jit(gradients_of(crop))
    dirty = np.where(np.isin(np.arange(30), unread)[:, None], np.float32("nan"), x)
    expected = gradients(cotangent, x, box)
    assert np.all(expected[1])
    assert_gradients_agree(gradients(cotangent, dirty, box), expected)
    assert_gradients_agree(plain(gradients, cotangent, dirty, box), expected)


@product_for_kernels(border=BORDERS, extents=[(9, 7), (9, 7, 4)])
def test_sample_matches_map_coordinates(rng, border, extents):
    points = rng.uniform(-12, 20, (40, len(extents))).astype("float32")
    # On pixel centres, where the derivative is the right-hand one.
    points[:20] = np.floor(rng.uniform(-1, np.add(extents, 1), (20, len(extents)))) + 0.5
    compare(
        rng,
        lambda x, points, fill: jg.sample(x, points, fill=fill, border=border),
        functools.partial(jax_sample, border=border),
        noise(rng, (*extents[::-1], 2)),
        points,
        np.float32(0.3),
    )


@product_for_kernels(border=["constant", "edge"], antialias=[False, True])
def test_warp_matches_map_coordinates_at_the_identity(rng, border, antialias):
    got = compare(
        rng,
        lambda x, m, f: jg.warp(x, m, inverse=True, fill=f, border=border, antialias=antialias),
        functools.partial(jax_warp, border=border),
        photo("float32")[:21, :37],
        np.eye(2, 3, dtype="float32"),
        np.float32(0.3),
    )
    assert abs(got[1]).min() > 0.01


def test_the_whole_image_as_a_box_has_the_right_hand_derivative(rng):
    compare(
        rng,
        lambda x, shift: jg.crop_resize(x, np.float32([1, 1, 8, 6]) + jnp.tile(shift, 2), (5, 7)),
        lambda x, shift: jax_warp(x, jnp.eye(2, 3).at[:, 2].set(shift + 1), 0, "edge")[:5, :7],
        noise(rng, (9, 11, 2)),
        np.zeros(2, "float32"),
    )


def test_gradients_worked_out_by_hand():
    x, point = np.float32([[[1], [3]], [[7], [15]]]), np.float32([0.75, 1.0])
    of_x, of_point = jax.grad(lambda x, p: jg.sample(x, p).sum(), (0, 1))(x, point)
    assert of_x[..., 0].tolist() == [[0.375, 0.125], [0.375, 0.125]]
    assert of_point.tolist() == [5, 7.5]
    assert jax.grad(lambda x: jg.resize(x, (1, 1)).sum())(x).ravel().tolist() == [0.25] * 4


@pytest.mark.parametrize(
    "call",
    [
        lambda x, p: jg.sample(x, jnp.zeros((0, 2)) + p),
        lambda x, p: jg.warp(x, jg.transforms.translation(p * jnp.ones(2)), (0, 3)),
        lambda x, p: jg.crop_resize(x, p * jnp.ones(4), (3, 0)),
        lambda x, p: jg.gaussian_blur(x[None], p * jnp.ones(0), radius=1),
    ],
    ids=["sample", "warp", "crop", "blur"],
)
def test_an_empty_result_gives_a_zero_gradient(call):
    gradients = jax.jit(jax.grad(lambda x, p: call(x, p).sum(), (0, 1)))
    of_x, of_p = gradients(np.ones((40, 50, 3), "float32"), 1.0)
    assert of_x.shape == (40, 50, 3) and not of_x.any() and of_p == 0


@each_pair(border=["constant", "wrap"], antialias=[False, True], inverse=[False, True])
def test_no_source_gives_all_to_the_fill_and_spares_other_samples(rng, border, antialias, inverse):
    matrix = np.tile(np.eye(3, dtype="float32"), (5, 1, 1))
    matrix[1], matrix[2, 0, 2], matrix[3, 2, 1], matrix[4, 1, 1] = 0, np.nan, np.inf, np.inf

    def total(x, matrix, fill):
        options = {"border": border, "antialias": antialias, "inverse": inverse}
        return jg.warp(x, matrix, fill=fill, **options).sum()

    fill = np.float32([[0], [0], [np.nan], [0], [0]])
    gradients = jax.jit(jax.grad(total, (0, 1, 2)))(noise(rng, (5, 4, 6, 1)), matrix, fill)
    of_x, of_matrix, of_fill = jax.device_get(gradients)
    assert (of_x[0] == 1).all() and not of_x[1:].any()
    assert of_matrix[0].any() and not of_matrix[1:].any()
    assert of_fill.ravel().tolist() == [0, 24, 24, 24, 24]


HOSTILE = np.float32([np.nan, np.inf, -np.inf, 1e20, -1e20, 3e9, 0, 1e-20, -1])
# Ops with `v` as their points, under each border, or as their boxes or sigmas.
OF_HOSTILE = {
    **{b: lambda x, v, b=b: jg.sample(x, jnp.stack([v, v[::-1]], -1), border=b) for b in BORDERS},
    "box": lambda x, v: jg.crop_resize(x, jnp.stack([v, v[::-1], v + 3, v * 0 + 4], -1), (3, 4)),
    "sigma": lambda x, v: jg.gaussian_blur(x, v, radius=2),
}


@pytest.mark.parametrize("name", OF_HOSTILE)
def test_hostile_points_boxes_and_sigmas_have_finite_gradients(rng, name):
    call, args = OF_HOSTILE[name], (noise(rng, (6, 7, 3)), HOSTILE)
    of_x, of_v = jax.device_get(jax.jit(gradients_of(call))(cotangent_for(rng, call, args), *args))
    assert np.isfinite(of_x).all() and np.isfinite(of_v).all() and of_v[0] == 0


@pytest.mark.kernels
@pytest.mark.parametrize("name", OF_HOSTILE)
def test_gradient_kernel_matches_plain_jax_on_hostile_values(rng, name):
    compare_with_plain(rng, OF_HOSTILE[name], noise(rng, (6, 7, 3)), HOSTILE)


@product_for_kernels(dtype=["float16", "bfloat16"], method=["nearest", "linear"])
def test_half_precision_gradients_add_up_in_float32(dtype, method):
    """In their own type, a sum of ones stops growing at 2048, or at 256."""
    x = np.ones((1, 1, 1), dtype)
    for call in (
        lambda x: jg.sample(x, np.full((4096, 2), 0.5), method=method),
        lambda x: jg.resize(x, (64, 64), method=method),
    ):
        ones = np.ones(jax.eval_shape(call, x).shape, dtype)
        assert_same_bits(jax.jit(gradients_of(call))(ones, x)[0], np.full_like(x, 4096))


def test_a_fill_that_empty_images_share_adds_up_in_float32():
    """bfloat16 cannot add 1 to 256."""

    def call(fill):
        return jg.resize(np.zeros((3, 0, 0, 1), jnp.bfloat16), (1, 1), fill=fill)

    cotangent, gradients = jnp.bfloat16([256, 1, 2]).reshape(3, 1, 1, 1), gradients_of(call)
    assert (
        gradients(cotangent, np.float32(0)) == plain(gradients, cotangent, np.float32(0)) == (259,)
    )


# An op with a float result, and its parameter.
FROM_INTEGERS = {
    "warp": (lambda x, m: jg.warp(x, m, dtype="float32"), matrices(np.random.default_rng(0), ())),
    "sample": (
        lambda x, points: jg.sample(x, points, dtype="float32"),
        20 * noise(np.random.default_rng(0), (9, 2)),
    ),
    "crop": (
        lambda x, box: jg.crop_resize(x, box, (9, 8), std=0.3),
        np.float32([1.2, 3.3, 29, 20]),
    ),
    "blur": (lambda x, s: jg.gaussian_blur(x, s, radius=4, dtype="float32"), np.float32(1.3)),
}


@product_for_kernels(op=FROM_INTEGERS, dtype=["uint8", "uint16"])
def test_integer_images_have_parameter_gradients(rng, op, dtype):
    call, parameter = FROM_INTEGERS[op]
    of_integers, of_floats = (
        functools.partial(call, photo(each)[:30, :33]) for each in (dtype, "float32")
    )
    (got,) = compare(rng, of_integers, of_floats, parameter)
    assert got.any()


def test_an_integer_result_has_no_gradient():
    def total(sigma):
        return jg.gaussian_blur(photo(), sigma, radius=2).astype("float32").sum()

    assert jax.grad(total)(1.0) == 0


def crop_by(method, antialias):
    return lambda x, box: jg.crop_resize(x, box, (19, 5), method=method, antialias=antialias)


# Mirrored, partly outside, shrunk in width and enlarged in height.
AWKWARD_BOX = np.float32([21.3, -0.87, 1.14, 7.9])


@pytest.mark.plain
@each_value(method=METHODS, antialias=[False, True])
@pytest.mark.costly
def test_every_resizing_method_matches_finite_differences(rng, method, antialias):
    # Op by op, the forward pass is compiled once, and not again as a part of the derivative.
    with jax.enable_x64(), jax.disable_jit():
        args = rng.random((9, 23, 2)), AWKWARD_BOX.astype("float64")
        call = crop_by(method, antialias)
        check_grads(call, args, order=1, modes=["rev"], eps=1e-7, atol=1e-5, rtol=1e-5)


@pytest.mark.kernels
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_resizing_gradient_kernel_for_every_method(rng, method, antialias):
    got = compare_with_plain(rng, crop_by(method, antialias), noise(rng, (9, 23, 2)), AWKWARD_BOX)
    assert got[1].any() == (method != "nearest")


@product_for_kernels(method=["linear", "cubic", "lanczos3"], size=[(7, 50), (40, 9)])
def test_resize_matches_jax_image(rng, method, size):
    compare(
        rng,
        lambda x: jg.resize(x, size, method=method),
        lambda x: jax.image.resize(x, (*size, 3), method),
        noise(rng, (23, 31, 3)),
    )


@pytest.mark.kernels
@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("shape", [(2, 3, 1), (35, 50, 5)])
def test_blur_gradient_kernel_under_every_border(rng, border, shape):
    def call(x, sigma):
        return jg.gaussian_blur(x, sigma, radius=11, border=border)

    compare_with_plain(rng, call, noise(rng, shape), np.float32([0.7, 3.1]))


@pytest.mark.kernels
@pytest.mark.parametrize("channels", [0, 1, 2, 7, 24, 33, 260])
@pytest.mark.parametrize("method", ["nearest", "linear", "cubic"])
def test_sampling_gradient_kernel_for_every_size_of_team(rng, channels, method):
    def call(x, points, matrix, fill):
        sampled = jg.sample(x, points, method=method, fill=fill)
        return sampled + jg.warp(x, matrix, (17, 3), method=method, fill=fill, inverse=True)

    points = rng.uniform(-2, 10, (17, 3, 2)).astype("float32")
    x, fill = noise(rng, (9, 8, channels)), noise(rng, (channels,))
    compare_with_plain(rng, call, x, points, matrices(rng, ()), fill)


@pytest.mark.kernels
@pytest.mark.parametrize("method", ["linear", "cubic"])
@pytest.mark.parametrize("antialias", [False, True])
def test_volume_gradient_kernel(rng, method, antialias):
    def call(x, matrix):
        return jg.warp(x, matrix, (3, 6, 4), method=method, antialias=antialias, inverse=True)

    matrix = volume_matrices(rng, ())[0] * np.float32([1.7, 1.2, 1.4, 1])
    compare_with_plain(rng, call, noise(rng, (5, 8, 7, 4)), matrix)


@pytest.mark.parametrize("op", ["crop", "warp", "sample"])
def test_a_packed_batch_has_its_images_gradients(rng, op):
    images = [noise(rng, (*size, 3)) for size in [(9, 14), (0, 3), (20, 7), (5, 5)]]
    call, parameter = {
        "crop": (lambda x, box: jg.crop_resize(x, box, (6, 5)), 9 * noise(rng, (4, 4))),
        "warp": (lambda x, m: jg.warp(x, m, (6, 5)), matrices(rng, (4,))),
        "sample": (jg.sample, 9 * noise(rng, (4, 6, 5, 2))),
    }[op]
    packed, padded = jg.Packed.from_list(images, shards=2), jg.Padded.from_list(images)
    cotangent = noise(rng, (4, 6, 5, 3))
    got, expected = (jax.jit(gradients_of(call))(cotangent, x, parameter) for x in (packed, padded))
    assert_gradients_agree(
        [*jg.Packed(got[0], packed.sizes, packed.offsets).to_list(), got[1]],
        [*jg.Padded(expected[0], padded.sizes).to_list(), expected[1]],
    )


def test_many_tiny_images_each_get_their_own_gradient(rng):
    count = 65537 if jax.default_backend() == "gpu" else 300
    x, matrix = noise(rng, (count, 2, 2, 1)), matrices(rng, (count,))
    matrix[:, :2, 2] /= 8
    cotangent, gradients = noise(rng, x.shape), jax.jit(gradients_of(jg.warp))
    got = jax.device_get(gradients(cotangent, x, matrix))
    for i in (0, count // 2, count - 1):
        assert_gradients_agree([each[i] for each in got], gradients(cotangent[i], x[i], matrix[i]))


@pytest.mark.plain
@pytest.mark.parametrize("space", ["hsv", "lab", "ycbcr"])
def test_colour_gradients_are_finite_at_black_and_grey(space):
    def round_trip(x):
        return jg.convert_color(jg.convert_color(x, "rgb", space), space, "rgb").sum()

    x = np.float32([[[0] * 3, [0.5] * 3, [1] * 3]])
    for derivative in (jax.grad, jax.hessian):
        assert np.isfinite(jax.jit(derivative(round_trip))(x)).all()


@pytest.mark.kernels
def test_deterministic_sums_keep_small_values_and_confine_nan():
    points, cotangent = np.float32([[0, 0], [1, 0], [1, 0], [2, 0]]), [1e30, 1e-30, 2e-30, np.nan]
    with jg.deterministic():
        gradients = gradients_of(lambda x: jg.sample(x, points, method="nearest"))
        (got,) = gradients(np.float32(cotangent)[:, None], np.ones((1, 4, 1), "float32"))
    np.testing.assert_allclose(got.ravel(), [1e30, 3e-30, np.nan, 0], rtol=1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize("enabled", [True, False], ids=["deterministic", "control"])
def test_only_deterministic_sums_repeat_under_contention(rng, enabled):
    points = jnp.asarray(8 * noise(rng, (512, 512, 2)))
    gradients = jax.jit(gradients_of(jg.sample))
    args = noise(rng, (512, 512, 3)) - 0.5, noise(rng, (8, 8, 3)), points
    with jg.deterministic(enabled):
        of_x, of_points = zip(*(gradients(*args) for _ in range(8)), strict=True)
    assert len({np.asarray(each).tobytes() for each in of_points}) == 1
    assert (len({np.asarray(each).tobytes() for each in of_x}) == 1) == enabled


@pytest.mark.plain
def test_xlas_flag_is_recognised():
    assert xla_is_deterministic("--a=1 --xla_gpu_deterministic_ops=true")
    assert xla_is_deterministic("--xla_gpu_exclude_nondeterministic_ops --a")
    assert not xla_is_deterministic("--xla_gpu_deterministic_ops=false")
