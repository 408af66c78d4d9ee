"""Into how many tasks threads can cut each phase of a step, and how much of its work stays on one thread."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.codegen.loops import Kernel
from jitfuse.codegen.work import work_of
from jitfuse.ir.native import MOVING, SLICED
from jitfuse.ir.node import Compact, Native, OneDnn
from jitfuse.lower.regions.weight import typical_ns
from jitfuse.lower.threads import worthwhile_tasks
from jitfuse.plan.steps import RegionBody, Step
from jitfuse.target import costs

# These follow runtime/sharing.hpp and runtime/routines/, and a test compares the two.
_ROUTINE_TASK_NS, _MASK_ITEM_NS, _SELECTED_ITEM_NS = 4000, 0.15, 0.2
_SORTED_ITEMS_A_TASK, _MOST_BUCKETS, _FEW_SELECTED_ROWS = 8192, 256, 6
_SCANNERS_OF_COLUMNS = 4
_USUAL_PIECES = 256  # a nest of over 16 ms has more
_LARGEST_BATCHED_MATRIX = 99 * 99
_CUT_ANYWHERE = MOVING | {"expand", "isin", "csr_product", "csr_diagonal", "dia_product"}


class Phase(NamedTuple):
    """Work that starts when all threads have finished the work before it. With one task, it is serial."""

    tasks: int
    time_ns: float  # an estimate, for one thread


def _of_kernel(kernel: Kernel, time_ns: float) -> list[Phase]:
    phases: list[Phase] = []
    for body in kernel.phases:
        shared, serial, tasks = work_of(body)
        phases += Phase(1, serial), Phase(min(worthwhile_tasks(body, kernel.sizes) or tasks, tasks), shared)
    total = sum(phase.time_ns for phase in phases)
    return [Phase(tasks, time_ns * own / total) for tasks, own in phases if own]


def _of_ordering(node: Native, rows: int, time_ns: float) -> list[Phase]:
    source = node.operands[0]
    length, is_common = ix.estimate(source.shape[-1]), source.dtype.kind in "if" and source.dtype.itemsize >= 4
    if node.op == "select" or (node.op in SLICED and is_common and 3 * ix.estimate(node.shape[-1]) <= length):
        shared = Phase(max(int(length * _SELECTED_ITEM_NS / _ROUTINE_TASK_NS), 1), time_ns * 5 / 6)
        return [Phase(rows, time_ns)] if rows >= _FEW_SELECTED_ROWS else [Phase(1, time_ns / 6), shared]
    if node.op.endswith("partition"):
        return [Phase(1, time_ns)]
    buckets = min(length // _SORTED_ITEMS_A_TASK, _MOST_BUCKETS) if is_common else 1
    return [Phase(buckets if buckets >= 4 * rows else rows, time_ns)]


def _of_routine(node: Native | Compact, time_ns: float) -> list[Phase]:
    """Count for usual data. NumPy sorts a row with NaN whole, for instance."""
    if isinstance(node, Compact) or node.op == "compress":
        return [Phase(max(int(ix.estimate(node.operands[0].size) * _MASK_ITEM_NS / _ROUTINE_TASK_NS), 1), time_ns)]
    most, rows = int(time_ns / _ROUTINE_TASK_NS), ix.estimate(math.prod(node.shape[: node.batch]))
    if node.op in SLICED or node.op in ("select", "unique"):
        phases = _of_ordering(node, rows, time_ns)
    elif node.op == "lapack" and ix.estimate(node.operands[0].size) > rows * _LARGEST_BATCHED_MATRIX:
        phases = [Phase(1, time_ns)]  # but for the threads of NumPy's BLAS
    else:
        special = {"reduceat": ix.estimate(node.size), "csc_product": _SCANNERS_OF_COLUMNS}
        phases = [Phase(most if node.op in _CUT_ANYWHERE else special.get(node.op, rows), time_ns)]
    return [Phase(max(min(tasks, most), 1), own_ns) for tasks, own_ns in phases]


def _of_region(step: Step, body: RegionBody) -> list[Phase]:
    """Return the phases of one iteration, with the time that they take in all."""
    time_ns = typical_ns(body)
    if body.is_shared:
        kernel = step.details.get("kernel")
        iterations = work_of(kernel.phases[0]).tasks if kernel else ix.estimate(getattr(body.region, "count", 1))
        return [Phase(min(iterations, int(time_ns / costs.NEST_PIECE_NS) + 2, _USUAL_PIECES), time_ns)]
    phases = [phase for inner in (body.in_blocks or body).turn.steps for phase in phases_of(inner)]
    total = sum(phase.time_ns for phase in phases)
    return [Phase(tasks, time_ns * own / total) for tasks, own in phases if own]


def phases_of(step: Step) -> list[Phase]:
    """Return the phases of a step on the processor.

    A kernel that is not loop IR says how many tasks it deals out by its `blocks`.
    """
    if step.body:
        return _of_region(step, step.body)
    kernel, node = step.details.get("kernel"), next(iter(step.group.nodes))
    if isinstance(kernel, Kernel):
        return _of_kernel(kernel, step.time_ns)
    if isinstance(node, Native | Compact) and step.kind == "routine":
        return _of_routine(node, step.time_ns)
    if isinstance(node, OneDnn) and kernel is None:
        return [Phase(node.call.task_count, step.time_ns)]
    is_shared = step.time_ns >= costs.THREADS_NS
    return [Phase(max(ix.estimate(getattr(kernel, "blocks", 1)), 1) if is_shared else 1, step.time_ns)]


def describe_tasks(step: Step) -> dict[str, Any]:
    """Return the tasks of a step's longest shared phase, its serial share, and each phase's tasks and share."""
    phases = phases_of(step)
    total = sum(phase.time_ns for phase in phases)
    shared = [phase for phase in phases if phase.tasks > 1]
    return {
        "tasks": max(shared, key=lambda phase: phase.time_ns).tasks if shared else 1,
        "serial": 1 - sum(phase.time_ns for phase in shared) / total if total else 1.0,
        "phases": [{"tasks": tasks, "share": own_ns / total} for tasks, own_ns in phases if own_ns],
    }
