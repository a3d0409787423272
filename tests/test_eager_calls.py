"""An eager call uploads its small host arguments once, and behaves as if it did every time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu as jg

AWAY = np.float32([[1, 0, 9], [0, 1, 9]])
CALLS = {
    "flip": lambda x: jg.flip(x, horizontal=np.array([True, False])),
    "warp": lambda x: jg.warp(x, AWAY, fill=0.25),
    "sample": lambda x: jg.sample(x, [[[1.5, 2]]]),
    "crop_resize": lambda x: jg.crop_resize(x, (0, 0, 3, 3), (2, 2), mean=(0.5, 0.4, 0.3), std=2),
    "gaussian_blur": lambda x: jg.gaussian_blur(x, 0.3),
    "adjust_color": lambda x: jg.adjust_color(x, brightness=1.2),
}


def filled(x, fill):
    return jg.warp(x, AWAY, fill=fill)


@pytest.mark.parametrize("name", CALLS)
def test_a_repeated_call_uploads_nothing(name):
    x = jnp.ones((2, 4, 4, 3))
    first = CALLS[name](x)
    with jax.transfer_guard_host_to_device("disallow_explicit"):
        np.testing.assert_array_equal(CALLS[name](x), first)


def test_a_changed_or_deleted_argument_is_uploaded_again():
    x, fill = jnp.ones((2, 2, 3)), np.float32([1, 2, 3])
    before = {id(array): array for array in jax.live_arrays()}
    assert filled(x, fill)[0, 0].tolist() == [1, 2, 3]
    fill[0] = 7
    assert filled(x, fill)[0, 0].tolist() == [7, 2, 3]
    assert filled(x, np.float32([1, 2, 3]))[0, 0].tolist() == [1, 2, 3]
    for array in jax.live_arrays():
        if id(array) not in before and array.shape == (3,):
            array.delete()
    assert filled(x, fill)[0, 0].tolist() == [7, 2, 3]


def test_changing_values_keep_few_arrays():
    x, before = jnp.ones((2, 2, 1)), len(jax.live_arrays())
    assert [filled(x, fill).tolist()[0][0][0] for fill in range(600)] == list(range(600))
    assert len(jax.live_arrays()) < before + 300


def test_a_concrete_image_under_jit_leaks_no_tracer():
    x = jnp.ones((2, 2, 1))
    with jax.checking_leaks():
        assert jax.jit(lambda gain: gain * filled(x, 0.375))(2.0)[0, 0, 0] == 0.75
    assert filled(x, 0.375)[0, 0, 0] == 0.375


@pytest.mark.plain
def test_the_result_is_placed_as_the_image_is():
    assert not filled(jnp.ones((2, 2, 1)), 5).committed
    for device in jax.devices("cpu")[:2]:
        assert filled(jax.device_put(np.ones((2, 2, 1), "float32"), device), 5).device == device
