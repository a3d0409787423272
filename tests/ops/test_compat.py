import jax
import jax.numpy as jnp
import jax.scipy.ndimage
import numpy as np
import pytest
import scipy.ndimage

from covering import each_pair
from helpers import assert_gradients_agree, assert_same_bits, noise
from jaxgpu import compat

MODES = ["constant", "nearest", "mirror", "reflect", "wrap"]


@each_pair(
    sampling=[("bilinear", 2), ("nearest", 2), ("bicubic", 2), ("bilinear", 3), ("nearest", 3)],
    padding=["zeros", "border", "reflection"],
    aligned=[False, True],
)
def test_grid_sample_and_its_gradients_match_pytorch(rng, sampling, padding, aligned):
    torch, (mode, ndim) = pytest.importorskip("torch"), sampling
    x = noise(rng, (2, 3, *(2, 8, 4)[-ndim:]))
    grid = rng.uniform(-2.5, 2.5, (2, *(2, 9, 11)[-ndim:], ndim)).astype("float32")
    # Corners, edges and ties.
    grid[0] = rng.integers(-4, 5, grid[0].shape) / 4
    tensors = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in (x, grid)]
    expected = torch.nn.functional.grid_sample(*tensors, mode, padding, aligned)
    cotangent = noise(rng, expected.shape)

    @jax.jit
    def ours(x, grid, cotangent):
        got, pull_back = jax.vjp(lambda *a: compat.grid_sample(*a, mode, padding, aligned), x, grid)
        return got, pull_back(cotangent)

    got, got_gradients = ours(x, grid, cotangent)
    np.testing.assert_allclose(got, expected.detach(), atol=1e-5)
    gradients = torch.autograd.grad(expected, tensors, torch.tensor(cotangent).double())
    assert_gradients_agree(got_gradients, [g.float().numpy() for g in gradients], 1e-5)


@each_pair(shape=[(9,), (7, 9), (3, 7, 9), (2, 3, 4, 5)], order=[0, 1], mode=MODES)
def test_map_coordinates_matches_scipy(rng, shape, order, mode):
    x = noise(rng, shape)
    indices = rng.uniform(-10, 20, (len(shape), 4, 30)).astype("float32")
    indices[:, 0] = (rng.random((30, len(shape))) * shape).T
    named = f"grid-{mode}" if mode in ("constant", "wrap") else mode
    expected = scipy.ndimage.map_coordinates(x, indices, order=order, mode=named, cval=0.5)
    got = compat.map_coordinates(x, indices, order, mode, 0.5)
    np.testing.assert_allclose(got, expected, atol=1e-5)


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
@pytest.mark.parametrize("order", [0, 1])
def test_map_coordinates_rounds_halves_and_broadcasts_as_jax_does(rng, dtype, order):
    x = rng.integers(-100, 100, (5, 6)).astype(dtype)
    indices = [jnp.arange(-3, 12)[:, None].astype("float32") / 2, jnp.arange(-1, 7)[None]]
    with jax.numpy_dtype_promotion("standard"):
        expected = jax.scipy.ndimage.map_coordinates(x, indices, order, cval=3)
    assert_same_bits(compat.map_coordinates(x, indices, order, cval=3), expected)


def assert_as_jax(x, indices, *options):
    with jax.numpy_dtype_promotion("standard"):
        expected = jax.scipy.ndimage.map_coordinates(x, indices, *options)
    got = compat.map_coordinates(x, indices, *options)
    assert got.dtype == expected.dtype
    np.testing.assert_array_equal(got, expected)
    return got


@pytest.mark.parametrize("order", [0, 1])
def test_map_coordinates_keeps_large_integers(order):
    got = assert_as_jax(np.int32([2**24 + 1, 5]), [np.int32([0, 1, 2])], order, "constant", -7)
    assert got.tolist() == [2**24 + 1, 5, -7]


@each_pair(dtype=["float32", "uint8"], order=[0, 1], mode=["constant", "nearest"])
def test_map_coordinates_that_are_not_finite(dtype, order, mode):
    indices = np.float32([[np.nan, 1, np.inf, -np.inf, 1], [1, np.nan, 0, 1, 0]])
    assert_as_jax(np.array([[1, 2], [3, 4]], dtype), indices, order, mode, 9)


def test_map_coordinates_of_a_long_signal_with_a_traced_cval():
    x, indices = np.arange(5_000_000, dtype="float32"), [np.float32([0.25, 4_999_998.5, 6e6])]
    expected = assert_as_jax(x, indices, 1, "constant", -1)
    traced = jax.jit(lambda x, cval: compat.map_coordinates(x, indices, 1, cval=cval))(x, -1.0)
    assert traced.tolist() == expected.tolist() == [0.25, 4_999_998.5, -1]


@pytest.mark.plain
def test_errors():
    x = np.zeros((1, 3, 4, 4), "float32")
    with pytest.raises(ValueError, match=r"got shapes \(1, 3, 4, 4\) and \(1, 2, 2, 3\)"):
        compat.grid_sample(x, np.zeros((1, 2, 2, 3)))
    with pytest.raises(ValueError, match="order must be 0 or 1"):
        compat.map_coordinates(x[0, 0], [0, 0], 3)
    with pytest.raises(ValueError, match="each of input's 2 axes; got 1"):
        compat.map_coordinates(x[0, 0], [0], 1)
    with pytest.raises(ValueError, match="cval must be from 0 to 255"):
        compat.map_coordinates(np.uint8([1]), [0.5], 1, cval=-1)
