"""DLPack's devices, and JAX's for them."""

import functools
from typing import Any

import jax

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
ON_GPU = (CUDA, CUDA_MANAGED)


def jax_gpu(ordinal: int) -> jax.Device:
    if ordinal not in gpus():
        raise ValueError(
            f"device must be a GPU that JAX uses; got CUDA device {ordinal}, and JAX has "
            f"{list(gpus()) or 'none. Install the cuda extra, or copy the tensor to the CPU'}"
        )
    return gpus()[ordinal]


@functools.cache
def gpus() -> dict[Any, jax.Device]:
    """Those that JAX uses here, by CUDA's ordinal."""
    try:
        return {device.local_hardware_id: device for device in jax.local_devices(backend="cuda")}
    except RuntimeError:
        return {}


@functools.cache
def jax_cpu() -> jax.Device | None:
    """None if `JAX_PLATFORMS` leaves the CPU out."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None
