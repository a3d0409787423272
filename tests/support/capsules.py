"""DLPack capsules built and read by hand, from the specification's struct definitions."""

import ctypes as c

import numpy as np

Deleter = c.CFUNCTYPE(None, c.c_void_p)
_int64s = c.POINTER(c.c_int64)


class Tensor(c.Structure):
    _fields_ = [
        ("data", c.c_void_p),
        ("device_type", c.c_int32),
        ("device_id", c.c_int32),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", _int64s),
        ("strides", _int64s),
        ("byte_offset", c.c_uint64),
    ]


class Legacy(c.Structure):
    NAME = b"dltensor"
    _fields_ = [("tensor", Tensor), ("context", c.c_void_p), ("deleter", Deleter)]


class Versioned(c.Structure):
    NAME = b"dltensor_versioned"
    _fields_ = [
        ("major", c.c_uint32),
        ("minor", c.c_uint32),
        ("context", c.c_void_p),
        ("deleter", Deleter),
        ("flags", c.c_uint64),
        ("tensor", Tensor),
    ]


_new = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(("PyCapsule_New", c.pythonapi))
_open = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))


def aligned(values, offset=0):
    """A copy of `values` that begins `offset` bytes past a multiple of 64."""
    values = np.asarray(values)
    raw = np.empty(values.nbytes + 128, "uint8")
    start = -raw.ctypes.data % 64 + offset
    copy = raw[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def read(capsule, kind):
    return kind.from_address(_open(capsule, kind.NAME))


class Producer:
    """Offers 0 to 999 as float32, described by any fields, and counts its deleter's calls."""

    # A lease may outlive a failed test.
    everyone = []  # noqa: RUF012

    def __init__(self, kind=Versioned, shape=(2, 3), strides=None, major=1, **fields):
        self.memory, self.deletions = aligned(np.arange(1000, dtype="float32")), 0
        self._arrays = [v if v is None else (c.c_int64 * len(v))(*v) for v in (shape, strides)]
        defaults = {"data": self.memory.ctypes.data, "ndim": len(shape or ()), "device_type": 1}
        fields = defaults | {"code": 2, "bits": 32, "lanes": 1} | fields
        tensor = Tensor(shape=self._arrays[0], strides=self._arrays[1], **fields)
        self.managed = kind(tensor=tensor, deleter=Deleter(self._delete), major=major)
        self.capsule = _new(c.addressof(self.managed), kind.NAME, None)
        self.everyone.append(self)

    def _delete(self, _):
        self.deletions += 1
