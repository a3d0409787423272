"""Paints over a box of each image. It is plain JAX, which XLA fuses with whatever follows."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxgpu._core import arguments, dtypes, matrices, sources
from jaxgpu._core.arguments import ArrayLike
from jaxgpu._core.dispatch import op_body, remembered
from jaxgpu._core.padded import Padded
from jaxgpu._core.primitive import Operand, batch_shape


@remembered
def erase(x: ArrayLike | Padded, box: ArrayLike, *, fill: ArrayLike = 0) -> Any:
    """Sets the pixels whose centres are in each image's box to `fill`.

    Args:
        x: `[..., H, W, C]` of any dtype, or a `Padded`.
        box: `[..., 4]` of `(x0, y0, x1, y1)`. An empty or reversed one erases nothing.
        fill: A scalar or `[..., C]`, in the input's scale.
    """
    x = sources.as_images(x)
    fill = dtypes.narrow(arguments.as_array("fill", fill), sources.dtype_of(x))
    return _erase(x, arguments.as_boxes("box", box), fill)


@op_body()
@matrices.broadcasting
def _erase(x: jax.Array | Padded, box: jax.Array, fill: jax.Array) -> Any:
    pixels, sizes = sources.unpack(x)
    color = arguments.per_channel("fill", fill, pixels.array.shape[-1])
    batch_shape([pixels, Operand("box", box, 1), color])
    inside = sources.in_box(box, pixels.array.shape[-3:-1])
    erased = jnp.where(inside, color.array[..., None, None, :], pixels.array)
    return sources.like(x, sources.zero_padding(erased, sizes[0].array if sizes else None))
