"""What a round trip through JPEG does to pixels, in libjpeg's integer arithmetic.

Entropy coding loses nothing, so it is left out.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._analysis import values, windows
from jaxgpu._analysis.plain import define_plain_op
from jaxgpu._batch.convert import as_batch
from jaxgpu._batch.interface import Batch, Layout
from jaxgpu._batch.padded import Padded
from jaxgpu._batch.sample import Sample
from jaxgpu._core import arguments, dtypes
from jaxgpu._core.arguments import ArrayLike
from jaxgpu._core.jit import jitted
from jaxgpu._core.operands import Operand

# The quantisation tables of ITU-T T.81, annex K, which are those of quality 50.
_LUMA_STEPS = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ],
    "int32",
)
_CHROMA_STEPS = np.pad(
    np.array([[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]], "int32"),
    (0, 4),
    constant_values=99,
)
# The DCT in 13 bits of fraction, a frequency to a row. These are the sums of the rounded constants
# in libjpeg's butterflies, so some are 1 away from the rounded cosines.
_HALF_DCT = np.array(
    [
        [8192, 8192, 8192, 8192],
        [11363, 9633, 6437, 2260],
        [10703, 4433, -4433, -10703],
        [9633, -2259, -11362, -6436],
        [8192, -8192, -8192, 8192],
        [6437, -11362, 2261, 9633],
        [4433, -10704, 10704, -4433],
        [2260, -6436, 9633, -11363],
    ]
)
_DCT = np.hstack([_HALF_DCT, _HALF_DCT[:, ::-1] * (-1) ** np.arange(8)[:, None]]).astype("int32")


def jpeg_artifacts(x: ArrayLike | Padded, quality: ArrayLike) -> jax.Array | Padded:
    """The pixels that Pillow reads back after saving each image as JPEG, with 4:2:0 chroma.

    The result has the dtype of `x`, but passes through 8 bits, clipped to 0..1. It is a step
    function, so its gradient is 0.

    Args:
        x: `[..., H, W, C]` of RGB or grey, or a `Padded`.
        quality: For each sample, from 1 to 100. It is rounded to a whole number.

    Example:
        >>> edge = np.uint8([0, 0, 0, 0, 200, 200, 200, 200]).reshape(1, 8, 1)
        >>> jg.jpeg_artifacts(edge, 10).ravel().tolist()
        [0, 0, 17, 0, 220, 179, 202, 198]
    """
    batch, level = as_batch("x", x), arguments.as_real("quality", quality)
    values.check_dtype("x", batch.dtype, dtypes.PIXEL_DTYPES)
    if batch.channels not in (1, 3):
        raise ValueError(f"x must have 1 or 3 channels, grey or RGB; got {batch.channels}")
    arguments.check_values("quality", level, "from 1 to 100", lambda q: (q >= 1) & (q <= 100))
    return _jpeg_artifacts(batch, level)


@jitted()
def _jpeg_artifacts(x: Batch, quality: jax.Array) -> jax.Array | Padded:
    whole = jnp.clip(dtypes.narrow(quality, np.dtype("int32")), 1, 100)
    return x.bind_same_size(_artifacts_op, Operand("quality", whole, 0))


def _definition(
    x: jax.Array, quality: jax.Array, sizes: Any = None, *, layout: Layout
) -> jax.Array:
    image, byte = Sample(x, sizes, layout), np.dtype("uint8")
    codes = x if x.dtype == byte else dtypes.rescale(values.as_floats(x), x.dtype, byte)
    if x.shape[2] == 1:
        result = _luma_round_trip(codes[..., 0], image.extents, quality)[..., None]
    else:
        r, g, b = jnp.unstack(codes.astype("int32"), axis=-1)
        luma = _descale(_fixed(0.299) * r + _fixed(0.587) * g + _fixed(0.114) * b, 16)
        blue = _fixed(0.5) * b - _fixed(0.16874) * r - _fixed(0.33126) * g
        red = _fixed(0.5) * r - _fixed(0.41869) * g - _fixed(0.08131) * b
        chroma = _descale(jnp.stack([blue, red]) - 1, 16) + 128
        y = _luma_round_trip(luma, image.extents, quality)
        cb, cr = _chroma_round_trip(chroma, image.extents, quality) - 128
        green = -_fixed(0.34414) * cb - _fixed(0.71414) * cr
        offsets = jnp.stack([_fixed(1.402) * cr, green, _fixed(1.772) * cb], -1)
        result = jnp.clip(y[..., None] + _descale(offsets, 16), 0, 255)
    if x.dtype != byte:
        result = dtypes.rescale(result.astype(dtypes.compute_dtype(x.dtype)), byte, x.dtype)
    return image.zero_padding(result.astype(x.dtype))


def _fixed(number: float) -> int:
    return round(number * 2**16)


def _descale(x: jax.Array, bits: int) -> jax.Array:
    return (x + (1 << (bits - 1))) >> bits


def _places(count: int, multiple: int = 1) -> jax.Array:
    return jnp.arange(-(-count // multiple) * multiple, dtype="int32")


def _read(planes: jax.Array, places: jax.Array, extent: Any, axis: int) -> jax.Array:
    """Takes pixels along an axis, whose edges repeat."""
    return jnp.take(planes, jnp.clip(places, 0, jnp.maximum(extent - 1, 0)), axis, mode="clip")


def _luma_round_trip(plane: jax.Array, extents: Sequence[Any], quality: jax.Array) -> jax.Array:
    height, width = plane.shape
    for axis, extent in enumerate(extents):
        plane = _read(plane, _places(plane.shape[axis], 8), extent, axis)
    return _quantized(plane.astype("int32"), _LUMA_STEPS, quality)[:height, :width]


def _chroma_round_trip(planes: jax.Array, extents: Sequence[Any], quality: jax.Array) -> jax.Array:
    """Halves `[2, H, W]` planes, quantises them, and enlarges them again."""
    (_, height, width), halves = planes.shape, [(extent + 1) // 2 for extent in extents]
    # libjpeg fills out a block with the last row after halving, but the last column before it.
    rows = jnp.minimum(_places((height + 1) // 2, 8), halves[0] - 1)
    columns = _places((width + 1) // 2, 8)
    for axis, places in ((1, rows), (2, columns)):
        first, second = (_read(planes, 2 * places + n, extents[axis - 1], axis) for n in (0, 1))
        planes = first + second
    planes = _quantized((planes + 1 + columns % 2) >> 2, _CHROMA_STEPS, quality)

    # It enlarges linearly, except that it repeats the pixels of planes under 3 wide.
    is_linear = halves[1] > 2
    for axis, places in ((1, _places(height)), (2, _places(width))):
        nearest = places // 2
        other = nearest + is_linear * (2 * (places % 2) - 1)
        near, far = (_read(planes, each, halves[axis - 1], axis) for each in (nearest, other))
        planes = 3 * near + far
    return (planes + 8 - _places(width) % 2) >> 4


def _quantized(planes: jax.Array, table: np.ndarray, quality: jax.Array) -> jax.Array:
    """Rounds the frequencies of each 8 x 8 block of `[..., H, W]` to the table's steps."""
    percent = jnp.where(quality < 50, 5000 // quality, 200 - 2 * quality)
    steps = jnp.clip((table * percent + 50) // 100, 1, 255)[:, None, :]
    *leading, height, width = planes.shape
    blocks = _stored(planes - 128, "int8").reshape(*leading, height // 8, 8, width // 8, 8)
    # The forward transform leaves its results 8 times too large.
    spectrum = _transform(_transform(blocks, _DCT, -1, 11), _DCT, -3, 15)
    multiples = jax.lax.div(abs(spectrum) + 4 * steps, jnp.broadcast_to(8 * steps, spectrum.shape))
    spectrum = _stored(jnp.sign(spectrum) * multiples * steps, "int16")
    blocks = _transform(_transform(spectrum, _DCT.T, -3, 11), _DCT.T, -1, 18)
    return _stored(jnp.clip(blocks + 128, 0, 255), "uint8").reshape(planes.shape)


def _transform(blocks: jax.Array, matrix: np.ndarray, axis: int, bits: int) -> jax.Array:
    """Multiplies along a negative axis of size 8.

    GPUs have no matmul for int32, and XLA's reduction of so short an axis is slow there.
    """
    columns = matrix.T.reshape(8, 8, *[1] * (-1 - axis))
    terms = map(jnp.multiply, jnp.split(blocks, 8, axis), columns)
    return _stored(_descale(windows.total(terms), bits), "int16")


def _stored(x: jax.Array, dtype: str) -> jax.Array:
    """`x`, kept in memory as a narrower dtype. XLA would otherwise recompute it for each use."""
    return jax.lax.optimization_barrier(x.astype(dtype)).astype(x.dtype)


_artifacts_op = define_plain_op("jpeg_artifacts", _definition)
