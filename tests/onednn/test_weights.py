"""Primitives are made once, frozen weights are packed once, and nothing is ever stale."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from compare import assert_same
from layers import checked, of_kind, whole

import jitfuse
from jitfuse import _runtime, freeze, nn


def linear(x, w):
    return np.maximum(x @ w, 0)


def counted(function, *args):
    """The (primitives created, weights packed) by a call that gives the right answer."""
    before = jitfuse.stats()
    assert_same(function.__wrapped__(*args), function(*args))
    return tuple(jitfuse.stats()[name] - before[name] for name in ("primitives_created", "weights_packed"))


def test_layers_of_one_shape_share_a_primitive():
    f, g = (jitfuse.compile(linear, strict=True) for _ in range(2))
    x, first, second = whole(21, 41), freeze(whole(41, 43)), freeze(whole(41, 43, seed=1))
    assert [counted(f, x, w) for w in (first, first, second, first, second)] == [(1, 1), (0, 0), (0, 1), (0, 0), (0, 0)]
    assert counted(g, x, first) == (0, 0)
    assert counted(f, x[:20], first)[0] == 1
    assert counted(f, x, first) == (0, 0)
    assert f.cache_info().misses == 2


@pytest.mark.parametrize(
    ("function", "x", "w"), [(linear, (20, 160), (160, 160)), (nn.conv1d, (1, 80, 9), (80, 80, 3))]
)
def test_ordinary_weights_are_read_afresh(function, x, w):
    f, x, w = jitfuse.compile(lambda x, w: function(x, w), strict=True), whole(*x), whole(*w)
    for _ in range(3):
        w[3] += 1
        assert counted(f, x, w)[1] == 0
    for weights, advised in ((w, True), (freeze(w), False)):
        assert ("freeze" in str(jitfuse.explain(f, x, weights))) == advised


@pytest.mark.parametrize(("rows", "side"), [(1, 600), (8, 1100), (40, 100), (260, 1100)])
def test_each_way_to_read_weights_sees_them_change(rows, side):
    f, x, w = jitfuse.compile(linear, strict=True), whole(rows, side), whole(side, side)
    for _ in range(2):
        w[side // 2] += 1
        counted(f, x, w)
        counted(f, x, freeze(w))


def test_one_row_reads_a_large_table_of_words_where_it_lies():
    f = jitfuse.compile(lambda table, x: table @ x, strict=True)
    g = jitfuse.compile(lambda table, x: x @ table.T, strict=True)
    table, x = freeze(whole(8200, 256)), whole(1, 256)
    assert counted(f, table, x[0]) == counted(g, table, x) == (0, 0)


def test_views_and_partners_of_one_frozen_array_stay_apart():
    f = jitfuse.compile(lambda x, w, extra: x @ (w + extra), strict=True)
    x, stack, extras = whole(8, 96), freeze(whole(3, 96, 96)), freeze([whole(96, 96, seed=s) for s in range(2)])
    calls = [(w, extra) for w in (*stack, stack[0].T, stack[1][::-1]) for extra in extras]
    assert [counted(f, x, *call)[1] for call in calls * 2] == [1] * len(calls) + [0] * len(calls)


def test_work_that_differs_only_in_a_constant_or_an_operand_stays_apart():
    x, a, b = whole(8, 16), freeze(whole(16, 16)), freeze(whole(16, 16, seed=1))
    for weights in (lambda a, b: a * 2, lambda a, b: a * 3, lambda a, b: a - b, lambda a, b: b - a, lambda a, b: a.T):
        for pair in ((a, b), (b, a), (a, a)):
            assert len(checked(lambda x, a, b, weights=weights: x @ weights(a, b), x, *pair)) == 1


def test_packed_weights_die_with_any_of_their_sources():
    f, x, lasting = jitfuse.compile(lambda x, a, b: x @ (a + b), strict=True), whole(8, 64), freeze(whole(64, 64))
    gc.collect()
    before = _runtime.derived_bytes()
    for seed in range(20):  # the allocator hands out the same address again
        passing = freeze(whole(64, 64, seed=seed))
        counted(f, x, lasting, passing)
        assert _runtime.derived_bytes() > before
        del passing
        gc.collect(1)
    gc.collect()
    assert _runtime.derived_bytes() == before


def test_a_frozen_data_set_does_not_fill_memory():
    f, data = jitfuse.compile(lambda batch, w: linear(batch - 1, w), strict=True), freeze(whole(300, 32))
    w, before = freeze(whole(32, 32)), _runtime.derived_bytes()
    for start in range(200):
        counted(f, data[start : start + 100], w)
    assert _runtime.derived_bytes() - before <= 9 * data.nbytes
    assert f.cache_info().misses == 1


def test_work_on_frozen_arrays_alone_leaves_the_plan():
    x, v = whole(40), freeze(whole(40) + 4)
    assert [step["ops"] for step in checked(lambda x, v: x * (1 / np.sqrt(v + v.sum())), x, v)] == [["multiply"]]
    assert [step["ops"] for step in checked(lambda x, v: x * v, x, freeze(v.astype(np.int8)))] == [["cast", "multiply"]]


def test_a_result_made_from_frozen_arrays_is_the_callers_own():
    f, v = jitfuse.compile(lambda v: v * 2, strict=True), freeze(whole(40))
    f(v)[:] = 9
    assert_same(v * 2, f(v))


def test_threads_share_a_plan():
    f = jitfuse.compile(lambda x, w: np.maximum(nn.conv2d(x, w, padding=1) + x, 0), strict=True)
    w, images = freeze(whole(16, 16, 3, 3)), [whole(1, 16, 12, 12, seed=seed) for seed in range(4)]
    images[1][0, 0, 0, 0] = np.nan

    def work(x):
        want = f.__wrapped__(x, w)
        return all(np.array_equal(want, f(x, w), equal_nan=True) for _ in range(50))

    with ThreadPoolExecutor(len(images)) as pool:
        assert all(pool.map(work, images))


def test_a_new_thread_count_makes_a_new_plan():
    f, x, w, before = jitfuse.compile(linear, strict=True), whole(64, 64), whole(64, 64), jitfuse.get_num_threads()
    try:
        for threads in (1, 3, 1):
            jitfuse.set_num_threads(threads)
            counted(f, x, w)
    finally:
        jitfuse.set_num_threads(before)
    assert f.cache_info().misses == 2


def test_batches_and_transposes_are_read_in_place():
    steps = checked(lambda q, k: q @ k.transpose(0, 2, 1) * 0.5, whole(2, 200, 128), whole(2, 180, 128))
    assert len(steps) == len(of_kind("onednn", steps)) == 1


LOGGED = """
import numpy as np, jitfuse
@jitfuse.compile(strict=True, disable={"direct_convolutions"})
def network(x, weights):
    for w in weights:
        x = np.maximum(jitfuse.nn.conv2d(x, w, padding=1) + x, 0)
    return x
for _ in range(2):
    print("call", flush=True)
    network(np.ones((1, 16, 20, 20), "f"), jitfuse.freeze([np.ones((16, 16, 3, 3), "f") for _ in range(4)]))
"""


def test_what_onednn_logs():
    environment = os.environ | {"JITFUSE_NUM_THREADS": "1", "ONEDNN_VERBOSE": "2", "ONEDNN_DEFAULT_FPMATH_MODE": "BF16"}
    log = subprocess.run([sys.executable, "-c", LOGGED], env=environment, capture_output=True, text=True, check=True)
    lines = log.stdout.split("call\n")[2].splitlines()
    assert all(",exec," in line for line in lines) and "fpmath" not in "".join(lines)
    assert [",convolution," in line for line in lines] == [False, True, True, True, True, False]
    assert all("binary_add" in line and "eltwise_relu" in line for line in lines[1:5])
