"""`python -m jaxgpu`: prints what is installed, and checks each kernel against known values."""

import importlib.metadata
import platform
import sys

import jax
import numpy as np

import jaxgpu as jg
from jaxgpu._core import native


def _kernel_status() -> str:
    if native.problem():
        return f"not active. {native.problem()}"
    if native.driver_version is None:
        return "not active, as this machine has no NVIDIA driver. Ops run as plain JAX."
    if "cuda" not in jax.devices()[0].client.platform_version.lower():
        return "not active, as JAX sees no NVIDIA GPU. Install the `cuda12` or `cuda13` extra."
    return "active"


def _self_check() -> dict[str, bool]:
    image = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    quarter_turn = jg.transforms.rotation(degrees=90, center=(16, 16))
    checks: dict[str, tuple] = {
        "flip": (jg.flip(image, horizontal=True), image[:, ::-1]),
        "convert_color": (jg.convert_color(image, "rgb", "bgr"), image[..., ::-1]),
        "resize": (jg.resize(image.repeat(2, 0), (32, 32), method="area"), image),
        "gaussian_blur": (jg.gaussian_blur(np.full_like(image, 7), 2), np.full_like(image, 7)),
        "warp": (jg.warp(image, quarter_turn), np.rot90(image)),
    }
    return {name: np.array_equal(got, expected) for name, (got, expected) in checks.items()}


def main() -> int:
    installed = {dist.name: dist.version for dist in importlib.metadata.distributions()}
    print(f"python: {platform.python_version()}")
    for name in sorted(installed):
        if name in ("jaxgpu", "jax", "jaxlib") or name.startswith(("jax-cuda", "jax_cuda")):
            print(f"{name}: {installed[name]}")
    print("devices:", ", ".join(f"{device} ({device.device_kind})" for device in jax.devices()))
    if native.driver_version:
        print(f"driver: CUDA {native.dotted(native.driver_version)}")
    if native.compiler:
        print(f"NVRTC: {native.dotted(native.compiler.version)}")
        print(f"kernel cache: {native.cache_folder()}")
    print("CUDA kernels:", _kernel_status())
    results = _self_check()
    for name, passed in results.items():
        print(f"self-check of {name}: {'ok' if passed else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
