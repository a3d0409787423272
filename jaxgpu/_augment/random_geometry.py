"""Random steps of a `Geometry`. Each sample of `geometry.shape` gets its own draw."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu import transforms
from jaxgpu._augment import draws
from jaxgpu._augment.draws import Bounds, as_bounds, between, happens, uniforms, whole_number
from jaxgpu._augment.eager import compiled
from jaxgpu._augment.geometry import Geometry, Motion
from jaxgpu._core import arguments, matrices
from jaxgpu._core.arguments import ArrayLike


def _shape_of(geometry: Geometry) -> tuple[int, ...]:
    if not isinstance(geometry, Geometry):
        raise TypeError(
            f"geometry must come from Geometry.of(images); got {type(geometry).__name__}"
        )
    return geometry.shape


@compiled
def resized_crop(
    key: jax.Array,
    geometry: Geometry,
    size: tuple[int, int],
    *,
    scale: Bounds = (0.08, 1),
    ratio: Bounds = (3 / 4, 4 / 3),
) -> Geometry:
    """Resizes a random box to `size`, as torchvision's `RandomResizedCrop` does.

    Args:
        scale: Bounds on the box's share of the area.
        ratio: Bounds on its width over its height.
    """
    shape, extents = _shape_of(geometry), geometry.extents
    low, high = draws.positive_bounds("ratio", ratio)
    box, found, _ = draws.first_fitting_box(key, shape, extents, scale, (low, high), margin=0)
    # Failing that, the largest central box within the ratios.
    sides = jnp.minimum(
        extents, jnp.round(extents[..., ::-1] * np.array([high, 1 / low], "float32"))
    )
    corner = (extents - sides) // 2
    central = jnp.concatenate([corner, corner + sides], -1)
    return geometry.crop(jnp.where(found[..., None], box, central), size)


@compiled
def crop(key: jax.Array, geometry: Geometry, size: tuple[int, int]) -> Geometry:
    """A window of `size` at whole pixels, anywhere in the frame, or around a smaller one."""
    (uniform,) = uniforms(key, _shape_of(geometry), 2)
    room = geometry.extents - jnp.asarray(arguments.as_size("size", size)[::-1])
    return geometry._then(
        transforms.translation(whole_number(uniform, room)), Motion.WHOLE_PIXELS, size
    )


@compiled
def shift(key: jax.Array, geometry: Geometry, pad: int, *, p: ArrayLike = 1) -> Geometry:
    """Moves by up to `pad` whole pixels along each axis, as padding and then cropping would."""
    if operator.index(pad) < 0:
        raise ValueError(f"pad must be at least 0; got {pad}")
    uniform, chance = uniforms(key, _shape_of(geometry), 2, 1)
    offset = (whole_number(uniform, 2 * pad) - pad) * happens(chance, p)[..., None]
    return geometry._then(transforms.translation(offset), Motion.WHOLE_PIXELS)


@compiled
def flip(
    key: jax.Array, geometry: Geometry, *, p: ArrayLike = 0.5, axis: str = "horizontal"
) -> Geometry:
    """Mirrors with probability `p`. `axis` is `horizontal` or `vertical`."""
    arguments.check_choice("axis", axis, ("horizontal", "vertical"))
    flags = happens(uniforms(key, _shape_of(geometry), 1)[0], p)
    return geometry.flip(**{axis: flags})


def _sometimes(geometry: Geometry, backward: jax.Array, taken: jax.Array) -> Geometry:
    identity = np.eye(3, dtype="float32")
    return geometry._then(jnp.where(taken[..., None, None], backward, identity), Motion.ANY)


@compiled
def affine(
    key: jax.Array,
    geometry: Geometry,
    *,
    degrees: Bounds = 0,
    translate: Bounds = 0,
    scale: Bounds = (1, 1),
    shear: Bounds = 0,
    shear_y: Bounds = 0,
    p: ArrayLike = 1,
) -> Geometry:
    """Shears, scales and turns about the centre, and moves, as torchvision's `RandomAffine` does.

    Args:
        degrees: Bounds on the turn, counter-clockwise, or one number to go either way by.
        translate: The longest move as a share of the frame: one number, or `(x, y)`. Moves are
            rounded to whole pixels.
        scale: Bounds on the enlargement.
        shear: Like `degrees`, for the shear along x.
        shear_y: Likewise, along y.
        p: The probability of all this together.
    """
    turn, slant_x, slant_y, zoom, move, chance = uniforms(key, _shape_of(geometry), *[1] * 4, 2, 1)
    angle = jnp.deg2rad(between(turn, as_bounds("degrees", degrees, around=0)))
    along_x = jnp.tan(jnp.deg2rad(between(slant_x, as_bounds("shear", shear, around=0))))
    along_y = jnp.tan(jnp.deg2rad(between(slant_y, as_bounds("shear_y", shear_y, around=0))))
    zoom = between(zoom, draws.positive_bounds("scale", scale))
    shares = arguments.as_real("translate", translate)
    if shares.shape not in ((), (2,)):
        raise ValueError(f"translate must be a number or (x, y); got shape {shares.shape}")
    offset = jnp.round((2 * move - 1) * shares * geometry.extents)

    rows: Any = [[1 + along_x * along_y, along_x], [along_y, 1]]
    unshear_and_shrink = matrices.assemble([*([a / zoom, b / zoom, 0] for a, b in rows), [0, 0, 1]])
    centre = geometry.extents / 2
    backward = transforms.compose(
        transforms.translation(-centre - offset),
        transforms.rotation(radians=-angle),
        unshear_and_shrink,
        transforms.translation(centre),
    )
    return _sometimes(geometry, backward, happens(chance, p))


@compiled
def perspective(
    key: jax.Array, geometry: Geometry, *, distortion: float = 0.5, p: ArrayLike = 1
) -> Geometry:
    """Moves each corner inwards, as torchvision's `RandomPerspective` does.

    Args:
        distortion: From 0 to 1, how far towards the centre a corner may go.
        p: The probability of this.
    """
    if not 0 <= distortion <= 1:
        raise ValueError(f"distortion must be from 0 to 1; got {distortion}")
    uniform, chance = uniforms(key, _shape_of(geometry), 8, 1)
    extents, unit = (
        geometry.extents[..., None, :],
        np.array([[0, 0], [1, 0], [1, 1], [0, 1]], "float32"),
    )
    longest = jnp.floor(distortion * (extents // 2))
    inwards = whole_number(uniform.reshape(*geometry.shape, 4, 2), longest)
    corners = unit * extents
    backward = transforms.from_points(corners + (1 - 2 * unit) * inwards, corners)
    return _sometimes(geometry, backward, happens(chance, p))
