"""Colour formulas on three channels in the 0..1 scale.

Every `where` guards its inputs too, so that gradients are finite at black and grey. Where two
channels tie, derivatives are those on the side of higher hues. `jnp.maximum` and `jnp.clip` would
each average both sides, and a product of such averages is the derivative of neither.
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


def _ratio_if_positive(numerator: jax.Array, denominator: jax.Array) -> jax.Array:
    undefined = denominator <= 0
    return jnp.where(undefined, 0, numerator / jnp.where(undefined, 1, denominator))


def rgb_to_hsv(rgb: Channels, hue_limit: float = 1) -> Channels:
    """A hue of `hue_limit` or more would be stored as 1, and becomes 0."""
    r, g, b = rgb
    green, blue = (g >= r) & (g > b), (b >= g) & (b > r)
    value = jnp.where(green, g, jnp.where(blue, b, r))
    value = jnp.where(jnp.isnan(g) | jnp.isnan(b) | jnp.isnan(r), jnp.nan, value)
    chroma = value - jnp.where((g <= r) & (g < b), g, jnp.where((b <= g) & (b < r), b, r))
    sixths = _ratio_if_positive(jnp.where(green, b - r, jnp.where(blue, r - g, g - b)), chroma)
    hue = jnp.where(green, sixths + 2, jnp.where(blue, sixths + 4, sixths)) / 6
    hue = jnp.where(hue < 0, hue + 1, hue)
    # `hue - stop_gradient(hue)` is 0, but keeps the derivative that a constant would lose.
    hue = jnp.where(hue >= hue_limit, hue - jax.lax.stop_gradient(hue), hue)
    return [hue, _ratio_if_positive(chroma, value), value]


def hsv_to_rgb(hsv: Channels) -> Channels:
    hue, saturation, value = hsv
    sector = 6 * (hue - jnp.floor(hue))

    def drop(start: int) -> jax.Array:
        """A channel falls for a sixth from `start`, stays low for two, and rises for one."""
        since = jnp.where(sector < start, sector + (6 - start), sector - start)
        return jnp.where(
            since >= 4, 0, jnp.where(since >= 3, 4 - since, jnp.where(since >= 1, 1, since))
        )

    return [value - value * saturation * drop(start) for start in (1, 3, 5)]


def rotate_hue(rgb: Channels, turns: jax.Array) -> Channels:
    """What adding `turns` in HSV gives, without the divisions that lose the derivative at grey.

    Whole thirds of a turn permute the channels. For the rest, the middle channel moves towards the
    one before it on the colour wheel. If it gets there, that one moves back by what is left.
    """
    turns = turns - jnp.round(turns)
    thirds = jnp.round(3 * turns)
    sixths = 6 * turns - 2 * thirds
    forward = sixths >= 0
    sixths = jnp.where(forward, sixths, -sixths)

    def neighbours(channels: Channels, offset: int) -> Channels:
        return [
            jnp.where(forward, channels[(i + offset) % 3], channels[(i - offset) % 3])
            for i in range(3)
        ]

    moved, left_over = [], []
    for index, (before, own, after) in enumerate(
        zip(neighbours(rgb, -1), rgb, neighbours(rgb, 1), strict=True)
    ):
        rises, falls = (before > own) & (own >= after), (before < own) & (own <= after)
        # Grey has no middle channel, and takes the derivative of the reds beside it.
        grey = (index == 1) & (before == own) & (own == after)
        target = own + sixths * (before - after)
        arrives = (rises & (target >= before)) | (falls & (target <= before))
        arrives |= grey & (sixths >= 1)
        moved.append(jnp.where(arrives, before, jnp.where(rises | falls | grey, target, own)))
        left_over.append(jnp.where(arrives, target - before, 0))
    moved = [own - rest for own, rest in zip(moved, neighbours(left_over, 1), strict=True)]
    shift = thirds % 3
    return [
        jnp.where(shift == 0, moved[i], jnp.where(shift == 1, moved[i - 1], moved[i - 2]))
        for i in range(3)
    ]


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
