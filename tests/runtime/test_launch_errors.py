"""Collected only under --emulate, as a real launch cannot be made to fail at will."""

import ctypes

import numpy as np
import pytest

import jaxgpu as jg
from emulator import OUT


def test_a_cuda_error_becomes_a_python_exception_and_the_process_goes_on():
    x = np.uint8([[[1], [2]]])
    ctypes.CDLL(str(OUT / "emulator.so")).fail_next_launch()
    with pytest.raises(Exception, match="CUDA could not launch a kernel: invalid argument"):
        np.asarray(jg.flip(x, horizontal=True))
    assert jg.flip(x, horizontal=True).ravel().tolist() == [2, 1]
