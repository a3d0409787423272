"""Dependencies point one way, in Python and in C++."""

import ast
import graphlib
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Each part of the package, and the others that it may import.
OPS = {"_core", "transforms", "_ops"}
MAY_IMPORT = {
    "_core": set(),
    "transforms": {"_core"},
    "_ops": OPS,
    "compat": OPS,
    "_augment": OPS,
    "random": {"_augment"},
    "recipes": {*OPS, "_augment", "random"},
    "_exchange": {"_core"},
    "exchange": {"_exchange"},
}
# Each folder of ffi/, and what its files must not include.
MAY_NOT_INCLUDE = {
    "kernels": "handlers/|exchange/|xla/|nanobind/|Python",
    "handlers": r"exchange/|nanobind/|Python|.*\.cuh",
    # The plan of a strided copy is plain C++, and all that it shares with the kernels.
    "exchange": r"handlers/|xla/|cuda|kernels/(?!gather_plan\.h)",
}


def python_imports():
    """Each module of the package, as a tuple of names, with all those that it imports."""
    paths = {
        path.relative_to(ROOT).with_suffix("").parts: path for path in ROOT.glob("jaxgpu/**/*.py")
    }
    imports = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imports[module] |= {tuple(alias.name.split(".")) for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                source = tuple(node.module.split("."))
                named = {(*source, alias.name) for alias in node.names}
                imports[module] |= {name if name in paths else source for name in named}
    return imports


def includes(path):
    return re.findall(r'^#include ["<](.*)[">]', path.read_text(), re.MULTILINE)


def test_python_parts_import_only_those_below_them():
    for (_, part, *rest), imported in python_imports().items():
        if part not in ("__init__", "__main__"):
            own = {(*name, "__init__")[1] for name in imported if name[0] == "jaxgpu"}
            assert own <= {part, *MAY_IMPORT[part]}, (part, *rest)


def test_python_modules_have_no_cycle():
    imports = python_imports()
    assert set(graphlib.TopologicalSorter(imports).static_order()) >= imports.keys()


def test_only_jax_and_numpy_are_imported_from_outside():
    outside = {name[0] for names in python_imports().values() for name in names}
    assert outside - sys.stdlib_module_names == {"jax", "jaxgpu", "numpy"}


def test_cpp_folders_include_only_those_below_them():
    assert {path.name for path in ROOT.glob("ffi/*") if path.is_dir()} == MAY_NOT_INCLUDE.keys()
    for path in ROOT.glob("ffi/*/*"):
        banned = MAY_NOT_INCLUDE[path.parent.name]
        if "bindings" not in path.name:
            banned += "|nanobind/|exchange/bindings"
        assert not [name for name in includes(path) if re.match(banned, name)], path


def test_one_routine_launches_kernels():
    launching = [p.name for p in ROOT.glob("ffi/*/*") if re.search("<<<|cudaLaunch", p.read_text())]
    assert launching == ["launch.cuh"]
