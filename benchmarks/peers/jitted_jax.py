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


def adjust(image, amounts):
    image = dm_pix.adjust_contrast((image * amounts[0]).clip(0, 1), amounts[1]).clip(0, 1)
    return dm_pix.adjust_hue(dm_pix.adjust_saturation(image, amounts[2]), amounts[3])


def random_adjust(key, image, *spreads):
    """In one order, which is cheaper than a random one."""
    draws = jax.random.uniform(key, (4,), minval=-1)
    return adjust(image, np.float32([1, 1, 1, 0]) + np.float32(spreads) * draws)


def simclr(x, key):
    """dm_pix has no resize, and leaves that to `jax.image`. It blurs the batch by one sigma."""

    def view(image, key):
        keys = jax.random.split(key, 3)
        area, ratio, left, top, jittered, gray = jax.random.uniform(keys[0], (6,))
        sides = 512 * jnp.sqrt(
            (0.08 + 0.92 * area) * (4 / 3) ** ((2 * ratio - 1) * jnp.array([1, -1]))
        )
        scale = 224 / sides.clip(max=512)
        shift = -jnp.array([top, left]) * (512 * scale - 224)
        image = jax.image.scale_and_translate(
            image / 255, (224, 224, 3), (0, 1), scale, shift, "linear"
        )
        image = dm_pix.random_flip_left_right(keys[1], image)
        image = jnp.where(jittered < 0.8, random_adjust(keys[2], image, 0.8, 0.8, 0.8, 0.2), image)
        return jnp.where(gray < 0.2, dm_pix.rgb_to_grayscale(image, keep_dims=True), image)

    views = jax.vmap(view)(x, jax.random.split(key, len(x)))
    blurred = jax.random.bernoulli(key, shape=(len(x), 1, 1, 1))
    views = jnp.where(blurred, dm_pix.gaussian_blur(views, sigma=2.0, kernel_size=13), views)
    return ((views - MEAN) / STD).astype("bfloat16")


def cameras(x, key):
    def view(image, key):
        keys = jax.random.split(key, 3)
        image = dm_pix.random_crop(keys[0], image, (213, 213, 3)) / 255
        image = jax.image.resize(image, (224, 224, 3), "linear")
        angle = jnp.deg2rad(jax.random.uniform(keys[1], minval=-5, maxval=5))
        image = dm_pix.rotate(image, angle, mode="constant")
        return (2 * random_adjust(keys[2], image, 0.3, 0.4, 0.5, 0.05) - 1).astype("bfloat16")

    return jax.vmap(jax.vmap(view, (0, None)))(x, jax.random.split(key, len(x)))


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
    "jitter": jitted(lambda x, amounts: to_bytes(255 * jax.vmap(adjust)(x / 255, amounts))),
    "blur": jitted(blur),
    "simclr": jitted(simclr),
    "cameras": jitted(cameras),
}
