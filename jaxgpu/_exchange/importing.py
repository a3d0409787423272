"""Brings other libraries' tensors into JAX."""

import functools
import weakref
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._core import native
from jaxgpu._core.arguments import check_fits_without_x64
from jaxgpu._exchange import devices, producers, settings, streams
from jaxgpu._exchange.copy_argument import allow_copy, check_copy
from jaxgpu._exchange.producers import Source
from jaxgpu._exchange.queue import core

# What XLA needs of a buffer's address.
_GPU_ALIGNMENT, _CPU_ALIGNMENT = 16, 64


def asarray(obj: Any, *, copy: bool | None = None) -> jax.Array:
    """Makes a JAX array of the values that another library's tensor holds at this call.

    No later write, reuse or donation on either side reaches the other. Device memory is copied on
    the producer's stream and stays on its device, and the host does not wait. Host memory becomes
    an uncommitted CPU array.

    With `jax_enable_x64` off, a 64-bit integer that does not fit raises `ValueError`. On a GPU, the
    host waits for the values of a 64-bit integer tensor to check them.

    Args:
        obj: Anything with `__dlpack__` or `__cuda_array_interface__`, or a DLPack capsule.
        copy: False shares the memory, which then must not be written to, or raises `ValueError`.
            True also waits for the copy, so that any stream may then overwrite the source.
    """
    check_copy(copy)
    if isinstance(obj, jax.Array):
        return jnp.copy(obj) if copy else obj
    source = producers.take(obj, copy)
    try:
        if source.tensor.device[0] in devices.ON_GPU:
            return _from_device(source, copy)
        return _from_host(source, copy)
    finally:
        source.tensor.close()


_dtype_named = functools.cache(jnp.dtype)


def _dtypes(tensor: Any, copy: bool | None) -> tuple[np.dtype, np.dtype]:
    """The tensor's dtype, and the array's."""
    dtype = _dtype_named(tensor.dtype)
    narrowed = jax.dtypes.canonicalize_dtype(dtype)
    if narrowed != dtype:
        allow_copy(copy, f"it is {dtype}, and jax_enable_x64 is off")
    return dtype, narrowed


def _check_shareable(tensor: Any, layout_fits: bool, alignment: int) -> None:
    if not layout_fits:
        allow_copy(False, f"its shape {tensor.shape} has strides of {tensor.strides} bytes")
    if tensor.address % alignment:
        allow_copy(False, f"its address is not a multiple of {alignment}")


class _HostBytes:
    """Shows a tensor's memory to NumPy, which keeps this object as the array's base."""

    def __init__(self, tensor: Any, item_bytes: int) -> None:
        self.capsule = None
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.address, True),
            "typestr": f"|V{item_bytes}",
            "shape": tensor.shape,
            "strides": tensor.strides,
        }


def _from_host(source: Source, copy: bool | None) -> jax.Array:
    tensor, cpu = source.tensor, devices.jax_cpu()
    dtype, narrowed = _dtypes(tensor, copy)
    if tensor.is_empty:
        values = np.empty(tensor.shape, narrowed)
    else:
        # A GPU may still be filling pinned memory, and a CPU array cannot wait for an event.
        if core.is_mapped(tensor.address):
            streams.wait_for_likely_writers(source.stream)
        memory = _HostBytes(tensor, dtype.itemsize)
        values = np.asarray(memory).view(dtype)
        if copy is False:
            if cpu is None:
                allow_copy(copy, "it is in host memory, and JAX_PLATFORMS leaves out the CPU")
            _check_shareable(tensor, tensor.is_row_major, _CPU_ALIGNMENT)
            core.make_room()
            memory.capsule = tensor.lend([], None)
        else:
            check_fits_without_x64("obj", values)
            values = _aligned_copy(values, narrowed)
    # Unlike `from_dlpack`, this leaves the array uncommitted.
    with settings.neutral(), jax.default_device(cpu or jax.default_device.value):
        return jax.device_put(values, may_alias=True)


def _aligned_copy(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """XLA takes this over, where it would copy any other array once more."""
    size = values.size * dtype.itemsize
    memory = np.empty(size + _CPU_ALIGNMENT, "uint8")
    copy = memory[-memory.ctypes.data % _CPU_ALIGNMENT :][:size].view(dtype).reshape(values.shape)
    np.copyto(copy, values, "unsafe")
    return copy


def _from_device(source: Source, copy: bool | None) -> jax.Array:
    tensor, ordinal = source.tensor, source.tensor.device[1]
    device = devices.jax_gpu(ordinal)
    streams.refuse_import_in_capture(ordinal, source.stream)
    dtype, narrowed = _dtypes(tensor, copy)
    if tensor.is_empty:
        with settings.neutral():
            return jax.device_put(np.empty(tensor.shape, narrowed), device)

    core.make_room()
    if copy is False:
        _check_shareable(tensor, tensor.is_compact, _GPU_ALIGNMENT)
        array = _adopt(tensor, source.stream, device)
        _forbid_donation(array, ordinal)
    elif narrowed == dtype:
        array = _adopt(_copy_for_jax(source, copy), source.stream, device)
    else:
        with settings.neutral(), jax.enable_x64():
            wide = _adopt(_copy_for_jax(source, copy), source.stream, device)
            array, extremes = wide.astype(narrowed), None
            if dtype.kind in "iu":
                # The producer's own reduction does not wait for JAX's backlog.
                extremes = source.extremes() if source.extremes else np.asarray(_extremes(wide))
        check_fits_without_x64("obj", extremes)
    core.catch_up()
    return array


def _copy_for_jax(source: Source, copy: bool | None) -> Any:
    """Copies on the producer's stream. On XLA's, the copy would come after JAX's whole backlog."""
    tensor, stream = source.tensor, source.stream
    if not tensor.is_compact and native.problem():
        raise RuntimeError(f"A strided view needs a kernel. {native.problem()}")
    address, block = source.allocate(tensor, stream.handle)
    copied = tensor.copy_to(address, block, stream.handle)
    # Dropping this loan at once holds both tensors until the copy has run.
    tensor.lend([stream.handle], (stream, block))
    if copy or not source.is_own_stream:
        core.synchronize(tensor.device[1], stream.handle)
    return copied


class _Offer:
    """Stands in for the producer in `from_dlpack`, which alone knows the stream that must wait."""

    def __init__(self, tensor: Any, producer: streams.Stream, device: jax.Device) -> None:
        self._tensor, self._producer = tensor, producer
        self._users = [streams.compute_stream(device)]

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.device

    def __dlpack__(self, *, stream: int, **_: Any) -> Any:
        if not core.order(self._tensor.device[1], self._producer.handle, stream):
            raise streams.capture_error()
        return self._tensor.lend(self._users, None)


def _adopt(tensor: Any, producer: streams.Stream, device: jax.Device) -> jax.Array:
    """Lends `tensor` to JAX, whose work on it waits for the work on `producer` so far."""
    # The result is a constant, also while a function is being traced.
    with jax.core.eval_context():
        return jax.dlpack.from_dlpack(_Offer(tensor, producer, device))


def _forbid_donation(array: jax.Array, ordinal: int) -> None:
    """XLA refuses to donate a buffer while it is exported. The export holds only a shard."""
    export = core.Tensor.from_jax(array, core.private_stream(ordinal, "unused"))
    weakref.finalize(array, export.close).atexit = False


@jax.jit
def _extremes(wide: jax.Array) -> jax.Array:
    return jnp.stack([wide.min(), wide.max()])
