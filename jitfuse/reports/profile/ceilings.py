"""What this machine can do at best. Each is measured once in a process, for each number of threads."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jitfuse import _runtime
from jitfuse.base.options import Options
from jitfuse.cache import Cache
from jitfuse.codegen import disk, peak
from jitfuse.plan.data import KernelName
from jitfuse.plan.machine_code import machine_code
from jitfuse.plan.writer import KernelSource
from jitfuse.reports.profile.timing import samples
from jitfuse.target import machine

_SECONDS = 0.02
_SMALLEST, _LARGEST = 14, 28  # powers of two, in bytes


def _best(call: Callable[[], Any]) -> float:
    call()
    return min(min(samples(call, _SECONDS / 3)) for _ in range(3))


def _add(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return x + y


@functools.cache
def _bandwidth(nbytes: int, threads: int) -> float:
    x, y = np.ones((2, nbytes // 12), np.float32)
    return 3 * x.nbytes / _best(functools.partial(Cache(_add, Options(), is_for_report=True).dispatcher, x, y))


def bytes_a_second(nbytes: float) -> float:
    """Return the bandwidth of adding two arrays that with their sum take about `nbytes`, in that level of cache."""
    return _bandwidth(1 << min(max(int(nbytes).bit_length() - 1, _SMALLEST), _LARGEST), _runtime.num_threads())


def multiply_adds(double: bool) -> tuple[Callable[[], Any], int]:
    """Return a call that does nothing but multiply-adds in registers on all threads, and its operations."""
    cpu = machine.host().cpu
    ir, flops = peak.multiply_adds(cpu, double)
    (library,) = machine_code([KernelName(disk.name_of(ir, cpu), 1)], [KernelSource(ir, 1, lambda: ir)], cpu)
    plan, entry = _runtime.Plan(0, [], [], 0, True), _runtime.Entry(0, (), ())
    plan.add_kernel(library.addresses[0], [], True, library)
    entry.set_plan(plan, [], (), 0)
    return lambda: entry.call(None, (), ()), flops * _runtime.num_threads()


@functools.cache
def _peak(double: bool, threads: int) -> float:
    call, flops = multiply_adds(double)
    return flops / _best(call)


def flops_a_second(double: bool) -> float:
    """Return the rate of nothing but multiply-adds in registers, on all threads."""
    return _peak(double, _runtime.num_threads())
