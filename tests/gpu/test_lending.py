"""Arrays that are already on the GPU are used in place, and what comes back is of their kind."""

import collections
import copy
import functools
import gc
import types
import weakref

import numpy as np
import pytest
from gpu import toy_arrays
from gpu.residence import in_place
from modes import assert_ran

import jitfuse

on_gpu = jitfuse.compile(device="cuda", disable={"step_aside"})
X = np.arange(24_000.0).reshape(120, 200)
Pair = collections.namedtuple("Pair", "first second")


def test_arguments_are_found_in_containers_and_nothing_is_copied(side):
    @on_gpu
    def f(p, x, *, pair):
        return {"sum": [x * p["layers"][0].w + pair.first], "both": Pair(pair.second[0] - x, 3)}

    x, w = side.put(X), side.put(X[0])
    p = collections.OrderedDict(layers=[types.SimpleNamespace(w=w)])
    pair = Pair(side.put(X + 1), (x,))
    for call in (f, functools.partial(in_place, f)):
        result = call(p, x, pair=pair)
        side.check(result["sum"][0], X * X[0] + X + 1)
        side.check(result["both"].first, 0 * X)
    assert p["layers"][0].w is w


def test_results_keep_their_identities_and_aliasing(side):
    @on_gpu
    def f(x, host):
        x += 1
        y = x.T * 2
        return x, x[1:, ::2], y, y, y[3], host, host[1:], x[:0], x[2, 3], y[1, 1]

    add = on_gpu(lambda a: np.add(a, 1, out=a))
    for call in (f, functools.partial(in_place, f, downloads=2)):
        x, host = side.put(X), np.ones(3)
        same, part, y, again, row, own, own_part, empty, item, other = call(x, host)
        assert same is x and again is y and own is host and own_part.base is host
        assert (type(item), item, other) == (np.float64, X[2, 3] + 1, 2 * (X[1, 1] + 1))
        side.check(empty, X[:0])
        add(x), add(y)
        side.check(part, X[1:, ::2] + 2)
        side.check(row, 2 * (X.T[3] + 1) + 1)


def test_views_that_run_backwards_or_change_the_dtype(side):
    f = on_gpu(lambda x: ((y := x + 1)[::-1, 1:], y.view(np.int64), np.broadcast_to(x[0], (2, 200))))
    for _ in range(2):
        for got, expected in zip(f(side.put(X)), f.__wrapped__(X)):
            side.check(got, expected)


@pytest.mark.parametrize(
    "keys",
    [
        (np.s_[1:], np.s_[:-1]),
        (np.s_[:, ::2], np.s_[:, 1::2]),
        (np.s_[:, 1:], np.s_[:, 1:]),
        (np.s_[0, 1:], np.s_[5, 1:]),
    ],
)
def test_arguments_that_overlap_or_are_not_aligned(side, keys):
    @on_gpu
    def f(a, b):
        a += b
        return a - b

    x, expected = side.put(X), X.copy()
    for call in (f, functools.partial(in_place, f)):
        side.check(call(*(x[key] for key in keys)), f.__wrapped__(*(expected[key] for key in keys)))
        side.check(x, expected)


class Layer:
    def __init__(self, w):
        self.w, self.m, self.t = w, w, 0

    def step(self, x):
        self.x, self.t = x, self.t + 1
        self.m = 0.5 * self.m + x
        self.w -= self.m
        return x * self.w


class Gate:
    __slots__ = ("is_open", "owner")

    def step(self, x):
        self.is_open = x > 5
        return np.where(self.is_open, x, 0)


def test_objects_get_their_stores_and_keep_their_identities(side):
    @on_gpu
    def f(layers, x, log):
        for layer in layers:
            x = layer.step(x)
        log.append(x)
        return layers[0]

    layers, plain = [Layer(side.put(X)), Gate()], [Layer(X.copy()), Gate()]
    layers[1].owner = layers
    w, x = layers[0].w, side.put(X)
    for call in (f, f, f, functools.partial(in_place, f)):
        log, plain_log = [], []
        assert call(layers, x, log) is layers[0]
        f.__wrapped__(plain, X, plain_log)
        assert layers[0].w is w and layers[0].x is x and layers[0].t == plain[0].t and layers[1].owner is layers
        for got, expected in [(w, plain[0].w), (layers[0].m, plain[0].m), (layers[1].is_open, plain[1].is_open)]:
            side.check(got, expected)
        side.check(log[0], plain_log[0])


def test_a_bound_method_holds_arrays_too(side):
    layer, plain = Layer(side.put(X)), Layer(X.copy())
    step = on_gpu(functools.partial(layer.step))
    for call in (step, step, functools.partial(in_place, step)):
        side.check(call(side.put(X)), plain.step(X))
        side.check(layer.m, plain.m)


def test_python_sees_and_changes_the_true_contents(side):
    @on_gpu
    def f(state, order, x):
        state["total"] += x
        state["copy"] = copy.deepcopy(state.pop("old"))
        np.asarray(memoryview(x))[0, 0] = -1
        order.reverse()
        order.append(x * 2)
        return x.tolist()[1][1], np.array(["text"])

    for _ in range(4):
        x, total = side.put(X), side.put(X)
        state, order = {"old": side.put(X + 1), "total": total}, [x, 1]
        item, text = f(state, order, x)
        assert item == X[1, 1] and type(text) is np.ndarray
        assert list(state) == ["total", "copy"] and state["total"] is total and order[0] == 1 and order[1] is x
        side.check(total, 2 * X)
        side.check(state["copy"], X + 1)
        assert side.get(x)[0, 0] == -1 and side.get(order[2])[0, 0] == -2


def test_a_guard_sees_contents_that_decide_a_shape(side):
    f = on_gpu(lambda x, counts: np.repeat(x, counts, axis=0) + 1)
    for counts in ([1, 2], [1, 2], [2, 1], [1, 2], [3, 3]):
        side.check(f(side.put(X[:2]), side.put(np.array(counts))), np.repeat(X[:2], counts, axis=0) + 1)


def test_callbacks_and_exits_see_what_the_plan_has_written(side):
    seen = []

    @on_gpu
    def f(state, limit):
        for _ in range(4):
            state["u"] += 1
            seen.append(repr(state["u"][0, :2]))
            state["v"] = state["u"] * 2
            if state["u"][0, 0] > limit:
                raise ValueError("too large")

    f({"u": side.put(X)}, 9.0)
    for _ in range(2):
        state = {"u": side.put(X)}
        with pytest.raises(ValueError, match="too large"):
            f(state, 2.0)
        assert seen[-1] == repr(X[0, :2] + 3)
        side.check(state["u"], X + 3)
        side.check(state["v"], 2 * (X + 3))
    assert_ran(f, "plan")


def test_a_loop_stays_on_the_device(side):
    @on_gpu
    def f(u, rate, steps):
        for _ in range(steps):
            u = u + rate[0] * (np.roll(u, 1, 0) - u)
        return u

    for call in (f, functools.partial(in_place, f)):
        side.check(call(side.put(X), side.put(np.array([0.5])), 20), f.__wrapped__(X, np.array([0.5]), 20))


def test_stores_before_an_index_error_are_made(side):
    @on_gpu
    def f(state, ids):
        state["u"] = state["u"] + 1
        return state["u"][ids]

    state = {"u": side.put(X)}
    f(state, side.put(np.array([1, 2])))
    with pytest.raises(IndexError):
        f(state, side.put(np.array([1, 120])))
    side.check(state["u"], X + 2)


def test_a_call_keeps_no_array_alive(side):
    f = on_gpu(lambda p: p["x"] + 1)
    f({"x": side.put(X)})
    gc.disable()
    try:
        x = side.put(X)
        references = weakref.ref(x), weakref.ref(in_place(f, {"x": x}))
        del x
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


KEPT = []


def test_what_is_stored_outside_the_arguments_is_filled_in(side):
    f = on_gpu(lambda x: KEPT.extend([x, x * 2]))
    for _ in range(3):
        f(side.put(X))
    for got, expected in zip(KEPT, [X, 2 * X] * 3, strict=True):
        np.testing.assert_array_equal(got, expected)
    KEPT.clear()


def test_a_function_for_the_cpu_gets_the_array_itself(side):
    assert jitfuse.compile(lambda a: type(a), device="cpu")(x := side.put(X)) is type(x)


@pytest.fixture
def toy(request):
    if request.config.getoption("--gpu") == "real":
        pytest.skip("the toy library needs the simulator")
    return toy_arrays


@pytest.mark.untraced
def test_arrays_that_cannot_be_used_are_refused(toy):
    f = on_gpu(lambda x: x + 1)
    with pytest.raises(ValueError, match="is on GPU 1"):
        f(toy.Array(X, gpu=1))
    with pytest.raises(TypeError, match="NumPy has no dtype"):
        f(toy.Array(X.view(np.uint8), type_code=10))


def test_a_full_device_costs_no_store(toy, monkeypatch):
    @on_gpu
    def f(state):
        state["u"] = np.array(state["u"].tolist()) + 1

    state = {"u": toy.asarray(X)}
    monkeypatch.setattr(toy.Toy, "is_full", True)
    with pytest.raises(MemoryError):
        f(state)
    np.testing.assert_array_equal(state["u"], X + 1)


def test_a_callback_in_a_light_loop_sees_the_true_contents(side):
    seen = []
    note = staticmethod(lambda state: seen.append(state["x"].copy()))  # which is not traced

    @on_gpu
    def f(state, total):
        for i in range(2000):
            total = 0.5 * total + i
            if total == 3992:
                note(state)
        return total

    for number in range(3):
        f({"x": side.put(X + number)}, np.float64(0))
        np.testing.assert_array_equal(seen.pop(), X + number)
    assert_ran(f, "plan")
