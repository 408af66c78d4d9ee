"""Work under a mask follows what the mask selects, at sizes where the real table of costs gives it a thin route."""

import inspect
import random

import numpy as np
import pytest
from compare import assert_same, cloned
from differential.masks import generated
from ops.test_masks import check

import jitfuse
from jitfuse import _runtime
from jitfuse.ir.node import Compact, Elementwise, Gather
from jitfuse.ir.regions import Repeat
from jitfuse.passes.masks.routes import ThinRoute

N = 60_001


def masks(*shape):
    """They select none, one at the end, a few, a pattern, half and all."""
    positions, noise = np.arange(np.prod(shape)), np.random.default_rng(1).random(np.prod(shape))
    for flat in (positions < 0, positions == positions[-1], noise < 0.003, positions % 64 == 1, noise < 0.5, noise < 2):
        yield flat.reshape(shape)


def calls(function):
    """The values are whole numbers, so that sums are exact in any order. `x` has NaN and infinities outside `m`."""
    rng = np.random.default_rng(0)
    for m, few, cells in zip(masks(N), masks(3001), masks(301, 203)):
        x, y = rng.integers(1, 9, (2, N)).astype(float)
        x[np.flatnonzero(~m)[::7]] = np.resize([np.nan, np.inf, -np.inf, -1], len(np.flatnonzero(~m)[::7]))
        values = {"x": x, "y": y, "m": m, "few": few, "z": y[:3001], "t": y[:300], "cells": cells.T.copy().T}
        values |= {"p": rng.integers(1, 9, (N, 3)).astype(float), "grid": rng.integers(1, 9, (203, 301)).T * 1.0}
        yield [values[name] for name in inspect.signature(function).parameters]


def costly(v):
    return np.rint(np.exp(np.log(v)))


def plan_of(compiled):
    return _runtime.entries(compiled)[0].report.plans[0]


def nodes_of(compiled):
    return [node for part in plan_of(compiled).with_bodies() for node in part.graph]


def routes(compiled):
    """Return the routes on which `exp` is computed."""
    work = (node for node in nodes_of(compiled) if isinstance(node, Elementwise) and node.op == "exp")
    return {"dense" if isinstance(node.size, int) else "thin" for node in work}


def in_place(x, m):
    x[m] = v = costly(x[m])
    return v.sum()


def into_a_copy(x, y, m):
    out = y.copy()
    out[m] = costly(x[m]) + y[m]
    return out


def by_rows(p, m):
    p[m, 1:] = costly(p[m]).sum(axis=1, keepdims=True) - p[m, :2]


def over_two_axes(grid, cells):
    grid[cells] = costly(grid[cells]) - 1


def around_a_maximum(x, y, m):
    v = costly(x[m])
    y[m] = v - v.max()


def in_each_turn(y, m):
    y = y.copy()
    for _ in range(40):
        y[m] = costly(y[m]) + y[m].min(initial=1)
    return y


def with_where(x, y, m):
    np.exp(x * 0, out=y, where=m)


def under_two_masks(y, m):
    y[m] = costly(y[m]) + 1
    y[m[::-1]] = costly(y[m[::-1]]) * 2


def inside_a_margin(grid, cells):
    inner, chosen = grid[1:-1, 1:-1], cells[1:-1, 1:-1]
    inner[chosen] = costly(inner[chosen]) + 1


def needed_in_an_arm(x, m):
    v = np.sqrt(costly(x[m]) ** 2)
    if v.sum() > 100:
        return (v * v).sum()
    return v.max(initial=0)


BOTH_ROUTES = {
    "under two masks": under_two_masks,
    "inside a margin": inside_a_margin,
    "needed in an arm": needed_in_an_arm,
    "in place": in_place,
    "into a copy": into_a_copy,
    "by rows": by_rows,
    "over two axes": over_two_axes,
    "around a maximum": around_a_maximum,
    "in each turn": in_each_turn,
    "with where": with_where,
    "a mean": lambda x, m: (costly(x[m]).mean(), np.count_nonzero(x[m] - 1)),
    "returned": lambda x, m: costly(x[m]),
    "its own test": lambda x, y: costly(y[x == np.inf]).sum(),
}


@pytest.mark.parametrize("name", BOTH_ROUTES)
def test_both_routes_give_numpys_answer(name):
    assert routes(check(BOTH_ROUTES[name], calls(BOTH_ROUTES[name]), strict=True)) == {"dense", "thin"}


def test_a_broadcast_is_never_done_for_the_other_rows():
    def function(z, few, t):
        return costly(z[few][:, None] + t).sum(0)

    assert routes(check(function, calls(function), strict=True)) == {"thin"}


def test_a_loop_carries_only_the_selected_items():
    def function(x, m):
        v = x[m]
        for _ in range(1000):
            v = np.exp(v * 0) + v
        x[m] = v

    compiled = check(function, list(calls(function))[:4], strict=True)
    assert routes(compiled) == {"thin"} and any(isinstance(node, Repeat) for node in nodes_of(compiled))


def test_a_while_loop_carries_a_selection():
    def function(x, m):
        v = x[m]
        while v.sum() > 0:
            v = v - np.exp(v * 0)
        return v

    assert routes(check(function, calls(function), strict=True)) == {"thin"}


def cheap_under_its_own_test(y):
    y[y > 7] *= 2


@pytest.mark.parametrize("function", [cheap_under_its_own_test, lambda y, m: np.where(m, np.exp(y), y)])
def test_work_that_numpy_does_for_all_items_stays_one_kernel(function):
    assert len(plan_of(check(function, list(calls(function))[:1], ulps=2, strict=True)).steps) == 1


def test_compaction_can_be_switched_off():
    compiled = check(in_place, list(calls(in_place))[2:3], disable={"compaction"})
    assert not any(isinstance(node, Compact) for node in nodes_of(compiled))


@pytest.mark.parametrize("chosen", [slice(5, 6), slice(None)], ids=["thin", "dense"])
def test_only_selected_items_raise_floating_point_errors(chosen):
    def function(x, m):
        x[m] = np.exp(np.log(x[m]))

    compiled, m = jitfuse.compile(function, strict=True), np.zeros(N, bool)
    m[chosen], m[0] = True, False
    x = np.where(m, 1.0, -1.0)
    with np.errstate(all="raise", under="ignore"):
        compiled(x, m)
        x[5] = -1
        with pytest.raises(FloatingPointError):
            compiled(x, m)
    assert_same(x, np.where(m & (np.arange(N) != 5), 1.0, -1.0))
    assert routes(compiled) == {"dense", "thin"}


def test_the_number_of_threads_changes_no_bit():
    compiled, threads = jitfuse.compile(lambda x, m: np.exp(np.sin(x[m])).sum()), jitfuse.get_num_threads()
    x = np.random.default_rng(0).random(10 * N)
    try:
        for m in masks(10 * N):
            results = set()
            for count in (1, 3):
                jitfuse.set_num_threads(count)
                results.add(compiled(*cloned([x, m])))
            assert len(results) == 1 and np.isclose(results.pop(), np.exp(np.sin(x[m])).sum(), 1e-14)
    finally:
        jitfuse.set_num_threads(threads)


def test_the_random_programs_find_a_fault_in_the_thin_route(monkeypatch):
    monkeypatch.setattr(ThinRoute, "_is_selected", lambda self, ndim: self.graph.constant(True))
    scripts = (generated(random.Random(f"0 {number}")) for number in range(30))
    assert any(script.difference() for script in scripts if script.options["miniature"])


def escape_counts(c):
    z, counts = np.zeros_like(c), np.zeros(c.shape, int)
    for _ in range(41):
        inside = z.real**2 + z.imag**2 <= 4
        z[inside] = z[inside] ** 2 + c[inside]
        counts += inside
    return z, counts


def test_a_loop_of_light_work_under_a_mask_makes_one_pass_for_several_iterations():
    y, x = np.ogrid[-1.2:1.2:300j, -2:0.6:301j]
    compiled = jitfuse.compile(escape_counts, strict=True)
    assert_same(compiled(x + 1j * y), escape_counts(x + 1j * y))
    nodes = nodes_of(compiled)
    (repeat,) = (node for node in nodes if isinstance(node, Repeat))
    assert repeat.count <= 20 and not any(isinstance(node, Compact | Gather) for node in nodes)
