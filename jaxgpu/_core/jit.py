"""How ops, samplers and recipes are compiled."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax

_P = ParamSpec("_P")
_R = TypeVar("_R")

# Takes an argument's name and value. Raises if the value is wrong, and else returns it converted.
Check = Callable[[str, Any], Any]


def broadcasting(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Runs `function` with NumPy's rank and dtype promotion, whatever the user has configured."""

    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return function(*args, **kwargs)

    return wrapper


def jitted(
    *, static: Sequence[str] = (), **checks: Check
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Makes a function one program, which is inlined into a caller's `jit`. Implies `broadcasting`.

    Every argument that is not in `static` is traced, so a new number never recompiles. The function
    therefore cannot see values. They are checked before it, on every call: by `checks`, or by a
    plain function that calls this one if a check involves several arguments.

    Args:
        static: The arguments that set shapes or choose code: sizes, mode names and dtypes.
        checks: By argument. A check makes a static argument hashable, and gives a traced one a
            fixed dtype, so that `1`, `1.5` and a NumPy scalar share a program.
    """

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        signature = inspect.signature(function)
        program = jax.jit(broadcasting(function), static_argnames=static, inline=True)

        @functools.wraps(function)
        def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            for name, check in checks.items():
                bound.arguments[name] = check(name, bound.arguments[name])
            return program(*bound.args, **bound.kwargs)

        return call

    return decorate
