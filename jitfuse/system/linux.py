"""What is particular to Linux: affinity, the quotas of containers, and glibc's heap.

Where the environment binds OpenMP's threads, libgomp pins the thread that loads it to one place. That thread's
affinity then says nothing about the process, and its children and any other copy of libgomp inherit it.
"""

import contextlib
import ctypes
import math
import os
from collections.abc import Iterator
from pathlib import Path

import threadpoolctl

_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")


def _may_bind() -> bool:
    return any(name in os.environ for name in _BINDING_VARIABLES)


def _cpus_of_places() -> set[int]:
    """Return the CPUs in the places of every copy of libgomp that is loaded. Many wheels bring their own."""
    cpus: set[int] = set()
    for controller in threadpoolctl.ThreadpoolController().select(prefix="libgomp").lib_controllers:
        library = controller.dynlib
        for place in range(library.omp_get_num_places() if hasattr(library, "omp_get_num_places") else 0):
            numbers = (ctypes.c_int * library.omp_get_place_num_procs(place))()
            library.omp_get_place_proc_ids(place, numbers)
            cpus.update(numbers)
    return cpus


@contextlib.contextmanager
def unpinned() -> Iterator[set[int]]:
    """Let the calling thread run on every place for a while, and then give it back the affinity that it had.

    This yields the CPUs that the workers run on: OpenMP's places if it binds threads, or else the affinity.
    """
    own = set(os.sched_getaffinity(0))
    if not _may_bind():
        yield own
        return
    places = _cpus_of_places()
    os.sched_setaffinity(0, own | places)
    try:
        yield os.sched_getaffinity(0) & places or own
    finally:
        os.sched_setaffinity(0, own)


def _quota(cgroups: Path) -> float:
    """Return the quota of time that a container allows, as a number of CPUs."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            allowed, period = map(int, " ".join((cgroups / name).read_text() for name in names).split())
        except (OSError, ValueError):  # no such version of cgroups, or "max"
            continue
        return allowed / period if allowed > 0 else math.inf
    return math.inf


def cpu_count(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """Return how many threads can run at once."""
    with unpinned() as cpus:
        return math.ceil(min(len(cpus), _quota(cgroups)))


def trim_heap() -> None:
    """Give the free memory that `malloc` keeps back to the system."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # only glibc has it
        trim(ctypes.c_size_t(0))
