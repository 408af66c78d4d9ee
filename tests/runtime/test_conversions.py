"""The runtime never carries on with a number that it could not convert, whatever the guards before it let through."""

import numpy as np
import pytest

from jitfuse import _runtime

FLOAT = np.dtype(float)
LATE_VECTOR = (FLOAT, ((0,),), (8,))


def call(arguments, guards=(), results=(), build=()):
    """Run a plan with no steps, which takes the first argument as its input."""
    entry = _runtime.Entry(len(arguments), (), guards)
    entry.set_plan(_runtime.Plan(1, results, [], 0, False), [1], build, 1)
    return entry.call(None, arguments, ())


@pytest.mark.parametrize("number", [2**63, -(2**63) - 1, 10**30])
def test_an_int_that_does_not_fit_is_no_input(number):
    assert call((-1,)) == -1
    with pytest.raises(OverflowError):
        call((number,))


def test_a_scalar_that_is_too_wide_is_no_input():
    with pytest.raises(ValueError, match="too wide"):
        call((np.bytes_(b"x" * 100),))


@pytest.mark.parametrize(("size", "error"), [(2**64, OverflowError), (2.0, TypeError), (2**61, ValueError)])
def test_a_result_of_an_impossible_size_raises(size, error):
    with pytest.raises(error):
        call((size,), results=[LATE_VECTOR])


@pytest.mark.parametrize(
    "instruction",
    [("view", (2, 3), ((FLOAT, (1,), (8,)), False, 0)), ("view", (2,), ((FLOAT, (1,), ((3,),)), False, 0))],
)
def test_a_view_whose_offset_or_stride_does_not_fit_raises(instruction):
    with pytest.raises(OverflowError):
        call((0, np.ones(3), 2**64), build=(instruction,))


@pytest.mark.parametrize("value", [2**64, 0.5, None])
def test_a_guard_on_a_number_that_is_no_int64_misses(value):
    backwards = np.ones(3, np.uint8)[::-1]
    for guard in [("between", (2,), (-5, 5)), ("array", (3,), ((backwards.dtype, (3,), ((2,),)), True, False))]:
        assert call((0, -1, backwards), (guard,)) == 0
        assert call((0, value, backwards), (guard,)) is _runtime.MISSING


def test_a_guard_on_contents_compares_their_length():
    assert call((np.zeros(4),), (("content", (1,), bytes(16)),)) is _runtime.MISSING
