"""What a JAX user would write, jitted."""

import functools

import dm_pix
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

from workloads import MEAN, STD, with_gradients

NAME, VERSION = "JAX", f"{jax.__version__} with dm_pix {dm_pix.__version__}"
wait = jax.block_until_ready

TO_YCBCR = np.float32(
    [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]
)
FROM_VIDEO = np.float32([[1.164, 0, 1.596], [1.164, -0.392, -0.813], [1.164, 2.017, 0]])


def to_bytes(x):
    return jnp.round(x).clip(0, 255).astype("uint8")


def mix_channels(x, matrix):
    return sum(x[..., c, None].astype("float32") * matrix[:, c] for c in range(3))


def flip(x, flags):
    return jnp.where(flags.reshape(-1, 1, 1, 1), jnp.flip(x, 2), x)


def nv12(x):
    batch, rows, width, _ = x.shape
    luma, chroma = jnp.split(x.astype("float32"), [rows // 3 * 2], axis=1)
    chroma = chroma.reshape(batch, -1, width // 2, 2).repeat(2, 1).repeat(2, 2)
    return to_bytes(mix_channels(jnp.concatenate([luma - 16, chroma - 128], -1), FROM_VIDEO))


def read(image, *point):
    def plane(values):
        return map_coordinates(values, [each - 0.5 for each in point[::-1]], order=1)

    return jax.vmap(plane, -1, -1)(image.astype("float32"))


@jax.vmap
def warp(image, matrix):
    y, x = jnp.indices(image.shape[:2], "float32") + 0.5
    return read(image, *(row[0] * x + row[1] * y + row[2] for row in matrix))


@jax.vmap
def remap(image, points):
    return read(image, *jnp.unstack(points, axis=-1)).astype(image.dtype)


def resize(x, side, method):
    return jax.image.resize(x.astype("float32"), (len(x), side, side, 3), method)


@jax.vmap
def train_crop(image, box, flip):
    scale = 224 / (box[2:] - box[:2])
    crop = jax.image.scale_and_translate(
        image.astype("float32"), (224, 224, 3), (1, 0), scale, -box[:2] * scale, "linear"
    )
    return ((jnp.where(flip, crop[:, ::-1], crop) / 255 - MEAN) / STD).astype("bfloat16")


def blur(x, _):
    """dm_pix has one sigma for the batch."""
    return to_bytes(dm_pix.gaussian_blur(x.astype("float32"), sigma=2.0, kernel_size=13))


def jitted(function):
    return [lambda *arguments: functools.partial(jax.jit(function), *arguments)]


WORKLOADS = {
    "flip": jitted(flip),
    "ycbcr": jitted(lambda x: to_bytes(mix_channels(x, TO_YCBCR) + np.float32([0, 128, 128]))),
    "gray": jitted(lambda x: to_bytes(mix_channels(x, TO_YCBCR[:1]))),
    "nv12": jitted(nv12),
    "hsv": jitted(dm_pix.rgb_to_hsv),
    "warp_u8": jitted(lambda x, matrix: to_bytes(warp(x, matrix))),
    "warp_f32": jitted(warp),
    **dict.fromkeys(["remap", "features", "volume"], jitted(remap)),
    "warp_grad": jitted(with_gradients(warp)),
    "remap_grad": jitted(with_gradients(remap)),
    "resize_down": jitted(lambda x: to_bytes(resize(x, 224, "linear"))),
    "resize_cubic": jitted(lambda x: to_bytes(resize(x, 224, "cubic"))),
    "resize_up": jitted(lambda x: resize(x, 512, "linear")),
    "train_crop": jitted(train_crop),
    "blur": jitted(blur),
}
