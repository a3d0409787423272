"""Well-known augmentations as one call each. To change one, copy its few lines.

`split` and `uniform` there stand for those of `jax.random`, and give the same draws.

They take an array or a `Padded`, and all but `cameras` and `padded_shift` a `Packed`. Results are
bfloat16, normalised by ImageNet's mean and std, unless a recipe says otherwise.
"""

from __future__ import annotations

from typing import Any, cast

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxgpu import random
from jaxgpu._augment.apply import Color, apply
from jaxgpu._augment.geometry import Geometry, as_label
from jaxgpu._augment.keys import split, uniform
from jaxgpu._augment.strengths import as_pad
from jaxgpu._batch.convert import as_images, as_labels, dtype_of
from jaxgpu._batch.packed import Packed
from jaxgpu._batch.padded import Padded
from jaxgpu._core.arguments import ArrayLike, as_boxes, as_size
from jaxgpu._core.jit import jitted
from jaxgpu._ops.filter import gaussian_blur
from jaxgpu._ops.jitter import adjust_color
from jaxgpu._ops.tone import solarize

__all__ = [
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "byol",
    "cameras",
    "detection",
    "imagenet_eval",
    "imagenet_train",
    "padded_shift",
    "simclr",
]

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_NORMALISED: dict[str, Any] = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}
_SIZE = (224, 224)
# Three times the largest sigma.
_BLUR_RADIUS = 6

_recipe = jitted(static=("size", "dtype"), images=as_images, size=as_size)


def _crop_and_flip(
    key: jax.Array, images: ArrayLike | Padded | Packed, size: tuple[int, int]
) -> Geometry:
    crop_key, flip_key = split(key)
    return random.flip(flip_key, random.resized_crop(crop_key, Geometry.of(images), size))


@_recipe
def imagenet_train(
    key: jax.Array,
    images: ArrayLike | Padded | Packed,
    size: tuple[int, int] = _SIZE,
    *,
    dtype: DTypeLike = jnp.bfloat16,
) -> jax.Array:
    """A crop of 8% to 100% of the area, mirrored half of the time.

    Example:
        >>> key, images = jax.random.key(0), np.zeros((2, 12, 16, 3), np.uint8)
        >>> jg.recipes.imagenet_train(key, images, (8, 8)).shape
        (2, 8, 8, 3)
    """
    geometry = _crop_and_flip(key, images, size)
    return cast(jax.Array, apply(images, geometry, dtype=dtype, **_NORMALISED))


@_recipe
def imagenet_eval(
    images: ArrayLike | Padded | Packed,
    size: tuple[int, int] = _SIZE,
    *,
    dtype: DTypeLike = jnp.bfloat16,
) -> jax.Array:
    """The central 224 of a shorter side of 256, or the same share at another size.

    Example:
        >>> jg.recipes.imagenet_eval(np.zeros((2, 12, 16, 3), np.uint8), (8, 8)).shape
        (2, 8, 8, 3)
    """
    geometry = Geometry.of(images).resize(size, fit="crop", zoom=256 / 224)
    return cast(jax.Array, apply(images, geometry, dtype=dtype, **_NORMALISED))


def _jitter_and_gray(key: jax.Array, shape: tuple[int, ...], **strengths: Any) -> Color:
    jitter_key, gray_key = split(key)
    return random.grayscale(
        gray_key, random.color_jitter(jitter_key, shape, p=0.8, **strengths), p=0.2
    )


@_recipe
def simclr(
    key: jax.Array,
    images: ArrayLike | Padded | Packed,
    size: tuple[int, int] = _SIZE,
    *,
    dtype: DTypeLike = jnp.bfloat16,
) -> jax.Array:
    """One view: the ImageNet crop, strong jitter at 0.8, grey at 0.2 and blur at 0.5.

    Example:
        >>> key, images = jax.random.key(0), np.zeros((2, 12, 16, 3), np.uint8)
        >>> jg.recipes.simclr(key, images, (8, 8)).shape
        (2, 8, 8, 3)
    """
    keys = split(key, 3)
    geometry = _crop_and_flip(keys[0], images, size)
    strengths = {"brightness": 0.8, "contrast": 0.8, "saturation": 0.8, "hue": 0.2}
    color = _jitter_and_gray(keys[1], geometry.shape, **strengths)
    # Normalising and blurring commute.
    view = apply(images, geometry, color=color, dtype=dtype, **_NORMALISED)
    sigma = random.blur(keys[2], geometry.shape, p=0.5)
    return cast(jax.Array, gaussian_blur(view, sigma, radius=_BLUR_RADIUS))


@_recipe
def byol(
    key: jax.Array,
    images: ArrayLike | Padded | Packed,
    size: tuple[int, int] = _SIZE,
    *,
    dtype: DTypeLike = jnp.bfloat16,
) -> tuple[jax.Array, jax.Array]:
    """Two views with milder jitter. One is always blurred, and one at 0.1 and solarized at 0.2.

    Example:
        >>> key, images = jax.random.key(0), np.zeros((2, 12, 16, 3), np.uint8)
        >>> [view.shape for view in jg.recipes.byol(key, images, (8, 8))]
        [(2, 8, 8, 3), (2, 8, 8, 3)]
    """

    def view(key: jax.Array, blurred: float, solarized: float) -> jax.Array:
        keys = split(key, 4)
        geometry = _crop_and_flip(keys[0], images, size)
        shape, strengths = geometry.shape, {"brightness": 0.4, "contrast": 0.4, "saturation": 0.2}
        color = _jitter_and_gray(keys[1], shape, hue=0.1, **strengths)
        x = apply(images, geometry, color=color, method="cubic", dtype=jnp.uint8)
        x = gaussian_blur(x, random.blur(keys[2], shape, p=blurred), radius=_BLUR_RADIUS)
        x = solarize(x, random.solarize(keys[3], shape, 128, p=solarized))
        return cast(jax.Array, adjust_color(x, dtype=dtype, **_NORMALISED))

    first, second = split(key)
    return view(first, 1, 0), view(second, 0.1, 0.2)


def detection(
    key: jax.Array,
    images: ArrayLike | Padded | Packed,
    boxes: ArrayLike,
    masks: ArrayLike | Padded | Packed | None = None,
    size: tuple[int, int] = (640, 640),
    *,
    mask_fill: ArrayLike = 0,
    dtype: DTypeLike = jnp.bfloat16,
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array | None]:
    """A letterbox enlarged by 0.5 to 2, a window of it, and a flip at 0.5.

    Returns:
        The images, the boxes, flags for those that are at least a tenth in view, and the masks.

    Example:
        >>> key, images = jax.random.key(0), np.zeros((2, 12, 16, 3), np.uint8)
        >>> boxes = np.tile([2.0, 2, 10, 10], (2, 5, 1))
        >>> x, boxes, keep, _ = jg.recipes.detection(key, images, boxes, size=(8, 8))
        >>> x.shape, boxes.shape, keep.shape
        ((2, 8, 8, 3), (2, 5, 4), (2, 5))
    """
    if masks is not None:
        masks = as_labels("masks", masks)
        mask_fill = as_label("mask_fill", mask_fill, dtype_of(masks))
    return _detection(key, images, as_boxes("boxes", boxes), masks, size, mask_fill, dtype)


@_recipe
def _detection(
    key: jax.Array, images: Any, boxes: Any, masks: Any, size: Any, mask_fill: Any, dtype: Any
) -> Any:
    window_key, flip_key = split(key)
    geometry = Geometry.of(images).resize(size, fit="pad")
    draws = uniform(window_key, (*geometry.shape, 3))
    window = geometry.extents / (0.5 + 1.5 * draws[..., :1])
    corner = (geometry.extents - window) * draws[..., 1:]
    box = jnp.concatenate([corner, corner + window], axis=-1)
    geometry = random.flip(flip_key, geometry.crop(box, size))
    return (
        apply(images, geometry, dtype=dtype, **_NORMALISED),
        *geometry.boxes(boxes, min_visible=0.1),
        None if masks is None else geometry.mask(masks, fill=mask_fill),
    )


@jitted(static=("size", "dtype"), frames=as_images, size=as_size)
def cameras(
    key: jax.Array,
    frames: ArrayLike | Padded,
    size: tuple[int, int] = _SIZE,
    *,
    dtype: DTypeLike = jnp.bfloat16,
) -> jax.Array:
    """For `[B, cameras, H, W, 3]`: a 95% crop, up to 5 degrees and jitter.

    The cameras share one draw. Results are from -1 to 1.

    Example:
        >>> frames = np.zeros((2, 3, 12, 16, 3), np.uint8)
        >>> jg.recipes.cameras(jax.random.key(0), frames, (8, 8)).shape
        (2, 3, 8, 8, 3)
    """
    keys = split(key, 3)
    if isinstance(frames, Packed):
        raise TypeError("frames cannot be a Packed, which has no axis for cameras. Use a Padded.")
    leading = Geometry.of(frames).shape
    if len(leading) < 2:
        raise ValueError(
            f"frames must be [B, cameras, H, W, 3]; got the leading axes {leading}. Write "
            "frames[:, None] for a batch from one camera, or frames[None] for one sample's cameras."
        )
    shape = (*leading[:-1], 1)
    window = round(0.95 * size[0]), round(0.95 * size[1])
    geometry = random.crop(keys[0], Geometry.of(frames, shape=shape).resize(size), window)
    geometry = random.affine(keys[1], geometry.resize(size), degrees=5)
    color = random.color_jitter(
        keys[2], shape, brightness=0.3, contrast=0.4, saturation=0.5, hue=0.05
    )
    return cast(jax.Array, apply(frames, geometry, color=color, mean=0.5, std=0.5, dtype=dtype))


@jitted(observations=as_images, pad=as_pad)
def padded_shift(
    key: jax.Array, observations: ArrayLike | Padded, pad: int | jax.Array = 4
) -> jax.Array | Padded:
    """Repeats the edges by `pad` pixels and crops back to size. It keeps the dtype and the bits.

    Example:
        >>> stacks = np.zeros((2, 8, 8, 9), np.uint8)
        >>> jg.recipes.padded_shift(jax.random.key(0), stacks, pad=2).shape
        (2, 8, 8, 9)
    """
    return apply(observations, random.shift(key, Geometry.of(observations), pad), border="edge")
