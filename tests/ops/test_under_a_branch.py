"""Each operation of the table, under a branch on the data in a loop.

By default an operation gets one of the table's calls. With `JITFUSE_PROGRAMS` set, it gets up to that many, with
lengths drawn from `JITFUSE_SEED`.
"""

import dataclasses
import os
import random

import numpy as np
import pytest
from compare import assert_same, assert_same_memory, cloned
from differential.program import outcome
from differential.script import run_source
from differential.sizes import around_edges
from modes import assert_ran, modes_of
from ops.calls import calls_by_name

import jitfuse
from jitfuse.ops.core import registry
from jitfuse.ops.elementwise.pointwise import Truth

MOST_CALLS, SEED = int(os.environ.get("JITFUSE_PROGRAMS", 1)), os.environ.get("JITFUSE_SEED", 0)
OURS = {"carried", "from_bytes", "view_of"}
NAMES = sorted({registry.name_of(function) for function in registry.DEFINITIONS} - OURS)

FLAGS = np.arange(12) == 1

_PROGRAM = """
def program(flags, {parameters}):
    result = None
    for i in range(len(flags)):
        if flags[i]:
            {statement}
            break
    return result
"""


def as_written(truth):
    function = truth.function
    return lambda *args, **kwargs: np.bool(function(*args, **kwargs))


def check(call):
    """Put the call in a loop, and compare that with NumPy. It must be one plan if the call alone is."""
    statement, variables, constants = call.written_out()
    if isinstance(call.function, Truth):  # once jitfuse is installed, its own code is a library's, and is not traced
        constants = {name: as_written(value) if value is call.function else value for name, value in constants.items()}
    program = run_source(_PROGRAM.format(parameters=", ".join(variables), statement=statement), constants)["program"]
    want_args, got_args = (cloned([FLAGS, *variables.values()]) for _ in range(2))
    want = outcome(program, *want_args)
    compiled = jitfuse.compile(program, strict=call.compiles and not isinstance(want, Exception))
    got = outcome(compiled, *got_args)
    if isinstance(got, jitfuse.Unsupported) and "is a NumPy step" in str(got):  # which `strict` refuses anywhere
        got = outcome(compiled := jitfuse.compile(program, disable={"step_aside"}), *got_args)
        assert_ran(compiled, "plan")
    at = f"{statement} with {constants | variables!r:.600}"
    assert modes_of(compiled), "nothing was traced"
    if isinstance(want, Exception) or isinstance(got, Exception):
        assert type(want) is type(got), f"{at}: expected {want!r}, got {got!r}"
        return
    if call.function in (np.empty, np.empty_like, np.ndarray):
        want[...] = got[...] = 0
    assert_same([want, want_args], [got, got_args], call.ulps, at)
    assert_same_memory([want_args, want], [got_args, got], call.strides)


def is_elementwise(call):
    """Return whether it is a ufunc with one result, from vectors of one length."""
    ufunc, args = call.function, call.args
    if not isinstance(ufunc, np.ufunc) or ufunc.signature or call.kwargs or (len(args), 1) != (ufunc.nin, ufunc.nout):
        return False
    if any(type(x) is not np.ndarray or x.ndim != 1 or len(x) != len(args[0]) for x in args):
        return False
    return not isinstance(outcome(ufunc, *args), Exception)


def lengthened(call, rng):
    """Repeat its vectors up to a length that fills the processor's, give or take an item."""
    least = max(len(call.args[0]), 16)
    length = rng.choice(around_edges(least, 2 * least))
    return dataclasses.replace(call, args=tuple(np.resize(x, length) for x in call.args))


@pytest.mark.parametrize("name", NAMES)
def test_operation(name):
    rng = random.Random(f"{SEED} {name}")
    calls = rng.sample(calls_by_name()[name], len(calls_by_name()[name]))
    for call in sorted(calls, key=lambda call: not call.compiles)[:MOST_CALLS]:
        check(lengthened(call, rng) if is_elementwise(call) else call)
