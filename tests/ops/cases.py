"""What the tables in `table/` are written with, and how one of their cases is checked."""

import dataclasses
import warnings
from collections.abc import Callable

import numpy as np
import pytest
from compare import assert_same, assert_same_memory, cloned

from jitfuse.base.errors import NeedsFlow, Unsupported


@dataclasses.dataclass
class Case:
    function: Callable
    args: tuple
    outcome: str = "same"
    ulps: int = 0
    strides: bool = True


def case(function, *args, ulps=0, strides=True):
    """Compiles, and gives NumPy's result. With `strides=False` any memory order will do."""
    return Case(function, args, "same", ulps, strides)


def deprecated(since, function, *args):
    """As `case` before that version of NumPy. From then on NumPy runs the call, so that it warns."""
    return Case(function, args, "same" if np.lib.NumpyVersion(np.__version__) < since else "deprecated")


def sized_by_data(function, *args):
    """As `case`, but it compiles only where every path is traced."""
    return Case(function, args, "sized")


def raises(function, *args):
    """NumPy refuses it, and so must the definition."""
    return Case(function, args, "raises")


def unsupported(function, *args):
    """NumPy accepts it, and the definition must leave it to NumPy."""
    return Case(function, args, "unsupported")


def data(*shape, dtype=np.float64, seed=0):
    """Multiples of 1/4, or small integers, so that sums and products of a few are exact in any order."""
    rng, kind = np.random.default_rng([seed, *shape]), np.dtype(dtype).kind
    if kind in "biu":
        return np.array(rng.integers(-50 * (kind == "i"), 2 if kind == "b" else 50, shape), dtype)
    real, imag = rng.integers(-32, 33, (2, *shape)) / 4
    return np.array(real + 1j * imag if kind == "c" else real, dtype)


def check(case, run):
    """`run(function, *args)` against the plain call, each on its own copy of the arguments."""
    want_args, got_args = cloned(case.args), cloned(case.args)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore" if case.outcome == "unsupported" else "error")
        warnings.filterwarnings("ignore", "numpy.fix is deprecated")  # from NumPy 2.5
        if case.outcome == "raises":
            for attempt in (lambda: case.function(*want_args), lambda: run(case.function, *got_args)):
                with pytest.raises(Exception):  # noqa: B017  NumPy runs the call again, and raises its own
                    attempt()
            return
        want = case.function(*want_args)
        if case.outcome in ("unsupported", "sized"):
            with pytest.raises(NeedsFlow if case.outcome == "sized" else Unsupported):
                run(case.function, *got_args)
            return
        got = run(case.function, *got_args)
    assert_same(want, got, case.ulps)
    assert_same(want_args, got_args, case.ulps, "arguments")
    assert_same_memory([want_args, want], [got_args, got], case.strides)
