"""A compiled function's cache of entries, and what happens on a miss."""

from __future__ import annotations

import functools
import itertools
import os
import time
import types
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from jitfuse import _runtime
from jitfuse.base import heap, limits
from jitfuse.base.callers import call_as_user
from jitfuse.base.error_state import UNCHECKED, UNCHECKED_REASON
from jitfuse.base.errors import Reason, Unsupported
from jitfuse.base.loading import LOADING, preload
from jitfuse.base.log import log
from jitfuse.base.options import Options

if TYPE_CHECKING:
    from jitfuse.frontend.entries.entry import Entry
    from jitfuse.frontend.history import History

TWIN = "._cache.twin"  # the path from a compiled function to its twin
_KEPT_RECOMPILES = 10

watchers: list[Callable[[Cache], None]] = []  # each is told of every function that is compiled


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int
    currsize: int


def _constant_bytes(entry: Entry) -> int:
    return sum(plan.data.constant_bytes for plan in entry.report.plans)


class Cache:
    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        self.function, self.options = function, options
        self.name = getattr(function, "__qualname__", type(function).__name__)
        self.misses = self.traces = self.recompile_count = 0
        self.tracing_seconds = 0.0  # with compiling, and with the call that was traced
        self.recompiles: deque[str] = deque(maxlen=_KEPT_RECOMPILES)  # the causes of the latest
        self.last_objection: Reason | None = None
        self.history: History | None = None
        self.disabled = os.environ.get("JITFUSE_DISABLE", "0") not in ("", "0")
        self.dispatcher = _runtime.dispatcher(function, function if self.disabled else self.miss)

    @functools.cached_property
    def twin(self) -> types.FunctionType:
        """A copy of the function with a name that leads here, by which pickles find it."""
        function: Any = self.function
        twin = types.FunctionType(
            function.__code__, function.__globals__, function.__name__, None, function.__closure__
        )
        wrapper: Any = self.dispatcher
        twin.__module__, twin.__qualname__ = wrapper.__module__, wrapper.__qualname__ + TWIN
        return twin

    def new_history(self) -> History:
        preload("jitfuse.frontend.loops.compiling")  # with networkx, which takes longer to import than NumPy
        from jitfuse.frontend.loops.compiling import new_history

        return new_history(self.name, self.function, self.options)

    def info(self) -> CacheInfo:
        return CacheInfo(self.dispatcher._hits, self.misses, limits.PLANS, len(_runtime.entries(self.dispatcher)))

    def clear(self) -> None:
        _runtime.shrink(self.dispatcher, 0)
        self.history = None
        self.dispatcher._hits = self.misses = self.traces = self.recompile_count = 0
        self.recompiles.clear()

    def _evict(self) -> int:
        """Drop the least recently used entries until the rest are within the limits, and return the bytes dropped."""
        entries = _runtime.entries(self.dispatcher)
        sizes = [_constant_bytes(entry) for entry in entries]
        totals = enumerate(itertools.accumulate(sizes))
        kept = max(limits.LEAST_PLANS, next((n for n, total in totals if total > limits.PLAN_BYTES), len(entries)))
        _runtime.shrink(self.dispatcher, min(kept, limits.PLANS))
        for entry, size in zip(entries[kept : limits.PLANS], sizes[kept:]):
            if size <= limits.PLAN_BYTES // limits.PLANS:  # dropping it would cost a trace, and free next to nothing
                _runtime.insert(self.dispatcher, entry)
        return sum(sizes) - sum(map(_constant_bytes, _runtime.entries(self.dispatcher)))

    def objection(self) -> Reason | None:
        """Return why a call that misses now would not even be traced."""
        if self.disabled:
            return Reason("JITFUSE_DISABLE is set")
        if _runtime.error_state() & UNCHECKED:
            return Reason(UNCHECKED_REASON)
        if self.traces >= limits.TRACES + (self.dispatcher._hits + self.misses) // limits.CALLS_A_TRACE:
            return Reason(f"the function has been traced {self.traces} times", advice="pad its inputs to fewer shapes")
        return None

    def miss(self, /, *args: Any, **kwargs: Any) -> Any:
        self.misses += 1
        if self.history and self.history.is_running():
            return self.function(*args, **kwargs)
        if objection := self.objection():
            if objection != self.last_objection:
                log.info("%s runs in numpy mode: %s", self.name, objection)
            self.last_objection = objection
            if self.options.strict:
                raise Unsupported(f"{self.name} is not one plan: {objection}")
            return call_as_user(self.function, args, kwargs)

        start = time.perf_counter()
        preload("jitfuse.frontend.call")
        with LOADING:
            from jitfuse.frontend.call import capture
            from jitfuse.recompiles import cause

        if why := cause(self.function, _runtime.entries(self.dispatcher), args, kwargs):
            log.info("%s is recompiled because %s", self.name, why)
            self.recompiles.append(why)
            self.recompile_count += 1
        history = self.history = self.history or self.new_history()
        outcome = capture(self.function, history, args, kwargs)
        self.traces += outcome.entry is not None  # a call that raises is traced each time, and leaves nothing
        self.tracing_seconds += time.perf_counter() - start
        if outcome.entry:
            report = outcome.entry.report
            reasons = "; ".join(map(str, report.reasons))
            log.info("%s runs in %s mode%s", self.name, report.mode, reasons and f": {reasons}")
            if not (self.options.strict and (report.reasons or report.mode != "plan")):
                _runtime.insert(self.dispatcher, outcome.entry)
                heap.note_dropped(self._evict())
            elif outcome.error is None:
                raise Unsupported(f"{self.name} is not one plan: {reasons}") from outcome.fault
        if outcome.fault and not self.options.strict:
            history.report_fault(outcome.fault)
        return outcome.result()


def cache_of(function: Any, args: tuple[Any, ...]) -> tuple[Cache, tuple[Any, ...]]:
    """Return a compiled function's cache or a new one for a plain one, and the arguments with a method's `self`."""
    if not callable(function):
        raise TypeError(f"a function is needed, not {function!r}")
    if isinstance(function, types.MethodType):
        return cache_of(function.__func__, (function.__self__, *args))
    return vars(function)["_cache"] if type(function) is _runtime.Dispatcher else Cache(function, Options()), args
