"""The kernels of `correlate` and `clahe`, at the shapes that make them divide their work."""

import functools

import cv2
import numpy as np
import pytest

import jaxgpu as jg
from analysis_oracles import scipy_correlate
from helpers import assert_matches, dirty_padded, noise, photo, unit
from launches import run_on

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(
    "border, dtype, slot, channels, window",
    [
        # Tiles within the image and at its edges.
        ("reflect", "uint8", (53, 170), 3, (5, 4)),
        ("constant", "float32", (53, 300), 1, (17, 1)),
        # Slabs, of which the last is narrower, and windows in pieces.
        ("edge", "float32", (18, 21), 35, (2, 13)),
        ("wrap", "float16", (9, 11), 2, (35, 33)),
        ("symmetric", "float32", (17, 5), 1, (16, 12)),
    ],
)
def test_correlating_a_padded_batch(rng, border, dtype, slot, channels, window):
    sizes = [slot, (slot[0] - 3, slot[1] // 2), (1, 1)]
    images = [noise(rng, (*size, channels), dtype) for size in (*sizes, (0, 2))]
    kernels = np.float32(rng.uniform(-1, 2, (4, *window)) / np.prod(window))
    call = functools.partial(jg.correlate, border=border)
    got = run_on("correlate_tiles", call, dirty_padded(rng, images, slot), kernels).data
    expected = np.zeros(got.shape)
    for index, (height, width) in enumerate(sizes):
        expected[index, :height, :width] = scipy_correlate(
            unit(images[index]), kernels[index], border
        )
    assert_matches(got, expected, 2e-6)


def test_signed_values_share_an_image_between_kernels():
    row = np.int16([-1000, 3, 20000]).reshape(1, 3, 1)
    got = run_on("correlate_tiles", jg.correlate, row, np.float32([[[0.6]], [[2]]]))
    assert got.dtype == np.int16 and got.squeeze().tolist() == [[-600, 2, 12000], [-2000, 6, 32767]]


@pytest.mark.parametrize("grid", [(1, 1), (3, 4)])
def test_the_histograms_of_clahe(rng, grid):
    """One tile is counted in bands. The others reach beyond the images, some of them wholly."""
    large = np.tile(photo()[:60, :70, :2], (2, 4, 1))
    images = [large, large[:37, :44], large[:2, :3]]
    x = dirty_padded(rng, [*images, large[:0]], large.shape[:2])
    got = run_on("tile_histograms", functools.partial(jg.clahe, grid=grid), x).to_list()
    for own, image in zip(got, images, strict=False):
        planes = [cv2.createCLAHE(2, grid[::-1]).apply(image[..., c]) for c in range(2)]
        errors = abs(own.astype(int) - np.stack(planes, -1))
        assert errors.max() <= 1 and errors.mean() < 0.06
