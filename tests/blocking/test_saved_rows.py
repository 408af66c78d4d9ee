"""An update in place that reads a row or a column of its target saves that, and makes one pass."""

import numpy as np
import pytest
from blocking.blocked import checked, grids

import jitfuse


def shortest_paths(d):
    for k in range(len(d)):
        d[:] = np.minimum(d, d[:, k, None] + d[k])


def shortest_paths_by_outer(d):
    for k in range(len(d)):
        np.minimum(d, np.add.outer(d[:, k], d[k]), out=d)


def eliminate(a):
    for k in range(len(a) - 1):
        a[:, k:] -= 0.01 * a[:, k, None] * a[k, k:]


def less_first_row(a):
    a -= a[0]


def by_last_column(a):
    a /= a[:, -1:]


def by_corner(a):
    a[1:] *= a[1, 1]


@pytest.mark.parametrize(
    "function", [shortest_paths, shortest_paths_by_outer, eliminate, less_first_row, by_last_column, by_corner]
)
def test_no_temporary_is_larger_than_a_row(function):
    make = grids(1, 150, 150)
    checked(function, make, thread_counts=[3])
    (plan,) = jitfuse.explain(jitfuse.compile(function, strict=True), *make()).plans
    assert plan.data.arena_bytes < 4 * 150 * 8
