"""Which mode a call gets, the reason on record, and the limits."""

import numpy as np
import pytest
from compare import assert_same
from modes import assert_ran, modes_of
from parity import data, mode, one_plan, runs_as

import jitfuse
from jitfuse.base import limits


def shrink(x):
    while np.abs(x).max() > 1:
        x = np.tanh(x * 0.5) * x + np.exp(-x * x) * 0.01
    return x


def test_a_branch_on_large_data_runs_as_compiled_segments():
    f = jitfuse.compile(lambda x: np.exp(x * 2) + 1 if (x * x).sum() > 0 else -x, disable={"late_guards"})
    x = data(400_000)
    assert mode(f, x) == "segments"
    before = jitfuse.stats()
    assert_same(f.__wrapped__(-x), f(-x), ulps=4)
    assert jitfuse.stats() == before
    report = jitfuse.explain(f, x).to_dict()
    assert [step["ops"] for step in report["steps"]] == [["multiply", "sum"], ["greater"], ["multiply", "exp", "add"]]
    assert "a branch needs the value" in report["reasons"][0] and "test_modes.py:" in report["reasons"][0]


def test_small_work_steps_aside_unless_that_is_disabled():
    x = data(8) / 3
    mode(f := jitfuse.compile(shrink, disable={"translation"}), x)
    assert_ran(f, "numpy", because="too few items")
    mode(f := jitfuse.compile(shrink, disable={"step_aside", "translation"}), x)
    assert_ran(f, "segments")


def test_loops_are_compiled_whether_or_not_small_work_steps_aside():
    for disable in ((), {"step_aside"}):
        mode(f := jitfuse.compile(shrink, disable=disable), data(8) / 3)
        assert modes_of(f) == {"plan"}


def test_explain_tells_of_stepping_aside():
    report = jitfuse.explain(jitfuse.compile(shrink, disable={"translation"}), data(8) / 3).to_dict()
    assert report["mode"] == "numpy" and "too few items" in report["reasons"][-1]


def test_segments_take_changing_numbers_without_compiling_again():
    f = jitfuse.compile(lambda x, k: x * int(f"{x.sum():.0f}") + k, disable={"step_aside", "callbacks"})
    for k in (0, 1):
        mode(f, data(5), k)
    before = jitfuse.stats()
    for k in range(2, 40):
        assert_same(f.__wrapped__(data(5, seed=k), k), f(data(5, seed=k), k))
    assert jitfuse.stats() == before
    assert_ran(f, "segments")


def test_segments_whose_shapes_never_repeat_step_aside():
    f = jitfuse.compile(lambda x: np.exp(x[x > 2][1:] * 2 + 1) * 3, disable={"translation"})
    for seed in range(8):
        x = data(400_000, seed=seed)
        assert_same(f.__wrapped__(x), f(x), ulps=4)
    assert jitfuse._runtime.entries(f)[0].report.mode == "numpy"


@pytest.mark.parametrize(("on", "off"), [(True, False), (1, 0), ("debug", "")])
def test_a_flag_that_prints_does_not_hide_the_plan(capsys, on, off):
    def step(x, verbose):
        if verbose:
            print(x)
        return x + 1

    f = jitfuse.compile(step)
    assert [mode(f, data(3), verbose) for verbose in (on, off, on)] == ["numpy", "plan", "numpy"]


class Tensor:
    def __array__(self, dtype=None, copy=None):
        return np.ones(3)


@pytest.mark.parametrize("boxed", [False, True])
@pytest.mark.parametrize(("x", "advice"), [(np.array([1, 2**70], object), ".astype()"), (Tensor(), "np.asarray()")])
def test_other_inputs_run_as_before_and_say_what_to_change(x, advice, boxed):
    def plain(w, x):
        w = w * 2
        x = x["x"] if boxed else x
        return np.multiply(x, w.sum()), np.abs(x).sum()

    f, box = jitfuse.compile(plain), (lambda x: {"x": x}) if boxed else (lambda x: x)
    for each in (x, data(3), x):
        want, got = plain(data(2), box(each)), f(data(2), box(each))
        assert [(type(a), repr(a)) for a in want] == [(type(a), repr(a)) for a in got]
    assert mode(f, data(2), box(data(3))) == "plan"
    report = jitfuse.explain(f, data(2), box(x)).to_dict()
    assert report["mode"] == "numpy" and advice in report["reasons"][0]


@pytest.mark.parametrize("other", [np.array(["a", "b"]), np.ones(2, np.longdouble), np.matrix([[1, 2]])], ids=repr)
def test_an_array_that_does_not_compile_costs_only_itself(other):
    def plain(x, other):
        return np.exp(-x * x) * np.sum(other == other[0]) + np.sin(x), other[::-1]

    f, x = jitfuse.compile(plain), data(300_000)
    assert mode(f, x, other) == "segments"
    (want, want_other), (got, got_other) = plain(x, other), f(x, other)
    assert np.allclose(want, got, rtol=1e-15) and repr(want_other) == repr(got_other)


@one_plan
def test_a_class_is_compared_by_identity_along_every_path(jit):
    def f(x):
        return x if x[0] > 9 or type(Tensor()) is not Tensor else -x

    return jit(f)(data(3))


@runs_as("plan")
def test_lists_and_numbers_in_place_of_arrays(jit):
    f = jit(lambda x, y: np.sum(x) * np.asarray(y) + len(y))
    return [f(x, y) for x in (data(2), [1, 2], [[1.5, 2]], 3, (1, 2)) for y in ([1.0, 2.0], [1.0, 3.0], data(2))]


def test_strict_names_the_line_after_the_body_has_run_once():
    log = []
    with pytest.raises(jitfuse.Unsupported, match=r"list.insert.*test_modes.py:\d+"):
        jitfuse.compile(lambda x: log.insert(0, x + 1), strict=True)(data(3))
    assert_same([data(3) + 1], log)


def test_strict_refuses_a_numpy_step():
    with pytest.raises(jitfuse.Unsupported, match="i0 is a NumPy step"):
        jitfuse.compile(lambda x: np.i0(x * 2) + 1, strict=True)(data(3))


def test_a_graph_past_the_limit_is_finished_by_numpy(monkeypatch):
    def long(x):
        for step in (1,) * 300:
            x += step
        return x

    monkeypatch.setattr(limits, "GRAPH_NODES", 100)
    f, before = jitfuse.compile(long), jitfuse.stats()["kernels_compiled"]
    assert_same(data(3) + 300, f(data(3)))
    assert mode(f, data(3)) == "numpy" and jitfuse.stats()["kernels_compiled"] == before
    assert "more than 100 operations" in jitfuse.explain(f, data(3)).to_dict()["reasons"][0]


def test_too_many_guards_and_too_deep_a_nest(monkeypatch):
    monkeypatch.setattr(limits, "GUARDS", 200)
    nest = data(3)
    for _ in range(limits.NESTING + 5):
        nest = (nest,)
    cycle = [data(3)]
    cycle.append(cycle)
    for function, argument, reason in [
        (lambda v: np.ones(2) * sum(v), list(range(500)), "more than 200 separate values"),
        (lambda v: np.ones(2) + len(v), nest, "nested more than"),
    ]:
        f = jitfuse.compile(function)
        assert_same(function(argument), f(argument))
        assert reason in jitfuse.explain(f, argument).to_dict()["reasons"][0]
    assert_same(data(3) * 2, jitfuse.compile(lambda v: v[1][1][0] * 2, strict=True)(cycle))


def test_a_number_that_keeps_deciding_a_shape_stops_compiling():
    f, x = jitfuse.compile(lambda x, n: np.array_split(x * 2, n)[0]), data(100)
    for n in range(1, 100):
        assert_same(np.array_split(x * 2, n)[0], f(x, n))
    assert f.cache_info().misses <= limits.PINNED_VALUES + 5  # the last five are traced, and not compiled


def test_a_large_numpy_step_needs_fused_work_around_it():
    x = data(100_000)
    assert mode(jitfuse.compile(lambda x: np.unwrap(x - 0.5)), x) == "numpy"
    assert mode(jitfuse.compile(lambda x: np.unwrap(np.exp(x * x) / 3 + 1) * 2), x) == "plan"
