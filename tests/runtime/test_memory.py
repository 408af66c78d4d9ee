"""Idle memory goes back to the system, and a function's plans are bounded in bytes."""

import gc
import textwrap
import tracemalloc

import numpy as np
import pytest
from test_api import run_python

import jitfuse
from jitfuse import _runtime
from jitfuse.base import limits

POOL = """
import os, time, numpy as np, jitfuse
from jitfuse import _runtime
def eventually(condition):
    return any(condition() or time.sleep(0.05) for _ in range(1200))
def resident_megabytes():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20
def threads():
    return len(os.listdir("/proc/self/task"))
f, x = jitfuse.compile(lambda x: x * 2, strict=True), np.ones(500_000)
"""


def with_pool(program):
    return run_python(POOL + textwrap.dedent(program), JITFUSE_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


@pytest.mark.needs("linux")
def test_idle_blocks_go_back_even_from_the_middle_of_the_heap():
    program = """
        np.ones(2_000_000)  # once it has freed this, malloc takes smaller blocks from its heap
        first = f(x)
        before = resident_megabytes()
        *results, last = [f(x) for _ in range(31)]
        del results
        print(_runtime.idle_bytes() > 0, eventually(lambda: not _runtime.idle_bytes() and threads() == 1))
        print(resident_megabytes() - before < 20)
    """
    assert with_pool(program).split() == ["True"] * 3


def test_a_block_in_use_stays_while_an_idle_one_goes():
    program = """
        f(np.ones(2_000_000))
        addresses = set()
        def only_the_small_one_is_left():
            addresses.add(f(x).ctypes.data)
            return _runtime.idle_bytes() == x.nbytes
        print(eventually(only_the_small_one_is_left), len(addresses))
    """
    assert with_pool(program) == "True 1"


@pytest.mark.needs("linux")
def test_idle_blocks_go_back_on_both_sides_of_a_fork():
    program = """
        f(x)
        child = os.fork()
        is_alone = eventually(lambda: threads() == 1)
        f(x)
        is_swept = _runtime.idle_bytes() > 0 and eventually(lambda: not _runtime.idle_bytes())
        if not child:
            os._exit(not is_swept)
        print(is_alone, is_swept, os.waitpid(child, 0)[1])
        f(x)  # so the process ends while a block is idle
    """
    assert with_pool(program) == "True True 0"


ITEMS = 200_000


@pytest.fixture
def room_for_five(monkeypatch):
    monkeypatch.setattr(limits, "PLAN_BYTES", int(5.5 * 8 * ITEMS))


def windowed(x):
    return ((x * np.kaiser(len(x), 3)) ** 2).sum()


def bytes_kept_by(function, sizes, calls=1, collects=False):
    function(np.ones(10))
    tracemalloc.start()
    try:
        for size in sizes:
            x = np.ones(size)
            for _ in range(calls):
                np.testing.assert_allclose(function(x), function.__wrapped__(x))
        del x
        if collects:
            gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_old_plans_go_with_their_constants(room_for_five):
    f = jitfuse.compile(windowed, strict=True)
    assert bytes_kept_by(f, range(ITEMS, ITEMS + 20)) < 10 * 8 * ITEMS
    misses = f.cache_info().misses
    for size in (10, *range(ITEMS + 15, ITEMS + 20)):  # the first is the oldest, but holds next to nothing
        f(np.ones(size))
    assert f.cache_info().misses == misses


def test_a_few_plans_stay_however_large(monkeypatch):
    monkeypatch.setattr(limits, "PLAN_BYTES", 1)
    f = jitfuse.compile(windowed, strict=True)
    for size in (50, 60, 70, 80) * 2:
        f(np.ones(size))
    assert f.cache_info().misses == 4


def test_constants_in_work_on_frozen_arrays_are_counted():
    f = jitfuse.compile(lambda x, w: x * (w * np.kaiser(len(w), 3)), strict=True)
    f(np.ones(ITEMS), jitfuse.freeze(np.ones(ITEMS)))
    assert _runtime.entries(f)[0].report.plans[0].data.constant_bytes >= 8 * ITEMS


def test_the_plans_of_segments_are_bounded_too(room_for_five):
    def announced(x):
        print(end="")
        return windowed(x * 2)

    f = jitfuse.compile(announced, disable={"step_aside"})
    assert bytes_kept_by(f, range(ITEMS, ITEMS + 12), calls=3, collects=True) < 8 * 8 * ITEMS
