"""Where kernels run (a GPU, the emulator or nowhere), and which tests each of those can take."""

import jax
import pytest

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
