"""Measures the time that Python takes in a call that is traced, or that has left its plan."""

from __future__ import annotations

import threading
import time
from typing import Final, Literal, NamedTuple, Self

from jitfuse.base.errors import Reason
from jitfuse.frontend.timing.breakdown import Breakdown

PAUSED: Final = "paused"  # while the compiler or compiled code runs
REPLAYING: Final = "replaying"  # while NumPy runs a segment that is not compiled yet

_LEAST_OWN_NS = 20_000  # less than this is mostly the cost of making the call from a trace


class HeldBack(NamedTuple):
    """Python's work on a loop, or on the rest of an iteration or a call, that this reason keeps from compiling."""

    reason: Reason


# A reason stands for the call that it is about. None is any other work of Python's.
Activity = Reason | HeldBack | Literal["paused", "replaying"] | None


class _Running(threading.local):
    stopwatch: Stopwatch | None = None


_running = _Running()


class Stopwatch:
    """Charges the time between two switches to one activity. In its `with` block, it is its thread's `current` one."""

    def __init__(self) -> None:
        self.segments = Breakdown()  # which count as compiled only if the function goes on running in segments
        self.rolled = Breakdown()  # the segments with loops, which count also if those are compiled by themselves
        self.rest = Breakdown()
        self.other_ns = 0.0  # of Python's, which is put down to the reason for the call's mode
        self.measured_ns = 0.0  # of all activities
        self._activity: Activity = PAUSED
        self._since = 0

    @property
    def is_in_python(self) -> bool:
        return not isinstance(self._activity, str)

    def switch(self, activity: Activity) -> Activity:
        """Start on another activity, and return the one before."""
        now, before = time.perf_counter_ns(), self._activity
        if before is not PAUSED:
            self.measured_ns += (ns := now - self._since)
            if before is REPLAYING:
                self.segments.fused_ns += ns
            elif isinstance(before, HeldBack):
                self.rest.held_back[before.reason] += ns
            elif isinstance(before, Reason) and ns > _LEAST_OWN_NS:
                self.rest.in_python[before] += ns
            else:
                self.other_ns += ns
        self._activity, self._since = activity, now
        return before

    def __enter__(self) -> Self:
        self._outer, _running.stopwatch = _running.stopwatch, self
        return self

    def __exit__(self, *exception: object) -> None:
        self.switch(PAUSED)
        _running.stopwatch, self._outer = self._outer, None


def current() -> Stopwatch | None:
    return _running.stopwatch
