"""The worker threads help when they can, and a caller never waits for one that has not begun."""

import ctypes
import os
import platform
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from test_api import run_python

import jitfuse
from jitfuse import _runtime

Kernel = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
HANG_SECONDS = 30
forks = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def kernel_runner(tasks=0):
    """Return a function that calls `part_of_kernel(part)` for each part of a plan's one threaded step."""
    current, add_kernel = {}, _runtime.Plan.add_kernel
    code = Kernel(lambda args, part, parts: current[ctypes.cast(args, ctypes.POINTER(ctypes.c_void_p))[0]](part) or 0)
    address, f = ctypes.cast(code, ctypes.c_void_p).value, jitfuse.compile(lambda x: np.add(x, 1, out=x), strict=True)
    f.cache_clear()

    def run(part_of_kernel):
        x = np.zeros(100_000)
        current[x.ctypes.data] = part_of_kernel
        f(x)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            _runtime.Plan,
            "add_kernel",
            lambda plan, _, args, *__: add_kernel(plan, address, args, True, code, 0, tasks),
        )
        run(lambda part: None)
    return run


@pytest.fixture
def run():
    before = jitfuse.get_num_threads()
    jitfuse.set_num_threads(2)
    yield kernel_runner()
    jitfuse.set_num_threads(before)


def on_each_thread(run, function):
    """Return what a function gives in each part, when every part waits until all have begun."""
    results, barrier = {}, threading.Barrier(jitfuse.get_num_threads(), timeout=HANG_SECONDS)
    run(lambda part: results.update({part: (barrier.wait(), function())[1]}))
    return [results[part] for part in range(barrier.parties)]


def workers():
    return [task for task in Path("/proc/self/task").iterdir() if (task / "comm").read_text() == "jitfuse\n"]


def status_of_child(function):
    if not (child := os.fork()):
        try:
            os._exit(function())
        finally:
            os._exit(100)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


class HeldWorker:
    """Keeps the only worker inside a part of another thread's call."""

    def __init__(self, run):
        self._barrier, self._released = threading.Barrier(3, timeout=HANG_SECONDS), threading.Event()
        self._caller = threading.Thread(target=run, args=[self._hold])

    def _hold(self, part):
        self._barrier.wait()
        self._released.wait(HANG_SECONDS)

    def __enter__(self):
        self._caller.start()
        self._barrier.wait()

    def __exit__(self, *_):
        self._released.set()
        self._caller.join()


def test_the_caller_does_the_parts_that_no_worker_has_begun(run):
    done = []
    with HeldWorker(run):
        run(lambda part: done.append((part, threading.get_ident())))
    assert done == [(0, threading.get_ident()), (1, threading.get_ident())]


def test_every_thread_takes_a_part_as_their_number_changes(run):
    for count in (2, 70, 3, 5):
        jitfuse.set_num_threads(count)
        assert len(set(on_each_thread(run, threading.get_native_id))) == count


def test_other_threads_take_over_the_later_parts_of_a_thread_that_is_slow(run):
    jitfuse.set_num_threads(20)
    run, done, all_others = kernel_runner(tasks=10_000), [], threading.Event()

    def hold_the_first(part):
        all_others.wait(0 if part else HANG_SECONDS)
        done.append(part)
        if len(done) == 79:
            all_others.set()

    run(hold_the_first)
    assert done[-1] == 0 and sorted(done) == list(range(80))


@pytest.mark.parametrize(("tasks", "parts"), [(0, 64), (3, 3), (11, 11), (64, 64), (10_000, 256)])
def test_many_callers_have_each_part_of_a_large_team_done_once(run, tasks, parts):
    def parts_done(_):
        done = []
        run(done.append)
        return sorted(done)

    jitfuse.set_num_threads(64)
    run = kernel_runner(tasks)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(parts_done, range(12))) == [list(range(parts))] * 12


def test_many_callers_have_each_part_done_once(run):
    def parts_done(_):
        done = []
        run(done.append)
        return sorted(done)

    jitfuse.set_num_threads(5)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(parts_done, range(200))) == [[0, 1, 2, 3, 4]] * 200


@pytest.mark.needs("linux")
@pytest.mark.parametrize("threads", [2, 70])
def test_idle_workers_sleep_and_are_woken(run, threads):
    jitfuse.set_num_threads(threads)
    on_each_thread(run, int)
    while any("\nState:\tS" not in (worker / "status").read_text() for worker in workers()):
        os.sched_yield()
    assert on_each_thread(run, int) == [0] * threads


@pytest.mark.needs("linux")
def test_workers_stand_back_while_callers_fill_the_cores(run):
    begun, threads = threading.Barrier(3, timeout=HANG_SECONDS), {}
    released, second_part = threading.Event(), threading.Event()

    def note_thread(part):
        threads[part] = threading.get_ident()
        second_part.set() if part else second_part.wait(0.1)  # in which a worker would take that part

    def hold_the_caller(part):
        begun.wait()
        released.wait(0 if part else HANG_SECONDS)

    other = threading.Thread(target=run, args=[hold_the_caller])
    other.start()
    begun.wait()
    released.wait(0.05)  # the worker needs the GIL to end its part
    while any("\nState:\tS" not in (worker / "status").read_text() for worker in workers()):
        os.sched_yield()
    run(note_thread)
    released.set()
    other.join()
    assert threads == dict.fromkeys([0, 1], threading.get_ident())
    assert len(set(on_each_thread(run, threading.get_ident))) == 2


def test_a_failure_in_any_part_is_raised(run):
    for failing in range(2):
        with pytest.raises(MemoryError):
            run(lambda part, failing=failing: int(part == failing))
    assert on_each_thread(run, int) == [0, 0]


def test_workers_round_as_the_caller_does(run):
    libm = ctypes.CDLL({"win32": "ucrtbase", "linux": "libm.so.6"}.get(sys.platform))
    upward = 0x200 if sys.platform == "win32" else 0x800 if platform.machine() == "x86_64" else 0x400000
    assert on_each_thread(run, libm.fegetround) == [0, 0]
    libm.fesetround(upward)
    try:
        modes = on_each_thread(run, libm.fegetround)
    finally:
        libm.fesetround(0)
    assert modes == [upward] * 2


@pytest.mark.needs("posix")
def test_workers_hear_faults_but_no_other_signals(run):
    _, blocked = on_each_thread(run, lambda: signal.pthread_sigmask(signal.SIG_BLOCK, ()))
    assert signal.SIGINT in blocked and signal.SIGSEGV not in blocked


@forks
@pytest.mark.needs("fork")
def test_a_fork_ends_the_workers_and_both_sides_start_new_ones(run):
    def count_threads():
        return len(set(on_each_thread(run, threading.get_native_id)))

    before = on_each_thread(run, threading.get_native_id)
    assert status_of_child(count_threads) == 2
    assert on_each_thread(run, threading.get_native_id)[1] != before[1]
    with HeldWorker(run):
        assert status_of_child(count_threads) == 2


@pytest.mark.needs("linux")
def test_workers_use_every_cpu_though_libgomp_has_pinned_the_caller():
    program = f"""if True:
        import ctypes, os, sys
        ctypes.CDLL("libgomp.so.1")
        sys.path[:0] = {[str(Path(__file__).parent), str(Path(__file__).parents[1])]}
        from test_workers import kernel_runner, on_each_thread
        print(*on_each_thread(kernel_runner(), lambda: len(os.sched_getaffinity(0))))
    """
    assert run_python(program, OMP_PROC_BIND="true", JITFUSE_NUM_THREADS="2") == f"1 {len(os.sched_getaffinity(0))}"
