"""Takes a tensor from its producer, by whichever protocol can be relied on."""

import datetime
from typing import Any

import numpy as np

from jaxgpu._exchange import devices, streams
from jaxgpu._exchange.array_interface import read_interface
from jaxgpu._exchange.queue import core

_Capsule = type(datetime.datetime_CAPI)
_CV_CUDA = ("cvcuda", "nvcv")


def speaks_dlpack(obj: Any) -> bool:
    """Whether `obj` has `__dlpack__`, and one that can be relied on."""
    library = type(obj).__module__.partition(".")[0]
    if library == "cupy":
        # CuPy turns a negative stride into a huge positive one.
        return min(getattr(obj, "strides", ()), default=0) >= 0 and hasattr(obj, "__dlpack__")
    # CV-CUDA names its stream only in the interface. NumPy refuses bfloat16 and odd strides.
    return (
        library not in _CV_CUDA and not isinstance(obj, np.ndarray) and hasattr(obj, "__dlpack__")
    )


def take_dlpack(obj: Any, copy: bool | None, stream: int | None) -> Any:
    # PyTorch may keep a sign as a flag beside the memory. DLPack would silently lose a negation.
    if hasattr(obj, "resolve_neg") and (obj.is_neg() or obj.is_conj()):
        allow_copy(copy, "PyTorch has yet to negate or conjugate its values")
        obj = obj.resolve_neg().resolve_conj()
    if stream and type(obj).__module__ == "torch":
        # PyTorch takes twice as long to make a stream wait.
        tensor = core.Tensor.from_capsule(obj.__dlpack__(stream=-1))
        return after(tensor, streams.torch_stream(tensor.device[1]).handle, stream)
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


def take_otherwise(obj: Any, copy: bool | None) -> tuple[Any, int | None]:
    """The tensor, and the stream that the consumer has to wait for."""
    if isinstance(obj, np.ndarray | np.generic):
        return _take_numpy(obj, copy), None
    if isinstance(obj, _Capsule):
        # A bare capsule names no stream, which in DLPack means the legacy one.
        tensor = core.Tensor.from_capsule(obj)
        return tensor, streams.LEGACY if tensor.device[0] in devices.ON_GPU else None
    is_cv_cuda = type(obj).__module__.startswith(_CV_CUDA) and hasattr(obj, "cuda")
    buffer = obj.cuda() if is_cv_cuda else obj
    if (interface := getattr(buffer, "__cuda_array_interface__", None)) is not None:
        return read_interface(interface, (obj, buffer))
    raise TypeError(
        "obj must have __dlpack__ or __cuda_array_interface__, or be a DLPack capsule; got "
        f"{type(obj).__name__}. Use jax.numpy.asarray for lists and numbers."
    )


def _take_numpy(array: Any, copy: bool | None) -> Any:
    if isinstance(array, np.ma.MaskedArray):
        raise ValueError("obj has a mask, and JAX has no masked arrays; call its `filled` first")
    if not isinstance(array, np.ndarray) or not array.dtype.isnative:
        allow_copy(copy, "it is a scalar, or not in native byte order")
        array = np.array(array, array.dtype.newbyteorder("="))
    layout = array.dtype.name, array.shape, array.strides
    return core.Tensor(array.ctypes.data, (devices.CPU, 0), *layout, array)


def capture_error() -> RuntimeError:
    return RuntimeError(
        "A tensor cannot be imported while its stream is being captured into a CUDA graph, as "
        "its values do not exist yet. Import it after the graph has been replayed."
    )


def after(tensor: Any, producer: int | None, consumer: int) -> Any:
    if producer and not core.order(tensor.device[1], producer, consumer):
        raise capture_error()
    return tensor


def allow_copy(copy: bool | None, reason: str) -> None:
    if copy is False:
        raise ValueError(f"copy=False, but this tensor needs a copy: {reason}")
