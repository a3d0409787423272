"""Mixup and CutMix, in plain JAX."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxgpu._augment import strengths
from jaxgpu._augment.draws import happens, uniforms, whole_number
from jaxgpu._augment.strengths import (
    as_probability,
    as_shape,
)
from jaxgpu._core import arguments, dtypes
from jaxgpu._core.arguments import ArrayLike
from jaxgpu._core.jit import broadcasting, jitted
from jaxgpu._ops.erase import in_box
from jaxgpu._ops.taps import weighted

_as_alpha = strengths.number("above 0", lambda alpha: alpha > 0)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Mix:
    """How each sample is mixed with the one before it along the first axis. It is a pytree.

    Attributes:
        weight: Each sample's own share of its result, and of its label.
        box: `[..., 4]`, where CutMix shows the other sample. None for mixup.
        size: The images' `(h, w)`, if the weights are right for no other.
    """

    weight: jax.Array
    box: jax.Array | None = None
    size: tuple[int, ...] | None = dataclasses.field(default=None, metadata={"static": True})

    @broadcasting
    def images(self, images: ArrayLike) -> jax.Array:
        """Mixes `[B, ..., H, W, C]` images, and keeps their dtype."""
        x = self._checked("images", images, 3)
        if self.size not in (None, x.shape[-3:-1]):
            raise ValueError(
                f"images must have the size that cutmix was given, {self.size}; got shape {x.shape}"
            )
        if self.box is not None:
            return jnp.where(in_box(self.box, x.shape[-3:-1]), _previous(x), x)
        weight = self.weight[..., None, None, None]
        mixed = dtypes.narrow(_blend(x, weight), x.dtype)
        # float32 does not hold every integer.
        return mixed if dtypes.is_float(x.dtype) else jnp.where(weight == 1, x, mixed)

    @broadcasting
    def labels(self, labels: ArrayLike) -> jax.Array:
        """Mixes `[B, ..., classes]` one-hot or soft labels into floats."""
        return _blend(self._checked("labels", labels, 1), self.weight[..., None])

    def _checked(self, name: str, value: ArrayLike, rank: int) -> jax.Array:
        array = jnp.asarray(arguments.as_array(name, value))
        if array.ndim != self.weight.ndim + rank or len(array) != len(self.weight):
            raise ValueError(
                f"{name} must have the leading axes {self.weight.shape} and {rank} more; got shape "
                f"{array.shape}"
            )
        return array


def _previous(x: jax.Array) -> jax.Array:
    """Rolls the batch by one. Explicit meshes refuse to roll a sharded axis, so XLA does it."""

    def roll(x: jax.Array) -> jax.Array:
        return jnp.roll(x, 1, axis=0)

    sharding = jax.typeof(x).sharding
    return (
        roll(x)
        if sharding.spec[0] is None
        else jax.sharding.auto_axes(roll, out_sharding=sharding)(x)
    )


def _blend(x: jax.Array, weight: jax.Array) -> jax.Array:
    own, other = (each.astype(dtypes.compute_dtype(x.dtype)) for each in (x, _previous(x)))
    return weighted(weight, own) + weighted(1 - weight, other)


def _draw(key: jax.Array, shape: Any, alpha: Any, p: Any) -> tuple[jax.Array, jax.Array]:
    """Each sample's weight, and two uniform draws for the centre of a box."""
    weight_key, other_key = jax.random.split(key)
    chance, centre = uniforms(other_key, shape, 1, 2)
    if chance.ndim == 0:
        raise ValueError("shape must have a batch axis to mix along; got ()")
    weight = jax.random.beta(weight_key, alpha, alpha, chance.shape, "float32")
    return jnp.where(happens(chance, p), weight, 1), centre


@jitted(static=("shape",), shape=as_shape, alpha=_as_alpha, p=as_probability)
def mixup(key: jax.Array, shape: tuple[int, ...], *, alpha: ArrayLike = 1, p: ArrayLike = 1) -> Mix:
    """Blends each sample, with probability `p`, by a weight from Beta(`alpha`, `alpha`).

    Example:
        >>> mix = jg.random.mixup(jax.random.key(0), (2,), alpha=0.8)
        >>> mix.images(np.zeros((2, 4, 4, 3))).shape, mix.labels(np.eye(2)).shape
        ((2, 4, 4, 3), (2, 2))
    """
    return Mix(_draw(key, shape, alpha, p)[0])


@jitted(
    static=("shape", "size"),
    shape=as_shape,
    size=arguments.as_size,
    alpha=_as_alpha,
    p=as_probability,
)
def cutmix(
    key: jax.Array,
    shape: tuple[int, ...],
    size: tuple[int, int],
    *,
    alpha: ArrayLike = 1,
    p: ArrayLike = 1,
) -> Mix:
    """Pastes a box into each image of `size`, with probability `p`, as torchvision does."""
    weight, uniform = _draw(key, shape, alpha, p)
    extents = jnp.asarray(size[::-1], "float32")
    centre = whole_number(uniform, jnp.maximum(extents - 1, 0))
    half = jnp.floor(0.5 * jnp.sqrt(1 - weight)[..., None] * extents)
    start, end = jnp.maximum(centre - half, 0), jnp.minimum(centre + half, extents)
    pasted = (end - start).prod(-1) / jnp.maximum(extents.prod(), 1)
    return Mix(1 - pasted, jnp.concatenate([start, end], -1), size)
