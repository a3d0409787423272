"""Eager calls, and jitted ones with constant or traced parameters, give the same result.

XLA folds constants, and fuses multiplications and additions in some places and not in others. With
round numbers, coordinates land on whole pixels, where a last bit decides which pixel is read. The
suite's flags turn those optimisations off, so these programs run in a process without them.
"""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxgpu as jg
from helpers import assert_agree, noise


def tenths(rng, low, high, shape):
    return np.float32(rng.integers(10 * low, 10 * high, shape) / 10)


def round_matrix(rng, ndim):
    matrix = tenths(rng, -1, 1, (ndim, ndim + 1)) + np.eye(ndim, ndim + 1, dtype="float32")
    matrix[:, -1] = tenths(rng, -10, 20, ndim) / 2
    return matrix


def draw_call(rng, seed):
    """A function of pixels and one parameter, and its arguments."""
    method = ["linear", "nearest", "cubic"][seed % 3]
    x, options = noise(rng, (24, 40, 1)), {"method": method}
    match seed % 5:
        case 0:
            volume, matrix = noise(rng, (8, 24, 5, 1)), round_matrix(rng, 3)
            return (
                lambda x, m: jg.warp(x, m, inverse=True, border="edge", **options),
                volume,
                matrix,
            )
        case 1:
            return lambda x, m: jg.warp(x, m, border="wrap", **options), x, round_matrix(rng, 2)
        case 2:
            options |= {"inverse": True, "antialias": True}
            return lambda x, m: jg.warp(x, m, **options), x, round_matrix(rng, 2)
        case 3:
            box = tenths(rng, 0, 10, 4) + np.float32([0, 0, 25, 15])
            return lambda x, box: jg.crop_resize(x, box, (30, 50), **options), x, box
        case _:
            # XLA computes the points of `sample` inside the op's own fusions.
            grid = np.float32(np.indices((24, 40)).T)
            step = tenths(rng, 0.1, 1, ())
            return lambda x, step: jg.sample(x, grid * step + 0.1, method="linear"), x, step


def check_random_calls(count):
    for seed in range(count):
        print("seed", seed)
        call, x, parameter = draw_call(np.random.default_rng(seed), seed)
        eager = call(x, parameter)
        assert_agree(jax.jit(call)(x, parameter), eager)
        assert_agree(jax.jit(lambda x, call=call, constant=parameter: call(x, constant))(x), eager)


def check_that_index_and_weight_come_from_one_coordinate():
    depths = np.float32(np.indices((8, 64, 3, 1))[0])
    matrix = [[1, 0, 0, 0], [0, -0.5, 0.2, 5.65], [0, 0.2, 0.4, -9.8]]
    got = jax.jit(lambda x: jg.warp(x, matrix, inverse=True, border="edge"))(depths)
    z, y = np.indices((8, 64)) + 0.5
    np.testing.assert_allclose(got[..., 0, 0], (0.2 * y + 0.4 * z - 10.3).clip(0, 7), atol=1e-5)


@pytest.mark.plain
@pytest.mark.costly
def test_constants_change_no_result_with_the_flags_that_users_have(request):
    # One thread generates the same code as several do, for less work.
    flags = "--xla_cpu_parallel_codegen_split_count=1"
    environment = os.environ | {"XLA_FLAGS": flags, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, __file__, str(request.config.getoption("--cases") // 60)]
    subprocess.run(command, env=environment, check=True)


if __name__ == "__main__":
    check_that_index_and_weight_come_from_one_coordinate()
    check_random_calls(int(sys.argv[1]))
