"""A write that ignores a frozen array's read-only flag is seen, and other faults are still reported."""

import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
from compare import assert_same
from parity import data
from test_api import run_python

import jitfuse

WRITERS = {
    "at": lambda w: np.add.at(w, (-1, -1), 1.0),
    "at a view": lambda w: np.multiply.at(w[1:].T, (0, 0), 2.0),
    "lapack": lambda w: scipy.linalg.lu_factor(w, overwrite_a=True),
    "blas": lambda w: scipy.linalg.blas.get_blas_funcs("gemm", [w])(1.0, w.copy(), w.copy(), c=w, overwrite_c=True),
}


def scaled(x, w):
    return x * (w * w + 1)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("side", [3, 12, 200])
def test_work_on_a_frozen_array_follows_each_write(writer, side):
    f, x = jitfuse.compile(scaled, strict=True), data(side, side)
    w = jitfuse.freeze(np.asfortranarray(data(side, side, seed=1)))
    for _ in range(3):
        assert_same(scaled(x, w), f(x, w))
        WRITERS[writer](w)
    assert f.cache_info().misses == 1


@pytest.mark.parametrize("dtype", "fd")
def test_weights_are_packed_again_once_after_a_write(dtype):
    f, x = jitfuse.compile(lambda x, w: x @ w, strict=True), data(64, 256, dtype=dtype)
    w, other = jitfuse.freeze([data(256, 256, dtype=dtype, seed=seed) for seed in (1, 2)])
    f(x, w), f(x, other)
    before = jitfuse.stats()["weights_packed"]
    np.add.at(w, (5, 7), 1)
    for weights in (w, other) * 2:
        assert_same(x @ weights, f(x, weights))
    assert jitfuse.stats()["weights_packed"] == before + 1


def test_a_write_inside_the_function_is_seen():
    def bump(x, w):
        before = scaled(x, w)
        np.add.at(w, 3, 1.0)
        return before, scaled(x, w)

    f, x = jitfuse.compile(bump, disable={"step_aside"}), data(1000)
    ours, plain = jitfuse.freeze([data(1000, seed=1), data(1000, seed=1)])
    for _ in range(4):
        assert_same(bump(x, plain), f(x, ours))


def test_a_rule_that_reads_a_frozen_array_follows_a_write():
    factor = jitfuse.freeze(np.full(1, 2.0))
    rule = jitfuse.Rule(lambda x: np.exp(x), lambda x: x * float(factor[0]))
    f = jitfuse.compile(lambda x: np.exp(x), rules=[rule], strict=True)
    for expected in (2.0, 3.0):
        assert_same(np.full(4, expected), f(np.ones(4)))
        np.add.at(factor, 0, 1.0)


def test_threads_write_to_frozen_arrays_at_once():
    f, x = jitfuse.compile(scaled, strict=True), data(5000)

    def job(seed):
        for _ in range(20):
            w = jitfuse.freeze(data(5000, seed=seed))
            for position in range(3):
                assert_same(scaled(x, w), f(x, w))
                np.add.at(w, position, 1.0)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(job, range(4)))


WATCHED = """
import ctypes, faulthandler, os, signal, numpy as np, jitfuse
f, x = jitfuse.compile(lambda x, w: x * (w + 1), strict=True), np.ones(1000)
def watched():
    f(x, w := jitfuse.freeze(np.zeros(1000)))
    return w
def is_seen(w):
    np.add.at(w, 999, 1.0)
    return f(x, w)[999] == w[999] + 1
"""


def with_watched(program):
    return subprocess.run([sys.executable, "-c", WATCHED + textwrap.dedent(program)], capture_output=True, text=True)


def test_writes_are_seen_as_faulthandler_comes_and_goes():
    done = with_watched("""
        faulthandler.enable()
        w = watched()
        for switch in [faulthandler.disable, faulthandler.enable] * 20:
            assert is_seen(w)
            switch()
    """)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("setup", "reports"),
    [
        ("watched()", 0),
        ("faulthandler.enable(); watched()", 1),
        ("watched(); faulthandler.enable()", 1),
        ("faulthandler.enable(); watched(); faulthandler.disable()", 0),
    ],
)
@pytest.mark.parametrize("fault", ["ctypes.string_at(8)", "os.kill(os.getpid(), signal.SIGSEGV)"])
@pytest.mark.needs("posix")
def test_any_other_fault_still_ends_the_process(setup, reports, fault):
    done = with_watched(f"import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); {setup}; {fault}")
    assert (done.returncode, done.stderr.count("Fatal Python error")) == (-signal.SIGSEGV, reports)


@pytest.mark.needs("fork")
def test_a_forked_child_sees_its_own_write():
    program = """
w = watched()
if not (child := os.fork()):
    os._exit(not is_seen(w))
print(os.waitpid(child, 0)[1], f(x, w)[999], is_seen(w))
"""
    assert run_python(WATCHED + program) == "0 1.0 True"


@pytest.mark.needs("linux")
def test_many_frozen_arrays_leave_mappings_for_others():
    program = """
weights = [watched() for _ in range(12_000)]
print(len(open("/proc/self/maps").readlines()) < 20_000, all(map(is_seen, weights[::100])))
del weights
print(len(open("/proc/self/maps").readlines()) < 3_000)
"""
    assert run_python(WATCHED + program).split() == ["True"] * 3
