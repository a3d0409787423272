import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu as jg
from helpers import assert_same_bits, noise


@pytest.mark.plain
def test_padded_round_trip(rng):
    images = [noise(rng, (*size, 3), "uint8") for size in [(5, 9), (0, 3), (7, 2)]]
    batch = jg.Padded.from_list(images)
    assert batch.data.shape == (3, 7, 9, 3)
    assert batch.sizes.tolist() == [[5, 9], [0, 3], [7, 2]]
    jax.tree.map(assert_same_bits, jax.jit(lambda b: b)(batch).to_list(), images)
    assert jg.Padded.from_list(images, multiple=8).data.shape == (3, 8, 16, 3)
    assert jg.Padded.from_list(images, size=(10, 11)).data.shape == (3, 10, 11, 3)


@pytest.mark.plain
def test_to_list_clamps_sizes():
    batch = jg.Padded(np.ones((2, 1, 3, 4, 1)), jnp.array([[[9, 2]], [[-1, 9]]]))
    assert [image.shape for image in batch.to_list()] == [(3, 2, 1), (0, 4, 1)]


def test_traced_sizes_too_large_for_int32_are_clamped_not_wrapped():
    batch = jg.Padded(np.uint8([[[1], [2]]]), jnp.uint32([2**31, 2**31 + 1]))
    assert jg.flip(batch, horizontal=True).data.ravel().tolist() == [2, 1]


ONE = np.zeros((2, 2, 3), "uint8")


@pytest.mark.plain
@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: jg.Padded.from_list([]), ValueError, "at least one image"),
        (
            lambda: jg.Padded.from_list([ONE, ONE[..., 0]]),
            ValueError,
            r"images\[1\] must be \[H, W, C\]",
        ),
        (lambda: jg.Padded.from_list([ONE, ONE / 2]), ValueError, r"images\[1\] must be uint8"),
        (lambda: jg.Padded.from_list([ONE, ONE[..., :1]]), ValueError, "with 3 channels"),
        (lambda: jg.Padded.from_list([ONE], size=(1, 5)), ValueError, r"at least \(2, 2\)"),
        (lambda: jg.Padded.from_list([ONE], multiple=0), ValueError, "multiple must be"),
        (lambda: jg.Padded(ONE, [[2, 2]]), ValueError, r"sizes must have shape \(2,\)"),
        (lambda: jg.Padded(ONE, [2.0, 2.0]), TypeError, "sizes must be integers"),
        (lambda: jg.Padded(ONE, [2, 3]), ValueError, r"slot of data, \(2, 2\); got \(2, 3\)"),
        (lambda: jg.Padded(ONE[None], [[-1, 2]]), ValueError, r"sizes must .*got \(-1, 2\)"),
        (lambda: jg.Padded(ONE, [2**32, 1]), ValueError, r"sizes must .*got \(4294967296, 1\)"),
        (lambda: jg.Padded.from_list([np.ma.masked_equal(ONE, 0)]), ValueError, "has a mask"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
