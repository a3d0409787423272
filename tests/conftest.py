import gc
import os
import time
from pathlib import Path

# Tests run in parallel, and beside PyTorch and CuPy.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Most of the suite's time goes into compiling small programs, so XLA is told to do that cheaply.
# Some tests of the examples run without these flags, on the code that users get.
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
if os.path.exists("/dev/nvidiactl"):
    os.environ.setdefault("XLA_FLAGS", "--xla_gpu_autotune_level=0")
else:
    # The older emitters halve the time. Versions that lack them ignore the option. Splitting a
    # program among threads costs a quarter more, and the other workers leave no core for it.
    os.environ.setdefault(
        "XLA_FLAGS",
        "--xla_backend_optimization_level=0"
        " --xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters"
        " --xla_cpu_parallel_codegen_split_count=1"
        " --xla_llvm_enable_alias_scope_metadata=false --xla_llvm_enable_noalias_metadata=false",
    )

import jax
import numpy as np
import pytest

jax.config.update("jax_optimization_level", "O0")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

pytest_plugins = ["modes", "slow_first"]

MAPS = Path("/proc/self/maps")
next_count = 0


def pytest_addoption(parser):
    parser.addoption(
        "--cases", type=int, default=600, help="how many random cases compare CUDA with plain JAX"
    )
    parser.addoption(
        "--mutations", type=int, default=1500, help="how many mutated JPEG files are decoded"
    )


def pytest_collection_finish():
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


def pytest_runtest_logfinish():
    """JAX's caches hold millions of objects. Once frozen, the garbage collector skips them."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def room_for_compiled_code():
    """Each program that XLA compiles for the CPU maps memory, and Linux allows 65,530 mappings."""
    yield
    # Listing the mappings takes longer than most tests, and a second adds only a few hundred.
    global next_count
    if time.monotonic() < next_count or not MAPS.exists():
        return
    next_count = time.monotonic() + 5
    if MAPS.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        gc.unfreeze()


@pytest.fixture
def rng():
    return np.random.default_rng(0)
