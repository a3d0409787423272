"""The `copy` argument of every exchange."""

from typing import Any


def check_copy(copy: Any) -> None:
    if copy is not None and not isinstance(copy, bool):
        raise TypeError(f"copy must be None, True or False; got {copy!r}")


def allow_copy(copy: bool | None, reason: str) -> None:
    if copy is False:
        raise ValueError(f"copy=False, but this tensor needs a copy: {reason}")
