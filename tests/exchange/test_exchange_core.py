"""Builds the C++ tests of the release queue and of pinning, and runs them under each sanitizer."""

import platform
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.mock

ROOT = Path(__file__).parents[2]
CORE = [ROOT / f"ffi/exchange/{name}.cc" for name in ("fences", "markers", "pins", "release_queue")]


@pytest.mark.parametrize("sanitizer", ["thread", "address,undefined"])
@pytest.mark.parametrize("name", ["queue", "pins"])
def test_against_the_fake_driver(name, sanitizer, tmp_path):
    tests = ROOT / f"tests/exchange/core/{name}_test.cc"
    flags = [
        "-std=c++20",
        "-g1",
        "-pthread",
        f"-fsanitize={sanitizer}",
        "-fno-sanitize-recover=all",
    ]
    # As one translation unit, the standard headers are compiled once and not five times.
    core = [word for source in CORE for word in ("-include", source)]
    subprocess.run(
        ["c++", *flags, "-I", ROOT / "ffi", *core, tests, "-o", tmp_path / "test"], check=True
    )
    # Older sanitizers cannot cope with the address randomisation of newer kernels.
    launcher = ["setarch", "-R"] if platform.system() == "Linux" else []
    run = subprocess.run(
        [*launcher, tmp_path / "test"], capture_output=True, text=True, timeout=600
    )
    assert (run.returncode, run.stderr) == (0, ""), run.stdout + run.stderr
    assert run.stdout.count("ok ") == tests.read_text().count("  RUN(")
