"""Other people's implementations, behind jaxgpu's conventions. All but JAX's return float64."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.ndimage
import skimage.color
from jax.scipy.ndimage import map_coordinates
from PIL import Image

# From ITU-R BT.601, BT.709 and BT.2020: the luma weights, then the divisors of B - Y and R - Y.
ITU = {
    "bt601": ([0.299, 0.587, 0.114], 1.772, 1.402),
    "bt709": ([0.2126, 0.7152, 0.0722], 1.8556, 1.5748),
    "bt2020": ([0.2627, 0.6780, 0.0593], 1.8814, 1.4746),
}
SCIPY_MODES = {
    "constant": "grid-constant",
    "edge": "nearest",
    "reflect": "mirror",
    "symmetric": "reflect",
    "wrap": "grid-wrap",
}


def itu_ycbcr(rgb, standard="bt601", full_range=True):
    weights, blue, red = ITU[standard]
    y = rgb @ weights
    cb, cr = (rgb[..., 2] - y) / blue, (rgb[..., 0] - y) / red
    if full_range:
        return np.stack([255 * y, 255 * cb + 128, 255 * cr + 128], -1) / 255
    return np.stack([219 * y + 16, 224 * cb + 128, 224 * cr + 128], -1) / 255


def source_points(backward, size):
    """Where a destination-to-source matrix takes each pixel centre, as (x, y[, z])."""
    centres = np.indices(size)[::-1] + 0.5
    mapped = np.stack([*centres, np.ones(size)], -1) @ np.asarray(backward, "float64").T
    return mapped[..., : len(size)] / (mapped[..., -1:] if len(backward) > len(size) else 1)


def scipy_sample(image, points, border, fill=0.0, order=1):
    indices = np.moveaxis(points[..., ::-1], -1, 0) - 0.5
    fills = np.broadcast_to(fill, image.shape[-1:])
    planes = [
        scipy.ndimage.map_coordinates(plane, indices, order=order, mode=SCIPY_MODES[border], cval=f)
        for plane, f in zip(np.moveaxis(image, -1, 0), fills, strict=True)
    ]
    return np.stack(planes, -1)


def jax_sample(x, points, fill=0, border="constant"):
    indices = list(jnp.moveaxis(points[..., ::-1], -1, 0) - 0.5)
    mode = SCIPY_MODES[border].removeprefix("grid-")
    # Its `cval` cannot be traced.
    return fill + jax.vmap(lambda plane: map_coordinates(plane, indices, 1, mode), -1, -1)(x - fill)


def jax_warp(x, backward, fill=0, border="constant"):
    rows, columns = jnp.indices(x.shape[:2], "float32") + 0.5
    points = jnp.stack([row[0] * columns + row[2] + row[1] * rows for row in backward], -1)
    return jax_sample(x, points, fill, border)


PILLOW_FILTERS = {"linear": Image.BILINEAR, "cubic": Image.BICUBIC, "lanczos3": Image.LANCZOS}


def pillow_resize(image, size, method="linear", box=None):
    """In mode F, as the uint8 mode clips between its passes."""
    box = None if box is None else tuple(map(float, box))
    planes = [
        Image.fromarray(plane).resize(size[::-1], PILLOW_FILTERS[method], box)
        for plane in np.moveaxis(image.astype("float32"), -1, 0)
    ]
    return np.stack(planes, -1).astype("float64")


def scipy_blur(image, sigma, radius, border="reflect"):
    mode = SCIPY_MODES[border]
    return scipy.ndimage.gaussian_filter(image, float(sigma), radius=radius, mode=mode, axes=(0, 1))


def jitter(rgb, amounts, order=range(4)):
    """torchvision's published formulas, with scikit-image's HSV."""
    for step in order:
        amount, gray = float(amounts[step]), rgb @ np.array([[0.2989], [0.587], [0.114]])
        if step == 3:
            hsv = skimage.color.rgb2hsv(rgb)
            hsv[..., 0] = (hsv[..., 0] + amount) % 1
            rgb = skimage.color.hsv2rgb(hsv).clip(0, 1)
        else:
            rgb = (amount * rgb + (1 - amount) * (0, gray.mean(), gray)[step]).clip(0, 1)
    return rgb
