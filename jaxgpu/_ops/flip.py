"""Mirrors images and volumes, sample by sample."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxgpu._core import dtypes, sources
from jaxgpu._core.arguments import ArrayLike, as_flags
from jaxgpu._core.dispatch import op_body, remembered
from jaxgpu._core.kernel import Kernel
from jaxgpu._core.padded import Padded
from jaxgpu._core.primitive import Operand, define_primitive


@remembered
def flip(
    x: ArrayLike | Padded,
    *,
    horizontal: ArrayLike | None = None,
    vertical: ArrayLike | None = None,
    depthwise: ArrayLike | None = None,
) -> Any:
    """Mirrors each sample along the axes whose flag is set for it, copying bits.

    Args:
        x: `[..., H, W, C]` of any dtype, or a `Padded`, whose samples flip within their own sizes.
        horizontal: A bool, or an array of them that broadcasts against the leading axes.
        vertical: Likewise.
        depthwise: Likewise. Naming it makes `x` a volume, `[..., D, H, W, C]`.

    Returns:
        An array, or a `Padded` if `x` is one.
    """
    named = {"depthwise": depthwise, "vertical": vertical, "horizontal": horizontal}
    flags = [None if flag is None else as_flags(name, flag) for name, flag in named.items()]
    if all(flag is None for flag in flags):
        raise ValueError("flip needs at least one of horizontal, vertical and depthwise")
    if depthwise is not None and isinstance(x, Padded):
        raise ValueError("depthwise needs a volume, but x is a Padded batch of images")
    return _flip(sources.as_images(x), *flags)


@op_body()
def _flip(x: jax.Array | Padded, *flags: jax.Array | None) -> jax.Array | Padded:
    pixels, sizes = sources.unpack(x, rank=3 if flags[0] is None else 4)
    operands = [
        Operand(name, jnp.zeros((), bool) if flag is None else flag, 0)
        for name, flag in zip(("depthwise", "vertical", "horizontal"), flags, strict=True)
    ]
    return sources.like(x, _bind(pixels, *operands, *sizes))


def _definition(
    x: jax.Array,
    depthwise: jax.Array,
    vertical: jax.Array,
    horizontal: jax.Array,
    sizes: jax.Array | None = None,
) -> jax.Array:
    if sizes is None:
        for axis, flag in zip(
            (-2, -3, -4)[: x.ndim - 1], (horizontal, vertical, depthwise), strict=False
        ):
            x = jnp.where(flag, jnp.flip(x, axis), x)
        return x
    for axis, (flag, size) in enumerate(
        zip((vertical, horizontal), sources.Sample(x, sizes).extents, strict=True)
    ):
        index = jnp.arange(x.shape[axis], dtype=jnp.int32)
        x = jnp.take(x, jnp.where(flag, size - 1 - index, index), axis, mode="clip")
    return sources.zero_padding(x, sizes)


def _attributes(x: jax.ShapeDtypeStruct, *_: Any) -> dict[str, Any] | None:
    return {"volume": x.ndim == 4} if dtypes.is_whole_bytes(x.dtype) else None


def _fused_pixels(x: jax.ShapeDtypeStruct, *flags_and_sizes: Any) -> int:
    # XLA may take narrow floats through float32, which drops the payload of a NaN.
    keeps_bits = not dtypes.is_float(x.dtype) or x.dtype.itemsize >= 4
    return 2**19 if keeps_bits and x.shape[-1] in (1, 2, 3, 4) and len(flags_and_sizes) == 3 else 0


_bind = define_primitive(
    Kernel("flip", _definition, lambda x, *_: x, _attributes, fused_pixels=_fused_pixels)
)
