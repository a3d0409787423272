"""CUDA against plain JAX on seeded random programs. `--cases 10000` is the long mode."""

import jax
import jax.numpy as jnp
import pytest

from helpers import assert_agree, assert_gradients_agree, cotangent_for, gradients_of, plain
from random_programs import draw_program

# Compiling takes far longer than running.
CASES_OF_A_PROGRAM = 15


def pytest_generate_tests(metafunc):
    count = -(-metafunc.config.getoption("--cases") // CASES_OF_A_PROGRAM)
    metafunc.parametrize("seed", range(count))


@pytest.mark.kernels
def test_kernels_match_plain_jax(seed, rng):
    program = draw_program(seed)
    print(program.description)
    call, gradients = jax.jit(program.call), jax.jit(gradients_of(program.call))
    for case in range(CASES_OF_A_PROGRAM):
        print("case", case)
        args = program.images(), *program.parameters()
        got = call(*args)
        assert_agree(got, plain(call, *args), program.tolerance)
        differentiable = any(is_float(leaf) for leaf in jax.tree.leaves(args))
        if program.has_gradient_kernel and differentiable and is_float(jax.tree.leaves(got)[0]):
            args = cotangent_for(rng, call, args), *args
            assert_gradients_agree(gradients(*args), plain(gradients, *args), 1e-3)


def is_float(array):
    return jnp.issubdtype(array.dtype, jnp.floating)
