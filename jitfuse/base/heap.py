"""Gives the memory of dropped plans back to the system."""

import ctypes
import gc

from jitfuse.base import limits

_dropped_bytes = 0


def note_dropped(nbytes: int) -> None:
    """Count the constants of a dropped plan, and reclaim them once there are enough to be worth a collection.

    Graphs are cyclic, and the collector counts objects and not bytes, so it may not come for a long time. What it frees
    lies between the constants of newer plans, where malloc would keep it.
    """
    global _dropped_bytes
    _dropped_bytes += nbytes
    if _dropped_bytes < limits.PLAN_BYTES // 2:
        return
    _dropped_bytes = 0
    if gc.isenabled():
        gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # only glibc has it
        trim(ctypes.c_size_t(0))
