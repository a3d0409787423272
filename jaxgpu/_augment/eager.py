"""Makes one program of an eager call that would otherwise dispatch dozens of tiny operations."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from jaxgpu._core.matrices import broadcasting

_P = ParamSpec("_P")
_R = TypeVar("_R")
_COMPILABLE = (int, float, str, type, np.dtype, jax.Array)


def compiled(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Jits an eager call, with its JAX arrays traced and its plain numbers and names compiled in.

    Under a transformation it runs as it is. So it does with a NumPy argument, whose values it may
    check or need, and which would be a poor key for a cache. It implies `broadcasting`.
    """
    function = broadcasting(function)

    def rebuilt(arrays: Sequence[Any], structure: Any, constants: Sequence[Any]) -> _R:
        pairs = zip(arrays, constants, strict=True)
        args, kwargs = structure.unflatten(value if a is None else a for a, (_, value) in pairs)
        return function(*args, **kwargs)

    rebuilt.__name__ = function.__name__
    jitted = jax.jit(rebuilt, static_argnums=(1, 2))

    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        leaves, structure = jax.tree.flatten((args, kwargs))
        if not all(map(_can_compile, leaves)):
            return function(*args, **kwargs)
        arrays = [leaf if isinstance(leaf, jax.Array) else None for leaf in leaves]
        # With their types, as 1, 1.0 and True are equal but are not accepted in the same places.
        constants = tuple(
            (type(leaf), leaf) if array is None else (None, None)
            for leaf, array in zip(leaves, arrays, strict=True)
        )
        return jitted(arrays, structure, constants)

    return wrapper


def _can_compile(leaf: Any) -> bool:
    return isinstance(leaf, _COMPILABLE) and not isinstance(leaf, jax.core.Tracer)
