"""Where kernels run (a GPU, the emulator or nowhere), and which tests each of those can take."""

import jax
import pytest

import emulator

MARKERS = {
    "gpu": "needs an NVIDIA GPU and the CUDA kernels",
    "kernels": "needs the CUDA kernels to run, on a GPU or under --emulate",
    "plain": "runs no kernel in this process, so --emulate has nothing to add",
    "mock": "builds a mock driver with g++, which only --emulate and a GPU machine take time for",
    "costly": "takes long, so it needs --costly, --emulate or a GPU",
    "built": "needs the compiled module, but no GPU",
}


def pytest_addoption(parser):
    parser.addoption(
        "--require-gpu", action="store_true", help="fail, rather than skip, for want of anything"
    )
    parser.addoption("--emulate", action="store_true", help="run the CUDA kernels on the CPU")
    parser.addoption("--costly", action="store_true", help="run the longest tests too")
    parser.addoption(
        "--list-kernels", metavar="FILE", help="add the names of the kernels that ran to this file"
    )


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    if config.getoption("--emulate"):
        emulator.install()
    # It imports jaxgpu, which must come after the emulator's libraries.
    config.pluginmanager.import_plugin("gpu_libraries")


def pytest_sessionfinish(session):
    if path := session.config.getoption("--list-kernels"):
        from jaxgpu._core import native

        with open(path, "a") as file:
            file.write("".join(f"{kernel}\n" for kernel in native.module.launch_counts()))


def pytest_runtest_setup(item):
    # Importing jaxgpu any earlier would come before the emulator's libraries.
    from jaxgpu._core import native

    built, emulated = not native.problem(), item.config.getoption("--emulate")
    gpu = built and jax.default_backend() == "gpu"
    available = {"gpu": gpu, "built": built, "plain": not emulated}
    available["kernels"] = available["mock"] = gpu or emulated
    available["costly"] = gpu or emulated or item.config.getoption("--costly")
    if item.config.getoption("--require-gpu") and not gpu:
        pytest.fail(native.problem() or "JAX sees no GPU", pytrace=False)
    for name, meaning in MARKERS.items():
        if item.get_closest_marker(name) and not available[name]:
            pytest.skip(meaning)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--require-gpu"):
        report.outcome = "failed"
    return report
