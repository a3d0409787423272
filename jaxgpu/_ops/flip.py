"""Mirrors images and volumes, sample by sample."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from jaxgpu._batch.convert import as_batch
from jaxgpu._batch.interface import Batch, Layout
from jaxgpu._batch.padded import Padded
from jaxgpu._batch.sample import Sample
from jaxgpu._core import arguments, dtypes
from jaxgpu._core.arguments import ArrayLike
from jaxgpu._core.jit import jitted
from jaxgpu._core.operands import Operand
from jaxgpu._core.primitive import define_primitive
from jaxgpu._core.spec import OpSpec

_AXES = ("depthwise", "vertical", "horizontal")


def flip(
    x: ArrayLike | Padded,
    *,
    horizontal: ArrayLike | None = None,
    vertical: ArrayLike | None = None,
    depthwise: ArrayLike | None = None,
) -> jax.Array | Padded:
    """Mirrors each sample along the axes whose flag is set for it, copying bits.

    Args:
        x: `[..., H, W, C]` of any dtype, or a `Padded`, whose samples flip within their own sizes.
        horizontal: A bool, or an array of them that broadcasts against the leading axes.
        vertical: Likewise.
        depthwise: Likewise. Naming it makes `x` a volume, `[..., D, H, W, C]`.

    Returns:
        An array, or a `Padded` if `x` is one.

    Example:
        >>> rows = np.arange(6).reshape(2, 1, 3, 1)
        >>> jg.flip(rows, horizontal=[True, False]).squeeze().tolist()
        [[2, 1, 0], [3, 4, 5]]
    """
    given = depthwise, vertical, horizontal
    if all(flag is None for flag in given):
        raise ValueError("flip needs at least one of horizontal, vertical and depthwise")
    flags = [
        arguments.as_flags(name, False if flag is None else flag)
        for name, flag in zip(_AXES, given, strict=True)
    ]
    volume = depthwise is not None
    return _flip(as_batch("x", x, volume=volume), flags, volume)


@jitted(static=("volume",))
def _flip(x: Batch, flags: list[jax.Array], volume: bool) -> jax.Array | Padded:
    operands = [Operand(name, flag, 0) for name, flag in zip(_AXES, flags, strict=True)]
    return x.bind_same_size(_flip_op, *operands, volume=volume)


def _definition(
    x: jax.Array,
    depthwise: jax.Array,
    vertical: jax.Array,
    horizontal: jax.Array,
    sizes: jax.Array | None = None,
    *,
    layout: Layout,
    volume: bool,
) -> jax.Array:
    image = Sample(x, sizes, layout)
    flags = (depthwise, vertical, horizontal) if volume else (vertical, horizontal)
    for axis, (flag, extent) in enumerate(zip(flags, image.extents, strict=True)):
        if layout is Layout.DENSE:
            x = jnp.where(flag, jnp.flip(x, axis), x)
        else:
            index = jnp.arange(x.shape[axis], dtype=jnp.int32)
            x = jnp.take(x, jnp.where(flag, extent - 1 - index, index), axis, mode="clip")
    return image.zero_padding(x)


def _attributes(
    x: jax.ShapeDtypeStruct, *_: Any, layout: Layout, volume: bool
) -> dict[str, Any] | None:
    if not dtypes.is_whole_bytes(x.dtype):
        return None
    return {"layout": layout.attribute, "volume": volume}


_flip_op = define_primitive(OpSpec("flip", _definition, lambda x, *_, **__: x, _attributes))
