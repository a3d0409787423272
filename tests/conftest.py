import gc
import os
from pathlib import Path

# Tests run in parallel, and beside PyTorch and CuPy.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Most of the suite's time goes into compiling small programs, so XLA is told to do that cheaply.
# Some tests of the examples run without these flags, on the code that users get.
if os.path.exists("/dev/nvidiactl"):
    os.environ.setdefault("XLA_FLAGS", "--xla_gpu_autotune_level=0")
else:
    # The older emitters halve the time in JAX 0.10. Versions that lack them ignore the option.
    os.environ.setdefault(
        "XLA_FLAGS",
        "--xla_backend_optimization_level=0"
        " --xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters",
    )

import jax
import numpy as np
import pytest

jax.config.update("jax_optimization_level", "O0")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

pytest_plugins = ["modes"]

MAPS = Path("/proc/self/maps")


def pytest_addoption(parser):
    parser.addoption(
        "--cases", type=int, default=600, help="how many random cases compare CUDA with plain JAX"
    )


def pytest_collection_finish():
    """JAX's caches hold millions of objects, which the garbage collector would keep walking."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


@pytest.fixture(autouse=True)
def room_for_compiled_code():
    """Each program that XLA compiles for the CPU maps memory, and Linux allows 65,530 mappings."""
    yield
    if MAPS.exists() and MAPS.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def rng():
    return np.random.default_rng(0)
