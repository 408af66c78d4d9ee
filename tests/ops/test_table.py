"""Every case of every table, against NumPy: its graph as the evaluator runs it, and then as compiled code."""

import dataclasses
import math
import warnings

import numpy as np
import pytest
from compare import arrays_in, assert_same, cloned
from harness import evaluated
from modes import assert_ran, modes_of
from ops.cases import check
from ops.table import CASES

import jitfuse
from jitfuse.ops.core import registry


def with_other_data(case):
    """Halving floats and rotating integers keeps tables sorted, sums exact and indices in range."""
    args = cloned(case.args)
    for x in {id(x): x for x in arrays_in(args) if x.flags.writeable}.values():
        if x.dtype.kind not in "biu":
            with np.errstate(all="ignore"):
                for part in (x.real, x.imag) if x.dtype.kind == "c" else (x,):
                    part[...] = part / 2
        elif (x.ravel()[1:] < x.ravel()[:-1]).any():
            x[...] = np.roll(x, 1)
    halved = [x / 2 if isinstance(x, float | np.floating) else x for x in args]
    return dataclasses.replace(case, args=tuple(halved))


def outcome(function, args):
    with np.errstate(all="ignore"):
        try:
            return function(*cloned(args))
        except Exception as error:
            return type(error)


def by_evaluator(case):
    check(case, evaluated)


def by_compiler(case):
    compiled = jitfuse.compile(case.function, disable={"step_aside"})
    case = dataclasses.replace(case, outcome="same") if case.outcome == "sized" else case
    if case.outcome != "same":  # NumPy runs it, and so gives its own result or exception
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("error", jitfuse.CompilerWarning)
            assert_same(outcome(case.function, case.args), outcome(compiled, case.args))
        assert modes_of(compiled), "nothing was traced"
        return
    for each in (case, with_other_data(case)):
        check(each, lambda function, *args: compiled(*args))
    assert_ran(compiled, "plan")


WAYS = {"evaluated": by_evaluator, "compiled": by_compiler}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("way", WAYS)
def test_case(way, name):
    WAYS[way](CASES[name])


def needs_control_flow(x, y):
    """Call the definitions that only a plan with control flow can use. `y` overlaps `x`."""
    for at, value in enumerate(x):
        if value > 0:
            y[at // 2] = math.erf(value) + math.erfc(value) + math.degrees(value) - math.radians(value)
    last, mask = x[-1], x > 1
    numbers = (
        bool(last),
        complex(last, 1),
        math.ceil(last),
        math.floor(last),
        math.trunc(last),
        math.pow(abs(last), 1.5),
    )
    return numbers, np.argwhere(mask), np.flatnonzero(mask), np.nonzero(mask), mask.nonzero()


def check_with_control_flow():
    compiled = jitfuse.compile(needs_control_flow, strict=True)
    for sign in (1, -1):
        theirs, ours = (sign * 3 * np.sin(np.arange(40.0)) for _ in range(2))
        assert_same([needs_control_flow(theirs, theirs[5:]), theirs], [compiled(ours, ours[5:]), ours])


def test_every_definition_has_a_case(monkeypatch):
    reached, definition_of = set(), registry.definition_of
    monkeypatch.setattr(registry, "definition_of", lambda function: reached.add(function) or definition_of(function))
    check_with_control_flow()
    for case in CASES.values():
        if case.outcome in ("same", "deprecated", "sized"):
            (by_compiler if case.outcome == "sized" else by_evaluator)(case)
    of_adapters = ("jitfuse.adapters.", "jitfuse.wrappers")  # which are there only once those are loaded
    modules = {function: str(getattr(function, "__module__", "")) for function in registry.DEFINITIONS.keys() - reached}
    missed = [function for function, module in modules.items() if not module.startswith(of_adapters)]
    assert sorted(map(registry.name_of, missed)) == []
