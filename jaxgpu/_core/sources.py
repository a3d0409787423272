"""One way for an op to read dense, padded and packed batches."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._core import arguments
from jaxgpu._core.containers import ArrayFields
from jaxgpu._core.matrices import broadcasting
from jaxgpu._core.packed import Packed, clamp_placement
from jaxgpu._core.padded import Padded
from jaxgpu._core.primitive import Operand

Images = jax.Array | Padded | Packed


def as_images(x: Any) -> Any:
    return x if isinstance(x, ArrayFields) else arguments.as_array("x", x)


def dtype_of(x: Images) -> np.dtype:
    return jax.dtypes.canonicalize_dtype((x.data if isinstance(x, Padded | Packed) else x).dtype)


def unpack(x: Images, rank: int = 3) -> tuple[Operand, list[Operand]]:
    """The pixels of `x`, and its sizes if it has any: a primitive's first and last operands."""
    if isinstance(x, Packed):
        raise TypeError(
            "x cannot be a Packed here: only the ops that are given a result's size or points read "
            "one. Use a Padded."
        )
    if isinstance(x, Padded):
        return x._operands()
    if x.ndim < rank:
        layout = "[..., H, W, C]" if rank == 3 else "[..., D, H, W, C]"
        raise ValueError(f"x must be {layout}; got shape {x.shape}")
    return Operand("x", x, rank), []


def sample_from(
    x: Images,
    bind: Callable[..., jax.Array],
    parameters: Sequence[Operand],
    keep_size: bool = False,
    rank: int = 3,
    **options: Any,
) -> Any:
    """Binds an op that reads `x`, whose samples have `rank` axes, at any coordinates."""
    if rank == 4 and isinstance(x, ArrayFields):
        raise ValueError(f"3-D coordinates need a volume, but x is a {type(x).__name__} of images")
    if isinstance(x, Packed) and not keep_size:
        pixels, sizes = x._operands()
        return x._bind(bind, pixels, *parameters, *sizes, **options)
    pixels, sizes = unpack(x, rank)
    arguments.check_sampled_sides("x", pixels.array.shape[-rank:-1])
    result = bind(pixels, *parameters, *sizes, **options)
    return like(x, result) if keep_size else result


def resampled_type(
    x: jax.ShapeDtypeStruct,
    *_: Any,
    dtype: np.dtype,
    size: tuple[int, ...] | None = None,
    **__: Any,
) -> jax.ShapeDtypeStruct:
    """One sample's result, for an op that keeps the channels, and the size unless it is given."""
    return jax.ShapeDtypeStruct((*(size or x.shape[:-1]), x.shape[-1]), dtype)


def channels_of(x: Images) -> int:
    return (x.data if isinstance(x, Padded | Packed) else unpack(x)[0].array).shape[-1]


def for_each_channel(fill: Any, x: Images) -> Any:
    """Repeats a host scalar on the host, which spares an eager call a kernel."""
    channels = (x.data if isinstance(x, Padded | Packed) else x).shape[-1:]
    if isinstance(fill, jax.Array) or fill.ndim or channels not in ((2,), (3,), (4,)):
        return fill
    return np.full(channels, fill)


def sizes_of(x: Images) -> Sequence[Any]:
    """The height and width of each sample, as ops read them."""
    pixels, sizes = x._operands() if isinstance(x, Packed) else unpack(x)
    return Sample(pixels.array, sizes[0].array).extents if sizes else pixels.array.shape[-3:-1]


def like(x: Images, result: jax.Array) -> jax.Array | Padded:
    """Wraps the result of an op that keeps the size."""
    if not isinstance(x, Padded):
        return result
    sizes = jnp.stack(sizes_of(x), axis=-1)
    return Padded(result, jnp.broadcast_to(sizes, (*result.shape[:-3], 2)))


def in_box(box: jax.Array, size: Sequence[int]) -> jax.Array:
    """`[..., h, w, 1]` flags for the pixels whose centres are in `[..., 4]` boxes."""
    x0, y0, x1, y1 = jnp.unstack(box[..., None, None, None, :], axis=-1)
    y, x, _ = (index + 0.5 for index in jnp.indices((*size, 1), box.dtype, sparse=True))
    return (x >= x0) & (x < x1) & (y >= y0) & (y < y1)


@broadcasting
def fill_padding(value: Any, images: jax.Array, sizes: jax.Array | None) -> jax.Array:
    """Sets what is beyond the `[..., 2]` sizes of images to `value`, a scalar or `[..., C]`."""
    if sizes is None:
        return images
    height, width = jnp.unstack(sizes[..., None, None, None, :], axis=-1)
    y, x, _ = jnp.indices((*images.shape[-3:-1], 1), "int32", sparse=True)
    value = jnp.atleast_1d(jnp.asarray(value, images.dtype))[..., None, None, :]
    return jnp.where((y < height) & (x < width), images, value)


def zero_padding(images: jax.Array, sizes: jax.Array | None) -> jax.Array:
    return fill_padding(0, images, sizes)


def with_sizes(images: jax.Array, sizes: jax.Array) -> Padded:
    """Makes a `Padded` of images and their `[..., 2]` sizes, and zeroes its padding."""
    data = zero_padding(images, sizes)
    return Padded(data, jnp.broadcast_to(sizes, (*data.shape[:-3], 2)))


class Sample:
    """One image or volume, as a definition gets it: a buffer, and its sizes if it has any."""

    def __init__(self, pixels: jax.Array, sizes: jax.Array | None) -> None:
        self.pixels, self.offset = pixels, None
        self.extents: Sequence[Any] = pixels.shape[:-1] if sizes is None else pixels.shape[-3:-1]
        if sizes is not None and sizes.shape[-1] == 3:
            height, width, self.offset = clamp_placement(sizes, pixels.shape[-2])
            # No buffer bounds the height of an image with no width, so it must cost no work.
            self.extents = jnp.where(width > 0, height, 0), width
        elif sizes is not None:
            self.extents = [jnp.clip(sizes[..., i], 0, n) for i, n in enumerate(self.extents)]

    def read(self, *indices: Any) -> jax.Array:
        """The pixels at indices that lie within the extents, or are 0 where those are empty."""
        if self.offset is not None:
            flat = self.offset + indices[0] * self.extents[1] + indices[1]
            indices = 0, jnp.minimum(flat, self.pixels.shape[1] - 1)
        return self.pixels.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
