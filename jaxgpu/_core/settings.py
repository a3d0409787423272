"""Switches that hold while an op is traced. They are part of the keys of JAX's caches."""

from __future__ import annotations

import os
import re
from contextlib import AbstractContextManager
from typing import Any

import jax

# Inside `with plain_jax(True):` ops lower to their definitions on every platform.
plain_jax = jax.make_user_context(default_value=False)


def xla_is_deterministic(flags: str) -> bool:
    names = "deterministic_ops|exclude_nondeterministic_ops"
    return bool(re.search(rf"--xla_gpu_({names})(=true|=1)?(\s|$)", flags, re.IGNORECASE))


exact_sums = jax.make_user_context(xla_is_deterministic(os.environ.get("XLA_FLAGS", "")))


def deterministic(enabled: bool = True) -> AbstractContextManager[Any]:
    """A context in which ops are traced to have bitwise repeatable gradient kernels.

    Image gradients are then added up in fixed point, which takes longer and three times the memory.
    It is on from the start if `XLA_FLAGS` has `--xla_gpu_deterministic_ops`, which also covers the
    derivatives that run as plain JAX.

    Example:
        >>> with jg.deterministic():
        ...     gradient = jax.grad(lambda x: jg.resize(x, (1, 1)).sum())(np.ones((2, 2, 1)))
        >>> gradient[..., 0].tolist()
        [[0.25, 0.25], [0.25, 0.25]]
    """
    return exact_sums(bool(enabled))
