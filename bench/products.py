"""Times matrix products on one thread, beside NumPy and the peak of the processor's multiply-adds.

`python bench/products.py [--routes] [words in a case's name]`. The exit status is 1 if a result is wrong, or if the
large products are on average behind NumPy or short of the peak.
"""

import argparse
import statistics
import sys
import time
import types
from typing import NamedTuple

import numpy as np
import threadpoolctl
from summary import duration, figure, publish, table

import jitfuse
from jitfuse.reports.profile import ceilings

ROUTES = {"chosen": set(), "gemm": {"onednn"}, "loops": {"onednn", "gemm"}}
MOST_WORK_FOR_LOOPS = 1 << 26
LEAST_SHARE_OF_PEAK = 0.9

# Batch, rows, depth, columns.
SHAPES = [
    *((1, n, n, n) for n in (4, 8, 16, 32, 64, 100, 256, 512, 1000)),
    (1, 20_000, 64, 64), (1, 20_000, 64, 3), (1, 20_000, 3, 3), (1, 3, 64, 20_000), (1, 64, 20_000, 64),
    (1, 4, 50_000, 4), (1, 2, 1000, 1000), (1, 8, 1000, 1000), (1, 32, 1000, 1000), (1, 1000, 1000, 2),
    (1, 1000, 1000, 10), (1, 1000, 1, 1000), (1, 1000, 2, 1000), (1, 1000, 16, 1000), (1, 1, 1000, 1000),
    (1, 1000, 1000, 1), *((5000, n, n, n) for n in (2, 3, 4, 6, 8)), (500, 16, 16, 16), (6, 128, 64, 128),
]  # fmt: skip
LARGE = ["1000x1000x1000 a@b", "1000x1000x1000 a.T@b", "1000x1000x1000 a@b.T"]
SHOWN = [
    "8x8x8 a@b", "100x100x100 a@b", "256x256x256 a@b", *LARGE, "1000x1000x1000 a@a.T", "20000x64x64 a@b",
    "8x1000x1000 a@b", "1000x1000x10 a@b", "5000:4x4x4 a@b",
]  # fmt: skip


class Result(NamedTuple):
    gain: float  # over NumPy
    share_of_peak: float


def random(shape, dtype):
    values = np.random.default_rng(0).standard_normal((2, *shape))
    return (values[0] + 1j * values[1] if np.dtype(dtype).kind == "c" else values[0] * 10).astype(dtype)


def cases():
    """(name, multiply-adds, function, the shapes of its arguments)"""
    for batch, m, k, n in SHAPES:
        name, work, lead = f"{batch}:" * (batch > 1) + f"{m}x{k}x{n}", batch * m * k * n, (batch,) * (batch > 1)
        yield f"{name} a@b", work, lambda a, b: a @ b, [(*lead, m, k), (*lead, k, n)]
        if batch == 1 and k >= 64:
            yield f"{name} a.T@b", work, lambda a, b: a.T @ b, [(k, m), (k, n)]
            yield f"{name} a@b.T", work, lambda a, b: a @ b.T, [(m, k), (n, k)]
        if batch == 1 and k >= 64 and m == n:
            yield f"{name} a@a.T", work, lambda a: a @ a.T, [(m, k)]
            yield f"{name} a.T@a", work, lambda a: a.T @ a, [(k, m)]


def best_seconds(calls, budget):
    """The calls take turns, so that all meet the same noise."""
    repeats, best = [1] * len(calls), [np.inf] * len(calls)
    end, rounds = time.perf_counter() + budget, 0
    while rounds < 4 or time.perf_counter() < end:
        for number, call in enumerate(calls):
            start = time.perf_counter()
            for _ in range(repeats[number]):
                call()
            best[number] = min(best[number], (time.perf_counter() - start) / repeats[number])
            repeats[number] = max(1, int(2e-4 / best[number]))
        rounds += 1
    return best


def alone(function, name):
    """A copy with code of its own. Functions that share their code would soon share a plan with symbolic sizes."""
    return types.FunctionType(function.__code__.replace(co_name=name), {})


def measure(name, work, function, args, routes, seconds):
    dtype, want = args[0].dtype, function(*args)
    compiled = [jitfuse.compile(alone(function, f"{dtype} {name}"), strict=True, disable=ROUTES[x]) for x in routes]
    if not all(np.allclose(each(*args), want, 1e-4, 1e-4 * abs(want).max()) for each in compiled):
        sys.exit(f"{dtype} {name} is wrong")
    peak, flops = ceilings.multiply_adds(want.real.dtype == np.float64)
    calls = [lambda each=each: each(*args) for each in (function, *compiled)]
    peak_seconds, plain, *ours = best_seconds([peak, *calls], seconds)
    multiplied = work * (4 if dtype.kind == "c" else 1) / (2 if len(args) == 1 else 1)
    result = Result(plain / ours[0], 2 * multiplied / ours[0] / (flops / peak_seconds))
    kinds = "+".join(sorted({step["kind"] for step in jitfuse.explain(compiled[0], *args).to_dict()["steps"]}))
    gains = "  ".join(f"{route} {plain / own:5.2f}x" for route, own in zip(routes, ours))
    print(f"{dtype!s:10} {name:22} NumPy {duration(plain):>9}  {kinds:11} {result.share_of_peak:4.0%} of peak  {gains}")
    return result


def summarise(results, dtypes):
    """Publish the table, and return the targets that are missed."""

    def title(name):
        sizes, form = name.split()
        return sizes.replace(":", " times ").replace("x", " x "), f"`{form.replace('@', ' @ ')}`"

    def cell(result):
        return f"{figure(result.gain)} ({result.share_of_peak:.0%})"

    rows = [[*title(name), *(cell(results[dtype, name]) for dtype in dtypes)] for name in SHOWN]
    large = [results[dtype, name] for dtype in dtypes for name in LARGE]
    gain, share = (statistics.geometric_mean(values) for values in zip(*large))
    gains = [result.gain for result in results.values()]
    libraries = threadpoolctl.threadpool_info()
    kernels = ", ".join(sorted({each["architecture"] for each in libraries if "architecture" in each}))
    publish(
        table(" | ".join(["Rows x depth x columns", "Form", *(f"{dtype}:" for dtype in dtypes)]), rows),
        "Each cell gives the gain over NumPy on one thread, and the share of the processor's peak. NumPy's BLAS used"
        f" the kernels for {kernels or 'this processor'}."
        f" The large products average {figure(gain)} times NumPy and {share:.0%} of the"
        f" peak. All {len(gains)} cases average {figure(statistics.geometric_mean(gains))} times NumPy, and"
        f" {sum(each < 0.95 for each in gains)} of them are under 0.95, of which the least is {figure(min(gains))}.",
    )
    misses = {"are behind NumPy": gain < 1, "are short of the peak": share < LEAST_SHARE_OF_PEAK}
    return [f"the large products {how}" for how, is_missed in misses.items() if is_missed]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run the cases whose name holds any of these")
    parser.add_argument("--dtypes", default="float32,float64,complex128")
    parser.add_argument("--routes", action="store_true", help="also time without oneDNN, and without the GEMM too")
    parser.add_argument("--seconds", type=float, default=0.1, help="to spend on each case")
    options = parser.parse_args()
    jitfuse.set_num_threads(1)
    threadpoolctl.threadpool_limits(1)
    dtypes, results = options.dtypes.split(","), {}
    for dtype, (name, work, function, shapes) in ((dtype, case) for dtype in dtypes for case in cases()):
        if not options.words or any(word in name for word in options.words):
            routes = list(ROUTES)[: 2 + (work <= MOST_WORK_FOR_LOOPS) if options.routes else 1]
            seconds = options.seconds * (8 if name in LARGE else 1)
            results[dtype, name] = measure(name, work, function, [random(x, dtype) for x in shapes], routes, seconds)
    if not options.words and (misses := summarise(results, dtypes)):
        sys.exit("\n".join(misses))


if __name__ == "__main__":
    main()
