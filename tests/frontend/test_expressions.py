"""A function that has pandas evaluate a string which names its variables gives the plain function's answer."""

import types

import numpy as np
import pandas as pd
import pytest

import jitfuse

TABLE = pd.DataFrame({"a": np.arange(50.0)})
QUERY = "a > @limit"


def from_a_global(table, limit, _):
    return table.query(QUERY).a.sum()


def from_an_argument(table, limit, settings):
    return table.query(settings.queries["large"]).a.sum()


def through_a_helper(table, limit, settings):
    return from_an_argument(table, limit * 2, settings) + 1


@pytest.mark.parametrize("function", [from_a_global, from_an_argument, through_a_helper])
def test_the_string_may_come_from_elsewhere(function):
    compiled, settings = jitfuse.compile(function), types.SimpleNamespace(queries={"large": QUERY})
    for limit in (3.0, 4.0, 5.0):
        assert compiled(TABLE, limit, settings) == function(TABLE, limit, settings)


def test_another_method_of_that_name_still_compiles():
    class Model:
        name = "a model"

        def evaluate(self, x):
            return x * 2

    assert jitfuse.compile(lambda model, x: model.evaluate(x), strict=True)(Model(), np.ones(3))[0] == 2
