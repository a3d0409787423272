"""The examples in docstrings run. They take `jax`, `np` and `jg` as imported."""

import doctest
import inspect
import re

import jax
import numpy as np
import pytest

import jaxgpu as jg

# These need another library's arrays or a GPU, and the manual has their examples.
EXCHANGE = {"asarray", "share", "to_cupy", "to_torch"}


def public(module):
    members = {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    return {name: member for name, member in members.items() if callable(member)}


OPS = public(jg) | public(jg.compat) | public(jg.recipes)
OPS = {name: op for name, op in OPS.items() if op.__name__ not in EXCHANGE}
EVERYTHING = OPS | public(jg.random) | public(jg.transforms)
WITH_EXAMPLES = [name for name, member in EVERYTHING.items() if ">>>" in member.__doc__]


def test_every_op_has_an_example():
    assert len(OPS) > 25
    assert [name for name, op in OPS.items() if "Example:\n    >>>" not in inspect.getdoc(op)] == []


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_prints_what_it_shows(name):
    names = {"jax": jax, "np": np, "jg": jg}
    example = doctest.DocTestParser().get_doctest(EVERYTHING[name].__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted and not failed


def test_help_shows_types_by_their_names():
    assert "x: 'ArrayLike | Padded | Packed'" in str(inspect.signature(jg.resize))
    for name, member in EVERYTHING.items():
        if inspect.isfunction(member):
            assert not re.search(r"numpy\.ndarray|-> '?Any", str(inspect.signature(member))), name
