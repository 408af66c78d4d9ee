"""Arrays on the GPU that a function finds in its globals and closures, and flags that it reads while it holds some."""

import functools
import sys
import threading
import time

import numpy as np
import pytest
from gpu.residence import in_place
from modes import assert_ran

import jitfuse
from jitfuse.base.remedies import Remedy
from jitfuse.profiling import Profile

on_gpu = jitfuse.compile(device="cuda", disable={"step_aside"})
X = np.arange(24_000.0).reshape(120, 200)
WEIGHTS, STATE, CALLS = {}, None, 0


@pytest.fixture
def set_global(monkeypatch):
    return functools.partial(monkeypatch.setattr, sys.modules[__name__])


@on_gpu
def scaled(x, depth=1):
    return scaled(x, depth - 1) if depth else x * WEIGHTS["w"]


def test_a_global_is_used_in_place_also_by_other_functions(side, set_global):
    f = on_gpu(lambda x: scaled(x) + 1)
    set_global("WEIGHTS", {"w": X[0]})
    side.check(f(side.put(X)), X * X[0] + 1)
    for row, call in enumerate([f, functools.partial(in_place, f)]):
        WEIGHTS["w"] = side.put(X[row])
        side.check(call(side.put(X)), X * X[row] + 1)
    side.check(f(X), X * X[1] + 1)


def test_a_global_is_assigned(side, set_global):
    @on_gpu
    def f(x):
        global STATE, CALLS
        x[1:] += STATE[:-1]
        STATE, CALLS = STATE + 1, CALLS + 1

    set_global("CALLS", 0)
    for count, call in enumerate([f, f, f, functools.partial(in_place, f)], 1):
        set_global("STATE", x := side.put(X))
        call(x)
        expected = np.concatenate([X[:1], X[1:] + X[:-1]])
        side.check(x, expected)
        side.check(STATE, expected + 1)
        assert count == CALLS


def test_cells_and_defaults_are_used_in_place(side):
    total, w = side.put(0 * X), side.put(X[0])

    @on_gpu
    def f(x, through, bias=side.put(X[1])):  # noqa: B008
        nonlocal total
        total = total + through(x) + bias

    for count, call in enumerate([f, functools.partial(in_place, f)], 1):
        call(side.put(X), lambda x: x * w)
        side.check(total, count * (X * X[0] + X[1]))


def test_a_function_that_is_passed_later_may_read_other_globals(side, set_global):
    set_global("WEIGHTS", {"w": side.put(X[0])})
    set_global("STATE", side.put(X))
    f = on_gpu(lambda x, through: through(x) * WEIGHTS["w"])
    side.check(f(side.put(X), lambda x: x), X * X[0])
    side.check(f(side.put(X), lambda x: x + STATE), 2 * X * X[0])


def test_python_gets_the_globals_as_numpy_arrays(side, set_global):
    set_global("STATE", side.put(X))
    f = on_gpu(lambda x: np.array(sorted((STATE[0] + x[1]).tolist(), reverse=True)) + STATE[2])
    for _ in range(4):
        side.check(f(side.put(X)), (X[0] + X[1])[::-1] + X[2])


def test_reports_find_globals_too(side, set_global):
    set_global("STATE", side.put(X))
    f = on_gpu(lambda x: x + STATE)
    profile = Profile.measure(f, [side.put(X)], seconds=0)
    assert jitfuse.explain(f, X).mode == profile.mode == "plan" and not (profile.mismatches or profile.transfers)


class Reader:
    def read(self):
        return STATE

    def double(self, x):
        return 2 * x


@pytest.mark.untraced
def test_a_global_that_a_method_reads_leaves_the_call_to_the_plain_function(side, set_global):
    set_global("STATE", side.put(X))
    f, x = on_gpu(lambda reader, x: (reader.read() is STATE, type(x))), side.put(X)
    assert f(Reader(), x) == (True, type(x))
    obstacle = jitfuse.explain(f, Reader(), x).verdict.obstacle
    assert "a method's globals" in obstacle.what and obstacle.advice == Remedy.ON_THE_GPU.text
    with_arguments = on_gpu(lambda state, x: state + x)
    with_arguments(STATE, x)
    side.check(in_place(with_arguments, STATE, x), 2 * X)


def test_a_method_that_is_not_called_does_not_matter(side, set_global):
    set_global("STATE", side.put(X))
    f = on_gpu(lambda reader, x: reader.double(x))
    f(Reader(), side.put(X))
    side.check(in_place(f, Reader(), side.put(X)), 2 * X)


class Solver:
    def __init__(self, u):
        self.u, self.is_running, self.turns = u, True, 0

    def run(self):
        while self.is_running and self.u[0] < 1e8:
            self.u += 1
            self.turns += 1

    def run_in_python(self):
        while self.is_running and memoryview(self.u)[0] < 1e8:
            self.u += 1
            self.turns += 1


@pytest.mark.parametrize("method", [Solver.run, Solver.run_in_python])
def test_a_loop_shares_the_flags_and_counters_of_an_object_that_holds_arrays(side, method):
    def stop(solver):
        while not solver.turns:
            time.sleep(0.001)
        solver.is_running = False

    f = on_gpu(method)
    for _ in range(2):
        solver = Solver(side.put(X[0]))
        (thread := threading.Thread(target=stop, args=(solver,), daemon=True)).start()
        f(solver)
        assert not solver.is_running
        thread.join()
        side.check(solver.u, X[0] + solver.turns)
    if method is Solver.run:
        assert_ran(f, "plan")
