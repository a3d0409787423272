"""Loads the compiled module and registers its CUDA handlers with XLA."""

import functools
import importlib
import importlib.util
import re
import warnings
from pathlib import Path
from types import ModuleType

import jax

# A source tree that was never built has no compiled module, and still works through plain JAX.
module: ModuleType | None = None
if importlib.util.find_spec("jaxgpu._native"):
    module = importlib.import_module("jaxgpu._native")


def _installed_ffi_version() -> tuple[int, ...]:
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
    return tuple(map(int, re.findall(r"^#define XLA_FFI_API_M..OR (\d+)", header, re.MULTILINE)))


def why_no_kernels(compiled: ModuleType | None) -> str | None:
    """Says why `compiled` offers no CUDA kernels, and the cure, or returns None if it does."""
    if compiled is None:
        return (
            "jaxgpu was imported from a source tree that holds no compiled module. Run Python "
            "from another folder or with -P, or install with `pip install -e .`."
        )
    if not compiled.handlers:
        return (
            "jaxgpu was built without a CUDA compiler. Reinstall it on Linux with "
            "`pip install --force-reinstall --no-deps .`, leaving build isolation on and "
            "JAXGPU_CUDA unset."
        )
    # XLA refuses a handler that is newer than itself, and then fails to start at all.
    built, installed = compiled.ffi_version, _installed_ffi_version()
    if built[0] != installed[0] or built > installed:
        return (
            f"jaxgpu was built for XLA FFI version {built}, but this jaxlib has {installed}. "
            "Reinstall jaxgpu, or install the jaxlib that it was built with."
        )
    return None


problem = why_no_kernels(module)


@functools.cache
def kernels_are_usable() -> bool:
    """Whether ops may be lowered to their handlers. If not, the first call warns of the cause."""
    if problem:
        warnings.warn(f"{problem} Until then, ops run as slower plain JAX.", stacklevel=2)
    return not problem


if module and not problem:
    for target, handler in module.handlers.items():
        jax.ffi.register_ffi_target(target, handler, platform="CUDA")
        jax.ffi.register_ffi_target_as_batch_partitionable(target)
