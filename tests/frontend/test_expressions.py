"""A callee that looks up variables in its caller's frame finds the real ones, however the caller is being run."""

import sys
import types

import numexpr
import numpy as np
import pandas as pd
import pytest
from modes import native_loop_runs
from numexpr import evaluate as computed
from scipy import spatial

import jitfuse

TABLE = pd.DataFrame({"a": np.arange(50.0)})
LOWEST = 2.5


def above(name):
    return " ".join(["a", ">", "@" + name])


def looked_up(name):
    return sys._getframe(1).f_locals[name]


def built(table, x):
    limit = x.sum() * 2  # noqa: F841
    return table.query(above("limit")).a.sum()


def with_a_list_and_a_global(table, x):
    chosen = [x[1] * 8, 7.0]  # noqa: F841
    return table.query("a in @chosen and " + above("LOWEST")).a.sum()


def by_numexpr(table, x):
    y = np.sin(x)  # noqa: F841
    return numexpr.evaluate("+".join("xy")) * computed("y * 2") + pd.eval("-".join("yx"))


def by_a_helper(table, x):
    y = x + 1  # noqa: F841
    return looked_up("y") * 2


def _one_level_up(table, text):
    return table.query(text, level=1)


def through_a_helper(table, x):
    limit = x.sum()  # noqa: F841
    return _one_level_up(table, above("limit")).a.sum()


def after_a_loop(table, x):
    limit = 0
    for _ in range(40):
        limit = x.sum()  # noqa: F841
        x = x * 1.01
    return table.query(above("limit")).a.sum()


def after_a_while(table, x):
    limit = 0
    while x.max() < 4:
        limit = x.sum()  # noqa: F841
        x = x * 1.01
    return table.query(above("limit")).a.sum()


def after_an_exit(table, x):
    total = 0.0
    for step in range(60):
        limit = x.sum()  # noqa: F841
        x = x * 1.01
        if x[-1] > 1.7 and step % 2:
            total += table.query(above("limit")).a.sum()
    return total


def under_another_name(table, x):
    limit = 0
    run = table.eval
    while x.max() < 4:
        limit = x.sum()  # noqa: F841
        x = x * 1.01
    return run(above("limit")).sum()


def in_a_comprehension(table, x):
    return [table.query(above("limit")).a.sum() for limit in x * 9]


def once_it_is_eager(table, x):
    settings = types.SimpleNamespace(limit=x.sum())  # noqa: F841
    np.asarray(memoryview(x))
    return table.query(f"{above('settings.limit')} and {above('LOWEST')}").a.sum() + built(table, x)


@pytest.mark.parametrize(
    "function",
    [
        built, with_a_list_and_a_global, by_numexpr, by_a_helper, through_a_helper, after_a_loop, after_a_while,
        after_an_exit, under_another_name, in_a_comprehension, once_it_is_eager,
    ],
)  # fmt: skip
def test_the_variables_are_found(function):
    compiled = jitfuse.compile(function)
    for scale in (1.0, 1.5, 2.0):
        x = np.linspace(0, scale, 9)
        np.testing.assert_allclose(compiled(TABLE, x), function(TABLE, x), rtol=1e-12)


def test_the_loop_before_the_call_still_compiles():
    (compiled := jitfuse.compile(after_a_while))(TABLE, np.linspace(0, 1, 9))
    assert native_loop_runs(compiled) == 1


def test_another_method_of_that_name_still_compiles():
    class Model:
        def eval(self, x):
            return x * 2

    def run(model, x):
        for _ in range(50):
            y = model.eval(x)
            x = y if y[0] < 5 else y / 3
        return x

    np.testing.assert_array_equal(jitfuse.compile(run, strict=True)(Model(), np.ones(3)), run(Model(), np.ones(3)))


def test_a_query_without_text_is_still_a_callback():
    tree = spatial.KDTree(np.eye(3))

    def nearest(x):
        for _ in range(20):
            y = np.sin(x) + 1
            x = y * 0.5
        return x * tree.query(x[:3])[0]

    assert jitfuse.explain(jitfuse.compile(nearest), np.ones(5000)).mode == "plan"
