"""Parametrisations that cover several axes in far fewer cases than their product.

Each takes the axes by name, as in `@each_value(dtype=DTYPES, channels=[1, 3])`. A case costs a
compilation or two, so take the smallest in which the values that interact still meet.
"""

import collections
import itertools

import pytest


def each_value(**axes):
    """Every value of every axis appears."""
    return _parametrize(axes, _covering_rows(axes, 1))


def each_pair(**axes):
    """Every value meets every value of each other axis."""
    return _parametrize(axes, _covering_rows(axes, 2))


def product_for_kernels(**axes):
    """The whole product where kernels run, and `each_value` as plain JAX.

    For axes that together pick a kernel, but that the definition handles independently.
    """
    rows = _all_rows(axes)
    return _parametrize(axes, rows, need_kernels=set(rows) - set(_covering_rows(axes, 1)))


def _all_rows(axes):
    """A row is an index into each axis."""
    return list(itertools.product(*(range(len(values)) for values in axes.values())))


def _covering_rows(axes, strength):
    """Picks rows greedily until every combination of values of `strength` axes has appeared."""
    holds = {row: list(itertools.combinations(enumerate(row), strength)) for row in _all_rows(axes)}
    uses = collections.Counter({each: 0 for held in holds.values() for each in held})

    def merit(row):
        counts = [uses[each] for each in holds[row]]
        return counts.count(0), -sum(counts)

    chosen = []
    while 0 in uses.values():
        chosen.append(max(holds, key=merit))
        uses.update(holds[chosen[-1]])
    return sorted(chosen)


def _parametrize(axes, rows, need_kernels=()):
    def case(row):
        values = [list(axis)[index] for axis, index in zip(axes.values(), row, strict=True)]
        label = "-".join(str(getattr(value, "name", value)) for value in values)
        return pytest.param(*values, id=label, marks=[pytest.mark.kernels] * (row in need_kernels))

    return pytest.mark.parametrize(list(axes), [case(row) for row in rows])
