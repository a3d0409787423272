"""Linear filters, as direct sums.

On a GPU, XLA's convolution rounds to TF32, and is slow with a kernel for each sample. An FFT
spreads a NaN, and the rounding error of the brightest pixel, over the whole image, and XLA gathers
a sharded batch for it.
"""

from __future__ import annotations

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
from jaxgpu._core.jit import broadcasting, jitted
from jaxgpu._core.operands import Operand
from jaxgpu._core.primitive import define_primitive
from jaxgpu._core.spec import OpSpec
from jaxgpu._ops.borders import BORDERS
from jaxgpu._ops.signed import with_signed_integers


def correlate(
    x: ArrayLike | Padded, kernel: ArrayLike, *, border: str = "reflect"
) -> jax.Array | Padded:
    """Filters every channel of each image with that image's kernel, as `scipy.ndimage.correlate`.

    Args:
        x: `[..., H, W, C]` or a `Padded`. The result has its dtype, so integers round and saturate.
        kernel: `[..., kh, kw]`, with its centre at `(kh // 2, kw // 2)`. It is not mirrored. Its
            leading axes broadcast against those of `x`.
        border: `constant` (zeros), `edge`, `reflect`, `symmetric` or `wrap`, as in `jnp.pad`.

    Example:
        >>> row = np.int16([0, 10, 40, 0]).reshape(1, 4, 1)
        >>> jg.correlate(row, [[-1, 0, 1]], border="edge").ravel().tolist()
        [10, 40, -10, -40]
    """
    arguments.check_choice("border", border, BORDERS)
    batch, weights = as_batch("x", x), arguments.as_real("kernel", kernel)
    values.check_dtype("x", batch.dtype)
    if weights.ndim < 2:
        raise ValueError(f"kernel must be [..., kh, kw]; got shape {weights.shape}")
    windows.as_window("kernel", weights.shape[-2:])
    return _correlate(batch, weights, border)


@jitted(static=("border",))
def _correlate(x: Batch, kernel: jax.Array, border: str) -> jax.Array | Padded:
    weights = Operand("kernel", kernel.astype(dtypes.compute_dtype(x.dtype)), 2)
    return x.bind_same_size(_correlate_op, weights, border=border, dtype=x.dtype)


@broadcasting
def _correlate_definition(
    x: jax.Array,
    kernel: jax.Array,
    sizes: Any = None,
    *,
    layout: Layout,
    border: str,
    dtype: np.dtype,
) -> jax.Array:
    image = Sample(values.as_floats(x), sizes, layout)
    planes = windows.bordered_planes(image, kernel.shape, border)
    sums = windows.sum_over_window(jnp.multiply, kernel.shape, planes, kernel)
    return dtypes.narrow(windows.to_image(image, sums), dtype)


def _correlate_attributes(
    x: jax.ShapeDtypeStruct, *_: Any, layout: Layout, border: str, dtype: np.dtype
) -> dict[str, Any] | None:
    attributes = {"layout": layout.attribute, "border": np.int32(BORDERS.index(border))}
    return attributes if dtypes.has_kernels(dtype) else None


def sobel(
    x: ArrayLike | Padded, *, border: str = "reflect"
) -> tuple[jax.Array, jax.Array] | tuple[Padded, Padded]:
    """The 3 x 3 Sobel derivatives `(dx, dy)` of each channel. A slope of 1 a pixel gives 8.

    Args:
        x: `[..., H, W, C]` or a `Padded`. Floats keep their dtype. Integers give float32: in the
            0..1 scale from uint8 and uint16, and in their own units from signed ones.
        border: As in `correlate`.

    Example:
        >>> ramp = np.int16([[0, 1, 2]] * 3)[..., None]
        >>> dx, dy = jg.sobel(ramp)
        >>> float(dx[1, 1, 0]), float(dy[1, 1, 0])
        (8.0, 0.0)
    """
    arguments.check_choice("border", border, BORDERS)
    batch = as_batch("x", x)
    values.check_dtype("x", batch.dtype)
    return _sobel(batch, border)


@jitted(static=("border",))
def _sobel(x: Batch, border: str) -> Any:
    x.require_slot()
    dtype = x.dtype if dtypes.is_float(x.dtype) else np.dtype("float32")
    return tuple(map(x.like, x.bind(_sobel_op, border=border, dtype=dtype)))


def _sobel_definition(
    x: jax.Array, sizes: Any = None, *, layout: Layout, border: str, dtype: np.dtype
) -> tuple[jax.Array, ...]:
    image = Sample(x, sizes, layout)
    planes = values.as_floats(windows.bordered_planes(image, (3, 3), border))
    nw, n, ne, w, _, e, sw, s, se = windows.taps(planes, (3, 3))
    # Differences come first, as those of close values are exact.
    slopes = (ne - nw) + 2 * (e - w) + (se - sw), (sw - nw) + 2 * (s - n) + (se - ne)
    scale = 1 / dtypes.full_scale(x.dtype)
    return tuple(windows.to_image(image, slope * scale).astype(dtype) for slope in slopes)


def _sobel_result(x: Any, *_: Any, dtype: np.dtype, **__: Any) -> tuple[jax.ShapeDtypeStruct, ...]:
    return (jax.ShapeDtypeStruct(x.shape, dtype),) * 2


_spec = OpSpec("correlate", _correlate_definition, lambda x, *_, **__: x, _correlate_attributes)
_correlate_op = with_signed_integers(define_primitive(_spec))
_sobel_op = define_plain_op("sobel", _sobel_definition, _sobel_result)
