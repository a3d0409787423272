"""Loads the compiled module, registers its handlers with XLA, and gives it a CUDA compiler.

All that happens at import, because a module saved by `jax.export` calls the handlers with no other
code of jaxgpu running first. None of it initialises CUDA, so a process may still fork afterwards.
"""

import functools
import importlib
import importlib.util
import os
import warnings
from collections.abc import Callable
from typing import Any

import jax

from jaxgpu._core import jax_internals

# Older ones cannot limit a kernel's registers from its source.
_OLDEST_NVRTC = 12040
# Older cards give a block less than the 64 KiB of shared memory that the kernels count on.
_OLDEST_ARCHITECTURE = 70

# A source tree that was never built has no compiled module, and still works through plain JAX.
module: Any = None
if importlib.util.find_spec("jaxgpu._native"):
    module = importlib.import_module("jaxgpu._native")

# CUDA versions are numbers such as 12080 for 12.8. Both are None on a machine with no driver.
driver_version: int | None = None
compiler: Any = None


class _NoKernelsError(Exception):
    """Says why the kernels cannot run, and what to do about it."""


def dotted(cuda_version: int) -> str:
    return f"{cuda_version // 1000}.{cuda_version % 1000 // 10}"


def cache_folder() -> str:
    """Where compiled kernels are kept from one process to the next."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.abspath(os.environ.get("JAXGPU_CACHE_DIR") or os.path.join(caches, "jaxgpu"))


def load_compiler() -> Any:
    """NVRTC, from pip's or conda's package or from a CUDA toolkit."""
    # Importing it takes time that a machine with no GPU need not spend.
    from cuda.pathfinder import load_nvidia_dynamic_lib  # type: ignore[import-untyped]

    return module.Compiler(load_nvidia_dynamic_lib("nvrtc").abs_path)


def _register_handlers(handlers: dict[str, Any]) -> None:
    # XLA refuses a handler whose FFI version is too old or too new for it. Through `jax.ffi` it
    # does so only when the backend starts, and JAX then has no backend at all. So it is asked now.
    try:
        jax_internals.register_host_handler("jaxgpu_ffi_version_check", handlers["jaxgpu_flip"])
    except jax.errors.JaxRuntimeError as error:
        raise _NoKernelsError(
            f"JAX {jax.__version__} does not accept the FFI version that jaxgpu was built for "
            f"({error}) Upgrade jaxgpu, or install an earlier JAX."
        ) from None
    for target, handler in handlers.items():
        stages = {"initialize": handler, "execute": handler}
        jax.ffi.register_ffi_target(target, stages, platform="CUDA")
        jax.ffi.register_ffi_target_as_batch_partitionable(target)


def _set_up_compiler(driver: int) -> None:
    global compiler
    extra = "cuda12" if driver < 13000 else "cuda13"
    try:
        compiler = load_compiler()
    except RuntimeError:
        raise _NoKernelsError(
            "NVRTC, the library that compiles jaxgpu's kernels, was not found. It comes with "
            f'`pip install "jax[{extra}]"`.'
        ) from None
    module.set_up_kernel_cache(compiler, os.fsencode(cache_folder()))
    if compiler.version < _OLDEST_NVRTC:
        raise _NoKernelsError(
            f"NVRTC {dotted(compiler.version)} is older than the {dotted(_OLDEST_NVRTC)} that "
            "jaxgpu's kernels need. Run `pip install --upgrade nvidia-cuda-nvrtc-cu12`."
        )
    # A driver loads the machine code of any compiler up to the last of its own major version.
    if compiler.version // 1000 > driver // 1000:
        raise _NoKernelsError(
            f"The NVIDIA driver, for CUDA {dotted(driver)}, cannot load the kernels that NVRTC "
            f"{dotted(compiler.version)} makes. Upgrade the driver, or run "
            f'`pip uninstall nvidia-cuda-nvrtc` and `pip install "jax[{extra}]"`.'
        )


def _check_cards() -> None:
    for architecture in module.card_architectures():
        if architecture < _OLDEST_ARCHITECTURE:
            raise _NoKernelsError(
                f"A card is sm_{architecture}, and jaxgpu's kernels need sm_{_OLDEST_ARCHITECTURE} "
                "or later. If there are others, hide it with CUDA_VISIBLE_DEVICES."
            )
        if architecture not in compiler.architectures:
            is_new = architecture > min(compiler.architectures)
            raise _NoKernelsError(
                f"NVRTC {dotted(compiler.version)} cannot compile for a card of sm_{architecture}. "
                + ("Install a later NVRTC." if is_new else 'Install "jax[cuda12]" in its place.')
            )


def _set_up() -> None:
    global driver_version
    if module is None:
        raise _NoKernelsError(
            "jaxgpu was imported from a source tree that holds no compiled module. Run Python "
            "from another folder or with -P, or install with `pip install -e .`."
        )
    _register_handlers(module.handlers)
    driver_version = module.load_driver()
    if driver_version is not None:
        _set_up_compiler(driver_version)


def _problem_of(step: Callable[[], None]) -> str | None:
    try:
        step()
    except _NoKernelsError as error:
        return str(error)
    except RuntimeError as error:
        return f"The NVIDIA driver does not work: {error}. Check it with `nvidia-smi`."
    return None


_problem_at_import = _problem_of(_set_up)


@functools.cache
def problem() -> str | None:
    """Why a GPU could not run the kernels, and the cure, or None. This initialises CUDA.

    To have no driver is no problem: programs for CUDA are then meant for another machine.
    """
    return _problem_at_import or (_problem_of(_check_cards) if compiler else None)


@functools.cache
def kernels_are_usable() -> bool:
    """Whether ops may be lowered to their handlers. If not, the first call warns of the cause."""
    if problem():
        warnings.warn(f"{problem()} Until then, ops run as slower plain JAX.", stacklevel=2)
    return not problem()
