"""RandAugment and TrivialAugment, with torchvision's operations and magnitudes."""

from __future__ import annotations

import dataclasses
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu import transforms
from jaxgpu._augment import strengths
from jaxgpu._augment.draws import happens, uniforms, whole_number
from jaxgpu._augment.geometry import Geometry, as_geometry
from jaxgpu._augment.strengths import (
    as_probability,
    as_shape,
)
from jaxgpu._batch.convert import as_batch
from jaxgpu._batch.interface import Batch
from jaxgpu._batch.padded import Padded
from jaxgpu._core import arguments, dtypes, matrices
from jaxgpu._core.arguments import ArrayLike, Method
from jaxgpu._core.jit import jitted
from jaxgpu._ops import tone
from jaxgpu._ops.levels import check_fill
from jaxgpu._ops.ties import break_ties

_MOVES = ("shear_x", "shear_y", "translate_x", "translate_y", "rotate")
_FACTORS = ("brightness", "saturation", "contrast", "sharpness")
_NAMES = ("identity", *_MOVES, *_FACTORS, "posterize", "solarize", "autocontrast", "equalize")
_CHOICES = [tone.OPERATIONS.index("affine" if name in _MOVES else name) for name in _NAMES]
# torchvision's number of magnitudes.
_BINS = 31
# A move that is whole but for rounding, such as 150 / 331 of 331 pixels, must not lose a pixel.
_MOVE_MARGIN = 1 + 2**-21


def _is_one_of(ops: jax.Array, *names: str) -> jax.Array:
    """Whether each op is one of `names`, which must be adjacent in `_NAMES`."""
    return (ops >= _NAMES.index(names[0])) & (ops <= _NAMES.index(names[-1]))


def _look_up(table: Any, ops: jax.Array) -> jax.Array:
    """`table[ops]`, for `ops` with any sharding, and 0 beyond the table."""
    return jnp.where(ops[..., None] == np.arange(len(table)), np.asarray(table), 0).sum(-1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Policy:
    """A few operations for each sample, to take in turn. It is a pytree.

    Attributes:
        ops: `[..., N]`, indices into `Policy.NAMES`.
        magnitudes: `[..., N]`: a slope, a move, degrees, a factor less 1, bits, or a threshold out
            of 255.
        relative: Whether moves are shares of the image's sides, or pixels.
    """

    NAMES = _NAMES

    ops: jax.Array
    magnitudes: jax.Array
    relative: bool = dataclasses.field(default=False, metadata={"static": True})

    def _checked(self) -> Policy:
        """With arrays that JAX takes, as the constructor accepts lists and any byte order."""
        ops = arguments.as_array("ops", self.ops)
        magnitudes = arguments.as_real("magnitudes", self.magnitudes)
        if not jnp.issubdtype(ops.dtype, jnp.integer):
            raise TypeError(f"ops must be integer indices into Policy.NAMES; got {ops.dtype}")
        if not ops.ndim or ops.shape[-1:] != magnitudes.shape[-1:]:
            raise ValueError(
                "ops and magnitudes must both be [..., N], for N operations in turn; got shapes "
                f"{ops.shape} and {magnitudes.shape}"
            )
        wanted = f"indices into Policy.NAMES, from 0 to {len(_NAMES) - 1}"
        arguments.check_values("ops", ops, wanted, lambda op: (op >= 0) & (op < len(_NAMES)))
        arguments.check_values("magnitudes", magnitudes, "finite", np.isfinite)
        return Policy(ops, magnitudes, self.relative)

    def _steps(self) -> Any:
        arrays = self.ops, self.magnitudes
        return zip(*(jnp.unstack(each, axis=-1) for each in arrays), strict=True)

    def _backward(self, op: jax.Array, magnitude: jax.Array, extents: jax.Array) -> jax.Array:
        along_x, along_y, *move, degrees = (
            jnp.where(_is_one_of(op, name), magnitude, 0) for name in _MOVES
        )
        offset = jnp.trunc(jnp.stack(move, -1) * (extents * _MOVE_MARGIN if self.relative else 1))
        rows: Any = [[1, along_x, -offset[..., 0]], [along_y, 1, -offset[..., 1]], [0, 0, 1]]
        turn = transforms.rotation(degrees=-degrees, center=extents / 2)
        return matrices.product(matrices.assemble(rows), turn)

    def apply(
        self, images: ArrayLike | Padded, *, method: Method = "nearest", fill: ArrayLike = 0
    ) -> jax.Array | Padded:
        """Returns the images, of the same size and dtype, as Pillow would make them.

        Args:
            images: `[..., H, W, C]` or a `Padded`, in grey or RGB. A second or fourth channel is
                alpha, which only moves. For uint8 on a GPU, a sample costs only its own operations.
            method: `nearest` or `linear`, for the operations that move pixels.
            fill: For what they uncover: a scalar or `[..., C]`, in the input's scale.
        """
        method = arguments.as_method("method", method, ("nearest", "linear"))
        x, color = as_batch("images", images), arguments.as_numbers("fill", fill)
        if x.channels not in (1, 2, 3, 4):
            raise ValueError(
                f"images must be grey or RGB, with or without alpha; got {x.channels} channels. "
                "Give stacked frames a leading axis of their own."
            )
        x.require_slot()
        check_fill("fill", color, dtypes.pixel_dtype("images' dtype", x.dtype), x.dtype)
        return self._checked()._apply(x, arguments.as_real("fill", color), method)

    @jitted(static=("method",))
    def _apply(self, x: Batch, fill: jax.Array, method: str) -> jax.Array | Padded:
        if x.channels in (1, 3):
            return self._take_steps(x, fill, method, tone.OPERATIONS[:-1]).images
        fill = arguments.per_channel("fill", fill, x.channels).array
        parts = [
            self._take_steps(
                as_batch("images", x.like(x.data[..., at])), fill[..., at], method, ops
            )
            for at, ops in [(np.s_[:-1], tone.OPERATIONS[:-1]), (np.s_[-1:], tone.OPERATIONS[:2])]
        ]
        return x.like(jnp.concatenate([part.data for part in parts], axis=-1))

    def _take_steps(self, x: Batch, fill: jax.Array, method: str, among: tuple[str, ...]) -> Batch:
        """Leaves out the operations that are not `among` the first few of `tone.OPERATIONS`."""
        extents = jnp.stack([jnp.asarray(n, "float32") for n in x.extents()[::-1]], -1)
        to_own_scale = dtypes.full_scale(x.dtype) / 255
        choices = [choice if choice < len(among) else 0 for choice in _CHOICES]
        for op, magnitude in self._steps():
            amount = jnp.where(_is_one_of(op, "solarize"), magnitude * to_own_scale, magnitude)
            backward = self._backward(op, magnitude, extents)
            result = tone.bind_tone(
                x,
                _look_up(choices, op),
                amount + _is_one_of(op, *_FACTORS),
                (break_ties(backward, extents) if method == "nearest" else backward)[..., :2, :],
                fill,
                name="the policy",
                among=among,
                method=method,
            )
            x = as_batch("images", result)
        return x

    def after(self, geometry: Geometry) -> Geometry:
        """`geometry` and then the policy's moves, for the masks, points and boxes to follow.

        As in `apply`, each move begins with what the one before it left in the frame.
        """
        return self._checked()._after(as_geometry("geometry", geometry))

    @jitted()
    def _after(self, geometry: Geometry) -> Geometry:
        for op, magnitude in self._steps():
            geometry = geometry._then_policy_move(self._backward(op, magnitude, geometry.extents))
        return geometry


def _draw(
    key: jax.Array, shape: Any, count: int, level: Any, limits: Any, p: Any
) -> tuple[jax.Array, jax.Array]:
    """`limits` has the largest shear, move, turn, change of a factor and loss of bits."""
    draws, chance = uniforms(key, shape, 3 * count, 1)
    pick, sign, uniform = (draws[..., i::3] for i in range(3))
    ops = whole_number(pick, len(_NAMES) - 1).astype("int32") * happens(chance, p)[..., None]
    level = whole_number(uniform, _BINS - 1) if level is None else level
    slope, move, degrees, factor, bits = limits
    largest = np.array([0, slope, slope, move, move, degrees, *[factor] * len(_FACTORS)])
    # One product rounds in one way. XLA would regroup two if `level` were a constant.
    per_level = _look_up((largest / (_BINS - 1)).astype("float32"), ops)
    signed = per_level * level * jnp.where(sign < 0.5, -1, 1)
    kept = 8 - jnp.round(level / ((_BINS - 1) / bits))
    threshold = (_BINS - 1 - level) * (255 / (_BINS - 1))
    magnitudes = jnp.where(_is_one_of(ops, "solarize"), threshold, signed)
    return ops, jnp.where(_is_one_of(ops, "posterize"), kept, magnitudes)


def _as_count(name: str, value: Any) -> int:
    if operator.index(value) < 1:
        raise ValueError(f"{name} must be at least 1; got {value}")
    return operator.index(value)


@jitted(
    static=("shape", "num_ops"),
    shape=as_shape,
    num_ops=_as_count,
    magnitude=strengths.number(f"from 0 to {_BINS - 1}", lambda m: (m >= 0) & (m < _BINS)),
    p=as_probability,
)
def rand_augment(
    key: jax.Array,
    shape: tuple[int, ...],
    *,
    num_ops: int = 2,
    magnitude: ArrayLike = 9,
    p: ArrayLike = 1,
) -> Policy:
    """Draws `num_ops` of 14 operations for each sample, at a `magnitude` from 0 to 30.

    Example:
        >>> policy = jg.random.rand_augment(jax.random.key(0), (4,), magnitude=5)
        >>> policy.ops.shape, policy.apply(np.zeros((4, 8, 8, 3), np.uint8)).shape
        ((4, 2), (4, 8, 8, 3))
    """
    level, limits = jnp.asarray(magnitude)[..., None], (0.3, 150 / 331, 30, 0.9, 4)
    return Policy(*_draw(key, shape, num_ops, level, limits, p), relative=True)


@jitted(static=("shape",), shape=as_shape, p=as_probability)
def trivial_augment(key: jax.Array, shape: tuple[int, ...], *, p: ArrayLike = 1) -> Policy:
    """Draws one of 14 operations for each sample, at a random magnitude from the wide ranges."""
    return Policy(*_draw(key, shape, 1, None, (0.99, 32, 135, 0.99, 6), p))
