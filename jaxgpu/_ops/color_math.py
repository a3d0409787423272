"""Colour formulas on three channels in the 0..1 scale.

Every `where` guards its inputs too, so that gradients are finite at black and grey.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

Channels = Sequence[jax.Array]

# The weights of red and blue in luma.
STANDARDS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}

# Linear sRGB to CIE XYZ. Dividing by the white point makes grey exactly neutral.
_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
_TO_XYZ /= _TO_XYZ.sum(axis=1, keepdims=True)


def transform(matrix: np.ndarray, channels: Channels) -> Channels:
    """Applies rows of three weights and, if there is a fourth column, an offset."""
    # Spelled out, because a float32 matmul on a GPU rounds to TF32.
    x, y, z = channels
    return [x * a + y * b + z * c + sum(offset) for a, b, c, *offset in matrix.tolist()]


def ycbcr_matrix(standard: str, full_range: bool) -> np.ndarray:
    """The homogeneous 4 x 4 matrix from RGB to YCbCr."""
    red, blue = STANDARDS[standard]
    luma = np.array([red, 1 - red - blue, blue])
    rows = [luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)]
    black, spans = (0, [255, 255, 255]) if full_range else (16, [219, 224, 224])
    matrix = np.eye(4)
    matrix[:3, :3] = np.array(rows) * np.array(spans)[:, None] / 255
    matrix[:3, 3] = np.array([black, 128, 128]) / 255
    return matrix


def _ratio_or_zero(numerator: jax.Array, denominator: jax.Array) -> jax.Array:
    undefined = denominator == 0
    return jnp.where(undefined, 0, numerator / jnp.where(undefined, 1, denominator))


def rgb_to_hsv(rgb: Channels, hue_limit: float = 1) -> Channels:
    """A hue of `hue_limit` or more would be stored as 1, and becomes 0."""
    r, g, b = rgb
    value = jnp.maximum(r, jnp.maximum(g, b))
    chroma = value - jnp.minimum(r, jnp.minimum(g, b))
    red, green = (r >= g) & (r >= b), g >= b
    rise = jnp.where(red, g - b, jnp.where(green, b - r, r - g))
    sixths = _ratio_or_zero(rise, chroma)
    hue = jnp.where(red, sixths, jnp.where(green, sixths + 2, sixths + 4)) / 6
    hue = jnp.where(hue < 0, hue + 1, hue)
    # `hue - stop_gradient(hue)` is 0, but keeps the derivative that a constant would lose.
    hue = jnp.where(hue >= hue_limit, hue - jax.lax.stop_gradient(hue), hue)
    return [hue, _ratio_or_zero(chroma, value), value]


def hsv_to_rgb(hsv: Channels) -> Channels:
    hue, saturation, value = hsv
    sector = 6 * (hue - jnp.floor(hue))
    drops = [2 - abs(sector - 3), abs(sector - 2) - 1, abs(sector - 4) - 1]
    return [value - value * saturation * jnp.clip(drop, 0, 1) for drop in drops]


def _power_above(knee: float, x: jax.Array, exponent: float) -> jax.Array:
    return jnp.where(x > knee, x, 1) ** exponent


def rgb_to_lab(rgb: Channels) -> Channels:
    linear = [
        jnp.where(v > 0.04045, _power_above(0.05, (v + 0.055) / 1.055, 2.4), v / 12.92) for v in rgb
    ]
    knee = 216 / 24389
    x, y, z = (
        jnp.where(v > knee, _power_above(knee, v, 1 / 3), v * (841 / 108) + 4 / 29)
        for v in transform(_TO_XYZ, linear)
    )
    return [116 * y - 16, 500 * (x - y), 200 * (y - z)]


def lab_to_rgb(lab: Channels) -> Channels:
    y = (lab[0] + 16) / 116
    xyz = [
        jnp.where(v > 6 / 29, v**3, (v - 4 / 29) * (108 / 841))
        for v in (y + lab[1] / 500, y, y - lab[2] / 200)
    ]
    knee = 0.0031308
    return [
        jnp.where(v > knee, 1.055 * _power_above(knee, v, 1 / 2.4) - 0.055, v * 12.92)
        for v in transform(np.linalg.inv(_TO_XYZ), xyz)
    ]
