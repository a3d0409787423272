"""Reads the CUDA Array Interface, versions 2 and 3."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxgpu._exchange import streams
from jaxgpu._exchange.devices import CUDA, CUDA_HOST
from jaxgpu._exchange.queue import core


def _fault(field: str, rule: str, value: Any) -> ValueError:
    return ValueError(f"__cuda_array_interface__: {field} must be {rule}; got {value!r:.100}")


def _integers(field: str, values: Any) -> list[int]:
    try:
        integers = [operator.index(value) for value in values]
    except TypeError:
        raise _fault(field, "a tuple of ints", values) from None
    if not isinstance(values, tuple | list) or any(abs(value) >= 2**63 for value in integers):
        raise _fault(field, "a tuple of 64-bit ints", values)
    return integers


def _dtype(typestr: Any) -> np.dtype:
    try:
        dtype = np.dtype(typestr) if isinstance(typestr, str) else None
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None or dtype.kind not in "biufc" or not dtype.isnative or dtype.char in "gG":
        raise _fault("typestr", "a bool or number dtype in native byte order", typestr)
    return dtype


def read_interface(interface: Any, owner: Any) -> tuple[Any, int | None]:
    """The tensor that `interface` describes, holding `owner`, and the stream to wait for."""
    if not isinstance(interface, Mapping):
        raise _fault("it", "a dict", interface)
    if type(version := interface.get("version")) is not int or version not in (2, 3):
        raise _fault("version", "2 or 3", version)
    if interface.get("mask") is not None:
        raise _fault("mask", "None, as JAX has no masked arrays", interface["mask"])
    data = interface.get("data")
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise _fault("data", "a pair of an address and a read-only flag", data)
    (address,) = _integers("data", [0 if data[0] is None else data[0]])
    if address < 0:
        raise _fault("data", "an address", data)
    stream, strides = interface.get("stream"), interface.get("strides")
    if stream is not None:
        stream = streams.protocol_handle("__cuda_array_interface__: stream", stream)

    tensor = core.Tensor(
        address,
        (CUDA, 0),
        _dtype(interface.get("typestr")).name,
        _integers("shape", interface.get("shape")),
        None if strides is None else _integers("strides", strides),
        owner,
    )
    if not tensor.is_empty:
        try:
            device = core.locate(address)
        except RuntimeError as error:
            tensor.close()
            raise _fault("data", f"CUDA memory ({error})", data) from None
        tensor.device = (CUDA_HOST, 0) if device is None else (CUDA, device)
    return tensor, stream
