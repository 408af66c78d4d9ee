"""The settings of clusters and servers: OpenMP's variables, limits on threads, and small stacks."""

import os
import pickle
import shutil
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import threadpoolctl
from systems import FACILITIES
from test_api import run_python

import jitfuse

# Every kind of step that uses threads. The NaN lies in the share of the last thread.
STEPS = """
import ctypes, os, sys, threading, numpy as np, jitfuse
from jitfuse import nn
gomp, rng = sys.platform == "linux" and ctypes.CDLL("libgomp.so.1"), np.random.default_rng(0)
def whole(*shape, dtype="f"):
    return rng.integers(-3, 4, shape).astype(dtype)
def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)
with_nan = whole(256, 256)
with_nan[-1, -1] = np.nan
cases = [
    (lambda x, w: x @ w, whole(64, 256), whole(256, 256)),
    (lambda x, w: x @ w, whole(8, 4096), whole(4096, 64)),
    (lambda x, w: np.maximum(x @ w, 0), with_nan, jitfuse.freeze(whole(256, 256))),
    (lambda x, w: nn.conv2d(x, w, padding=1), whole(1, 32, 28, 28), whole(32, 32, 3, 3)),
    (lambda x, w: x @ w, whole(200, 300, dtype="d"), whole(300, 200, dtype="d")),
    (softmax, whole(8, 32_000)),
]
cases = [(jitfuse.compile(f, strict=True), args, f(*args)) for f, *args in cases]
def wrong():
    return [n for n, (f, args, want) in enumerate(cases * 2) if not np.allclose(f(*args), want, equal_nan=True)]
def in_a_region(function, threads):
    found = []
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: found.append(function()))
    gomp.GOMP_parallel(callback, None, threads, 0)
    return found
def on_a_thread(function, stack_bytes=0):
    found = []
    threading.stack_size(stack_bytes)
    (thread := threading.Thread(target=lambda: found.append(function()))).start()
    thread.join()
    return found
"""

CPUS = sorted(os.sched_getaffinity(0)) if FACILITIES["linux"] else []
BINDINGS = {"OMP_PROC_BIND": "true", "OMP_PLACES": "threads", "GOMP_CPU_AFFINITY": " ".join(map(str, CPUS))}


def with_steps(program, **environment):
    return run_python(STEPS + textwrap.dedent(program), **{"JITFUSE_NUM_THREADS": "4"} | environment)


@pytest.mark.parametrize(
    "environment",
    [
        {"OMP_THREAD_LIMIT": "1"},
        {"OMP_THREAD_LIMIT": "3"},
        {"OMP_DYNAMIC": "true", "OMP_NUM_THREADS": "1"},
        {"OMP_MAX_ACTIVE_LEVELS": "0"},
    ],
    ids=str,
)
def test_steps_are_whole_under_openmps_variables(environment):
    assert with_steps("print(wrong())", **environment) == "[]"


@pytest.mark.needs("linux")
def test_cached_steps_are_whole_after_another_library_changes_openmps_settings():
    program = """
        print(wrong())
        gomp.omp_set_dynamic(1), gomp.omp_set_num_threads(1)
        print(wrong(), gomp.omp_get_dynamic(), gomp.omp_get_max_threads())
        gomp.omp_set_max_active_levels(0)
        print(wrong())
    """
    assert with_steps(program).splitlines() == ["[]", "[] 1 1", "[]"]


@pytest.mark.needs("linux")
def test_cached_steps_are_whole_inside_a_parallel_region():
    program = "print(wrong(), in_a_region(wrong, 1), in_a_region(wrong, 2))"
    assert with_steps(program) == "[] [[]] [[], []]"


@pytest.mark.parametrize("binding", BINDINGS)
@pytest.mark.needs("linux")
def test_binding_pins_none_of_the_programs_threads(binding):
    program = """
        def cpus_after_steps():
            return wrong() or len(os.sched_getaffinity(0))
        print(len(os.sched_getaffinity(0)), cpus_after_steps(), *on_a_thread(cpus_after_steps))
    """
    assert with_steps(program, **{binding: BINDINGS[binding]}).split() == [str(len(CPUS))] * 3


@pytest.mark.parametrize("binding", BINDINGS)
@pytest.mark.parametrize("loaded_first", ["nothing", "libgomp", "a copy of libgomp"])
@pytest.mark.needs("linux")
def test_bound_threads_are_all_used(binding, loaded_first, tmp_path):
    (gomp, *_) = (pool["filepath"] for pool in threadpoolctl.threadpool_info() if "/libgomp.so" in pool["filepath"])
    if loaded_first == "a copy of libgomp":  # under another name, as wheels bundle it
        with open(gomp := shutil.copy(gomp, tmp_path / "libgomp-copy.so"), "r+b") as file:
            renamed = file.read().replace(b"libgomp.so.1\0", b"libgomp.so.9\0")
            file.seek(0)
            file.write(renamed)
    program = f"""if True:
        import ctypes
        {"" if loaded_first == "nothing" else f"ctypes.CDLL({str(gomp)!r})"}
        import jitfuse
        print(jitfuse.get_num_threads(), ctypes.CDLL("libgomp.so.1").omp_get_num_places())
    """
    unbound = run_python("import jitfuse; print(jitfuse.get_num_threads())")
    assert run_python(program, **{binding: BINDINGS[binding]}).split() == [unbound, str(len(CPUS))]


@pytest.mark.needs("linux")
def test_places_on_cpus_that_do_not_exist_are_not_counted():
    program = "import jitfuse; print(jitfuse.get_num_threads())"
    assert run_python(program, GOMP_CPU_AFFINITY=f"{CPUS[0]} 8000-8100") == "1"


@pytest.fixture
def four_threads():
    before = jitfuse.get_num_threads()
    jitfuse.set_num_threads(4)
    yield
    jitfuse.set_num_threads(before)


def limit(count):
    return threadpoolctl.ThreadpoolController().select(internal_api="jitfuse").limit(limits=count)


@pytest.mark.parametrize(("order", "between"), [((0, 1), 2), ((1, 0), 1)])
def test_limits_in_two_threads_end_in_any_order(four_threads, order, between):
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        limits = [(pool, pool.submit(limit, count).result()) for pool, count in [(first, 1), (second, 2)]]
        counts = [jitfuse.get_num_threads()]
        for pool, limiter in (limits[position] for position in order):
            pool.submit(limiter.restore_original_limits).result()
            counts.append(jitfuse.get_num_threads())
    assert counts == [2, between, 4]


def test_limits_in_one_thread_nest_or_overlap(four_threads):
    with limit(3):
        with limit(1):
            limit(2)
        assert jitfuse.get_num_threads() == 3
    for limiter in [limit(1), limit(2)]:
        limiter.restore_original_limits()
    assert jitfuse.get_num_threads() == 4


def test_setting_the_count_ends_every_limit(four_threads):
    with limit(1):
        (thread := threading.Thread(target=jitfuse.set_num_threads, args=[3])).start()
        thread.join()
        assert jitfuse.get_num_threads() == 3
    assert jitfuse.get_num_threads() == 3


def test_what_threadpoolctl_reports_pickles_as_plain_numbers():
    assert {type(pool["num_threads"]) for pool in pickle.loads(pickle.dumps(threadpoolctl.threadpool_info()))} == {int}


@pytest.mark.parametrize("threads", ["1", "4"])
def test_a_small_stack_compiles_and_runs_every_step(threads):
    assert with_steps("print(on_a_thread(wrong, 64 << 10))", JITFUSE_NUM_THREADS=threads) == "[[]]"


def test_the_smallest_stack_runs_a_branching_loop_that_polls(tmp_path):
    (tmp_path / "halving.py").write_text(
        textwrap.dedent("""
        def halvings(x, rounds):
            total = 0
            for _ in range(rounds):
                for value in x:
                    while value > 1:
                        value /= 2
                        total += 1
            return total
        """)
    )
    program = """
        from halving import halvings
        f, x = jitfuse.compile(halvings), np.arange(3000.0)
        print(on_a_thread(lambda: f(x, 3000), 32 << 10) == [3000 * halvings(x, 1)], jitfuse.explain(f, x, 3000).mode)
    """
    assert with_steps(program, PYTHONPATH=str(tmp_path)) == "True plan"


def test_an_error_in_the_compiler_reaches_a_thread_with_a_small_stack():
    program = """
        from jitfuse.codegen import jit
        jit.object_code = lambda *_: 1 / 0
        def error():
            try:
                wrong()
            except jitfuse.Unsupported as error:
                return type(error.__cause__).__name__
        print(*on_a_thread(error, 64 << 10))
    """
    assert with_steps(program) == "ZeroDivisionError"


@pytest.mark.parametrize("freezes", [False, True])
def test_loading_the_compiler_leaves_the_collector_as_it_was(freezes):
    program = f"""
        import gc, weakref
        class Cycle: pass
        {"gc.freeze()" if freezes else ""}
        before = gc.get_threshold(), gc.get_freeze_count() > 0
        garbage = Cycle()
        garbage.me, reference = garbage, weakref.ref(garbage)
        del garbage
        jitfuse.compile(softmax, strict=True)(whole(4, 4))
        gc.collect(1)
        print((gc.get_threshold(), gc.get_freeze_count() > 0) == before, reference())
    """
    assert with_steps(program) == "True None"


def test_compiling_takes_the_lock_of_no_cached_property():
    """In Python 3.11 a cached property has one lock for all instances, which a forked child could find held."""
    program = """
        import functools
        functools.cached_property.__get__ = None
        print(wrong())
    """
    assert with_steps(program) == "[]"
