"""Brings other libraries' tensors into JAX."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._core import native
from jaxgpu._exchange import devices, protocols, streams
from jaxgpu._exchange.queue import core

# What XLA needs of a buffer's address.
_GPU_ALIGNMENT, _CPU_ALIGNMENT = 16, 64


def asarray(obj: Any, *, copy: bool | None = None) -> jax.Array:
    """Makes a JAX array of another library's tensor, sharing its memory if it can.

    JAX's work waits for the producer's without blocking the host, and shared memory stays valid
    until JAX has finished with it. Device memory stays on its device. Host memory becomes an
    uncommitted CPU array.

    Args:
        obj: Anything with `__dlpack__` or `__cuda_array_interface__`, or a DLPack capsule.
        copy: None shares when it can and copies when it must. False shares or raises `ValueError`.
            True never shares, and returns once the source may be overwritten.
    """
    if copy is not None and not isinstance(copy, bool):
        raise TypeError(f"copy must be None, True or False; got {copy!r}")
    if isinstance(obj, jax.Array):
        return jnp.copy(obj) if copy else obj
    # The result is a constant, also while a function is being traced.
    with jax.core.eval_context():
        if protocols.speaks_dlpack(obj):
            kind, ordinal = obj.__dlpack_device__()
            if kind in devices.ON_GPU:
                take = functools.partial(protocols.take_dlpack, obj, copy)
                return _from_device(ordinal, take, copy)
            tensor, producer = protocols.take_dlpack(obj, copy, None), None
        else:
            tensor, producer = protocols.take_otherwise(obj, copy)
        try:
            kind, ordinal = tensor.device
            if kind in devices.ON_GPU:
                return _from_device(
                    ordinal, functools.partial(protocols.after, tensor, producer), copy
                )
            # A CPU array has no way to wait for an event.
            if producer:
                core.synchronize(ordinal, producer)
            return _from_host(tensor, copy)
        finally:
            tensor.close()


_dtype_named = functools.cache(jnp.dtype)


def _dtypes(tensor: Any, copy: bool | None) -> tuple[np.dtype, np.dtype]:
    """The tensor's dtype, and the array's."""
    dtype = _dtype_named(tensor.dtype)
    narrowed = jax.dtypes.canonicalize_dtype(dtype)
    if narrowed != dtype:
        protocols.allow_copy(copy, f"it is {dtype}, and jax_enable_x64 is off")
    return dtype, narrowed


def _fits_xla(tensor: Any, layout_fits: bool, alignment: int, copy: bool | None) -> bool:
    if not layout_fits:
        protocols.allow_copy(
            copy, f"its shape {tensor.shape} has strides of {tensor.strides} bytes"
        )
    if tensor.address % alignment:
        protocols.allow_copy(copy, f"its address is not a multiple of {alignment}")
    return layout_fits and tensor.address % alignment == 0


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


def _from_host(tensor: Any, copy: bool | None) -> jax.Array:
    dtype, narrowed = _dtypes(tensor, copy)
    if tensor.is_empty:
        values = np.empty(tensor.shape, narrowed)
    else:
        memory = _HostBytes(tensor, dtype.itemsize)
        values = np.asarray(memory).view(dtype)
        fits = _fits_xla(tensor, tensor.is_row_major, _CPU_ALIGNMENT, copy)
        if fits and not copy and narrowed == dtype:
            core.wait_for_room()
            memory.capsule = tensor.lend([], None)
        else:
            values = np.array(values, narrowed, order="C")
    # Unlike `from_dlpack`, this leaves the array uncommitted.
    with jax.default_device(devices.jax_cpu()):
        return jax.device_put(values, may_alias=True)


class _IsEmpty(Exception):
    """Leaves `from_dlpack`, as an empty tensor has no memory to show it."""


class _DeviceImport:
    """Stands in for the producer in `from_dlpack`, which alone knows the stream to wait on.

    A view that XLA cannot take is handed over as one byte, an anchor that holds the lease and
    the wait, and `copy_view` then finds the rest from there.
    """

    def __init__(
        self, device: jax.Device, ordinal: int, take: Callable[[int], Any], copy: bool | None
    ) -> None:
        self._device, self._take, self._copy = (devices.CUDA, ordinal), take, copy
        self._users = [streams.compute_stream(device)]
        self.plan: tuple[int, bytes] | None = None

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(self, *, stream: int, **_: Any) -> Any:
        tensor = self._take(stream)
        try:
            if tensor.device != self._device and tensor.device[0] != devices.CUDA_MANAGED:
                raise ValueError(
                    f"device is {tensor.device} in the capsule, but {self._device} outside"
                )
            tensor.device = self._device
            self.shape, (self.dtype, self.narrowed) = tensor.shape, _dtypes(tensor, self._copy)
            if tensor.is_empty:
                raise _IsEmpty
            if not _fits_xla(tensor, tensor.is_compact, _GPU_ALIGNMENT, self._copy):
                self.plan = tensor.become_anchor()
            return tensor.lend(self._users, None)
        finally:
            tensor.close()


def _from_device(ordinal: int, take: Callable[[int], Any], copy: bool | None) -> jax.Array:
    """`take` makes the stream that it is given wait for the producer, and returns the tensor."""
    device = devices.jax_gpu(ordinal)
    if streams.caller_is_capturing(ordinal):
        raise protocols.capture_error()
    core.wait_for_room()
    source = _DeviceImport(device, ordinal, take, copy)
    try:
        result = jax.dlpack.from_dlpack(source)
    except _IsEmpty:
        return jax.device_put(np.empty(source.shape, source.narrowed), device)
    if source.plan:
        if native.problem():
            raise RuntimeError(f"A strided or misaligned view needs a kernel. {native.problem()}")
        with jax.enable_x64():
            result = copy_view(result, *source.plan, source.shape, source.dtype).astype(
                source.narrowed
            )
    elif copy:
        result = jnp.copy(result)
    # DLPack cannot make the producer's stream wait for the copy, so the host does.
    return result.block_until_ready() if copy else result


def copy_view(
    anchor: jax.Array, unit_bytes: int, plan: bytes, shape: tuple[int, ...], dtype: np.dtype
) -> jax.Array:
    """Copies a view of any layout by a kernel, in the order of XLA's other work."""
    return _gather(
        anchor, np.frombuffer(plan, "uint8"), jax.ShapeDtypeStruct(shape, dtype), unit_bytes
    )


@functools.partial(jax.jit, static_argnums=(2, 3))
def _gather(anchor: jax.Array, plan: jax.Array, result: Any, unit_bytes: int) -> Any:
    return jax.ffi.ffi_call("jaxgpu_copy_view", result)(
        anchor, plan, unit_bytes=np.int32(unit_bytes)
    )
