"""jitfuse under strain. Each trial runs in a process of its own, prints its figures, and fails if they fall short."""

import argparse
import ctypes
import gc
import mmap
import os
import resource
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np

import jitfuse
from jitfuse.base import limits


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def _megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20


def million_calls():
    """Over thousands of shapes and short-lived functions, with flat memory."""
    lasting, memory, pool = jitfuse.compile(softmax, strict=True), [], np.random.default_rng(0).random(1 << 14)
    for round_ in range(10):
        for number in range(300):
            fresh = jitfuse.compile(lambda x, scale=number % 20: x * scale + 1, strict=True)
            x = pool[: (2 + round_ * 30 + number // 10) * (2 + number % 10)].reshape(-1, 2 + number % 10)
            for _ in range(330):
                lasting(x)
            for _ in range(4):
                assert fresh(pool[:9])[0] == pool[0] * (number % 20) + 1
        memory.append(_megabytes())
    print(
        f"1,002,000 calls, 3,000 shapes, 3,000 functions: {memory[2]:.0f} MB after 30%, {memory[-1]:.0f} MB at the end"
    )
    assert memory[-1] < memory[2] + 8


def racing_threads():
    """Eight threads on shared and on fresh functions, beside cache_clear, eviction and fork."""
    shared = jitfuse.compile(lambda x, tag: softmax(x) * len(tag))
    end, calls, errors, forks = time.monotonic() + 10, [0] * 8, [], 0

    def work(number):
        rng = np.random.default_rng(number)
        try:
            while time.monotonic() < end:
                x, tag = rng.random((rng.choice([3, 200]), 300)), "x" * rng.integers(1, 4)
                fresh = jitfuse.compile(lambda x, tag: softmax(x) * len(tag))
                np.testing.assert_allclose((shared if number % 2 else fresh)(x, tag), softmax(x) * len(tag), 1e-13)
                calls[number] += 1
        except Exception as error:
            errors.append(error)

    limits.PLANS = 3  # so that entries are evicted while they run
    threads = [threading.Thread(target=work, args=[number]) for number in range(8)]
    for thread in threads:
        thread.start()
    while time.monotonic() < end:
        time.sleep(0.3)
        shared.cache_clear()
        if not (child := os.fork()):
            os._exit(int(abs(shared(np.ones((200, 301)), "x").sum() - 200) > 1e-9))
        assert os.waitpid(child, 0)[1] == 0
        forks += 1
    for thread in threads:
        thread.join()
    print(f"{sum(calls):,} calls and {forks} forks")
    assert not errors, errors


def huge_arrays():
    """More than 2^31 items."""
    x = np.zeros(2**31 + 1000, np.int8)
    x[-3] = 9
    y, total, position, last = jitfuse.compile(lambda x: (x + 1, x.sum(), x.argmax(), x[::-1][2] * 2), strict=True)(x)
    assert (y[0], y[-3], y[-1], total, position, last) == (1, 10, 1, 9, len(x) - 3, 18)
    sums = jitfuse.compile(lambda y: y.reshape(8, -1).sum(axis=1), strict=True)(y)
    assert sums.tolist() == [len(x) // 8] * 7 + [len(x) // 8 + 9]
    print(f"{len(x):,} items")


def unmapped_pages():
    """Arrays that start or end at a page that cannot be read."""
    size = 64 * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for edge in (0, size + mmap.PAGESIZE):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + edge), mmap.PAGESIZE, 0)
    functions = [
        lambda x: x * 2, lambda x: x.sum(0), lambda x: x[:, ::2] + 1, lambda x: x[::-1, ::-1].max(1), lambda x: x.T + 0,
        lambda x: x @ x.T, lambda x: x.T @ x, lambda x: np.pad(x, 1) + 1, lambda x: np.add(x, 0, out=x) + 0,
    ]  # fmt: skip
    calls = 0
    for dtype in (np.uint8, np.float32, np.float64):
        items = memory[mmap.PAGESIZE : -mmap.PAGESIZE].view(dtype)
        items[:] = 1
        for function in functions:
            compiled = jitfuse.compile(function, strict=True)
            for rows, columns in [(3, 3), (17, 31), (9, 67), (70, 13), (21, 29), (35, 43), (101, 99), (2, 5)]:
                for x in (items[: rows * columns], items[-rows * columns :]):
                    assert (compiled(x := x.reshape(rows, columns)) == function(x)).all()
                    calls += 1
    print(f"{calls} calls")


def failed_allocation():
    """It raises MemoryError, and the next call works."""
    outer, x = jitfuse.compile(lambda x: (x[:, None] * x).cumsum(0).cumsum(1)[-1], strict=True), np.ones(12_000)
    outer(x[:100])
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (used + (600 << 20), hard))
    try:
        outer(x)
    except MemoryError:
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
    else:
        raise AssertionError("the allocation did not fail")
    assert outer(x)[-1] == len(x) ** 2
    print("MemoryError, then the right result")


_LIBRARIES = {
    "torch": "import torch; assert (torch.ones(300, 300) @ torch.ones(300, 300)).exp2().isinf().all()",
    "sklearn": "from sklearn.cluster import KMeans; KMeans(3).fit(np.random.default_rng(0).random((2000, 4)))",
    "numba": "import numba; assert numba.njit(lambda x: (x * 2).sum(), parallel=True)(np.ones(9999)) == 19998",
}
_OURS = "import jitfuse; assert jitfuse.compile(lambda a: np.exp(a @ a * 0).sum(), strict=True)(a) == a.size"


def other_libraries():
    """PyTorch, scikit-learn and Numba in the same process, imported before and after."""
    for theirs in _LIBRARIES.values():
        for order in ([theirs, _OURS], [_OURS, theirs]):
            program = "\n".join(["import numpy as np; a = np.ones((300, 300), 'f')", *order, *order])
            subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
    print(", ".join(_LIBRARIES))


def _mean_seconds(function, x, between):
    spent, calls, end = 0.0, 0, time.perf_counter() + 0.3
    while (start := time.perf_counter()) < end:
        function(x)
        spent, calls = spent + time.perf_counter() - start, calls + 1
        between()
    return spent / calls


def _gain(function, x, between=lambda: None):
    """Return NumPy's mean time over ours. The two take turns, so that a slow spell of the machine hits both."""
    compiled = jitfuse.compile(function)
    compiled(x)
    theirs, ours = np.mean([[_mean_seconds(f, x, between) for f in (function, compiled)] for _ in range(5)], axis=0)
    return theirs / ours


def _layer(rng):
    w = jitfuse.freeze(rng.random((256, 256), np.float32))
    return lambda x: np.maximum(x @ w, 0)


def _beside(what, between):
    rng = np.random.default_rng(0)
    cases = [(softmax, 100), (softmax, 1000), (softmax, 10_000), (_layer(rng), 256)]
    *loops, product = (_gain(function, rng.random((rows, 256), np.float32), between) for function, rows in cases)
    print(f"{what}: loops are {', '.join(f'{gain:.1f}' for gain in loops)} times NumPy, oneDNN {product:.2f}")
    assert min(loops) >= 1 and product >= 0.9


def busy_neighbours():
    """Other processes keep all cores busy. The figures are means, since stalls are rare and long."""
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in os.sched_getaffinity(0)]
    try:
        _beside("beside busy processes", lambda: None)
    finally:
        for other in others:
            other.kill()


def blas_in_between():
    """NumPy's own threads spin after each product."""
    a = np.ones((200, 200))
    _beside("between calls of BLAS", lambda: a @ a)


def nan_before_relu():
    """oneDNN's relu drops NaN, so these products take the exact route."""
    rng = np.random.default_rng(0)
    layer, gains = _layer(rng), {}
    for name, rows in [("no row", slice(0)), ("one row", slice(1)), ("every row", slice(None))]:
        x = rng.random((256, 256), np.float32)
        x[rows, -1] = np.nan
        gains[name] = _gain(layer, x)
    print(", ".join(f"NaN in {name}: {gain:.2f} times NumPy" for name, gain in gains.items()))
    assert min(gains.values()) >= 0.9


_DAEMON = """
import threading, time, numpy as np, jitfuse
def walk(x, rng):
    for _ in range(2000):
        x = np.tanh(x) + {}
    return x
f, args = jitfuse.compile(walk, strict=True), (np.ones(50_000), np.random.default_rng(0))
f(*args)
threading.Thread(target=lambda: [f(*args) for _ in iter(int, 1)], daemon=True).start()
time.sleep({})
"""


def daemon_at_exit():
    """The interpreter exits while a daemon thread is inside a call."""
    for number in range(8):
        program = _DAEMON.format(["x[::-1]", "rng.random()"][number % 2], 0.02 * (1 + number))
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stderr) == (0, ""), done
    print("8 clean exits")


TRIALS = {
    trial.__name__: trial
    for trial in (
        million_calls, racing_threads, huge_arrays, unmapped_pages, failed_allocation, other_libraries,
        busy_neighbours, blas_in_between, nan_before_relu, daemon_at_exit,
    )
}  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", nargs="?", choices=TRIALS, help="run this one alone, in this process")
    if name := parser.parse_args().trial:
        return TRIALS[name]()
    failed = []
    for name in TRIALS:
        print(f"{name:20}", end="", flush=True)
        failed += [name] * bool(subprocess.run([sys.executable, __file__, name]).returncode)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
