"""Runs the CUDA handlers and kernels on JAX's CPU devices, through the CUDA lowering.

It checks their logic and their sharding without a GPU. It says nothing of speed, of the compiled
device code, or of the instructions that the kernels use only on a GPU.
"""

import ctypes
import fcntl
import os
import subprocess
from pathlib import Path

import jax
from jax.interpreters import mlir

from jaxgpu._core import lowering, primitive

HERE = Path(__file__).parent
# The script `sanitize` beside this file loads AddressSanitizer.
ASAN = "yes" if "libasan" in os.environ.get("LD_PRELOAD", "") else ""
OUT = HERE.parents[1] / "build" / f"emulator-{jax.__version__}{ASAN and '-asan'}"


def install():
    OUT.mkdir(parents=True, exist_ok=True)
    with open(OUT / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        variables = [f"OUT={OUT}", f"XLA={jax.ffi.include_dir()}", f"ASAN={ASAN}"]
        tools = os.environ | {"LD_PRELOAD": ""}
        make = ["make", "-s", f"-j{os.cpu_count()}", *variables]
        subprocess.run(make, cwd=HERE, env=tools, check=True)
    library = ctypes.CDLL(str(OUT / "emulator.so"))
    library.find_handler.restype = ctypes.c_void_p
    targets = [target for kernel in primitive.primitives for target in kernel.targets]
    for target in ["jaxgpu_copy_view", *targets]:
        handler = jax.ffi.pycapsule(ctypes.c_void_p(library.find_handler(target.encode())))
        jax.ffi.register_ffi_target(target, handler, platform="cpu")
        jax.ffi.register_ffi_target_as_batch_partitionable(target)
    for each in primitive.primitives.values():
        mlir.register_lowering(each, lowering.to_handler, platform="cpu")
