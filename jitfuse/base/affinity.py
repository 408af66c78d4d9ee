"""Finds the CPUs that the process may use, and loads the runtime without changing them.

Where the environment binds OpenMP's threads, libgomp pins the thread that loads it to one place. That thread's
affinity then says nothing about the process, and its children and any other copy of libgomp inherit it.
"""

import contextlib
import ctypes
import importlib
import os
from collections.abc import Iterator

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
def _unpinned() -> Iterator[set[int]]:
    """Let the calling thread run on every place for a while, and give the CPUs of those that Linux allows it."""
    own, places = os.sched_getaffinity(0), _cpus_of_places()
    os.sched_setaffinity(0, own | places)
    try:
        yield os.sched_getaffinity(0) & places or own
    finally:
        os.sched_setaffinity(0, own)


def usable_cpus() -> set[int]:
    """Return the CPUs that the workers run on: OpenMP's places if it binds threads, or else the affinity."""
    if not _may_bind():
        return set(os.sched_getaffinity(0))
    with _unpinned() as cpus:
        return cpus


if _may_bind():
    with _unpinned():
        importlib.import_module("jitfuse._runtime")
