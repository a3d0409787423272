"""The nearest that augmax comes to the recipes, jitted.

It does less work than they ask for: it does not antialias, and its jitter is a curve on each pixel
alone, with no mean and no saturation.
"""

import functools
import importlib.metadata

import augmax
import jax

from workloads import MEAN, STD

NAME, VERSION = "augmax", importlib.metadata.version("augmax")
wait = jax.block_until_ready

SIMCLR = augmax.Chain(
    augmax.RandomSizedCrop(224, zoom_range=(0.44, 1.55)),
    augmax.HorizontalFlip(),
    augmax.ColorJitter(0.8, 0.8, 0.8, 0.2, p=0.8),
    augmax.RandomGrayscale(p=0.2),
    # Its sigma sets the number of taps, here 13.
    augmax.GaussianBlur(sigma=6.5, p=0.5),
)
CAMERAS = augmax.Chain(
    augmax.RandomCrop(213, 213),
    augmax.Resize(224, 224),
    augmax.Rotate((-5, 5)),
    augmax.ColorJitter(0.3, 0.4, 0.5, 0.05, p=1),
)


def simclr(x, key):
    views = jax.vmap(SIMCLR)(jax.random.split(key, len(x)), x / 255)
    return ((views - MEAN) / STD).astype("bfloat16")


def cameras(x, key):
    views = jax.vmap(jax.vmap(CAMERAS, (None, 0)))(jax.random.split(key, len(x)), x / 255)
    return (2 * views - 1).astype("bfloat16")


WORKLOADS = {
    each.__name__: [lambda *arguments, each=each: functools.partial(jax.jit(each), *arguments)]
    for each in (simclr, cameras)
}
