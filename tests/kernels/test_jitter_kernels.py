"""The jitter kernels, at the batch sizes that change their spans."""

import numpy as np
import pytest

import jaxgpu as jg
from helpers import (
    assert_same_bits,
    noise,
)

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(
    "source, result", [("uint8", "uint8"), ("uint8", "bfloat16"), ("float16", "uint8")]
)
def test_a_large_batch_is_jittered_in_longer_spans_to_the_same_result(rng, source, result):
    """Results overwrite a span as it is read, and every second sample begins off a vector."""
    images = noise(rng, (2, 67, 71, 3), source)

    def call(hue):
        return jg.adjust_color(images, contrast=0.7, hue=hue, dtype=result)

    got = call(np.full((650, 1), 0.3))
    assert_same_bits(got, np.broadcast_to(call(0.3), got.shape))
