import gc
import os
from pathlib import Path

# Tests run in parallel, and beside PyTorch and CuPy.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Most arrays here are so small that they would otherwise never meet a kernel.
os.environ["JAXGPU_ALWAYS_KERNELS"] = "1"
# Most of the suite's time goes into compiling small programs.
if os.path.exists("/dev/nvidiactl"):
    os.environ.setdefault("XLA_FLAGS", "--xla_gpu_autotune_level=0")
else:
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

import jax
import numpy as np
import pytest

jax.config.update("jax_optimization_level", "O0")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

pytest_plugins = ["gpu_libraries"]

MAPS = Path("/proc/self/maps")
MARKERS = {
    "gpu": "needs an NVIDIA GPU and the CUDA kernels",
    "kernels": "needs the CUDA kernels to run, on a GPU or under --emulate",
    "plain": "runs no kernel in this process, so --emulate has nothing to add",
    "built": "needs a build with the CUDA kernels, but no GPU",
}


def pytest_addoption(parser):
    parser.addoption(
        "--require-gpu", action="store_true", help="fail, rather than skip, for want of anything"
    )
    parser.addoption("--emulate", action="store_true", help="run the CUDA kernels on the CPU")
    parser.addoption(
        "--cases", type=int, default=600, help="how many random cases compare CUDA with plain JAX"
    )


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    if config.getoption("--emulate"):
        import emulator

        emulator.install()


def pytest_runtest_setup(item):
    from jaxgpu._core import native

    built = not native.problem
    gpu = built and jax.default_backend() == "gpu"
    available = {"gpu": gpu, "kernels": gpu or item.config.getoption("--emulate"), "built": built}
    available["plain"] = not item.config.getoption("--emulate")
    if item.config.getoption("--require-gpu") and not gpu:
        pytest.fail(native.problem or "JAX sees no GPU", pytrace=False)
    for name, meaning in MARKERS.items():
        if item.get_closest_marker(name) and not available[name]:
            pytest.skip(meaning)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--require-gpu"):
        report.outcome = "failed"
    return report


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


@pytest.fixture
def as_large_batch(monkeypatch):
    """Narrow gradients are then treated as those of a large batch."""
    monkeypatch.setattr("jaxgpu._core.lowering._MOST_SUMS_AT_ONCE", 0)
