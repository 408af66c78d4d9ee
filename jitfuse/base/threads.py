"""The number of threads, which is one for the whole process."""

import itertools
import operator
import os
import threading
from typing import Any

import threadpoolctl

from jitfuse import _runtime, system

_MOST_THREADS = 1024


class _Reading(int):
    """A thread count that knows who read it, and when. threadpoolctl ends a limit by setting the count that it read."""

    thread: int
    serial: int

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


class _Count:
    """The count that was set, and the limits that threadpoolctl has put over it. The latest limit holds.

    Limits in several threads end in any order, so putting back the count that one of them found would be wrong.
    """

    def __init__(self) -> None:
        self._unlimited = 1
        self._limits: dict[int, tuple[int, int]] = {}  # the thread and the count of each, by serial number
        self._serials = itertools.count()
        self._lock = threading.RLock()
        system.hold_across_forks(self._lock)

    def set(self, count: int) -> None:
        with self._lock:
            self._unlimited, self._limits = count, {}
            self._publish()

    def read(self) -> _Reading:
        reading = _Reading(_runtime.num_threads())
        reading.thread, reading.serial = threading.get_ident(), next(self._serials)
        return reading

    def limit(self, count: int) -> None:
        with self._lock:
            limit = threading.get_ident(), count
            if limit != next(
                reversed(self._limits.values()), None
            ):  # some programs set one for each task, and end none
                self._limits[next(self._serials)] = limit
            self._publish()

    def restore(self, reading: _Reading) -> None:
        """End the limits that the thread which took this reading has set since."""
        with self._lock:
            self._limits = {
                serial: (thread, count)
                for serial, (thread, count) in self._limits.items()
                if thread != reading.thread or serial < reading.serial
            }
            self._publish()

    def _publish(self) -> None:
        _runtime.set_num_threads(self._limits[max(self._limits)][1] if self._limits else self._unlimited)


_count = _Count()


def get_num_threads() -> int:
    return _runtime.num_threads()


def set_num_threads(n: int) -> None:
    """Run large steps on `n` threads from now on. Small steps always use one."""
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"the number of threads must be an int, not {n!r}")
    if not 1 <= n <= _MOST_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {_MOST_THREADS}, not {n}")
    _count.set(operator.index(n))


def default_count() -> int:
    if own := os.environ.get("JITFUSE_NUM_THREADS"):
        if not own.strip().isdigit() or not 1 <= int(own) <= _MOST_THREADS:
            raise ValueError(f"JITFUSE_NUM_THREADS must be from 1 to {_MOST_THREADS}, not {own!r}")
        return int(own)
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdigit() and int(outermost):
        return min(int(outermost), _MOST_THREADS)
    return min(system.cpu_count(), _MOST_THREADS)


class _Controller(threadpoolctl.LibController):
    """Gives threadpoolctl our thread count, since OpenMP's own belongs to one thread and is not the one that we use."""

    user_api, internal_api = "openmp", "jitfuse"
    filename_prefixes, check_symbols = ("_runtime.",), ("jitfuse_num_threads",)

    def get_num_threads(self) -> int:
        return _count.read()

    def set_num_threads(self, num_threads: int) -> None:
        if isinstance(num_threads, _Reading):
            _count.restore(num_threads)
        else:
            _count.limit(max(1, min(operator.index(num_threads), _MOST_THREADS)))

    def get_version(self) -> None:
        return None


set_num_threads(default_count())
threadpoolctl.register(_Controller)
