"""Pillow's tone operations, one by one or chosen for each sample."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._batch.convert import as_batch
from jaxgpu._batch.interface import Batch, Layout
from jaxgpu._batch.padded import Padded
from jaxgpu._batch.sample import Sample
from jaxgpu._core import arguments, dtypes
from jaxgpu._core.arguments import ArrayLike
from jaxgpu._core.jit import broadcasting, jitted
from jaxgpu._core.operands import Operand, check_limit
from jaxgpu._core.primitive import define_primitive
from jaxgpu._core.spec import OpSpec
from jaxgpu._ops import mapping, point_sampling
from jaxgpu._ops.borders import BORDERS, TRIM
from jaxgpu._ops.tone_math import ToneOperations, all_bits

# Exported modules store an operation's index in this list.
OPERATIONS = (
    "identity",
    "affine",
    "brightness",
    "saturation",
    "contrast",
    "sharpness",
    "posterize",
    "solarize",
    "autocontrast",
    "equalize",
    "invert",
)
# These run as plain JAX, as XLA fuses them with their neighbours.
_POINTWISE = {"posterize", "solarize", "invert"}
# In plain JAX, autocontrast needs no histogram. It is faster on grey, and under this many pixels.
_MIN_AUTOCONTRAST_PIXELS = 64 * 64
# The kernels have these only for grey and RGB, which is all that a policy gives them.
_OF_WHOLE_PIXELS = {"affine", "saturation", "contrast"}


def invert(x: ArrayLike | Padded) -> jax.Array | Padded:
    """The negative: the top of the dtype's scale, less each value.

    Example:
        >>> jg.invert(np.uint8([[[0, 55, 255]]])).ravel().tolist()
        [255, 200, 0]
    """
    return _one_operation(as_batch("x", x), "invert")


def solarize(x: ArrayLike | Padded, threshold: ArrayLike) -> jax.Array | Padded:
    """Inverts the values at or above `threshold`, which is per sample and in the input's scale.

    An infinite threshold changes nothing.

    Example:
        >>> jg.solarize(np.uint8([[[100, 128, 200]]]), 128).ravel().tolist()
        [100, 127, 55]
    """
    batch, level = as_batch("x", x), arguments.as_real("threshold", threshold)
    white = dtypes.full_scale(dtypes.pixel_dtype("x's dtype", batch.dtype))
    wanted = f"in the input's scale, from 0 to {white}, or infinite to invert nothing"
    # Pillow's callers give one above white to invert nothing.
    arguments.check_values(
        "threshold", level, wanted, lambda t: (t >= 0) & (t <= white + 1) | (t == np.inf)
    )
    # A lone fraction was meant for the 0..1 scale. One of many may be a random draw.
    if white > 1 and level.ndim == 0:
        arguments.check_values("threshold", level, wanted, lambda t: (t == 0) | (t >= 1))
    return _one_operation(batch, "solarize", "threshold", level)


def posterize(x: ArrayLike | Padded, bits: ArrayLike) -> jax.Array | Padded:
    """Keeps the highest `bits` of each value, per sample. Floats step by 2**-bits.

    All of an integer's bits, or 24 for floats, change nothing.

    Example:
        >>> jg.posterize(np.uint8([[[63, 100, 255]]]), 2).ravel().tolist()
        [0, 64, 192]
    """
    batch, count = as_batch("x", x), arguments.as_real("bits", bits)
    most = all_bits(dtypes.pixel_dtype("x's dtype", batch.dtype))
    wanted = f"a whole number from 0 to {most}"
    arguments.check_values("bits", count, wanted, lambda n: n == n.round().clip(0, most))
    return _one_operation(batch, "posterize", "bits", count)


def autocontrast(x: ArrayLike | Padded) -> jax.Array | Padded:
    """Stretches each channel of each image over the whole scale. A flat one stays as it is.

    Example:
        >>> jg.autocontrast(np.uint8([100, 110, 150]).reshape(1, 3, 1)).ravel().tolist()
        [0, 51, 255]
    """
    return _one_operation(as_batch("x", x), "autocontrast")


def equalize(x: ArrayLike | Padded) -> jax.Array | Padded:
    """Flattens the histogram of each channel of each image.

    On uint8 it is Pillow's. In other dtypes every distinct value is a level, and goes to its rank
    among the pixels, so none are merged. Values that are not finite stay as they are.

    Example:
        >>> dull = np.uint8([100, 101, 102, 103]).repeat(85).reshape(4, 85, 1)
        >>> jg.equalize(dull)[:, 0, 0].tolist()
        [0, 85, 170, 255]
    """
    return _one_operation(as_batch("x", x), "equalize")


def sharpness(x: ArrayLike | Padded, factor: ArrayLike) -> jax.Array | Padded:
    """Blends with a smoothed image, by a factor for each: 0 is smooth, 1 unchanged, 2 sharper.

    Example:
        >>> dot = np.pad(np.uint8([[130]]), 1)[..., None]
        >>> jg.sharpness(dot, [0, 1, 2])[:, 1, 1, 0].tolist()
        [50, 130, 210]
    """
    amount, wanted = (
        arguments.as_real("factor", factor),
        "finite and at least 0, where 1 changes nothing",
    )
    arguments.check_values("factor", amount, wanted, lambda f: (f >= 0) & (f < np.inf))
    return _one_operation(as_batch("x", x), "sharpness", "factor", amount)


@jitted(static=("operation", "name"))
def _one_operation(x: Batch, operation: str, name: str = "amount", amount: Any = 0.0) -> Any:
    choice, identity = np.int32(OPERATIONS.index(operation)), np.eye(2, 3, dtype="float32")
    return bind_tone(x, choice, amount, identity, np.float32(0), name=name, among=(operation,))


def bind_tone(
    x: Batch,
    choice: Any,
    amount: Any,
    backward: Any,
    fill: Any,
    *,
    name: str,
    among: tuple[str, ...],
    method: str = "nearest",
) -> jax.Array | Padded:
    """Applies one operation to each sample.

    Args:
        choice: Each sample's index into `OPERATIONS`.
        amount: The operation's factor, bits or threshold.
        backward: `[..., 2, 3]`, from the result to the source. With `fill` and `method`, it is
            read only by `affine`.
        name: What error messages call these parameters.
        among: The operations that `choice` may name. Plain JAX computes every one of them.
    """
    dtype = dtypes.compute_dtype(dtypes.pixel_dtype("x's dtype", x.dtype))
    height, width = x.require_slot()
    check_limit("the number of pixels in an image of x", height * width, 2**31 - 1)
    arguments.check_sampled_sides("x", (height, width))
    return x.bind_same_size(
        _tone_op,
        Operand(name, jnp.asarray(choice, "int32"), 0),
        Operand(name, jnp.asarray(amount, dtype), 0),
        Operand(name, jnp.asarray(backward, dtype), 2),
        arguments.per_channel("fill", jnp.asarray(fill, dtype), x.channels),
        among=among,
        method=method,
    )


@broadcasting
def _definition(
    x: jax.Array,
    choice: jax.Array,
    amount: jax.Array,
    backward: jax.Array,
    fill: jax.Array,
    sizes: jax.Array | None = None,
    *,
    layout: Layout,
    among: tuple[str, ...],
    method: str,
) -> jax.Array:
    def result_of(operation: str) -> jax.Array:
        pixels = x
        if x.dtype != np.uint8 and operation != among[0]:
            # If it is not chosen it reads zeros, which sort fast and make no NaN of a derivative.
            pixels = jnp.where(choice == OPERATIONS.index(operation), x, jnp.zeros_like(x))
        image = Sample(pixels, sizes, layout)
        if operation != "affine":
            return getattr(ToneOperations(image), operation)(amount)
        points, _ = mapping.source_points(backward, x.shape[:2])
        return point_sampling.sample_points(image, points[::-1], fill, method=method, border=TRIM)

    values = result_of(among[0])
    for operation in among[1:]:
        values = jnp.where(choice == OPERATIONS.index(operation), result_of(operation), values)
    return Sample(x, sizes, layout).zero_padding(dtypes.narrow(values, x.dtype))


def _attributes(
    x: jax.ShapeDtypeStruct, *_: Any, layout: Layout, among: tuple[str, ...], method: str
) -> dict[str, Any] | None:
    channels = x.shape[2]
    if x.dtype != np.uint8 or not isinstance(channels, int) or _POINTWISE.issuperset(among):
        return None
    pixels = x.shape[0] * x.shape[1]
    is_small = isinstance(pixels, int) and pixels < _MIN_AUTOCONTRAST_PIXELS
    if (is_small or channels == 1) and among == ("autocontrast",):
        return None
    if channels == 0 or (channels not in (1, 3) and not _OF_WHOLE_PIXELS.isdisjoint(among)):
        return None
    return {
        "layout": layout.attribute,
        "method": np.int32(point_sampling.METHODS.index(method)),
        "border": np.int32((*BORDERS, TRIM).index(TRIM)),
        "uses_tables": among != ("sharpness",),
    }


def _scratch(x: jax.ShapeDtypeStruct, *_: Any, **__: Any) -> list[jax.ShapeDtypeStruct]:
    """A histogram for each channel."""
    return [jax.ShapeDtypeStruct((x.shape[2], 256), np.uint32)]


# The target is `jaxgpu_retouch`, a name that exported modules hold.
_tone_op = define_primitive(
    OpSpec("retouch", _definition, lambda x, *_, **__: x, _attributes, scratch=_scratch)
)
