"""The least time that this machine could take for a call, by the roofline model.

The call must read its arguments and write its results once, and do its plan's arithmetic. A maths function counts as
the instructions that jitfuse spends on it, and any other operation as one, although a division takes longer.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import jitfuse
from jitfuse.codegen.instructions import MATHS_COUNTS
from jitfuse.ir.regions import Repeat
from jitfuse.reports.profile import ceilings, work
from jitfuse.reports.steps import shown_steps


def _arrays(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _arrays(item)
    elif isinstance(value, dict) or hasattr(value, "__dict__"):
        yield from _arrays(list((value if isinstance(value, dict) else vars(value)).values()))


def least_time(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[float, str] | None:
    """Return the seconds and what sets them, or None if the amount of work is not known before the call."""
    report = jitfuse.explain(function, *args)
    nodes = [node for plan in report.plans for part in plan.with_bodies() for node in part.graph]
    if report.mode != "plan" or any(isinstance(node, Repeat) and node.test is not None for node in nodes):
        return None
    steps, given = shown_steps(report.plans), list(_arrays(args))
    before = [array.copy() for array in given]
    written = [result for result in _arrays(function(*args)) if not any(result is array for array in given)]
    written += [array for array, old in zip(given, before) if not np.array_equal(array, old, equal_nan=True)]
    nbytes = min(sum(array.nbytes for array in given + written), sum(map(work.bytes_moved, steps)))
    memory = nbytes / ceilings.bytes_a_second(nbytes)
    arithmetic = sum(work.flops(step, MATHS_COUNTS) / ceilings.flops_a_second(work.is_float64(step)) for step in steps)
    return max((memory, "memory"), (arithmetic, "arithmetic"))
