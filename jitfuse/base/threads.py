"""The number of threads, which is one for the whole process."""

import math
import operator
import os
from pathlib import Path

import threadpoolctl

from jitfuse import _runtime

_MOST_THREADS = 1024


def get_num_threads() -> int:
    return _runtime.num_threads()


def set_num_threads(n: int) -> None:
    """Large steps use `n` threads from now on. Small ones always use one."""
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"the number of threads must be an int, not {n!r}")
    if not 1 <= n <= _MOST_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {_MOST_THREADS}, not {n}")
    _runtime.set_num_threads(operator.index(n))


def _quota(cgroups: Path) -> float:
    """The CPUs' worth of time that a container allows."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            allowed, period = map(int, " ".join((cgroups / name).read_text() for name in names).split())
        except (OSError, ValueError):  # no such version of cgroups, or "max"
            continue
        return allowed / period if allowed > 0 else math.inf
    return math.inf


def default_count(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    if own := os.environ.get("JITFUSE_NUM_THREADS"):
        if not own.strip().isdigit() or not 1 <= int(own) <= _MOST_THREADS:
            raise ValueError(f"JITFUSE_NUM_THREADS must be from 1 to {_MOST_THREADS}, not {own!r}")
        return int(own)
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdigit() and int(outermost):
        return min(int(outermost), _MOST_THREADS)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cpus, _quota(cgroups), _MOST_THREADS))


class _Controller(threadpoolctl.LibController):
    """OpenMP's own count belongs to one thread and is not the one that we use, so threadpoolctl is given ours."""

    user_api, internal_api = "openmp", "jitfuse"
    filename_prefixes, check_symbols = ("_runtime.",), ("jitfuse_num_threads",)

    def get_num_threads(self) -> int:
        return get_num_threads()

    def set_num_threads(self, num_threads: int) -> None:
        set_num_threads(max(1, min(num_threads, _MOST_THREADS)))

    def get_version(self) -> None:
        return None


set_num_threads(default_count())
threadpoolctl.register(_Controller)
