"""NumPy's functions that call the user's are loops, with NumPy's ways."""

import math

import numpy as np
import pytest
from compare import assert_same
from modes import modes_of
from parity import attempt, data

import jitfuse

X = data(300)
CUBE = data(4 * 5 * 6).reshape(4, 5, 6)


def check(function, *args, mode="plan", others=()):
    compiled = jitfuse.compile(function, disable={"step_aside"})
    for given in (args, args, *others):
        assert_same(attempt(function, *given), attempt(compiled, *given), ulps=8)
    assert mode in modes_of(compiled) if mode else modes_of(compiled)
    if mode == "plan":
        assert "callback" not in str(jitfuse.explain(compiled, *args).to_dict()["steps"])


def tariff(use, base=0.5):
    return base * use if use < 1 else base + math.log(use)


def ramp(x):
    return 0 if x < 0 else x * 1.5


TARIFFS, RAMPS = np.vectorize(tariff), np.vectorize(ramp)
AS_OBJECTS = np.frompyfunc(tariff, 2, 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: TARIFFS(x) * 2,
        lambda x: TARIFFS(x.astype(np.float32)),
        lambda x: TARIFFS(x[:20, None], base=x[:7]),
        lambda x: TARIFFS((x * 10).astype(np.int16), 3),
        lambda x: np.vectorize(tariff, otypes=[np.int32])(x * 10),
        lambda x: np.vectorize(tariff, otypes="f", cache=True)(x),
        lambda x: np.vectorize(lambda v: v * 3, cache=True)(x.astype(np.float32)),
        lambda x: np.vectorize(lambda v, table: table[1] * v, excluded={1})(x, x[:3]),
        lambda x: np.vectorize(lambda v: (v > 0, abs(v)))(x),
        lambda x: AS_OBJECTS(x, 0.25).astype(float),
        lambda x: np.apply_along_axis(lambda r: r.max() - r.min(), 1, x.reshape(20, 15)),
        lambda x: np.apply_along_axis(lambda r, k: r[:2] * k if r[0] > 0 else r[-2:], 0, x.reshape(15, 20), 3),
        lambda x: np.apply_along_axis(lambda r: np.outer(r[:2], r[:3]), 1, x.reshape(5, 6, 10)),
        lambda x: np.apply_along_axis(np.cumsum, -1, x),
        lambda x: np.piecewise(x, [x < 0, x > 1], [-1, lambda v: np.log(v), lambda v: v * v]),
        lambda x: np.piecewise(x, x < 0, [lambda v, k: v * k, 7.5], 3),
        lambda x: np.piecewise((x * 9).astype(int), [x < 0, x < 1], [np.abs, lambda v: v / 2]),
        lambda x: np.fromfunction(lambda i, j: i * 0.5 + j, (20, 15)) * x.reshape(20, 15),
    ],
)
def test_a_mapping_function_is_one_plan(function):
    check(function, X, others=[(-X,), (X[::-1].copy(),)])


@pytest.mark.parametrize("first", [1.0, -1.0])
def test_vectorize_takes_its_dtype_from_the_first_item(first):
    x = np.r_[first, X]
    check(lambda x: RAMPS(x), x, others=[(-x,), (x,)])


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: TARIFFS(x), np.zeros(0)),
        (lambda x: TARIFFS(x), np.array(2.0)),
        (lambda x: TARIFFS(x), np.asfortranarray(CUBE)),
        (lambda x: np.vectorize(lambda v: 1 / v)(x), np.arange(-50.0, 50)),
        (lambda x: np.vectorize(lambda v: str(v))(x), X),
        (lambda x: np.vectorize(lambda v: np.ones(2) * v)(x), X),
        (lambda x: np.vectorize(lambda v: v * np.inf, otypes=[int])(x), X),
        (lambda x: np.vectorize(np.sum, signature="(n)->()")(x), CUBE),
        (lambda x: AS_OBJECTS(x, 1.0), X),
        (lambda x: np.apply_along_axis(np.sum, 3, x), CUBE),
        (lambda x: np.apply_along_axis(np.sum, 1, x), np.zeros((0, 3))),
        (lambda x: np.apply_along_axis(lambda r: r[r > 0], 1, x), CUBE),
        (lambda x: np.apply_along_axis(lambda r: 0 if r[0] < 0 else r[1], 2, x), CUBE),
        (lambda x: np.piecewise(x, [x > 100], [lambda v: v - v.max(), 1]), X),
        (lambda x: np.piecewise(x, [x > 1], [1, 2, 3]), X),
    ],
)
def test_the_corners_are_numpys(function, x):
    check(function, x, mode=None, others=[(-x,)])


def test_a_function_with_effects_is_called_as_often_as_by_numpy():
    def count(x, calls):
        def note(v):
            calls.append(1)
            return v

        empty = []
        np.piecewise(x, [x > 100], [lambda v: empty.append(1) or v, note])
        return np.vectorize(note)(x) + np.apply_along_axis(note, 0, x[:, None] * x[:3])[0, 0], empty

    compiled = jitfuse.compile(count, disable={"step_aside"})
    for _ in range(2):
        assert_same((count(X, theirs := []), theirs), (compiled(X, ours := []), ours))
