"""A compiled function's cache of entries, and what happens on a miss."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from jitfuse import _runtime
from jitfuse.base import limits
from jitfuse.base.errors import Reason, Unsupported
from jitfuse.base.options import Options

if TYPE_CHECKING:
    from jitfuse.capture.history import History

_log = logging.getLogger("jitfuse")


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int
    currsize: int


class Cache:
    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        self.function, self.options = function, options
        self.name = getattr(function, "__qualname__", type(function).__name__)
        self.misses = self.traces = 0
        self._history: History | None = None
        self.disabled = os.environ.get("JITFUSE_DISABLE", "0") not in ("", "0")
        self.dispatcher = _runtime.dispatcher(function, function if self.disabled else self.miss)

    def new_history(self) -> History:
        from jitfuse.capture.history import History  # with networkx, which takes longer to import than NumPy

        return History(self.name, self.function, self.options)

    def info(self) -> CacheInfo:
        return CacheInfo(self.dispatcher._hits, self.misses, limits.PLANS, len(_runtime.entries(self.dispatcher)))

    def clear(self) -> None:
        _runtime.shrink(self.dispatcher, 0)
        self._history = None
        self.dispatcher._hits = self.misses = self.traces = 0

    def objection(self) -> Reason | None:
        """Why a call that misses now would not even be traced."""
        if self.disabled:
            return Reason("JITFUSE_DISABLE is set")
        if not _runtime.errors_are_quiet():
            return Reason("np.errstate asks for more than warnings")
        if self.traces >= limits.TRACES + (self.dispatcher._hits + self.misses) // limits.CALLS_A_TRACE:
            return Reason(f"the function has been traced {self.traces} times", advice="pad its inputs to fewer shapes")
        return None

    def miss(self, /, *args: Any, **kwargs: Any) -> Any:
        self.misses += 1
        if self._history and self._history.is_running():
            return self.function(*args, **kwargs)
        if objection := self.objection():
            if self.options.strict:
                raise Unsupported(f"{self.name} is not one plan: {objection}")
            return self.function(*args, **kwargs)

        from jitfuse.capture.call import capture

        self.traces += 1
        history = self._history = self._history or self.new_history()
        outcome = capture(self.function, history, args, kwargs)
        if outcome.entry:
            report = outcome.entry.report
            reasons = "; ".join(map(str, report.reasons))
            _log.info("%s runs in %s mode%s", self.name, report.mode, reasons and f": {reasons}")
            if not (self.options.strict and (report.reasons or report.mode != "plan")):
                _runtime.insert(self.dispatcher, outcome.entry)
                _runtime.shrink(self.dispatcher, limits.PLANS)
            elif outcome.error is None:
                raise Unsupported(f"{self.name} is not one plan: {reasons}") from outcome.fault
        if outcome.fault and not self.options.strict:
            history.report_fault(outcome.fault)
        return outcome.result()
