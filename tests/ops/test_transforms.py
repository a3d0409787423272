import cv2
import jax
import jax.test_util
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from jaxgpu import transforms as T

pytestmark = pytest.mark.plain

SQUARE = np.float32([[0, 0], [100, 0], [100, 80], [0, 80]])
QUAD = np.float32([[10, 5], [120, 20], [90, 100], [-5, 70]])


def moved(matrix, *point):
    return T.apply(matrix, [point])[0].tolist()


def test_by_hand():
    assert moved(T.translation([3, 4]), 1, 1) == [4, 5]
    assert moved(T.translation([3, 4, 5]), 1, 1, 1) == [4, 5, 6]
    assert moved(T.scaling([2, 3], center=[1, 1]), 2, 2) == [3, 4]
    assert moved(T.scaling([2, 3, 4]), 1, 1, 1) == [2, 3, 4]
    assert moved(T.shear([2, 3]), 1, 10) == [21, 13]
    assert moved(T.shear([2, 3], center=[1, 10]), 1, 10) == [1, 10]
    assert moved(T.from_box([10, 20, 13, 27], (14, 9)), 13, 27) == [9, 14]
    assert moved(T.from_box([1, 2, 3, 2, 4, 7], (8, 6, 5)), 2, 4, 7) == [5, 6, 8]
    assert moved(T.compose(T.translation([1, 0]), T.scaling([2, 2])), 0, 0) == [2, 0]
    assert moved([[1, 0, 0], [0, 1, 0], [0, 0, -2]], 4, 6) == [-2, -3]


def test_rotation_is_counter_clockwise_on_screen_and_exact_at_quarter_turns():
    got = T.apply(T.rotation(degrees=[0, 90, 180, 270, -90, 450, 36090]), [[1, 0]])[:, 0]
    assert got.tolist() == [[1, 0], [0, -1], [-1, 0], [0, 1], [0, 1], [0, -1], [0, -1]]
    assert moved(T.rotation(degrees=90, axis=[0, 0, 3]), 1, 0, 7) == [0, -1, 7]


@pytest.mark.parametrize("degrees", [-200.5, 31, 100, 170])
def test_rotation_matches_opencv(degrees):
    expected = T.from_opencv(cv2.getRotationMatrix2D((19.5, 9.5), degrees, 1))
    assert_allclose(T.rotation(degrees=degrees, center=(20, 10)), expected, atol=1e-5)
    assert_allclose(T.rotation(radians=np.deg2rad(degrees), center=(20, 10)), expected, atol=1e-5)


def test_rotation_in_3d_matches_scipy(rng):
    axis, angle = rng.normal(size=(5, 3)), rng.uniform(-4, 4, 5)
    vectors = -angle[:, None] * axis / np.linalg.norm(axis, axis=-1, keepdims=True)
    got = T.rotation(radians=angle, axis=axis)
    assert_allclose(got[:, :3, :3], Rotation.from_rotvec(vectors).as_matrix(), atol=1e-6)


@pytest.mark.parametrize("offset", [0, 4000])
def test_from_points_matches_opencv(offset):
    src, dst, probe = SQUARE + offset, QUAD + offset, np.float32([[30, 40], [90, 10]]) + offset
    expected = cv2.perspectiveTransform(probe[None], cv2.getPerspectiveTransform(src, dst))[0]
    assert_allclose(T.apply(T.from_points(src, dst), probe), expected, rtol=2e-5)
    affine = T.from_points(src[:3], dst[:3])
    assert_allclose(affine[:2], cv2.getAffineTransform(src[:3], dst[:3]), rtol=1e-5, atol=1e-5)
    assert affine[2].tolist() == [0, 0, 1]


def test_points_in_a_line_have_no_matrix():
    assert np.isnan(T.from_points([[0, 0], [1, 1], [2, 2]], QUAD[:3])).all()


@pytest.mark.parametrize("shape", [(2, 3), (3, 3), (3, 4), (4, 4)])
def test_invert_matches_numpy(rng, shape):
    square = np.tile(np.eye(shape[1]), (6, 1, 1))
    square[:, : shape[0]] += 0.3 * rng.uniform(-1, 1, (6, *shape))
    assert_allclose(T.invert(square[:, : shape[0]]), np.linalg.inv(square), atol=2e-6)


def test_invert_is_exact_for_whole_numbers_and_keeps_the_affine_row():
    assert_array_equal(
        T.invert([[0, -2, 6], [1, 0, 40001]]), [[0, 1, -40001], [-0.5, 0, 3], [0, 0, 1]]
    )
    assert T.invert([[0.3, 0.1, 5], [0.2, 0.7, 9]])[2].tolist() == [0, 0, 1]


def test_a_singular_matrix_inverts_to_nan_with_zero_gradient():
    matrices = np.float32([np.zeros((3, 3)), np.eye(3)])
    assert np.isnan(T.invert(matrices)).all((1, 2)).tolist() == [True, False]
    gradient = jax.grad(lambda m: jax.numpy.nansum(T.invert(m)))(matrices)
    assert_array_equal(gradient, [np.zeros((3, 3)), -np.ones((3, 3))])


def test_an_inverse_too_large_for_its_dtype_is_all_nan():
    shear = np.float32([[1, 2**20, 0], [0, 1, 0]])
    assert T.invert(shear * 2.0**-100)[0].tolist() == [2.0**100, -(2.0**120), 0]
    assert np.isnan(T.invert(shear * 2.0**-110)).all()


NEAR_IDENTITY = np.float32([[1.1, 0.2, 0.3], [-0.1, 0.9, 0.2], [0.05, 0.1, 1]])
CASES = {
    "translation": (T.translation, [1, 2]),
    "scaling": (lambda f: T.scaling(f, center=(1, 2)), [2, 3]),
    "shear": (lambda s: T.shear(s, center=(1, 2)), [0.2, 0.3]),
    "degrees": (lambda a: T.rotation(degrees=a, center=(1, 2)), 90),
    "axis": (lambda a: T.rotation(radians=1, axis=a), [1, 2, 3]),
    "from_box": (lambda b: T.from_box(b, (4, 5)), [0, 1, 3, 5]),
    "from_points": (lambda p: T.from_points(p, QUAD / 50), SQUARE / 50),
    "compose": (lambda m: T.compose(m, NEAR_IDENTITY[:2], m), NEAR_IDENTITY),
    "invert": (T.invert, NEAR_IDENTITY),
    "apply": (lambda m: T.apply(m, SQUARE / 50), NEAR_IDENTITY),
    "from_opencv": (T.from_opencv, NEAR_IDENTITY[:2]),
}


@pytest.mark.parametrize("name", CASES)
def test_batched_sharded_empty_and_differentiable(name):
    function, value = jax.jit(CASES[name][0]), np.array(CASES[name][1], "float32")
    one, batch = function(value), np.stack([value * (1 + k / 8) for k in range(4)])
    assert_allclose(function(batch), [function(each) for each in batch], atol=1e-5)
    assert function(batch[:0]).shape == (0, *one.shape)
    mesh = jax.make_mesh((4,), ("batch",), devices=jax.devices("cpu"))
    sharded = jax.device_put(batch, NamedSharding(mesh, PartitionSpec("batch")))
    assert_allclose(function(sharded), function(batch), atol=1e-5)
    with jax.enable_x64():
        jax.test_util.check_grads(function, (value.astype("float64"),), order=1)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: T.translation([1, 2, 3, 4]), r"offset must be \[..., 2\] or \[..., 3\].*\(4,\)"),
        (lambda: T.scaling(2), "factors must be"),
        (lambda: T.scaling([1, 2], center=[1, 2, 3]), r"center must be \[..., 2\]"),
        (lambda: T.rotation(), "exactly one of degrees and radians"),
        (lambda: T.rotation(degrees=1, radians=1), "exactly one"),
        (
            lambda: T.rotation(degrees=[1, 2], center=np.ones((3, 2))),
            r"degrees \(2,\), center \(3,\)",
        ),
        (lambda: T.from_points(SQUARE, QUAD[:3]), r"dst must be \[..., 4, 2\]"),
        (lambda: T.compose(np.eye(3), np.eye(4)), "all 2-D or all 3-D"),
        (lambda: T.invert(np.eye(2)), "matrix must be"),
        (lambda: T.apply(np.eye(3), [1, 2]), r"points must be \[..., N, 2\]"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()
