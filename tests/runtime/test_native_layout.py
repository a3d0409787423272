"""The C++ folders depend on each other one way, and every op family has the same files."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.plain

FFI = Path(__file__).parents[2] / "ffi"
FILES = [path for path in FFI.rglob("*.*") if path.parent != FFI]
# What the files of each folder may include, beside the standard library.
MAY_INCLUDE = {
    "device": "device/",
    "runtime": r"runtime/|device/\w+\.h$|xla/",
    "ops": "ops/|device/|runtime/",
    "files": r"files/|nanobind/|sys/|device/\w+\.h$|ops/jpeg/\w+\.h$",
    "exchange": r"exchange/|nanobind/|runtime/(cuda_api|launch)\.h|ops/copy_view/params\.h",
}
# These hold what several families share, and have no handler of their own.
SHARED_BY_OPS = {"direct", "gradient", "separable"}


def includes(path):
    return re.findall(r'^#include ["<](\w+/.*)[">]', path.read_text(), re.MULTILINE)


def test_folders_include_only_those_below_them():
    for path in FILES:
        for name in includes(path):
            assert re.match(MAY_INCLUDE[path.relative_to(FFI).parts[0]], name), path
            assert "bindings" in path.name or not re.match(r"nanobind/|\w+/bindings", name), path


def test_host_code_and_device_code_meet_only_in_plain_headers():
    for path in FILES:
        banned = "runtime/" if path.suffix in (".cu", ".cuh") else r".*\.cuh?$"
        assert not [name for name in includes(path) if re.match(banned, name)], path


def test_one_routine_launches_kernels():
    assert [path.name for path in FILES if "cuLaunchKernel" in path.read_text()] == ["launch.cc"]


def test_each_kernel_has_a_file_of_its_name_and_its_family_launches_it():
    for path in FFI.glob("ops/*/*.cu"):
        assert path.read_text().count("__global__") == 1, path
        signature = rf"__global__[^{{]*void\s+(__launch_bounds__\([^{{]*\)\s+)?{path.stem}\("
        assert re.search(signature, path.read_text()), path
        shared = {"direct": "../resize/dispatch.cc", "gradient": "passes.h"}
        launcher = path.parent / shared.get(path.parent.name, "dispatch.cc")
        assert f'"{path.stem}"' in launcher.read_text(), path


def test_every_family_has_params_a_handler_and_a_table():
    families = [path for path in FFI.glob("ops/*/") if path.name not in SHARED_BY_OPS]
    assert len(families) >= 9
    for family in families:
        assert {"params.h", "handler.cc", "dispatch.cc"} <= {path.name for path in family.iterdir()}
