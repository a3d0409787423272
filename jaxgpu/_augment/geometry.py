"""A chain of crops, flips and warps, kept as one matrix so that images are resampled once."""

from __future__ import annotations

import dataclasses
import enum
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu import transforms
from jaxgpu._batch.convert import as_batch, as_masks
from jaxgpu._batch.interface import Batch, Layout
from jaxgpu._batch.packed import Packed
from jaxgpu._batch.padded import Padded, fill_padding, with_sizes
from jaxgpu._core import arguments, dtypes, matrices
from jaxgpu._core.arguments import ArrayLike
from jaxgpu._core.jit import broadcasting
from jaxgpu._core.operands import Operand, batch_shape, broadcast_leading_axes
from jaxgpu._ops.resize import FITS, fitted_box
from jaxgpu._ops.sample import warp


class Motion(enum.IntEnum):
    """The most general kind of step in a geometry. It is static, and chooses the kernel."""

    WHOLE_PIXELS = 0
    ALONG_AXES = 1
    ANY = 2


class Canvas(NamedTuple):
    """The array that holds the images at one end of a geometry."""

    size: tuple[int, ...] | None  # None for a `Packed`.
    ragged: bool = False  # Whether the images have sizes of their own.

    @classmethod
    def of(cls, images: Batch) -> Canvas:
        return cls(images.slot, images.layout is not Layout.DENSE)

    def __str__(self) -> str:
        if self.size is None:
            return "a Packed"
        return f"{'a Padded' if self.ragged else 'an array'} of size {self.size}"


_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Geometry:
    """Where each pixel of a result comes from. It is a pytree; begin with `Geometry.of`.

    Each step works on the frame that the one before it left. A crop does not clip, so a later
    rotation shows the source around it. `jaxgpu.random` has the random steps.

    Attributes:
        backward: `[..., 3, 3]`, from the result to the source.
        sizes: `[..., 2]`, each result's `(h, w)`.
        source_sizes: Likewise.

    Example:
        >>> images = np.zeros((2, 6, 8, 3), np.uint8)
        >>> geometry = jg.Geometry.of(images).crop([4, 0, 8, 4], (2, 2)).flip(horizontal=True)
        >>> jg.apply(images, geometry).shape
        (2, 2, 2, 3)
        >>> points, visible = geometry.points([[5, 1], [1, 1]])
        >>> points[0].tolist(), visible[0].tolist()
        ([[1.5, 0.5], [3.5, 0.5]], [True, False])
    """

    backward: jax.Array
    sizes: jax.Array
    source_sizes: jax.Array
    # An array of the shape of the draws. As a leaf, unlike a static shape, it follows `vmap`.
    _draws: jax.Array
    _canvas: Canvas = dataclasses.field(metadata=_STATIC)
    _source_canvas: Canvas = dataclasses.field(metadata=_STATIC)
    _motion: Motion = dataclasses.field(metadata=_STATIC)

    @classmethod
    @broadcasting
    def of(
        cls, images: ArrayLike | Padded | Packed, *, shape: tuple[int, ...] | None = None
    ) -> Geometry:
        """The identity for `images`: an array, a `Padded` or a `Packed`.

        Args:
            images: Only their sizes are read.
            shape: The shape of the draws, by default the leading axes. For `[B, K]` images `(B, 1)`
                shares a draw over frames or cameras, and for `[B]` images `(2, B)` makes two views.
        """
        batch = as_batch("images", images)
        sizes = jnp.stack([jnp.asarray(n, "int32") for n in batch.extents()], axis=-1)
        draws = jnp.zeros(batch.shape if shape is None else shape, bool)
        broadcast_leading_axes([("images", batch.shape), ("shape", draws.shape)])
        sizes += draws[..., None]
        identity = jnp.eye(3, dtype="float32") + draws[..., None, None]
        canvas = Canvas.of(batch)
        return cls(identity, sizes, sizes, draws, canvas, canvas, Motion.WHOLE_PIXELS)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the draws."""
        return self._draws.shape

    @property
    def size(self) -> tuple[int, ...] | None:
        """The results' `(h, w)`, or None while they keep the mixed sizes of their sources."""
        return None if self._canvas.ragged else self._canvas.size

    @property
    def matrix(self) -> jax.Array:
        """`[..., 3, 3]`, from the source to the result."""
        return transforms.invert(self.backward)

    @property
    def extents(self) -> jax.Array:
        """`[..., 2]` floats, each result's width and height."""
        return self.sizes[..., ::-1].astype("float32")

    @broadcasting
    def _then(self, backward: jax.Array, motion: Motion, size: Any = None) -> Geometry:
        """Adds a step, given as the matrix from its result back to the present one."""
        batch_shape([Operand("the geometry", self.backward, 2), Operand("this step", backward, 2)])
        changes: dict[str, Any] = {"backward": matrices.product(self.backward, backward)}
        if size is not None:
            size = arguments.as_sampled_size("size", size)
            sizes = jnp.asarray(size, "int32") + self._draws[..., None]
            changes |= {"sizes": sizes, "_canvas": Canvas(size)}
        return dataclasses.replace(self, _motion=max(self._motion, motion), **changes)

    @broadcasting
    def crop(self, box: ArrayLike, size: tuple[int, int]) -> Geometry:
        """Resizes `box`, `[..., 4]` of `(x0, y0, x1, y1)`, to `size`."""
        x0, y0, x1, y1 = jnp.unstack(jnp.asarray(arguments.as_boxes("box", box)), axis=-1)
        rows, columns = (jnp.maximum(n, 1.0) for n in arguments.as_size("size", size))
        across, down = matrices.divide(x1 - x0, columns), matrices.divide(y1 - y0, rows)
        backward = matrices.assemble([[across, 0, x0], [0, down, y0], [0, 0, 1]])
        return self._then(backward, Motion.ALONG_AXES, size)

    @broadcasting
    def resize(
        self, size: tuple[int, int], *, fit: str = "stretch", zoom: ArrayLike = 1
    ) -> Geometry:
        """As `jaxgpu.resize` does, and then enlarges about the centre by `zoom`."""
        arguments.check_choice("fit", fit, FITS)
        width, height = jnp.unstack(self.extents, axis=-1)
        box = fitted_box(height, width, arguments.as_size("size", size), fit)
        centre = jnp.concatenate([self.extents / 2] * 2, axis=-1)
        return self.crop(
            box + (centre - box) * (1 - 1 / arguments.as_real("zoom", zoom))[..., None], size
        )

    @broadcasting
    def flip(self, *, horizontal: ArrayLike = False, vertical: ArrayLike = False) -> Geometry:
        """Mirrors the samples whose flag is set."""
        width, height = jnp.unstack(self.extents, axis=-1)
        across = jnp.asarray(arguments.as_flags("horizontal", horizontal), "float32")
        down = jnp.asarray(arguments.as_flags("vertical", vertical), "float32")
        rows: Any = [
            [1 - 2 * across, 0, across * width],
            [0, 1 - 2 * down, down * height],
            [0, 0, 1],
        ]
        return self._then(matrices.assemble(rows), Motion.WHOLE_PIXELS)

    def transform(self, matrix: ArrayLike, size: tuple[int, int] | None = None) -> Geometry:
        """Moves by `matrix`, `[..., 2, 3]` or `[..., 3, 3]`, into a frame of `size` if given."""
        backward = transforms.invert(matrix)
        if backward.shape[-1] != 3:
            raise ValueError("matrix must be [..., 2, 3] or [..., 3, 3]; got one for volumes")
        return self._then(backward, Motion.ANY, size)

    def inverse(self) -> Geometry:
        """From the results back to the sources, as for predicted masks, points and boxes."""
        return dataclasses.replace(
            self,
            backward=self.matrix,
            sizes=self.source_sizes,
            source_sizes=self.sizes,
            _canvas=self._source_canvas,
            _source_canvas=self._canvas,
        )

    def _check_source(self, name: str, images: Batch) -> tuple[Batch, tuple[int, ...]]:
        """Returns the images with their sizes, and the size of the array that results need."""
        own, given = self._source_canvas, Canvas.of(images)
        if given != own and not (own.ragged and (given.ragged or given.size == own.size)):
            raise ValueError(f"{name} must be like the geometry's source, {own}; got {given}")
        if self._canvas.size is None:
            raise ValueError("a Packed has no size for results; crop or resize the geometry first")
        if own.ragged and not given.ragged:
            # An array in the slots of the geometry's source has that source's sizes.
            leading = jnp.broadcast_shapes(images.shape, self.source_sizes.shape[:-1])
            data = jnp.broadcast_to(images.data, (*leading, *images.data.shape[-3:]))
            images = as_batch(name, with_sizes(data, self.source_sizes))
        return images, self._canvas.size

    @broadcasting
    def mask(
        self, masks: ArrayLike | Padded | Packed, *, fill: ArrayLike = 0, border: str = "constant"
    ) -> jax.Array:
        """Moves masks with the images, copying bits.

        Args:
            masks: `[..., H, W]` of any dtype, in the slots of the images if those are a `Padded`.
                Or a `Padded` or a `Packed` of one channel.
            fill: For pixels that have no source, and for the padding of results of mixed sizes. The
                masks' dtype must hold it.
            border: As in `warp`.
        """
        batch, size = self._check_source("masks", as_masks("masks", masks))
        label = as_label("fill", fill, batch.dtype)
        options: Any = {"method": "nearest", "border": border, "fill": label}
        moved: Any = warp(batch.images, self.backward, size, inverse=True, **options)
        return (moved if self.size else fill_padding(label, moved, self.sizes))[..., 0]

    @broadcasting
    def points(self, points: ArrayLike) -> tuple[jax.Array, jax.Array]:
        """Moves `[..., N, 2]` points. Also returns `[..., N]` flags for those in the frame."""
        moved = transforms.apply(self.matrix, points)
        return moved, ((moved >= 0) & (moved <= self.extents[..., None, :])).all(-1)

    @broadcasting
    def boxes(self, boxes: ArrayLike, *, min_visible: ArrayLike = 0) -> tuple[jax.Array, jax.Array]:
        """Moves `[..., N, 4]` boxes, each to the box around its corners, clipped to the frame.

        Also returns `[..., N]` flags, set where some of that box is in the frame, and at least
        `min_visible` of its area. The others, and empty or reversed boxes, become zeros.
        """
        given = jnp.asarray(arguments.as_boxes("boxes", boxes))
        if given.ndim < 2:
            raise ValueError(f"boxes must be [..., N, 4]; got shape {given.shape}")
        x0, y0, x1, y1 = jnp.unstack(given, axis=-1)
        matrix = self.matrix
        corners = [
            transforms.apply(matrix, jnp.stack([x, y], -1)) for x in (x0, x1) for y in (y0, y1)
        ]
        low, high = (functools.reduce(pick, corners) for pick in (jnp.minimum, jnp.maximum))
        start, end = (jnp.clip(each, 0, self.extents[..., None, :]) for each in (low, high))
        seen, whole = (end - start).prod(-1), (high - low).prod(-1)
        least = arguments.as_real("min_visible", min_visible) * whole
        keep = (x1 > x0) & (y1 > y0) & (seen > 0) & (seen >= least)
        return jnp.where(keep[..., None], jnp.concatenate([start, end], -1), 0), keep


def as_geometry(name: str, value: Any) -> Geometry:
    if not isinstance(value, Geometry):
        raise TypeError(f"{name} must come from Geometry.of(images); got {type(value).__name__}")
    return value


def as_label(name: str, value: ArrayLike, dtype: np.dtype) -> Any:
    """Casts to the masks' dtype, but does not saturate: an ignore index of -1 would be class 0."""
    given = arguments.as_array(name, value)
    held = dtypes.narrow(given, dtype)
    if arguments.on_host(given) and not dtypes.is_float(dtype) and (held != given).any():
        raise ValueError(f"{name} must be a value that {dtype} masks can hold; got {value}")
    return held
