"""Gives the memory of dropped plans back to the system, and keeps the garbage collector out of the compiler's way."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

from jitfuse import system
from jitfuse.base import limits

P = ParamSpec("P")
R = TypeVar("R")

_RARE_ALLOCATIONS = 199_999

_dropped_bytes = 0


class RareCollections:
    """Makes the garbage collector run rarely until `end`. Its passes over the compiler's objects would add a fifth."""

    def __init__(self) -> None:
        self._usual = gc.get_threshold()
        self._is_on = 0 < self._usual[0] < _RARE_ALLOCATIONS  # and so not while another is
        if self._is_on:
            _running.append(self)
            gc.set_threshold(_RARE_ALLOCATIONS)

    def end(self) -> None:
        if self._is_on:
            self._is_on = False
            _running.remove(self)
            if gc.get_threshold()[0] == _RARE_ALLOCATIONS:
                gc.set_threshold(self._usual[0])


def _end_all() -> None:
    for rare in list(_running):
        rare.end()


_running: list[RareCollections] = []
system.at_fork(after_in_child=_end_all)  # the child may lack their threads


def collecting_rarely(function: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        rare = RareCollections()
        try:
            return function(*args, **kwargs)
        finally:
            rare.end()

    return call


@contextlib.contextmanager
def long_lived() -> Iterator[None]:
    """Put the block's objects straight into the collector's oldest generation, which spares it two passes over them."""
    if may_promote := gc.isenabled() and not _running and not gc.get_freeze_count():
        gc.collect(1)  # so that no garbage of the user's is promoted with them
    rare = RareCollections()
    try:
        yield
        if may_promote and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
    finally:
        rare.end()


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
    system.trim_heap()
