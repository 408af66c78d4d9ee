"""Gives the memory of dropped plans back to the system, and keeps the garbage collector out of the compiler's way."""

import ctypes
import functools
import gc
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from jitfuse.base import limits

P = ParamSpec("P")
R = TypeVar("R")

_dropped_bytes = 0


def without_collecting(function: Callable[P, R]) -> Callable[P, R]:
    """Pause the garbage collector while `function` runs. Its passes over the new objects would add a tenth."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if not gc.isenabled():
            return function(*args, **kwargs)
        try:
            _paused.append(True)
            gc.disable()
            return function(*args, **kwargs)
        finally:
            _resume()

    return call


def _resume() -> None:
    if _paused:
        _paused.clear()
        gc.enable()


_paused: list[bool] = []
os.register_at_fork(after_in_child=_resume)  # the child may lack the thread that paused it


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
