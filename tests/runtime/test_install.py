"""The compiled module, what happens without it, and what happens when a handler refuses a call."""

import subprocess
import sys
import types

import jax
import numpy as np
import pytest

import jaxgpu as jg
from jaxgpu._core import native


def test_self_check():
    report = subprocess.run(
        [sys.executable, "-P", "-m", "jaxgpu"], capture_output=True, text=True, check=True
    ).stdout
    assert f"jax: {jax.__version__}" in report
    assert "self-check of warp: ok" in report
    active = jax.default_backend() == "gpu" and not native.problem
    assert ("CUDA kernels: active" in report) == active


def test_each_cause_of_missing_kernels_comes_with_its_cure():
    assert "pip install -e" in native.why_no_kernels(None)
    assert "without a CUDA compiler" in native.why_no_kernels(types.SimpleNamespace(handlers={}))
    too_new = types.SimpleNamespace(handlers={"jaxgpu_flip": None}, ffi_version=(0, 999))
    assert "FFI version (0, 999)" in native.why_no_kernels(too_new)
    too_new.ffi_version = (0, 3)
    assert native.why_no_kernels(too_new) is None


def test_without_kernels_a_gpu_gets_plain_jax_and_one_warning(monkeypatch):
    monkeypatch.setattr(native, "problem", "No kernels.")
    native.kernels_are_usable.cache_clear()
    call = jax.jit(lambda x: jg.convert_color(jg.flip(x, vertical=True), "rgb", "gray"))
    with pytest.warns(UserWarning, match="No kernels.*plain JAX") as caught:
        lowered = call.trace(np.zeros((3, 1, 3), "uint8")).lower(lowering_platforms=("cuda",))
    assert len(caught) == 1
    assert "@jaxgpu_" not in lowered.as_text()


def call_flip_handler(shape, result_shape, flag_shape=()):
    result = jax.ShapeDtypeStruct(result_shape, "uint8")
    flags = [np.ones(flag_shape, bool)] * 3
    call = jax.ffi.ffi_call("jaxgpu_flip", result)
    return np.asarray(
        call(np.arange(np.prod(shape), dtype="uint8").reshape(shape), *flags, volume=False)
    )


@pytest.mark.kernels
def test_a_handler_refuses_buffers_that_do_not_fit_and_the_process_goes_on():
    with pytest.raises(Exception, match="jaxgpu: flip keeps the shape"):
        call_flip_handler((1, 2, 1), (9, 9, 1))
    with pytest.raises(Exception, match="jaxgpu: an operand does not broadcast"):
        call_flip_handler((3, 1, 2, 1), (3, 1, 2, 1), (2,))
    assert call_flip_handler((1, 2, 1), (1, 2, 1)).ravel().tolist() == [1, 0]
