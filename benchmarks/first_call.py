"""Times the first call of each recipe in a new process: with empty caches, and then once more."""

import os
import subprocess
import sys
import tempfile
import time

RECIPES = ["imagenet_train", "simclr", "cameras"]


def first_call(name: str) -> None:
    """Prints the seconds that it takes to trace, compile and run, and the kernels compiled."""
    import jax
    import numpy as np

    import jaxgpu as jg
    from jaxgpu._core import native

    batch = (64, 3) if name == "cameras" else (256,)
    arguments = jax.random.key(0), jax.device_put(np.ones((*batch, 512, 512, 3), "uint8"))
    jax.block_until_ready(arguments)
    start = time.perf_counter()
    jax.block_until_ready(getattr(jg.recipes, name)(*arguments))
    print(f"{time.perf_counter() - start:.2f} s | {native.module.compile_count()}")


def main() -> None:
    print("| Recipe | Empty caches | Kernels compiled | Second process | Kernels compiled |")
    print("|---|--:|--:|--:|--:|")
    for name in RECIPES:
        with tempfile.TemporaryDirectory() as folder:
            # The driver and JAX have caches of their own.
            caches = {
                "JAXGPU_CACHE_DIR": folder,
                "CUDA_CACHE_DISABLE": "1",
                "JAX_ENABLE_COMPILATION_CACHE": "false",
            }
            command, environment = [sys.executable, __file__, name], os.environ | caches
            cells = [subprocess.check_output(command, env=environment, text=True) for _ in range(2)]
        print(f"| {name} | {' | '.join(map(str.strip, cells))} |", flush=True)


if __name__ == "__main__":
    first_call(sys.argv[1]) if sys.argv[1:] else main()
