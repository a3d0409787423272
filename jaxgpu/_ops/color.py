"""Converts between colour spaces and their layouts in memory."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxgpu._batch.convert import as_batch
from jaxgpu._batch.interface import Batch, Layout
from jaxgpu._batch.padded import Padded
from jaxgpu._batch.sample import Sample
from jaxgpu._core import dtypes
from jaxgpu._core.arguments import ArrayLike, as_static_bool, check_choice
from jaxgpu._core.jit import jitted
from jaxgpu._core.primitive import define_primitive
from jaxgpu._core.spec import OpSpec
from jaxgpu._ops import color_math
from jaxgpu._ops.color_math import STANDARDS, Channels

# Exported modules store a space's index in this list.
SPACES = ("rgb", "bgr", "rgba", "bgra", "gray", "ycbcr", "hsv", "lab", "nv12", "i420")


class _Encoding(NamedTuple):
    """A colour space, and whether its YCbCr codes span the full range."""

    space: str
    full_range: bool

    @property
    def subsampled(self) -> bool:
        return self.space in ("nv12", "i420")

    @property
    def channels(self) -> int:
        return 1 if self.subsampled else {"gray": 1, "rgba": 4, "bgra": 4}.get(self.space, 3)

    @property
    def model(self) -> str:
        """What the colour channels mean, whatever their layout."""
        return (
            "ycbcr"
            if self.subsampled
            else {"rgba": "rgb", "bgra": "bgr"}.get(self.space, self.space)
        )


def convert_color(
    x: ArrayLike | Padded,
    src: str,
    dst: str,
    *,
    standard: str = "bt601",
    full_range: bool | None = None,
    dtype: DTypeLike | None = None,
) -> jax.Array | Padded:
    """Converts from any colour space to any other, in one pass.

    Args:
        x: `[..., H, W, C]` or a `Padded`. The 4:2:0 layouts are `[..., H * 3 / 2, W, 1]`, with
            even `H` and `W`, and cannot be `Padded`.
        src: `rgb`, `bgr`, `rgba`, `bgra`, `gray`, `ycbcr`, `hsv`, `lab`, `nv12` or `i420`.
        dst: Likewise. Alpha is kept if both have it, dropped if `dst` has none, and else opaque.
        standard: `bt601`, `bt709` or `bt2020`: the luma of `gray`, `ycbcr` and the 4:2:0 layouts.
        full_range: Whether YCbCr spans all codes, or 16..235 and 16..240. By default `ycbcr` does
            (JPEG) and the 4:2:0 layouts do not (video).
        dtype: The result's. By default the input's, or float32 for `lab` from integers.

    Returns:
        An array, or a `Padded` if `x` is one.

    Example:
        >>> red = np.uint8([[[255, 0, 0]]])
        >>> jg.convert_color(red, "rgb", "ycbcr").tolist()
        [[[76, 85, 255]]]
    """
    check_choice("src", src, SPACES)
    check_choice("dst", dst, SPACES)
    check_choice("standard", standard, tuple(STANDARDS))
    if full_range is not None:
        full_range = as_static_bool("full_range", full_range)
    source, target = (
        _Encoding(space, space == "ycbcr" if full_range is None else full_range)
        for space in (src, dst)
    )
    result_dtype = None if dtype is None else dtypes.pixel_dtype("dtype", dtype)
    return _convert_color(as_batch("x", x), source, target, standard, result_dtype)


@jitted(static=("src", "dst", "standard", "dtype"))
def _convert_color(
    x: Batch, src: _Encoding, dst: _Encoding, standard: str, dtype: np.dtype | None
) -> jax.Array | Padded:
    shape = (*x.shape, *x.require_slot(), x.channels)
    own_dtype = dtypes.pixel_dtype("x's dtype", x.dtype)
    if shape[-1] != src.channels:
        raise ValueError(f"x must be [..., {src.channels}] in {src.space}; got shape {shape}")
    if x.layout is Layout.PADDED and (src.subsampled or dst.subsampled):
        raise ValueError("x cannot be a Padded when src or dst is a 4:2:0 layout")
    if src.subsampled and (shape[-3] % 3 != 0 or shape[-2] % 2 != 0):
        raise ValueError(
            f"x must be [..., H * 3 / 2, W, 1] with even H and W in {src.space}; got shape {shape}"
        )
    if dst.subsampled and not src.subsampled and (shape[-3] % 2 != 0 or shape[-2] % 2 != 0):
        raise ValueError(f"x must have even H and W to become {dst.space}; got shape {shape}")

    if dtype is None:
        needs_float = dst.space == "lab" and not dtypes.is_float(own_dtype)
        dtype = jnp.dtype("float32") if needs_float else own_dtype
    for name, encoding, given in (("x's dtype", src, own_dtype), ("dtype", dst, dtype)):
        if encoding.space == "lab" and not dtypes.is_float(given):
            raise TypeError(f"{name} must be a float type, as lab is in CIE units; got {given}")
    return x.bind_same_size(_color_op, src=src, dst=dst, standard=standard, dtype=dtype)


def _read_frame(frame: jax.Array, space: str) -> Channels:
    height, width = frame.shape[0] // 3 * 2, frame.shape[1]
    chroma = frame[height:, :, 0]
    if space == "nv12":
        planes = [chroma[:, 0::2], chroma[:, 1::2]]
    else:
        planes = list(chroma.reshape(2, height // 2, width // 2))
    return [frame[:height, :, 0], *(plane.repeat(2, 0).repeat(2, 1) for plane in planes)]


def _write_frame(ycbcr: Channels, space: str) -> jax.Array:
    height, width = ycbcr[0].shape
    planes = [plane.reshape(height // 2, 2, width // 2, 2).mean((1, 3)) for plane in ycbcr[1:]]
    chroma = jnp.stack(planes, axis=-1 if space == "nv12" else 0).reshape(height // 2, width)
    return jnp.concatenate([ycbcr[0], chroma])[..., None]


def _to_rgb(channels: Channels, src: _Encoding, standard: str) -> Channels:
    match src.model:
        case "bgr":
            return channels[::-1]
        case "gray":
            return [channels[0]] * 3
        case "ycbcr":
            matrix = np.linalg.inv(color_math.ycbcr_matrix(standard, src.full_range))
            return color_math.transform(matrix[:3], channels)
        case "hsv":
            return color_math.hsv_to_rgb(channels)
        case "lab":
            return color_math.lab_to_rgb(channels)
    return channels


def _from_rgb(rgb: Channels, dst: _Encoding, standard: str, dtype: np.dtype) -> Channels:
    match dst.model:
        case "bgr":
            return rgb[::-1]
        case "gray":
            return color_math.transform(color_math.ycbcr_matrix(standard, True)[:1], rgb)
        case "ycbcr":
            return color_math.transform(color_math.ycbcr_matrix(standard, dst.full_range)[:3], rgb)
        case "hsv":
            is_float = dtypes.is_float(dtype)
            step = float(jnp.finfo(dtype).epsneg) if is_float else 1 / dtypes.full_scale(dtype)
            return color_math.rgb_to_hsv(rgb, hue_limit=1 - step / 2)
        case "lab":
            return color_math.rgb_to_lab(rgb)
    return rgb


def _definition(
    x: jax.Array,
    sizes: jax.Array | None = None,
    *,
    layout: Layout,
    src: _Encoding,
    dst: _Encoding,
    standard: str,
    dtype: np.dtype,
) -> jax.Array:
    image = Sample(x, sizes, layout)
    # The input's padding is zeroed too, so that a NaN in it cannot reach a gradient.
    values = image.zero_padding(x).astype(dtypes.compute_dtype(x.dtype, dtype))
    values = values / dtypes.full_scale(x.dtype)
    stored = _read_frame(values, src.space) if src.subsampled else jnp.unstack(values, axis=-1)
    color, alpha = stored[:3], stored[3:] or [jnp.ones_like(stored[0])]
    if src.model != dst.model or (src.model == "ycbcr" and src.full_range != dst.full_range):
        color = _from_rgb(_to_rgb(color, src, standard), dst, standard, dtype)
    if dst.subsampled:
        values = _write_frame(color, dst.space)
    else:
        values = jnp.stack([*color, *alpha][: dst.channels], axis=-1)
    return image.zero_padding(dtypes.narrow(values * dtypes.full_scale(dtype), dtype))


def _result(
    x: jax.ShapeDtypeStruct, *_: Any, src: _Encoding, dst: _Encoding, dtype: np.dtype, **__: Any
) -> jax.ShapeDtypeStruct:
    height = x.shape[0] // 3 * 2 if src.subsampled else x.shape[0]
    rows = height // 2 * 3 if dst.subsampled else height
    return jax.ShapeDtypeStruct((rows, x.shape[1], dst.channels), dtype)


def _attributes(
    x: jax.ShapeDtypeStruct,
    *_: Any,
    layout: Layout,
    src: _Encoding,
    dst: _Encoding,
    standard: str,
    dtype: np.dtype,
) -> dict[str, Any] | None:
    if not dtypes.has_kernels(x.dtype, dtype):
        return None
    return {
        "layout": layout.attribute,
        "src": np.int32(SPACES.index(src.space)),
        "dst": np.int32(SPACES.index(dst.space)),
        "src_full_range": src.full_range,
        "dst_full_range": dst.full_range,
        "red_weight": np.float64(STANDARDS[standard][0]),
        "blue_weight": np.float64(STANDARDS[standard][1]),
    }


_color_op = define_primitive(
    OpSpec("convert_color", _definition, _result, _attributes, broadcasts=False)
)
