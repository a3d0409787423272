"""Builds the C++ tests of the release queue, and runs them under each sanitizer."""

import platform
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.plain

ROOT = Path(__file__).parents[1]
CORE = [ROOT / f"ffi/exchange/{name}.cc" for name in ("fences", "markers", "release_queue")]
TESTS = ROOT / "tests/exchange_core/queue_test.cc"


@pytest.mark.parametrize("sanitizer", ["thread", "address,undefined"])
def test_queue_against_the_fake_driver(sanitizer, tmp_path):
    flags = [
        "-std=c++20",
        "-g1",
        "-pthread",
        f"-fsanitize={sanitizer}",
        "-fno-sanitize-recover=all",
    ]
    subprocess.run(
        ["c++", *flags, "-I", ROOT / "ffi", *CORE, TESTS, "-o", tmp_path / "test"], check=True
    )
    # Older sanitizers cannot cope with the address randomisation of newer kernels.
    launcher = ["setarch", "-R"] if platform.system() == "Linux" else []
    run = subprocess.run(
        [*launcher, tmp_path / "test"], capture_output=True, text=True, timeout=600
    )
    assert (run.returncode, run.stderr) == (0, ""), run.stdout + run.stderr
    assert run.stdout.count("ok ") == TESTS.read_text().count("  RUN(")
