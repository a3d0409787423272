"""Takes a tensor from its producer, by whichever protocol can be relied on."""

import datetime
import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxgpu._exchange import allocators, devices, streams
from jaxgpu._exchange.array_interface import read_interface
from jaxgpu._exchange.copy_argument import allow_copy
from jaxgpu._exchange.queue import core
from jaxgpu._exchange.streams import LEGACY, Stream

_Capsule = type(datetime.datetime_CAPI)
_CV_CUDA = ("cvcuda", "nvcv")


class Source(NamedTuple):
    tensor: Any
    # Work that is queued here comes after the producer's work so far.
    stream: Stream = Stream(LEGACY)
    allocate: allocators.Allocator = allocators.from_driver
    # Whether `stream` is the producer's own, so that its later work comes after ours too.
    is_own_stream: bool = True
    # Waits for the least and the greatest value, if the producer can find them on its stream.
    extremes: Callable[[], np.ndarray] | None = None


def take(obj: Any, copy: bool | None) -> Source:
    if isinstance(obj, np.ndarray | np.generic):
        # NumPy's DLPack refuses bfloat16 and odd strides.
        return Source(take_numpy(obj, copy))
    if isinstance(obj, getattr(sys.modules.get("torch"), "Tensor", ())):
        return _take_torch(obj, copy)
    if isinstance(obj, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return _take_cupy(obj)
    if isinstance(obj, _Capsule):
        # A bare capsule names no stream, which in DLPack means the legacy one.
        return Source(_located(core.Tensor.from_capsule(obj)))

    library = type(obj).__module__.partition(".")[0]
    # These name their stream only in the interface, or work on the default one.
    has_dlpack = hasattr(obj, "__dlpack__") and library not in ("numba", *_CV_CUDA)
    if has_dlpack and obj.__dlpack_device__()[0] not in devices.ON_GPU:
        return Source(_take_dlpack(obj, copy, None))
    buffer = obj.cuda() if library in _CV_CUDA and hasattr(obj, "cuda") else obj
    interface = getattr(buffer, "__cuda_array_interface__", None)
    if has_dlpack and not (isinstance(interface, dict) and interface.get("stream")):
        return _take_from_unknown_stream(obj, copy)
    if interface is None:
        raise TypeError(
            "obj must have __dlpack__ or __cuda_array_interface__, or be a DLPack capsule; got "
            f"{type(obj).__name__}. Use jax.numpy.asarray for lists and numbers."
        )
    tensor, handle = read_interface(interface, (obj, buffer))
    # By the specification no stream means no wait, but Numba says so of work on the default stream.
    return Source(tensor, Stream(handle or LEGACY))


def take_numpy(array: Any, copy: bool | None) -> Any:
    if isinstance(array, np.ma.MaskedArray):
        raise ValueError("obj has a mask, and JAX has no masked arrays; call its `filled` first")
    if not isinstance(array, np.ndarray) or not array.dtype.isnative:
        allow_copy(copy, "it is a scalar, or not in native byte order")
        array = np.array(array, array.dtype.newbyteorder("="))
    layout = array.dtype.name, array.shape, array.strides
    return core.Tensor(array.ctypes.data, (devices.CPU, 0), *layout, array)


def _take_torch(obj: Any, copy: bool | None) -> Source:
    # PyTorch may keep a sign as a flag beside the memory. DLPack would silently lose a negation.
    if obj.is_neg() or obj.is_conj():
        allow_copy(copy, "PyTorch has yet to negate or conjugate its values")
        obj = obj.resolve_neg().resolve_conj()
    if not obj.is_cuda:
        return Source(_take_dlpack(obj, copy, None))
    ordinal = obj.get_device()
    # PyTorch exports only from its current device, and takes twice as long to make a stream wait.
    with sys.modules["torch"].cuda.device(ordinal):
        tensor = core.Tensor.from_capsule(obj.__dlpack__(stream=-1))
    # PyTorch cannot reduce uint64.
    extremes = functools.partial(_torch_extremes, obj) if tensor.dtype == "int64" else None
    return Source(tensor, streams.torch_stream(ordinal), allocators.from_torch, extremes=extremes)


def _torch_extremes(obj: Any) -> np.ndarray:
    return sys.modules["torch"].stack(obj.aminmax()).cpu().numpy()


def _take_cupy(obj: Any) -> Source:
    # CuPy's DLPack mangles strides that are negative, or no multiple of the item size.
    ordinal, layout = obj.device.id, (obj.dtype.name, obj.shape, obj.strides)
    tensor = core.Tensor(obj.data.ptr, (devices.CUDA, ordinal), *layout, obj)
    extremes = functools.partial(_cupy_extremes, obj)
    return Source(tensor, streams.cupy_stream(ordinal), allocators.from_cupy, extremes=extremes)


def _cupy_extremes(obj: Any) -> np.ndarray:
    with obj.device:
        return np.stack([obj.min().get(), obj.max().get()])


def _take_from_unknown_stream(obj: Any, copy: bool | None) -> Source:
    """DLPack makes a stream of ours wait for the producer's, and never tells which that is."""
    ordinal = obj.__dlpack_device__()[1]
    devices.jax_gpu(ordinal)
    streams.refuse_import_in_capture(ordinal)
    handle = core.private_stream(ordinal, "import")
    tensor = _located(_take_dlpack(obj, copy, handle))
    kind, found = tensor.device
    if kind not in devices.ON_GPU or found != ordinal:
        core.synchronize(ordinal, handle)
        handle = core.private_stream(found, "import")
    return Source(tensor, Stream(handle), is_own_stream=False)


def _take_dlpack(obj: Any, copy: bool | None, stream: int | None) -> Any:
    # Unless it is told not to, a producer may hand over a copy.
    demand = {"copy": False} if copy is False else {}
    try:
        capsule = obj.__dlpack__(stream=stream, max_version=(1, 1), **demand)
    except TypeError:
        capsule = obj.__dlpack__(stream=stream)
    except BufferError as error:
        allow_copy(copy, f"its producer says: {error}")
        raise
    return core.Tensor.from_capsule(capsule)


def _located(tensor: Any) -> Any:
    """DLPack may name device 0 for managed memory, wherever that lies."""
    if tensor.device[0] == devices.CUDA_MANAGED:
        found = None if tensor.is_empty else core.locate(tensor.address)
        tensor.device = devices.CUDA, tensor.device[1] if found is None else found
    return tensor
