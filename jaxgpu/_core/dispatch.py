"""Makes an op's eager call cost little more than the dispatch of its jitted body.

Checking arguments takes as long as a launch, and uploading one several times as long. Most, such
as `fill`, never change, so what a call made of them is kept for the next.
"""

import dataclasses
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

_P = ParamSpec("_P")
_R = TypeVar("_R")

_MOST_BYTES, _MOST_ENTRIES = 256, 256


@dataclasses.dataclass(frozen=True, slots=True)
class _Plan:
    """The call of a body that an op makes of arguments of some types and values."""

    jitted: Any
    # With None in the `places` of the caller's arrays, each paired with the array's number.
    args: list[Any]
    places: list[tuple[int, int]]
    uploads: list[jax.Array]


# Each call of a body, with its arguments and its result, or None for a look at a device's values.
_Events = list[tuple[Any, list[Any], Any] | None]


class _Notes(threading.local):
    # Those of the op that this thread is watching.
    events: _Events | None = None


_uploaded: dict[Any, jax.Array] = {}
_plans: dict[Any, _Plan] = {}
_notes = _Notes()


def op_body(static_argnums: int | Sequence[int] = ()) -> Callable[[Any], Callable[..., Any]]:
    """A `jit` that takes positional arguments, and leaves no trace of itself in a caller's."""
    static = [static_argnums] if isinstance(static_argnums, int) else static_argnums

    def decorate(function: Any) -> Callable[..., Any]:
        jitted = jax.jit(function, static_argnums=static, inline=True)

        @functools.wraps(function)
        def call(*args: Any) -> Any:
            device = _only_device(args[0])
            if device is None:
                return jitted(*args)
            placed = [a if i in static else _on(device, a) for i, a in enumerate(args)]
            result = jitted(*placed)
            if _notes.events is not None:
                _notes.events.append((jitted, placed, result))
            return result

        return call

    return decorate


def remembered(op: Callable[_P, _R]) -> Callable[_P, _R]:
    """Skips the checks of an op, which ends by calling its body, for arguments that it has seen.

    JAX arrays count by their types. So a call is remembered only if its body is handed every one of
    them, and the op must look at the values of those only through `values_of`.
    """

    @functools.wraps(op)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        arrays: list[jax.Array] = []
        try:
            described = [_describe(each, arrays) for each in (*args, *kwargs.values())]
        except _UnusualError:
            arrays = []
        if not arrays or not jax.sharding.get_abstract_mesh().empty:
            return op(*args, **kwargs)
        key = op, jax.enable_x64.value, arrays[0].sharding, *kwargs, *described
        plan = _plans.get(key)
        if plan is None or any(upload.is_deleted() for upload in plan.uploads):
            return _watch(key, arrays, functools.partial(op, *args, **kwargs))
        filled = plan.args.copy()
        for place, number in plan.places:
            filled[place] = arrays[number]
        return plan.jitted(*filled)

    return call


def values_of(array: Any) -> np.ndarray:
    """Brings an argument to the host, for a check that `remembered` must then not skip."""
    if isinstance(array, jax.Array) and _notes.events is not None:
        _notes.events.append(None)
    return np.asarray(array)


@functools.lru_cache(_MOST_ENTRIES)
def is_concrete_array(kind: type) -> bool:
    """Whether values of this type are JAX arrays, and not traced. Asking of each one is slower."""
    return issubclass(kind, jax.Array) and not issubclass(kind, jax.core.Tracer)


class _UnusualError(Exception):
    """An argument is not one that can be told from others quickly."""


def _describe(value: Any, arrays: list[jax.Array]) -> Any:
    """All that an op's checks can know of `value`. A JAX array is added to `arrays`."""
    kind: type = type(value)
    if is_concrete_array(kind):
        arrays.append(value)
        # `jax.typeof` takes twenty times as long.
        return value.aval
    if kind in (str, int, bool, type(None)):
        return kind, value
    if kind is float:
        # As a number, -0.0 would equal 0.0.
        return value.hex()
    if kind in (tuple, list) and len(value) <= 16:
        return kind, *[_describe(each, arrays) for each in value]
    if (kind is np.ndarray or isinstance(value, np.number)) and value.nbytes <= _MOST_BYTES:
        return kind, value.dtype, value.shape, value.tobytes()
    if isinstance(value, type | np.dtype):
        return kind, value
    raise _UnusualError


def _watch(key: Any, arrays: list[jax.Array], call: Callable[[], _R]) -> _R:
    """Makes a plan of the call, if it only hands its arrays and some constants to one body."""
    events: _Events = []
    outer, _notes.events = _notes.events, events
    try:
        result = call()
    finally:
        _notes.events = outer
    if len(events) != 1 or not events[0] or events[0][2] is not result:
        return result
    jitted, given, _ = events[0]
    numbers = {id(array): number for number, array in enumerate(arrays)}
    places = [(place, numbers[id(arg)]) for place, arg in enumerate(given) if id(arg) in numbers]
    # An array that the body is not handed, such as a size, was read on the host. One that is
    # given twice has a single number, and does not show which of its places went where.
    if len({number for _, number in places}) < len(arrays):
        return result
    args = [None if id(arg) in numbers else arg for arg in given]
    uploads = [arg for arg in args if isinstance(arg, jax.Array | np.ndarray)]
    if set(map(id, uploads)) <= set(map(id, list(_uploaded.values()))):
        _make_room()
        _plans[key] = _Plan(jitted, args, places, uploads)  # type: ignore[arg-type]
    return result


def _make_room() -> None:
    if max(len(_uploaded), len(_plans)) >= _MOST_ENTRIES:
        _uploaded.clear()
        _plans.clear()


def _only_device(images: Any) -> Any:
    """That of a concrete batch, unless it has several or a mesh is set."""
    pixels = images if isinstance(images, jax.Array | np.ndarray) else getattr(images, "data", None)
    if isinstance(pixels, jax.core.Tracer) or not isinstance(pixels, jax.Array):
        return None
    devices = pixels.sharding.device_set
    alone = len(devices) == 1 and jax.sharding.get_abstract_mesh().empty
    return next(iter(devices)) if alone else None


def _on(device: Any, value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic) or value.nbytes > _MOST_BYTES:
        return value
    key = device, value.dtype, value.shape, value.tobytes()
    array = _uploaded.get(key)
    if array is not None and not array.is_deleted():
        return array
    # Uncommitted, as the host value was, so that the result is placed as it would have been.
    with jax.default_device(device):
        array = jax.device_put(value.copy())
    if isinstance(array, jax.core.Tracer) or array.dtype != value.dtype:
        return value
    _make_room()
    _uploaded[key] = array
    return array
