"""Times matrix products by each route, beside NumPy: `python bench/products.py [--routes] [words in a case's name]`."""

import argparse
import time

import numpy as np

import jitfuse

ROUTES = {"chosen": set(), "gemm": {"onednn"}, "loops": {"onednn", "gemm"}}
MOST_WORK_FOR_LOOPS = 1 << 26

# Batch, rows, depth, columns.
SHAPES = [
    *((1, n, n, n) for n in (4, 8, 16, 32, 64, 100, 256, 512, 1000)),
    (1, 20_000, 64, 64), (1, 20_000, 64, 3), (1, 20_000, 3, 3), (1, 3, 64, 20_000), (1, 64, 20_000, 64),
    (1, 4, 50_000, 4), (1, 2, 1000, 1000), (1, 8, 1000, 1000), (1, 32, 1000, 1000), (1, 1000, 1000, 2),
    (1, 1000, 1000, 10), (1, 1000, 1, 1000), (1, 1000, 2, 1000), (1, 1000, 16, 1000), (1, 1, 1000, 1000),
    (1, 1000, 1000, 1), *((5000, n, n, n) for n in (2, 3, 4, 6, 8)), (500, 16, 16, 16), (6, 128, 64, 128),
]  # fmt: skip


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


def best_seconds(functions, args, budget, clock):
    """The functions take turns, so that all meet the same noise."""
    repeats, best = 1, [np.inf] * len(functions)
    for function in functions:
        function(*args)
    end, rounds = time.perf_counter() + budget, 0
    while rounds < 5 or time.perf_counter() < end:
        for number, function in enumerate(functions):
            start = clock()
            for _ in range(repeats):
                function(*args)
            best[number] = min(best[number], (clock() - start) / repeats)
        repeats, rounds = max(1, int(2e-4 / max(best))), rounds + 1
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run the cases whose name holds any of these")
    parser.add_argument("--dtypes", default="float64,float32,complex128")
    parser.add_argument("--routes", action="store_true", help="also time without oneDNN, and without the GEMM too")
    parser.add_argument("--seconds", type=float, default=0.2, help="to spend on each case")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    options = parser.parse_args()
    clock = time.thread_time if options.cpu_time else time.perf_counter
    for dtype in options.dtypes.split(","):
        for name, work, function, shapes in cases():
            if options.words and not any(word in name for word in options.words):
                continue
            args = [random(shape, dtype) for shape in shapes]
            routes = list(ROUTES)[: 2 + (work <= MOST_WORK_FOR_LOOPS) if options.routes else 1]
            compiled = [jitfuse.compile(function, strict=True, disable=ROUTES[route]) for route in routes]
            plain, *ours = best_seconds([function, *compiled], args, options.seconds, clock)
            kinds = "+".join(sorted({step["kind"] for step in jitfuse.explain(compiled[0], *args).to_dict()["steps"]}))
            ratios = "  ".join(f"{route} {plain / seconds:5.2f}x" for route, seconds in zip(routes, ours))
            print(f"{dtype:10} {name:22} NumPy {plain * 1e6:9.1f} us  {kinds:11} {ratios}", flush=True)


if __name__ == "__main__":
    main()
