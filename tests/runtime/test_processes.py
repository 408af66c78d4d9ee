"""Threads, forks and exits."""

import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from compare import assert_same
from parity import data
from test_api import run_python

import jitfuse


@pytest.fixture
def thread_count():
    before = jitfuse.get_num_threads()
    yield jitfuse.set_num_threads
    jitfuse.set_num_threads(before)


def test_results_do_not_depend_on_the_number_of_threads(thread_count):
    def work(x):
        e = np.exp(x - x.max(axis=1, keepdims=True))
        return e / e.sum(axis=1, keepdims=True), x.sum(), x.sum(axis=0), np.sin(x).argmax(), np.roll(x, 3) * x

    f, x = jitfuse.compile(work, strict=True), np.random.default_rng(0).standard_normal((1003, 517), np.float32)
    results = []
    for count in (1, 2, 3, 7):
        thread_count(count)
        results.append(f(x))
    for result in results[1:]:
        assert_same(results[0], result)


@pytest.mark.parametrize("branches", [False, True])
def test_threads_call_trace_and_clear_one_function(branches):
    def work(x):
        return x * x + (1 if branches and x.sum() > 0 else 2)

    f = jitfuse.compile(work, strict=not branches, disable={"step_aside"})

    def job(number):
        for turn in range(30):
            x = data(3000 + turn % 3, seed=number)
            assert_same(work(x), f(x))
            if number == 0 and turn % 7 == 0:
                f.cache_clear()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(job, range(6)))


def test_a_large_call_releases_the_gil():
    program = """if True:
        import sys, threading, numpy as np, jitfuse
        f, x, calls = jitfuse.compile(lambda x: np.exp(x).sum(), strict=True), np.zeros(4_000_000), []
        f(x)
        sys.setswitchinterval(1000)  # so only a call that lets go of the GIL gives the main thread a turn
        def work():
            while len(calls) < 500 and not stop:
                calls.append(f(x))
        stop, worker = False, threading.Thread(target=work)
        worker.start()
        stop = True
        worker.join()
        print(len(calls) < 500 and f.cache_info().hits == len(calls))
    """
    assert run_python(program) == "True"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.needs("fork")
def test_a_child_forked_while_another_thread_compiles(thread_count):
    thread_count(2)
    f, x, done = jitfuse.compile(lambda x: (x * x + x).sum(), strict=True), data(400_000), threading.Event()
    f(x)

    def compile_for_ever():
        for n in range(1, 10_000):
            if not done.is_set():
                jitfuse.compile(lambda x: x * 3, strict=True)(data(n))

    def child():
        assert_same([(y * y + y).sum() for y in (x, x[:300_000])], [f(x), f(x[:300_000])])

    busy = threading.Thread(target=compile_for_ever)
    busy.start()
    try:
        for _ in range(4):
            process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
            process.start()
            process.join(60)
            process.kill()
            assert process.exitcode == 0
    finally:
        done.set()
        busy.join()


def test_the_interpreter_exits_while_a_daemon_thread_is_inside_a_call():
    program = """if True:
        import threading, time, numpy as np, jitfuse
        f, x = jitfuse.compile(lambda x: np.exp(x) + 1, strict=True), np.zeros(500_000)
        f(x)
        assert f.cache_info().currsize == 1
        threading.Thread(target=lambda: [f(x) is None for _ in iter(int, 1)], daemon=True).start()
        time.sleep(0.05)
        print("done")
    """
    assert run_python(program) == "done"


def test_a_failed_allocation_raises_and_the_next_call_works():
    f = jitfuse.compile(lambda x: x + x.T, strict=True)
    with pytest.raises(MemoryError):
        f(np.broadcast_to(np.ones(1), (1 << 25, 1)))
    assert_same(np.full((3, 3), 2.0), f(np.ones((3, 1))))


@pytest.mark.needs("fork")
def test_a_child_forked_while_another_thread_loads_the_compiler():
    program = """
import os, sys, threading, numpy as np, jitfuse
(loader := threading.Thread(target=jitfuse.compile(lambda x: x + 1), args=[np.ones(3)])).start()
while "jitfuse.frontend.call" not in sys.modules and loader.is_alive(): pass
assert "jitfuse.frontend.call" in sys.modules
if not (child := os.fork()):
    os._exit(int(jitfuse.compile(lambda x: x * 2, strict=True)(np.ones(3))[0]))
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
