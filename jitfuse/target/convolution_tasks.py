"""Cuts generated convolutions into tasks and bands, by their estimated time on a number of threads."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

from jitfuse.codegen.convolution.kernel import Schedule, rows_of_a_task, stages_of, task_count
from jitfuse.codegen.convolution.layer import Layer
from jitfuse.codegen.cpu import Cpu
from jitfuse.target import costs
from jitfuse.target.convolutions import layer_ns, row_ns, strip_width
from jitfuse.target.machine import Target

_BAND_BYTES = 448 << 10  # of a thread's rings and sums, in the second cache
_SMALL_BAND, _MIDDLING_BAND = 112, 224  # positions
_NEAR_WEIGHT_BYTES, _CACHED_WEIGHT_BYTES = 40 << 10, 384 << 10
_TASKS_FOR_STEALING, _PARTS_FOR_STEALING = 64, 4  # for each thread, as in runtime/threads.cpp
_STEALING_SLOWNESS = 1.04  # at most
_FAR_BYTE_NS = 0.02  # to copy a byte between a thread's rings and shared memory
_WEIGHT_BYTE_NS = 0.012  # to fetch a byte of weights from there
_NEAR_BYTE_NS = 0.004  # to fetch it from the second cache

Layers = tuple[Layer, ...]


def planned_threads(target: Target) -> int:
    """Return the number of threads for which convolutions are cut. A cut for two costs one thread next to nothing."""
    return max(target.threads, 2)


def _weight_bytes(layers: Layers, itemsize: int) -> int:
    return sum(math.prod(layer.weights_shape) for layer in layers) * itemsize


def _row_bytes(layers: Layers, strip: int, parts: int, itemsize: int) -> tuple[int, int]:
    """Return about the private memory that a band needs for each of its rows, and for the rows around it."""
    each, around, scale = 0, 0, 1
    for geometry, method, *_ in reversed(layers):
        channels = geometry.groups * geometry.inputs // (parts if geometry.groups > 1 else 1)
        row = geometry.across.reach(strip) * channels * itemsize
        copies = 5 if method.name == "winograd" else 1  # its transforms are four times as large
        each += copies * scale * (row * geometry.down.stride + strip * method.width * itemsize)
        around += row * min(max(geometry.down.reach(0), 0), geometry.down.pixels)
        scale, strip = scale * geometry.down.stride, geometry.across.pixels
    return each, around


def _with_band(layers: Layers, strip: int, parts: int, itemsize: int, threads: int) -> Schedule:
    """Return the schedule whose bands fit the cache, and divide a thread's rows evenly.

    Each band fetches the weights anew, so the further away those are, the larger it is. Otherwise a small band is best,
    as its loads and stores overlap with the arithmetic of its neighbours.
    """
    last, unit, (each, around) = layers[-1], rows_of_a_task(layers[-1]), _row_bytes(layers, strip, parts, itemsize)
    weights, most = _weight_bytes(layers, itemsize) // parts, (_BAND_BYTES - around // 2) // each
    if weights <= _CACHED_WEIGHT_BYTES:
        is_near = weights <= _NEAR_WEIGHT_BYTES and len(layers) == 1
        most = min(most, -(-(_SMALL_BAND if is_near else _MIDDLING_BAND) // strip))
    own = min(-(-task_count(last, Schedule(strip, parts, 1)) // threads), -(-last.geometry.down.positions // unit))
    most = max(most // unit, 1)
    return Schedule(strip, parts, -(-own // -(-own // most)) * unit)


def _cuts(layers: Layers, itemsize: int, threads: int) -> Iterator[tuple[int, int]]:
    """Yield the widths of strips and the numbers of parts that are worth trying."""
    last, geometry = layers[-1], layers[-1].geometry
    columns = geometry.across.positions
    if len(layers) > 1:
        yield columns, 1
        return
    # The parts of grouped filters have their own channels of the source, which must be equally many.
    whole = last.runs if not geometry.is_depthwise else 1 if last.run % last.method.width else last.blocks
    if geometry.groups > 1:
        counts = [n for n in range(1, whole + 1) if whole % n == 0]
    else:
        counts = sorted({min(n, last.blocks) for n in (1, 2, 4, 8, 16, threads)})
    for parts in counts:
        fewest = -(-sum(_row_bytes(layers, columns, parts, itemsize)) // _BAND_BYTES)
        for count in (fewest, 2 * fewest, 4 * fewest, threads * fewest):
            yield strip_width(last, count), parts


def _time_ns(layers: Layers, schedule: Schedule, itemsize: int, cpu: Cpu, threads: int) -> float:
    last, (strip, parts, band) = layers[-1], schedule
    own = -(-task_count(last, schedule) // threads) * rows_of_a_task(last)
    rows = min(own, last.geometry.down.positions)
    weights, channels = _weight_bytes(layers, itemsize) / parts, last.geometry.result_shape[3] / parts
    result_bytes = rows * strip * channels * itemsize
    refetches = (-(-rows // band) - 1) * (_WEIGHT_BYTE_NS if weights > _CACHED_WEIGHT_BYTES else _NEAR_BYTE_NS)
    total, runs = (
        weights * (_WEIGHT_BYTE_NS + refetches) + result_bytes * _FAR_BYTE_NS,
        own / rows,
    )
    stages = stages_of(layers, schedule, False, itemsize, cpu.registers)
    for stage in reversed(stages):
        total += rows * -(-stage.layer.blocks // parts) * row_ns(stage.layer, stage.strip, cpu)
        rows = min(stage.layer.geometry.down.reach(rows), stage.layer.geometry.down.pixels)
    total += rows * stages[0].ring.columns * stages[0].ring.channels * itemsize * _FAR_BYTE_NS
    overflows = sum(stage.ring.items for stage in stages) * itemsize > 2 * _BAND_BYTES
    # Rows keep a thread to the memory that it wrote in the step before. Other cuts also share cache lines.
    if strip < last.geometry.across.positions or parts > 1:
        total += 2 * result_bytes * _FAR_BYTE_NS
    return runs * total * (1.3 if overflows else 1) + costs.STEP_NS


@functools.lru_cache(maxsize=256)
def best_schedule(layers: Layers, itemsize: int, cpu: Cpu, threads: int) -> tuple[Schedule, float]:
    """Return the quickest schedule that gives every thread a task, or as many as can have one, and its time."""
    threads = threads if is_worth_threads(layers, cpu) else 1
    schedules = [_with_band(layers, *cut, itemsize, threads) for cut in dict.fromkeys(_cuts(layers, itemsize, threads))]
    times = {schedule: _time_ns(layers, schedule, itemsize, cpu, threads) for schedule in schedules}
    best = min(schedules, key=lambda own: (max(threads - task_count(layers[-1], own), 0), times[own]))
    return best, times[best] + costs.HANDOVER_NS * (threads > 1)


def dealt_tasks(layers: Layers, schedule: Schedule, itemsize: int, cpu: Cpu, threads: int) -> int:
    """Return the number of tasks to tell the runtime, which decides by it whether to cut each thread's share in parts.

    Others can then take over from a thread whose core is slow. But each part fills its rings and fetches weights anew.
    """
    tasks, enough = task_count(layers[-1], schedule), _TASKS_FOR_STEALING * threads
    whole, part = (_time_ns(layers, schedule, itemsize, cpu, threads * n) for n in (1, _PARTS_FOR_STEALING))
    is_cheap = _PARTS_FOR_STEALING * (part + costs.TASK_NS) <= _STEALING_SLOWNESS * whole
    return max(tasks, enough) if is_cheap else min(tasks, enough - 1)


def is_worth_threads(layers: Layers, cpu: Cpu) -> bool:
    return sum(layer_ns(layer, cpu) for layer in layers) >= costs.THREADS_NS


def is_worth_chaining(first: Layers, second: Layers, itemsize: int, cpu: Cpu, threads: int) -> bool:
    """Return whether keeping the rows between two chains in the cache saves more than it costs.

    Each thread then computes some of its neighbours' rows again, and channels and columns are not cut.
    """
    both = (*first, *second)
    if any(layer.method.name == "winograd" for layer in both) or _weight_bytes(both, itemsize) > _CACHED_WEIGHT_BYTES:
        return False
    (_, first_ns), (_, second_ns), (schedule, ns) = (
        best_schedule(x, itemsize, cpu, threads) for x in (first, second, both)
    )
    return ns < 0.95 * (first_ns + second_ns) and task_count(both[-1], schedule) >= threads
