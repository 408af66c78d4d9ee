"""Times public functions of installed libraries, plain and under `jitfuse.compile`, and compares their results.

python bench/libraries.py [first] [second] [a library or a function ...]
"""

import argparse
import dataclasses
import statistics
import sys
import time

import numpy as np
from library_calls import FIRST, SECOND
from summary import figure, publish, table

import jitfuse

_WARM_CALLS = 4


def is_same(a, b):
    if type(a) is not type(b):
        return False
    if isinstance(a, np.ndarray | np.generic | float | complex):
        a, b = np.asarray(a), np.asarray(b)
        if (a.shape, a.dtype) != (b.shape, b.dtype) or a.dtype.kind not in "fc":
            return a.dtype == b.dtype and np.array_equal(a, b)
        tolerance = 1e-9 if np.finfo(a.dtype).bits == 64 else 1e-4
        scale = np.abs(a[np.isfinite(a)]).max(initial=0)
        return np.allclose(a, b, tolerance, tolerance * scale, equal_nan=True)
    if dataclasses.is_dataclass(a):
        a, b = vars(a), vars(b)
    if isinstance(a, dict):
        a, b = list(a.items()), list(b.items())
    return len(a) == len(b) and all(map(is_same, a, b)) if isinstance(a, list | tuple) else a == b


def seconds(function, args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def compare(function, args, rounds):
    """Return NumPy's time, jitfuse's, that of its first call, and whether its results are right."""
    compiled, expected = jitfuse.compile(function), function(*args)
    start = time.perf_counter()
    is_right = is_same(expected, compiled(*args))
    first = time.perf_counter() - start
    is_right &= all(is_same(expected, compiled(*args)) for _ in range(_WARM_CALLS))
    times = [[min(seconds(each, args) for _ in range(3)) for each in (function, compiled)] for _ in range(rounds)]
    return *map(statistics.median, zip(*times)), first, is_right


def summarise(results, all_right):
    """Publish the results, which are a gain, the seconds of the first call and a name for each library's functions."""
    gains, rows = [gain for found in results.values() for gain, _, _ in found], []
    for library, found in results.items():
        (least, _, name), longest = min(found), max(first for _, first, _ in found)
        rows.append([library, f"{figure(least)} to {figure(max(found)[0])}", f"`{name}`", figure(longest)])
    doubled = sum(gain >= 2 for gain in gains)
    publish(
        f"{'All' if all_right else 'Not all'} {len(gains)} give the right result, and {doubled} gain 2 or more."
        f" The median gain is **{figure(statistics.median(gains))}**.",
        table("Library | Gains | The least is that of | Longest first call, s:", rows),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--why", action="store_true", help="say what keeps each call from being one plan")
    options = parser.parse_args()
    all_right, results = True, {}
    for title, group in (("first", FIRST), ("second", SECOND)):
        gains = []
        for library, build in group.items():
            is_whole = not options.names or {title, library} & set(options.names)
            if not is_whole and {"first", "second", *FIRST, *SECOND} >= set(options.names):
                continue
            for name, (function, *args) in build(np.random.default_rng(0)).items():
                if is_whole or name in options.names:
                    plain, fused, first, is_right = compare(function, args, options.rounds)
                    gains.append(plain / fused)
                    all_right &= is_right
                    results.setdefault(library, []).append((plain / fused, first, name))
                    times = f"{plain * 1e3:7.2f} ms {gains[-1]:6.2f}x   first call {first:5.2f} s"
                    print(f"{library:16} {name:28} {times}", "" if is_right else "WRONG", flush=True)
                    if options.why:
                        explanation = jitfuse.explain(function, *args)
                        print(
                            *(f"    {explanation.mode}: {reason}\n" for reason in explanation.reasons[:4]),
                            sep="",
                            end="",
                        )
        if gains:
            counts = f"{sum(gain >= 2 for gain in gains)} of {len(gains)} gain 2x or more"
            print(f"{title}: {counts}; median {statistics.median(gains):.2f}x, least {min(gains):.2f}x")
    summarise(results, all_right)
    return not all_right


if __name__ == "__main__":
    sys.exit(main())
