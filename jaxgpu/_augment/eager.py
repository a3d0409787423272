"""Makes one program of an eager call that would otherwise dispatch dozens of tiny operations."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from jaxgpu._core.dispatch import is_concrete_array
from jaxgpu._core.matrices import broadcasting

_P = ParamSpec("_P")
_R = TypeVar("_R")
_CONSTANTS = (int, float, str, type, np.dtype)


def compiled(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Jits an eager call, with its JAX arrays traced and its plain numbers and names compiled in.

    Under a transformation it runs as it is. So it does with a NumPy argument, whose values it may
    check or need, and which would be a poor key for a cache. It implies `broadcasting`.
    """
    function = broadcasting(function)

    def rebuilt(structure: Any, constants: Sequence[Any], *arrays: jax.Array) -> _R:
        rest = iter(arrays)
        leaves = [next(rest) if constant is None else constant[1] for constant in constants]
        args, kwargs = structure.unflatten(leaves)
        return function(*args, **kwargs)

    rebuilt.__name__ = function.__name__
    jitted = jax.jit(rebuilt, static_argnums=(0, 1))

    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        leaves, structure = jax.tree_util.tree_flatten((args, kwargs))
        arrays: list[jax.Array] = []
        constants: list[Any] = []
        for leaf in leaves:
            kind: type = type(leaf)
            if is_concrete_array(kind):
                arrays.append(leaf)
                constants.append(None)
            elif isinstance(leaf, _CONSTANTS):
                # 1, 1.0 and True are equal, but are not accepted in the same places.
                constants.append((kind, leaf))
            else:
                return function(*args, **kwargs)
        return jitted(structure, tuple(constants), *arrays)

    return wrapper
