"""Hands JAX arrays to PyTorch and CuPy, as copies or as views."""

import importlib
from typing import Any

import jax

from jaxgpu._exchange import allocators, devices, exporting, streams
from jaxgpu._exchange.copy_argument import check_copy
from jaxgpu._exchange.queue import core
from jaxgpu._exchange.streams import Stream


def to_torch(x: jax.Array, *, copy: bool | None = None) -> Any:
    """Makes a `torch.Tensor` of the values of `x`, for use on PyTorch's current stream.

    The tensor may be written to, and `x` donated, at once. On a GPU the host does not wait.

    Args:
        x: An array on one device.
        copy: False gives a view, as `share` does. None and True give a copy.
    """
    check_copy(copy)
    torch = importlib.import_module("torch")
    kind, ordinal = exporting.device_of(x)
    if kind == devices.CPU:
        if copy is False:
            return torch.from_dlpack(exporting.lend_host_memory(x, None))
        return torch.from_dlpack(x.block_until_ready().__dlpack__()).clone()
    user = streams.torch_stream(ordinal)
    if copy is False:
        return torch.from_dlpack(exporting.lend_device_memory(x, ordinal, [user], [user], None)[1])
    if core.is_capturing(ordinal, user.handle):
        return torch.from_dlpack(_copy_in_graph(x, ordinal, user))

    def allocate(tensor: Any, stream: int) -> tuple[int, Any]:
        strides = [stride // x.dtype.itemsize for stride in tensor.strides]
        if not hasattr(torch, tensor.dtype):
            raise TypeError(f"x has dtype {x.dtype}, which PyTorch lacks. Cast it first.")
        dtype = getattr(torch, tensor.dtype)
        with streams.working_on(torch, stream, ordinal, user):
            result = torch.empty_strided(x.shape, strides, dtype=dtype, device=ordinal)
        return result.data_ptr(), result

    # The tensor is PyTorch's own, and follows its rules as if the current stream had made it.
    _, result = _copy_for(user, x, ordinal, allocate)
    streams.record_in_torch(result, user.handle, ordinal)
    return result


def to_cupy(x: jax.Array, *, copy: bool | None = None) -> Any:
    """Makes a `cupy.ndarray` of the values of `x`, for use on CuPy's current stream.

    The array may be written to, and `x` donated, at once. The host does not wait.

    Args:
        x: An array on one GPU.
        copy: False gives a view, as `share` does. None and True give a copy.
    """
    check_copy(copy)
    kind, ordinal = exporting.device_of(x)
    if kind == devices.CPU:
        raise ValueError("x is on the CPU, which CuPy cannot use. Move it with jax.device_put.")
    cupy = importlib.import_module("cupy")
    user = streams.cupy_stream(ordinal)

    def allocate(tensor: Any, stream: int) -> tuple[int, Any]:
        with streams.working_on(cupy, stream, ordinal, user):
            return allocators.from_cupy(tensor, stream)

    if copy is False:
        capsule = exporting.lend_device_memory(x, ordinal, [user], [user], None)[1]
    elif core.is_capturing(ordinal, user.handle):
        capsule = _copy_in_graph(x, ordinal, user)
    else:
        # CuPy has no `record_stream`, so a lease keeps the block from the pool.
        capsule = _copy_for(user, x, ordinal, allocate)[0].lend([user.handle], user)
    return cupy.from_dlpack(capsule)


def _copy_for(
    user: Stream, x: Any, ordinal: int, allocate: allocators.Allocator
) -> tuple[Any, Any]:
    """Returns a copy of `x` that `user` waits for, and the owner of its memory.

    A third stream makes the copy, and waits for nothing but `x`. On XLA's stream the copy would
    come after JAX's backlog. On the user's, JAX could not reuse `x` until after the user's backlog.
    """
    exporting.raise_if_failed(x)
    core.make_room()
    compute = streams.compute_stream(devices.jax_gpu(ordinal))
    # An array that is ready must not queue behind one that is not.
    copier = core.private_stream(ordinal, "ready" if x.is_ready() else "pending")
    source = core.Tensor.from_jax(x, copier)
    try:
        address, block = allocate(source, copier)
        copy = source.copy_to(address, block, copier)
        # XLA orders every reuse of a buffer behind this stream, so `x` needs no lease.
        core.order(ordinal, copier, compute)
    finally:
        source.close()
    core.order(ordinal, copier, user.handle)
    return copy, block


def _copy_in_graph(x: jax.Array, ordinal: int, user: Stream) -> Any:
    """Returns the capsule of a tensor that every replay fills with what `x` holds now."""
    with streams.relaxed_capture_mode():
        exporting.require_ready(x)
        copier = core.private_stream(ordinal, "ready")
        source = core.Tensor.from_jax(x, copier)
        try:
            # A library's pool would give these to the graph, or to others while the graph lives.
            frozen = source.copy_to(*allocators.from_driver(source, copier), copier)
            address, block = allocators.from_driver(source, copier)
            core.synchronize(ordinal, copier)
        finally:
            source.close()
        core.keep_alive((frozen, block, user), ordinal, user.handle)
        return frozen.copy_to(address, block, user.handle).lend([user.handle], user)
