"""The shared helpers fail when NumPy does the work that a test means compiled code to do."""

import layers
import numpy as np
import pytest
from modes import assert_ran
from ops import cases
from ops.test_table import by_compiler
from parity import data, one_plan, runs_as, same_behaviour, steps

import jitfuse


def double(x):
    return x * 2


def scenario_of(function):
    return lambda jit: jit(function)(data(3))


HELPERS = {
    "one_plan": one_plan(scenario_of(double)),
    "runs_as": runs_as("plan")(scenario_of(double)),
    "same_behaviour": same_behaviour(scenario_of(double)),
    "steps": lambda: steps(double, data(3)),
    "layers": lambda: layers.checked(double, data(3)),
    "a case": lambda: by_compiler(cases.case(double, data(3))),
    "a case that raises": lambda: by_compiler(cases.raises(lambda x: x[5], data(3))),
    "an unsupported case": lambda: by_compiler(cases.unsupported(lambda x: x[x > 1], data(3))),
}


@pytest.mark.parametrize("name", HELPERS)
def test_a_helper_fails_when_compiling_is_disabled(name, monkeypatch):
    HELPERS[name]()
    monkeypatch.setenv("JITFUSE_DISABLE", "1")
    with pytest.raises(AssertionError, match=r"nothing was traced|JITFUSE_DISABLE"):
        HELPERS[name]()


def test_another_mode_fails():
    def rounded(x):
        return x * len(str(x.sum()))

    runs_as("segments")(scenario_of(rounded))()
    for check in (runs_as("plan")(scenario_of(rounded)), lambda: by_compiler(cases.case(rounded, data(3)))):
        with pytest.raises(AssertionError, match=r"it ran as \['segments'\]"):
            check()


def test_numpy_needs_its_reason():
    f = jitfuse.compile(double)
    f(np.ones(3, np.longdouble))
    assert_ran(f, "numpy", because="dtype")
    for because, message in [(None, "name the reason"), ("a branch", "expected 'a branch'")]:
        with pytest.raises(AssertionError, match=message):
            assert_ran(f, "numpy", because=because)
