"""The time to import, of a first call, and to compile graphs of growing size and whole programs.

Each figure is the best of some fresh processes with an empty disk cache. With `--beside`, the Python of another
installation takes turns with this one. Their bytecode should be compiled, as `pip install` leaves it.
"""

import argparse
import importlib
import json
import os
import pkgutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from summary import duration, publish, table

MOST_IMPORT_MS, MOST_GROWTH_A_NODE, MOST_RATIO = 50, 1.5, 0.5
FIRST_CALL, SMALL, LARGE = "the first call in a process", "a node, of 500", "a node, of 5,000"


def milliseconds(function: Callable[..., Any], *args: Any) -> float:
    start = time.perf_counter()
    function(*args)
    return 1e3 * (time.perf_counter() - start)


def long_program(nodes: int) -> Callable[[np.ndarray], np.ndarray]:
    """Return straight code of ten nodes a line, with constants that make every line another."""
    line = "    y = np.abs(x * {} - 0.25); x = np.sqrt(y) / (y.max(axis=1, keepdims=True) + 1)\n"
    scope = {"np": np}
    exec("def f(x):\n" + "".join(line.format(1 + k / nodes) for k in range(nodes // 10)) + "    return x", scope)
    return scope["f"]


def graphs() -> dict[str, float]:
    found = {"import jitfuse, after NumPy": milliseconds(importlib.import_module, "jitfuse")}
    import jitfuse

    x = np.random.default_rng(0).random((40, 40))
    found[FIRST_CALL] = milliseconds(jitfuse.compile(lambda x: np.exp(x) + 1), x)
    for name, nodes in ((SMALL, 500), (LARGE, 5000)):
        found[name] = milliseconds(jitfuse.compile(long_program(nodes), strict=True), x) / nodes
    return found


def programs() -> dict[str, float]:
    """Time the first calls of `programs/`, less a second call."""
    import programs

    import jitfuse

    jitfuse.compile(lambda x: np.exp(x) @ x)(np.ones((99, 99), np.float32))
    times = []
    for module in pkgutil.iter_modules(programs.__path__):
        for function, inputs in importlib.import_module(f"programs.{module.name}").PROGRAMS.items():
            compiled, calls = jitfuse.compile(function), [inputs(np.random.default_rng(0)) for _ in range(2)]
            times.append(milliseconds(compiled, *calls[0]) - milliseconds(compiled, *calls[1]))
    return {"the median of bench/programs": statistics.median(times), "all of bench/programs": sum(times)}


PARTS = {"graphs": graphs, "programs": programs}


def measured(python: str, part: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"JITFUSE_CACHE_DIR": empty}
        return json.loads(subprocess.check_output([python, __file__, "--worker", part], env=environment))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", metavar="PYTHON", help="one that has another version of jitfuse")
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--worker", choices=PARTS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        print(json.dumps(PARTS[options.worker]()))
        return 0
    best: dict[str, dict[str, float]] = {python: {} for python in (sys.executable, options.beside) if python}
    for part in [options.only] if options.only else PARTS:
        for python in [*best] * options.rounds:
            best[python] |= {name: min(ms, best[python].get(name, ms)) for name, ms in measured(python, part).items()}
    ours, theirs = best[sys.executable], best.get(options.beside, {})
    for name, ms in ours.items():
        beside = f"{theirs[name]:10.2f} ms beside it, a ratio of {ms / theirs[name]:.2f}" if theirs else ""
        print(f"{name:32}{ms:10.2f} ms{beside}")
    publish(table("What | Time:", ([name, duration(ms / 1e3)] for name, ms in ours.items())))
    if FIRST_CALL not in ours:
        return 0
    is_slow = next(iter(ours.values())) > MOST_IMPORT_MS or ours[LARGE] > MOST_GROWTH_A_NODE * ours[SMALL]
    return int(is_slow or any(ours[name] > MOST_RATIO * theirs[name] for name in (FIRST_CALL, SMALL) if theirs))


if __name__ == "__main__":
    sys.exit(main())
