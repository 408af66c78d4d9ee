"""Each operation of the table, under a branch on the data in a loop.

By default an operation gets a few of the table's calls. With `JITFUSE_PROGRAMS` set, it gets up to that many, with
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
from jitfuse.ops import registry

MOST_CALLS, SEED = int(os.environ.get("JITFUSE_PROGRAMS", 1)), os.environ.get("JITFUSE_SEED", 0)
NAMES = sorted({registry.name_of(function) for function in registry.DEFINITIONS})
# Besides the ufuncs, these must run as native code in at least one of their calls.
TRANSLATED = """
    abs acos acosh all amax amin and_ any arange argmax argmin around array asarray asin asinh atan atan2 atanh bool
    clip complex128 complex64 copy count_nonzero cross cumsum divmod dot empty empty_like eq float float32 float64
    floordiv full full_like ge getitem gt iadd iand ifloordiv ilshift imod imul int int16 int32 int64 int8 ior ipow
    irshift isub itruediv ixor le lshift lt matmul max mean min mod mul ndarray.T ndarray.all ndarray.any
    ndarray.argmax ndarray.argmin ndarray.astype ndarray.clip ndarray.copy ndarray.cumsum ndarray.dot ndarray.fill
    ndarray.imag ndarray.item ndarray.max ndarray.mean ndarray.min ndarray.prod ndarray.real ndarray.std ndarray.sum
    ndarray.var ne neg norm ones ones_like or_ outer pos pow prod round rshift searchsorted setitem std sub sum
    truediv uint16 uint32 uint64 uint8 var where xor zeros zeros_like
"""

_ONCE = """
def program(flags, {parameters}):
    result = None
    for i in range(len(flags)):
        if flags[i] > 0:
            {statement}
    return result
"""
_ITEM_BY_ITEM = """
def program(flags, {parameters}):
    results = []
    for i, {parameters} in zip(range(len(x0)), {parameters}):
        if flags[i % 3] >= 0:
            {statement}
            results.append(result)
    return results
"""


def compared(call, template):
    """Put the call in a loop, compare that with NumPy, and return the compiled function."""
    statement, variables, constants = call.written_out()
    program = run_source(template.format(parameters=", ".join(variables), statement=statement), constants)["program"]
    compiled = jitfuse.compile(program)
    want_args, got_args = (cloned([np.array([0, 1, 0]), *variables.values()]) for _ in range(2))
    want, got = outcome(program, *want_args), outcome(compiled, *got_args)
    at = f"{statement} with {constants | variables!r:.600}"
    assert modes_of(compiled), "nothing was traced"
    if isinstance(want, Exception) or isinstance(got, Exception):
        assert type(want) is type(got), f"{at}: expected {want!r}, got {got!r}"
        return compiled
    if call.function in (np.empty, np.empty_like):
        want[...] = got[...] = 0
    assert_same([want, want_args], [got, got_args], call.ulps, at)
    assert_same_memory([want_args, want], [got_args, got], call.strides)
    return compiled


def translates(call):
    return "translated" in modes_of(compared(call, _ONCE))


def assert_translated(call, template=_ONCE):
    assert_ran(compared(call, template), "translated")


def is_elementwise(call):
    """Return whether it is a ufunc with one result, from vectors of one length, all in dtypes that loops can hold."""
    ufunc, args = call.function, call.args
    if not isinstance(ufunc, np.ufunc) or ufunc.signature or call.kwargs or (len(args), 1) != (ufunc.nin, ufunc.nout):
        return False
    if any(type(x) is not np.ndarray or x.ndim != 1 or len(x) != len(args[0]) for x in args):
        return False
    result = outcome(ufunc, *args)
    return not isinstance(result, Exception) and all(x.dtype.char in "?bBhHiIlLfd" for x in (*args, result))


def lengthened(call, rng):
    """Repeat its vectors up to a length that fills the processor's, give or take an item."""
    least = max(len(call.args[0]), 16)
    length = rng.choice(around_edges(least, 2 * least))
    return dataclasses.replace(call, args=tuple(np.resize(x, length) for x in call.args))


@pytest.mark.parametrize("name", NAMES)
def test_operation(name):
    rng = random.Random(f"{SEED} {name}")
    calls = rng.sample(calls_by_name()[name], len(calls_by_name()[name]))
    if elementwise := list(filter(is_elementwise, calls)):
        doubles = [call for call in elementwise if call.args[0].dtype == np.float64][:1]
        others = [call for call in elementwise if not doubles or call is not doubles[0]]
        for call in doubles + others[:MOST_CALLS]:
            assert_translated(lengthened(call, rng))
        for call in elementwise[-MOST_CALLS:]:
            assert_translated(call, _ITEM_BY_ITEM)
        calls = [call for call in calls if not is_elementwise(call)]
    found = [translates(call) for call in calls[: MOST_CALLS - bool(elementwise)]]
    if name in TRANSLATED.split():
        assert any(found) or any(map(translates, calls[len(found) :])), "none of its calls was translated"


def test_each_name_that_must_translate_is_an_operation():
    assert set(TRANSLATED.split()) <= set(NAMES)
