"""The keys and numbers of `jax.random`, bit for bit, from one small kernel.

XLA compiles its own hash anew for every split and draw, which is most of an augmentation's time to
compile.
"""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxgpu._core.kernel import Kernel
from jaxgpu._core.primitive import Operand, define_primitive

_THREEFRY = "threefry2x32"
# For each split, the part that was taken and how many there were.
_Splits = tuple[tuple[int, int], ...]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class _Branch:
    """A key that is left for the draw to split off."""

    root: jax.Array
    splits: _Splits = dataclasses.field(metadata={"static": True})


def _as_branch(key: Any) -> _Branch:
    return key if isinstance(key, _Branch) else _Branch(key, ())


def split(key: Any, count: int = 2) -> list[Any]:
    """As `jax.random.split`, but only `split` and `uniform` take the results."""
    branch = _as_branch(key)
    return [_Branch(branch.root, (*branch.splits, (part, count))) for part in range(count)]


def uniform(key: Any, shape: tuple[int, ...]) -> jax.Array:
    """As `jax.random.uniform` in float32, for a `shape` of at least one axis."""
    branch = _as_branch(key)
    words = jax.random.key_data(branch.root)
    is_default = jax.random.key_impl(branch.root) == _THREEFRY and jax.threefry_partitionable.value
    if not is_default or words.shape != (2,):
        return _draw(branch.root, branch.splits, shape)
    return _bind(Operand("key", words, 1), splits=branch.splits, shape=shape)


def _draw(key: jax.Array, splits: _Splits, shape: tuple[int, ...]) -> jax.Array:
    for part, count in splits:
        key = jax.random.split(key, count)[part]
    return jax.random.uniform(key, shape, "float32")


def _definition(words: jax.Array, *, splits: _Splits, shape: tuple[int, ...]) -> jax.Array:
    return _draw(jax.random.wrap_key_data(words, impl=_THREEFRY), splits, shape)


def _result(*_: Any, shape: tuple[int, ...], **__: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.float32)


def _attributes(*_: Any, splits: _Splits, **__: Any) -> dict[str, Any]:
    return {"parts": np.array([part for part, _ in splits], np.int32)}


# A module of samplers alone is exported with no need of `export_checks`.
_bind = define_primitive(Kernel("uniform", _definition, _result, _attributes, exported=False))
