"""A handler checks its own call, as a saved module may hold anything."""

import jax
import numpy as np
import pytest

pytestmark = pytest.mark.kernels


def call_flip_handler(shape=(1, 2, 1), result_shape=None, flags=(True,) * 3, **changes):
    call = jax.ffi.ffi_call("jaxgpu_flip", jax.ShapeDtypeStruct(result_shape or shape, "uint8"))
    pixels = np.arange(np.prod(shape), dtype="uint8").reshape(shape)
    attributes = {"volume": False, "layout": np.int32(0)} | changes
    return np.asarray(call(pixels, *map(np.asarray, flags), **attributes))


@pytest.mark.parametrize(
    "changes, fault",
    [
        ({"result_shape": (9, 9, 1)}, "flip keeps the shape"),
        ({"shape": (3, 1, 2, 1), "flags": [[True] * 2] * 3}, "an operand does not broadcast"),
        ({"flags": [True]}, "an operand is missing"),
        ({"volume": np.float64(2)}, "an attribute is missing or mistyped: volume"),
        ({"layout": np.int32(7)}, "an option is out of range"),
        ({"layout": np.int32(1)}, "a parameter has the wrong dtype"),
    ],
)
def test_a_call_that_does_not_fit_is_refused_and_the_process_goes_on(changes, fault):
    with pytest.raises(Exception, match=f"jaxgpu: {fault}"):
        call_flip_handler(**changes)
    assert call_flip_handler().ravel().tolist() == [1, 0]
