"""DLPack's devices, and JAX's for them."""

import functools

import jax

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
ON_GPU = (CUDA, CUDA_MANAGED)


def jax_gpu(ordinal: int) -> jax.Device:
    if ordinal not in _gpus():
        raise ValueError(
            f"device must be a GPU that JAX uses; got CUDA device {ordinal}, and JAX has "
            f"{list(_gpus()) or 'none. Install the cuda extra, or copy the tensor to the CPU'}"
        )
    return _gpus()[ordinal]


@functools.cache
def _gpus() -> dict[int | None, jax.Device]:
    try:
        return {device.local_hardware_id: device for device in jax.local_devices(backend="cuda")}
    except RuntimeError:
        return {}


def jax_cpu() -> jax.Device:
    return jax.local_devices(backend="cpu")[0]
