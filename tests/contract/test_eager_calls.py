"""An eager call checks and uploads its arguments once, and behaves as if it did every time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu as jg
from jaxgpu._core import sources

AWAY = np.float32([[1, 0, 9], [0, 1, 9]])
CALLS = {
    "flip": lambda x: jg.flip(x, horizontal=np.array([True, False])),
    "warp": lambda x: jg.warp(x, AWAY, fill=0.25),
    "sample": lambda x: jg.sample(x, [[[1.5, 2]]]),
    "crop_resize": lambda x: jg.crop_resize(x, (0, 0, 3, 3), (2, 2), mean=(0.5, 0.4, 0.3), std=2),
    "gaussian_blur": lambda x: jg.gaussian_blur(x, 0.3),
    "adjust_color": lambda x: jg.adjust_color(x, brightness=1.2),
}
# Each reads the number on the host, and hands its body no JAX array but the image.
READ_ON_THE_HOST = {
    "resize's size": lambda x, n: jg.resize(x, (n + 1, 3)),
    "crop_resize's size": lambda x, n: jg.crop_resize(x, (0, 0, 3, 3), (n + 1, 3)),
    "warp's size": lambda x, n: jg.warp(x, np.eye(2, 3), (n + 1, 3)),
    "radius": lambda x, n: jg.gaussian_blur(x, 1.0, radius=n + 1),
    "order": lambda x, n: jg.compat.map_coordinates(x[0], np.float32([[0.25], [0], [0]]), n),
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


@pytest.mark.parametrize("name", CALLS)
def test_a_repeated_call_skips_the_checks_and_reads_its_own_image(name, monkeypatch):
    x, other = jnp.ones((2, 4, 4, 3)), jnp.arange(96.0).reshape(2, 4, 4, 3) / 96
    expected = CALLS[name](np.asarray(other))
    # The uploads of a first call may make room by forgetting its own earlier ones.
    CALLS[name](x), CALLS[name](x)
    monkeypatch.setattr(sources, "as_images", None)
    np.testing.assert_array_equal(CALLS[name](other), expected)


def test_arguments_that_are_equal_but_not_alike_are_told_apart():
    x = jnp.ones((2, 2, 1))
    for fill in (0.0, -0.0, 0.0, np.float32(-0.0)):
        got = jg.warp(x, AWAY, method="nearest", fill=fill)
        assert np.signbit(got[0, 0, 0]) == np.signbit(fill)
    jg.warp(x, AWAY, inverse=True)
    with pytest.raises(TypeError, match="inverse must be True or False"):
        jg.warp(x, AWAY, inverse=1)
    jg.flip(x, horizontal=jnp.array(True))
    with pytest.raises(TypeError, match="horizontal must be a bool"):
        jg.flip(x, horizontal=jnp.array(1.0))
    assert jg.resize(x, (1, 1)).shape == (1, 1, 1)
    assert jg.resize(jnp.ones((2, 2, 3), "uint8"), (1, 1)).tolist() == [[[1, 1, 1]]]


def test_arrays_that_were_once_the_same_keep_their_places():
    x, yes, no = jnp.arange(4).reshape(2, 2, 1), jnp.array(True), jnp.array(False)
    assert jg.flip(x, horizontal=yes, vertical=yes).ravel().tolist() == [3, 2, 1, 0]
    assert jg.flip(x, horizontal=yes, vertical=no).ravel().tolist() == [1, 0, 3, 2]
    assert jg.flip(x, vertical=yes, horizontal=no).ravel().tolist() == [2, 3, 0, 1]
    assert jg.flip(x, horizontal=no, vertical=yes).ravel().tolist() == [2, 3, 0, 1]


def test_arrays_that_are_cast_or_looked_at_are_not_remembered():
    x = jnp.zeros((1, 9, 1)).at[0, 4].set(1)
    for sigma in (0.3, 0.3, 1.2):
        got = jg.gaussian_blur(x, jnp.float32(sigma))
        assert np.count_nonzero(got) == (3 if sigma < 1 else 9)
    for flag in (0, 0, 1):
        assert jg.flip(x[:, :5], horizontal=jnp.int32(flag))[0, 0, 0] == flag


@pytest.mark.parametrize("name", READ_ON_THE_HOST)
def test_a_number_in_a_jax_array_is_read_anew_by_every_call(name):
    call, x = READ_ON_THE_HOST[name], jnp.arange(96.0).reshape(2, 4, 4, 3) ** 2
    assert not np.array_equal(call(x, 0), call(x, 1))
    for number in (0, 0, 1):
        np.testing.assert_array_equal(call(x, jnp.int32(number)), call(x, number), strict=True)


def test_a_call_is_checked_again_once_x64_is_on():
    x = jnp.ones((2, 2, 1))
    assert jg.resize(x, (1, 1), dtype="float64").dtype == "float32"
    with jax.enable_x64():
        assert jg.resize(x, (1, 1), dtype="float64").dtype == "float64"
