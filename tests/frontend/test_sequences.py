"""A list or tuple of numbers that goes to NumPy is one array, and costs no guard or node for each item."""

import threading
import types

import numpy as np
import pytest
from compare import assert_same, assert_same_memory
from modes import assert_ran
from parity import data, one_plan, same_behaviour

import jitfuse
from jitfuse import _runtime


def outcome(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return repr(error)


def compared(function, calls, **options):
    f = jitfuse.compile(function, disable={"step_aside"}, **options)
    for args in calls:
        want, got = outcome(function, *args), outcome(f, *args)
        assert_same(want, got, at=f"for {args!r:.200}")
        assert_same_memory([want], [got])
    return f


def assert_small(f):
    assert_ran(f, "plan")
    entry = _runtime.entries(f)[0]
    assert len(entry.guards) < 120 and len(entry.report.plans[0].graph) < 60


def test_new_values_need_no_new_plan():
    def function(x, tokens, box):
        scaled = box.weights - x * box.weights
        return x[tokens], scaled, np.mean(tokens), np.array(box.rows, np.float32), np.stack([tokens, box.weights])

    def arguments(seed):
        weights, tokens = data(2000, seed=seed).tolist(), (data(2000, seed=seed) * 4).astype(int).tolist()
        return data(2000), tokens, types.SimpleNamespace(weights=weights, rows=data(50, 40, seed=seed).tolist())

    f = compared(function, map(arguments, range(4)), strict=True)
    assert f.cache_info().misses == 1
    assert_small(f)


@pytest.mark.parametrize("kind", [list, tuple])
def test_a_length_becomes_a_symbol(kind):
    def function(tokens, words):
        return words[tokens, :] + words[range(len(tokens))] / len(tokens), tokens[-1]

    f = compared(function, [(kind(range(100 + n, 100, -1)), data(700, 3)) for n in range(70, 500, 7)], strict=True)
    assert f.cache_info().misses <= 6
    assert_small(f)


def test_a_short_list_is_a_constant_until_it_changes():
    f = compared(lambda x, rows: x[rows] + 1, [(data(9, 2), [n % 9, 2, -n % 7]) for n in range(40)], strict=True)
    assert f.cache_info().misses == 2
    f = compared(
        lambda x, axes: x.transpose(axes) + 1, [(data(2, 3), axes) for axes in [[0, 1], [1, 0]] * 3], strict=True
    )
    assert f.cache_info().misses == 2


def test_a_slice_of_a_list_is_data():
    def function(tokens, start):
        window = tokens[start : start + 20]
        return np.array(tokens[-50:]) * 2, np.array(window) + 1, (window,)

    f = compared(function, [(list(range(n, 2 * n + 30)), n // 2) for n in range(60)], strict=True)
    assert f.cache_info().misses <= 6
    assert_small(f)


ODD_ITEMS = [
    1, 0.5, True, -129, 300, 2**53 + 2**29 + 1, 2**63, 2**70, float("nan"), 1e300, 1j, np.float32(0.1), np.int8(3),
    np.int64(2**53 + 2**29 + 1), np.uint64(2**63), np.timedelta64(1), None, [1], np.ones(()),
]  # fmt: skip


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [None, np.float32, np.int8])
def test_the_dtype_is_the_one_that_numpy_finds(dtype):
    calls = [([first] * 9 + [odd],) for first in (1, np.float32(2)) for odd in ODD_ITEMS]
    for some in (calls[:10], calls[10:20], calls[20:30], calls[30:]):
        compared(lambda items: np.array(items, dtype), some)


def test_packing_runs_none_of_the_users_code():
    class Loud(float):
        def __float__(self):
            raise AssertionError

    for items in ([1.0, Loud(2)], [[1.0], [1.0, 2.0]], [[1.0], 2.0], [1.0, [2.0]], [], [[]], "12", [1, 6]):
        assert _runtime.pack(0, 5, items) is None
    assert _runtime.pack(0, 5, [[0] * 10**6, *[0] * 10**6]) is None
    endless = []
    endless.append(endless)
    assert _runtime.pack(0, 5, endless) is None


@one_plan
def test_each_conversion_is_a_new_array(jit):
    @jit
    def function(items):
        total = np.zeros(len(items))
        for _ in range(30):
            own = np.asarray(items)
            own += total
            total = own * 0.5
        return total, np.asarray(items), np.asarray(items)

    results = [function(data(20, seed=seed).tolist()) for seed in range(3)]
    return results, [np.shares_memory(first, second) for _, first, second in results]


@same_behaviour
def test_stores_to_a_list_reach_its_array(jit):
    def function(items, rows, other):
        before = np.array(items)
        other[0] = -1.0
        items.append(before.sum())
        return before, np.array(items), np.array(rows)

    f, found = jit(function), []
    for alias in (None, None, "row", "items", None):
        items, rows = data(12).tolist(), data(3, 12).tolist()
        found.append(f(items, rows, {"row": rows[1], "items": items, None: [1.0]}[alias]))
    return found


@same_behaviour
def test_errors_are_those_of_the_list(jit):
    def assign(x, items):
        x[...] = items
        return x

    index, store = jit(lambda x, items: x[items] + 1), jit(assign)
    given = [[1] * 12, [20] * 12, [1.0] * 12, [True] * 12, [300] * 12, [[1] * 12], [np.nan] * 12, [1] * 13]
    return [outcome(f, np.arange(12, dtype=np.int8), items) for f in (index, store) for items in given]


@same_behaviour
def test_a_list_is_data_in_segments_too(jit):
    f = jit(lambda x, items: (print(end=""), x * items + x[[int(v) for v in items]])[1])
    return [f(data(100), data(100, seed=seed).tolist()) for seed in range(4)]


def test_a_long_list_that_the_body_makes():
    def function(a, b):
        return (
            np.array([a] * 5000),
            np.array([a, 0, b] * 2000),
            np.array([[a] * 90] * 80, np.float32),
            np.sum([*range(999)]),
        )

    f = compared(function, [(1.5, 2.0), (2.5, -1.0)], strict=True)
    assert f.cache_info().misses == 1
    assert_small(f)


def test_a_long_tuple_that_stays_the_same_is_one_guard():
    table = tuple(data(3000).tolist())
    assert_small(compared(lambda x, items: x * items + items[5], [(data(3000), table)] * 2, strict=True))


@same_behaviour
def test_a_tuple_that_is_data_is_still_a_tuple(jit):
    def text(items):
        return ("%s " * len(items)) % items

    @jit
    def function(items, formats):
        longer = items
        longer += (1,)
        found = np.array(items) * 2, items[2:5], longer, items, isinstance(items, tuple), items == tuple(range(12))
        return found, {items: 1}.get(tuple(range(12))), items.count(3), text(items) if formats else None

    return [function(tuple(range(start, 12 + start)), start == -2) for start in (2, 1, 0, -2, 3)]


def test_a_long_loop_sees_another_thread_change_its_list():
    @jitfuse.compile
    def spin(flags, turns):
        count = 0
        while np.sum(flags) == 0 and count < turns:
            count += 1
        return count

    flags = [0] * 20
    spin(flags, 5)
    threading.Timer(0.05, flags.__setitem__, (7, 1)).start()
    assert spin(flags, 10**11) < 10**11


@same_behaviour
def test_a_loop_stores_to_a_list_that_it_converts(jit):
    def always(items):
        total = np.zeros(len(items))
        for turn in range(40):
            total = total + items
            items[3] = 0.5 * turn
        return total

    def sometimes(items):
        total = np.zeros(len(items))
        while total.sum() < 900:
            total = total + items
            if total[0] > 9:
                items[3] = 7.0
        return total

    lists = [[data(12, seed=seed).tolist() for seed in range(3)] for _ in range(2)]
    return [list(map(jit(function), own)) for function, own in zip((always, sometimes), lists)], lists
