"""The kernel behind every draw gives the numbers of `jax.random`, bit for bit."""

import jax
import numpy as np
import pytest

import jaxgpu as jg
from helpers import assert_same_bits, lowered_text
from jaxgpu._augment import keys

PATHS = [(), ((0, 2),), ((1, 2), (1, 2)), ((2, 3), (0, 2), (3, 4), (1, 2))]


def draw(split, uniform, path, shape):
    def function(key):
        for part, count in path:
            key = split(key, count)[part]
        return uniform(key, shape)

    return function


def assert_draws_as_jax(key, path, shape, wrap=jax.jit):
    got = wrap(draw(keys.split, keys.uniform, path, shape))(key)
    assert_same_bits(got, wrap(draw(jax.random.split, jax.random.uniform, path, shape))(key))


@pytest.mark.parametrize("shape", [(1,), (0, 3), (2, 0), (7, 3, 23)])
@pytest.mark.parametrize("path", PATHS)
def test_draws_are_those_of_jax(path, shape):
    assert_draws_as_jax(jax.random.wrap_key_data(np.uint32([2**32 - 5, 77])), path, shape)


def test_the_first_draw_is_that_of_the_published_test_vector():
    """Random123 gives 6b200159 99ba4efe for a key and a counter of zeros."""
    expected = ((0x6B200159 ^ 0x99BA4EFE) >> 9) / 2**23
    assert keys.uniform(jax.random.key(0), (1,))[0] == expected


def test_each_key_of_a_vmap_draws_its_own():
    batch = jax.random.split(jax.random.key(3), (2, 3))
    assert_draws_as_jax(batch, PATHS[2], (5, 31), lambda f: jax.vmap(jax.vmap(f), 1))


def test_other_keys_and_settings_draw_as_in_jax():
    assert_draws_as_jax(jax.random.PRNGKey(1), PATHS[2], (9,))
    assert_draws_as_jax(jax.random.key(1, impl="rbg"), PATHS[2], (9,))
    with jax.threefry_partitionable(False):
        assert_draws_as_jax(jax.random.key(1), PATHS[2], (9,))


@pytest.mark.built
def test_a_recipe_leaves_xla_no_hash_to_compile_unless_it_is_exported():
    key, images = jax.random.key(0), np.zeros((2, 8, 8, 3), "uint8")
    text = lowered_text(jg.recipes.simclr, (key, images), "cuda")
    assert "jaxgpu_uniform" in text and "threefry2x32(" not in text
    sampler = jax.jit(lambda key: jg.random.blur(key, (4,)))
    assert "@jaxgpu_" not in jax.export.export(sampler, platforms=["cuda"])(key).mlir_module()
