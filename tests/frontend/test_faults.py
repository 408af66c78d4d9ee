"""Bad input gets NumPy's exception. A fault of the compiler gets NumPy's result, and one warning."""

import traceback
import warnings

import numpy as np
import pytest
from compare import assert_same
from parity import attempt, data, one_plan, runs_as

import jitfuse
from jitfuse import pipeline
from jitfuse.codegen import cache, emit, jit
from jitfuse.lower import loop_step
from jitfuse.ops.core import primitives
from jitfuse.passes import order

STAGES = [
    (primitives, "new"),
    (order, "verify"),
    (order, "simplify"),
    (order, "own_buffers"),
    (pipeline, "partition"),
    (loop_step, "schedule"),
    (emit, "to_llvm"),
    (jit, "object_code"),
    (cache, "Library"),
    (pipeline, "assemble"),
]


def _break(monkeypatch, owner, name):
    def broken(*args, **kwargs):
        raise RuntimeError("planted")

    monkeypatch.setattr(cache, "_libraries", {})
    monkeypatch.setattr(owner, name, broken)


def whole(x, log):
    x += 1
    return x * 2


def with_effects(x, log):
    log.append("start")
    x += 1
    log.append(float(x.sum()))
    x *= 2
    return x - 1


@pytest.mark.parametrize(("owner", "name"), STAGES, ids=[name for _, name in STAGES])
@pytest.mark.parametrize("function", [whole, with_effects])
def test_a_stage_fails_in_mid_call(monkeypatch, owner, name, function):
    _break(monkeypatch, owner, name)
    runs = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", jitfuse.CompilerWarning)
        for f in (function, jitfuse.compile(function, disable={"step_aside"})):
            arrays, log = [data(5), data(5), data(7)], []
            runs.append(([f(x, log) for x in arrays], arrays, log))
    assert_same(*runs)
    assert [warning.category for warning in caught] == [jitfuse.CompilerWarning]
    assert "planted" in str(caught[0].message)


@pytest.mark.parametrize(("owner", "name"), STAGES, ids=[name for _, name in STAGES])
def test_strict_raises_from_the_fault(monkeypatch, owner, name):
    _break(monkeypatch, owner, name)
    x = data(5)
    with pytest.raises(jitfuse.Unsupported, match="planted") as raised:
        jitfuse.compile(whole, strict=True)(x, [])
    assert isinstance(raised.value.__cause__, RuntimeError)
    assert_same(data(5) + 1, x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + x[:, :2],
        lambda x: x.sum(axis=2),
        lambda x: np.add(x, 1, out=np.zeros((2, 3), int)),
        lambda x: x.astype(int, casting="safe"),
        lambda x: x.reshape(4),
        lambda x: x[5],
        lambda x: x @ x,
        lambda x: x.nothing,
        lambda x: len(x.sum()),
    ],
)
@pytest.mark.parametrize("strict", [False, True])
def test_bad_input_raises_numpys_error_at_the_users_line(function, strict):
    with pytest.raises(Exception) as want:
        function(data(2, 3))
    f = jitfuse.compile(function, strict=strict)
    for _ in range(2):
        with pytest.raises(want.type) as got:
            f(data(2, 3))
        assert str(got.value) == str(want.value) and got.value.__context__ is None
        lines = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(got.tb)]
        assert (__file__, function.__code__.co_firstlineno) in lines


@one_plan
def test_an_index_out_of_range_on_a_cached_call(jit):
    def step(x, out, i):
        x += 1
        out[i] = x[i]
        x *= 2

    f, x, out = jit(step), data(12)[4:8], np.zeros(12)[4:8]
    return [(attempt(f, x, out, np.array([0, i])), x.base.copy(), out.base.copy()) for i in (1, 4, -4, -5, 2**62, 3)]


@runs_as("plan")
def test_an_error_is_not_caught_by_a_later_handler(jit):
    def step(x, i):
        y = x[i]
        try:
            return float(y.sum())
        except IndexError:
            return -1

    f = jit(step)
    return [attempt(f, data(4), np.array([i])) for i in (9, 1, 2, 9, 1)]


@runs_as("plan")
def test_a_bad_call_does_not_spoil_the_good_ones(jit):
    f = jit(lambda x, i: x[i] * 2)
    return [attempt(f, data(4), np.array([i])) for i in (9, 1, 9, 1)]
