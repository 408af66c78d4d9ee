"""The time to import, the time of a first call, and how compiling grows with the graph."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from memory import FUNCTIONS

import jitfuse

MOST_IMPORT_MS, MOST_FIRST_CALL_MS, MOST_GROWTH_A_NODE = 50, 100, 1.5


def import_ms() -> float:
    program = "import time, numpy; start = time.perf_counter(); import jitfuse; print(time.perf_counter() - start)"
    return 1e3 * min(float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(5))


def first_call_ms(function: Callable[..., Any], *args: Any) -> float:
    compiled, start = jitfuse.compile(function, strict=True), time.perf_counter()
    compiled(*args)
    return 1e3 * (time.perf_counter() - start)


def long_program(x: np.ndarray, nodes: int) -> np.ndarray:
    """Ten nodes a turn, with constants that make every kernel another."""
    for turn in range(nodes // 10):
        y = np.abs(x * (1 + turn / nodes) - 0.25)
        x = np.sqrt(y) / (y.max(axis=1, keepdims=True) + 1)
    return x


def main() -> int:
    importing, x = import_ms(), np.random.default_rng(0).random((300, 300))
    print(f"import jitfuse, after NumPy: {importing:.0f} ms")
    print(f"the first call in a process, which loads networkx and LLVM: {first_call_ms(np.negative, x):.0f} ms")
    first = statistics.median(first_call_ms(function, x) for function in FUNCTIONS.values())
    print(f"later first calls: a median of {first:.0f} ms")
    each = []
    for nodes in (500, 5000):
        each.append(first_call_ms(long_program, x[:40, :40], nodes) / nodes)
        print(f"{nodes} nodes: {each[-1] * nodes:.0f} ms, or {each[-1]:.2f} ms a node")
    return int(importing > MOST_IMPORT_MS or first > MOST_FIRST_CALL_MS or each[1] > MOST_GROWTH_A_NODE * each[0])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:
        os.environ["JITFUSE_CACHE_DIR"] = empty
        sys.exit(main())
