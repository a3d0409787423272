"""Pillow's operations, one by one or chosen for each sample."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._core import arguments, dtypes, matrices, sources
from jaxgpu._core.arguments import ArrayLike
from jaxgpu._core.dispatch import op_body, remembered
from jaxgpu._core.kernel import Kernel
from jaxgpu._core.padded import Padded
from jaxgpu._core.primitive import Operand, check_limit, define_primitive
from jaxgpu._ops import mapping, point_sampling
from jaxgpu._ops.retouch_math import Picture

# Exported modules store an operation's place in this list.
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
# XLA fuses these with whatever is around them.
_POINTWISE = {"posterize", "solarize", "invert"}


@remembered
def invert(x: ArrayLike | Padded) -> Any:
    """The negative: the top of the dtype's scale, less each value."""
    return _only("invert", x)


@remembered
def solarize(x: ArrayLike | Padded, threshold: ArrayLike) -> Any:
    """Inverts the values at or above `threshold`, which is per sample and in the input's scale."""
    return _only("solarize", x, "threshold", threshold)


@remembered
def posterize(x: ArrayLike | Padded, bits: ArrayLike) -> Any:
    """Keeps the highest `bits` of each value, per sample. Floats step by 2**-bits."""
    return _only("posterize", x, "bits", bits)


@remembered
def autocontrast(x: ArrayLike | Padded) -> Any:
    """Stretches each channel of each image over the whole scale. A flat one stays as it is."""
    return _only("autocontrast", x)


@remembered
def equalize(x: ArrayLike | Padded) -> Any:
    """Flattens the histogram of each channel of each image, over 256 levels in every dtype."""
    return _only("equalize", x)


@remembered
def sharpness(x: ArrayLike | Padded, factor: ArrayLike) -> Any:
    """Blends with a smoothed image, by a factor for each: 0 is smooth, 1 unchanged, 2 sharper."""
    return _only("sharpness", x, "factor", factor)


def _only(operation: str, x: Any, name: str = "amount", amount: ArrayLike = 0) -> Any:
    choice, still = np.int32(OPERATIONS.index(operation)), np.eye(2, 3, dtype="float32")
    amounts = arguments.as_real(name, amount)
    return retouch(sources.as_images(x), choice, amounts, still, np.float32(0), name, (operation,))


@op_body(static_argnums=(5, 6, 7))
def retouch(
    x: jax.Array | Padded,
    choice: jax.Array,
    amount: jax.Array,
    backward: jax.Array,
    fill: jax.Array,
    name: str,
    operations: tuple[str, ...],
    method: str = "nearest",
) -> Any:
    """Gives each sample its `choice` of OPERATIONS, which is among `operations`."""
    dtype = dtypes.compute_dtype(dtypes.pixel_dtype("x's dtype", sources.dtype_of(x)))
    height, width, channels = sources.unpack(x)[0].array.shape[-3:]
    check_limit("the number of pixels in an image of x", height * width, 2**31 - 1)
    parameters = [
        Operand(name, choice.astype("int32"), 0),
        Operand(name, amount.astype(dtype), 0),
        Operand(name, backward.astype(dtype), 2),
        arguments.per_channel("fill", fill.astype(dtype), channels),
    ]
    return sources.sample_from(
        x, _bind, parameters, keep_size=True, operations=operations, method=method
    )


@matrices.broadcasting
def _definition(
    x: jax.Array,
    choice: jax.Array,
    amount: jax.Array,
    backward: jax.Array,
    fill: jax.Array,
    sizes: jax.Array | None = None,
    *,
    operations: tuple[str, ...],
    method: str,
) -> jax.Array:
    picture = Picture(x, sizes)

    def result_of(operation: str) -> jax.Array:
        if operation != "affine":
            return getattr(picture, operation)(amount)
        points, _ = mapping.source_points(backward, x.shape[:2])
        return point_sampling.sample_points(
            sources.Sample(x, sizes), points[::-1], fill, method=method, border="constant"
        )

    values = result_of(operations[0])
    for operation in operations[1:]:
        values = jnp.where(choice == OPERATIONS.index(operation), result_of(operation), values)
    return sources.zero_padding(dtypes.narrow(values, x.dtype), sizes)


def _attributes(x: jax.ShapeDtypeStruct, *_: Any, operations: tuple[str, ...], method: str) -> Any:
    if x.dtype != np.uint8 or x.shape[2] not in (1, 3) or _POINTWISE.issuperset(operations):
        return None
    return {"method": np.int32(point_sampling.METHODS.index(method))}


def _scratch(x: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((x.shape[2], 256), np.uint32)


_bind = define_primitive(
    Kernel("retouch", _definition, lambda x, *_, **__: x, _attributes, scratch=_scratch)
)
