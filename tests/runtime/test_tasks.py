"""A step that has the work offers enough tasks for 64 threads, and gives the same bits with any number of them."""

import numpy as np
import pytest
import scipy.sparse
from compare import assert_same, cloned
from parity import data

import jitfuse
from jitfuse import _runtime
from jitfuse.reports.tasks import phases_of

THREADS = 64
SHORT_TASK_NS = 25_000
MILLION = 1 << 20


@pytest.fixture(autouse=True)
def restored_threads():
    before = jitfuse.get_num_threads()
    yield
    jitfuse.set_num_threads(before)


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(shape).random(shape, dtype)


def keys(count, limit):
    return np.random.default_rng(count).integers(0, limit, count)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def smooth(u):
    u = np.pad(u, 1, mode="edge")
    return u[1:-1, 1:-1] + 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


def spread_of_sums(x, y):
    sums = np.exp(x[:, None] * y).sum(1)
    return sums / (np.ptp(sums) + sums.mean())


def assign(table, places, values):
    table[places] = values


def add_at(table, places, values):
    np.add.at(table, places, values)


def shift(x):
    x[1:] = x[:-1]


def halvings(x):
    counts = np.zeros(len(x))
    for i in range(len(x)):
        value = x[i]
        while value > 1e-3:
            value = np.sqrt(value) * value / 2
            counts[i] += 1
    return counts


CASES = {
    "one row": (softmax, lambda: [noise(1, 2 * MILLION)]),
    "few rows": (softmax, lambda: [noise(4, MILLION + 3)]),
    "positions in few rows": (lambda x: x.argmax(1), lambda: [noise(3, 2 * MILLION + 1)]),
    "few wide rows of a stencil": (smooth, lambda: [noise(20, 100_001)]),
    "transpose": (lambda x: x.T.copy(), lambda: [noise(1024, 4096)]),
    "sums of few long columns": (lambda x: x.sum(0), lambda: [noise(100, 40_001)]),
    "sums of channels": (lambda x: (x * x).sum((0, 2, 3)), lambda: [noise(4, 64, 112, 112)]),
    "sum of a short outer loop": (lambda x: np.exp(x[:, 1:]).sum(), lambda: [noise(3, 200_000)]),
    "sum of as many as the data decide": (lambda x: np.exp(x[np.flatnonzero(x > 0.1)]).sum(), lambda: [noise(MILLION)]),
    "sums that a few results need": (spread_of_sums, lambda: [noise(4200), noise(1100)]),
    "fill": (lambda x: np.full_like(x, 3), lambda: [noise(4 * MILLION)]),
    "shift": (shift, lambda: [noise(4 * MILLION)]),
    "scan of integers": (lambda x: np.cumsum(x > 0.5), lambda: [noise(MILLION + 5)]),
    "scan of few rows": (lambda x: np.maximum.accumulate(x, 1), lambda: [noise(3, MILLION + 1)]),
    "scan of columns": (lambda x: np.cumsum(x, 0), lambda: [noise(100, 40_001)]),
    "histogram": (lambda k, x: np.bincount(k, x, 300), lambda: [keys(MILLION * 2, 300), noise(MILLION * 2)]),
    "counts in a large table": (add_at, lambda: [keys(MILLION // 4, 9), keys(MILLION + 1, MILLION // 4), 1]),
    "sums in a large table": (add_at, lambda: [noise(MILLION), keys(MILLION, MILLION), noise(MILLION)]),
    "weighted sums in few chunks": (
        lambda k, x: np.bincount(k, x, 100_000),
        lambda: [keys(MILLION // 2 + 7, 100_000), noise(MILLION // 2 + 7)],
    ),
    "assignment": (assign, lambda: [noise(100_000)[::-1], keys(MILLION + 1, 100_000), noise(MILLION + 1)]),
    "nest": (halvings, lambda: [noise(20_000, dtype=np.float64)]),
}
ROUTINES = {
    "compaction": (lambda x: x[x > 0.5], lambda: [noise(4 * MILLION)]),
    "sort": (np.sort, lambda: [noise(MILLION)]),
    "order": (lambda x: np.argsort(x, stable=True), lambda: [noise(MILLION // 2 + 1)]),
    "sorted rows": (np.sort, lambda: [noise(64, 4096)]),
    "unique": (lambda x: np.unique(x, True, True, True), lambda: [noise(MILLION // 2).round(4)]),
    "transforms": (np.fft.fft, lambda: [noise(64, 4096, dtype=np.float64)]),
    "sparse product": (
        lambda a, x: a @ x,
        lambda: [
            scipy.sparse.diags_array(data(5, 200_000), offsets=range(5), shape=(200_000,) * 2).tocsr(),
            data(200_000),
        ],
    ),
}


ROUNDED = {name for name in CASES if "sum" in name and "table" not in name} | {"one row", "few rows", "histogram"}


def outcome(function, args):
    own = cloned(args)
    return function(*own), [arg for arg in own if isinstance(arg, np.ndarray)]


def rehearsed(function, args):
    """Return the number of threads that each threaded phase of a call would use."""
    _runtime.begin_rehearsal()
    try:
        function(*args)
    finally:
        phases = _runtime.end_rehearsal()
    return [threads for threads, _, _ in phases]


@pytest.mark.parametrize("name", CASES | ROUTINES)
def test_a_step_with_the_work_has_the_tasks_and_the_same_bits(name):
    function, inputs = (CASES | ROUTINES)[name]
    args, found = inputs(), []
    compiled = jitfuse.compile(lambda *args: function(*args), strict=True)
    for threads in (1, THREADS):
        jitfuse.set_num_threads(threads)
        compiled.cache_clear()
        found.append(outcome(compiled, args))
    assert_same(*found)
    want = outcome(function, args)
    if name in ROUNDED:
        np.testing.assert_allclose(found[0][0], want[0], 1e-4)
    else:
        assert_same(want, found[0])

    assert THREADS in rehearsed(compiled, args)
    steps = jitfuse.explain(compiled, *args).plans[0].steps
    phases = [phase for step in steps for phase in phases_of(step)]
    assert all(tasks >= THREADS or time_ns <= tasks * SHORT_TASK_NS for tasks, time_ns in phases), phases


def attend(q, k, v):
    return softmax(q @ k.T) @ v


PRODUCTS = {
    "one row times a matrix": (np.matmul, lambda: [noise(1, 1024), noise(1024, 4096)]),
    "a matrix times a vector": (np.matmul, lambda: [noise(2048, 2048), noise(2048)]),
    "float64 matrices": (np.matmul, lambda: [noise(256, 256, dtype=np.float64), noise(256, 384, dtype=np.float64)]),
    "a small result of long columns": (lambda x: x.T @ x, lambda: [noise(50_000, 32, dtype=np.float64)]),
    "one image": (jitfuse.nn.conv2d, lambda: [noise(1, 64, 58, 58), jitfuse.freeze(noise(64, 64, 3, 3))]),
    "one head of attention": (attend, lambda: [noise(1024, 64)] * 3),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_with_no_batch_has_the_tasks(name):
    function, inputs = PRODUCTS[name]
    jitfuse.set_num_threads(THREADS)
    compiled, args = jitfuse.compile(lambda *args: function(*args), strict=True), inputs()
    np.testing.assert_allclose(compiled(*args), function(*args), 1e-4)
    assert THREADS in rehearsed(compiled, args)
    phases = [phase for step in jitfuse.explain(compiled, *args).plans[0].steps for phase in phases_of(step)]
    assert max(phases, key=lambda phase: phase.time_ns).tasks >= THREADS, phases


def test_a_float_scan_keeps_its_order_and_threads_share_what_feeds_it():
    report = jitfuse.explain(lambda x: np.cumsum(np.sqrt(x) / (1 + x)), x := noise(MILLION))
    feed, scan = report.to_dict()["steps"]
    assert feed["tasks"] >= THREADS and feed["serial"] < 0.01
    assert (scan["tasks"], scan["serial"], scan["phases"]) == (1, 1, [{"tasks": 1, "share": 1}])
    assert f"up to {feed['tasks']:,} tasks for the threads" in str(report)
    assert_same(np.cumsum(np.sqrt(x) / (1 + x)), jitfuse.compile(lambda x: np.cumsum(np.sqrt(x) / (1 + x)))(x))


def test_a_short_step_wakes_only_the_threads_that_it_has_work_for():
    jitfuse.set_num_threads(THREADS)
    compiled, x = jitfuse.compile(lambda x: np.exp(x), strict=True), noise(20_000)
    compiled(x)
    (threads,) = rehearsed(compiled, [x])
    assert 2 <= threads <= 8


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_a_row_that_threads_sort_is_in_numpys_order(dtype):
    def ordered(x):
        return (
            np.sort(x),
            np.argsort(x),
            np.argsort(x, stable=True),
            np.unique(x, False, True, True),
            np.unique(x, True),
        )

    compiled = jitfuse.compile(ordered, strict=True)
    distinct = np.random.default_rng(0).permutation(70_001).astype(dtype) - 9
    rows = [distinct, distinct % 5, np.sort(distinct)]
    for odd_item in [distinct[8], *([np.nan, -0.0] if distinct.dtype.kind == "f" else [])]:
        rows.append(distinct.copy())
        rows[-1][7] = odd_item
    jitfuse.set_num_threads(THREADS if distinct.itemsize == 8 else 5)
    for row in rows:
        assert_same(ordered(row), compiled(row))
