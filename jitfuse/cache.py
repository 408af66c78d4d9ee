"""A compiled function's cache of entries, and what happens on a miss."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import time
import types
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from jitfuse import _runtime
from jitfuse.base import heap, limits
from jitfuse.base.callers import call_as_user
from jitfuse.base.error_state import UNCHECKED, UNCHECKED_REASON
from jitfuse.base.errors import Reason, Unsupported, defined_at
from jitfuse.base.loading import LOADING, preload
from jitfuse.base.log import log
from jitfuse.base.options import Options
from jitfuse.codegen.properties import cached_property
from jitfuse.families import Family, family_of
from jitfuse.target import gpu, nvidia

if TYPE_CHECKING:
    from jitfuse.foreign.lending import Lending
    from jitfuse.frontend.entries.entry import Entry
    from jitfuse.frontend.history import History
    from jitfuse.frontend.verdicts import Verdict

TWIN = "._cache.twin"  # the path from a compiled function to its twin
_KEPT_RECOMPILES = 10
LONG_RUN_SECONDS = 3.0  # with nothing compiled, after which the log says so
_NEXT_TO_NOTHING = 0.01  # of the time

watchers: list[Callable[[Cache], None]] = []  # each is told of every function that is compiled


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int
    currsize: int


def _constant_bytes(entry: Entry) -> int:
    return sum(plan.data.constant_bytes for plan in entry.report.plans)


def _within_limits(entries: list[Entry]) -> list[Entry]:
    """Return the entries without the least recently used that are past the limits."""
    sizes = list(map(_constant_bytes, entries))
    totals = itertools.accumulate(sizes)
    small = limits.PLAN_BYTES // limits.PLANS  # dropping such a one would cost a trace, and free next to nothing
    return [
        entry
        for number, (entry, size, total) in enumerate(zip(entries[: limits.PLANS], sizes, totals))
        if number < limits.LEAST_PLANS or total <= limits.PLAN_BYTES or size <= small
    ]


class Cache:
    def __init__(self, function: Callable[..., Any], options: Options, is_for_report: bool = False) -> None:
        """One that is for a report shares nothing with the function's other caches, and compiles at any cost."""
        self.function, self.options, self._is_for_report = function, options, is_for_report
        self.name = getattr(function, "__qualname__", type(function).__name__)
        self.recompile_count = 0
        self.tracing_seconds = 0.0  # with compiling, and without what NumPy took for the calls that were traced
        self.recompiles: deque[str] = deque(maxlen=_KEPT_RECOMPILES)  # the causes of the latest
        self.last_objection: Reason | None = None
        self.disabled = os.environ.get("JITFUSE_DISABLE", "0") not in ("", "0")
        self.dispatcher = _runtime.dispatcher(function, None if self.disabled else self.miss, self._after_long_run)
        self.lending = self._new_lending()
        self._family: Family | None = Family() if is_for_report else None  # joined at the first miss
        self._has_account = False
        self.is_unpickled = False
        self._has_warned = is_for_report  # of a long run with nothing compiled
        self._objected_seconds = 0.0  # of the calls that were not even traced

    def _new_lending(self) -> Lending | None:
        if self.disabled or not self.options.is_for_gpu:
            return None
        with LOADING:
            from jitfuse.foreign.lending import Lending
        return Lending(self.function, self.dispatcher)

    @cached_property
    def twin(self) -> types.FunctionType:
        """A copy of the function with a name that leads here, by which pickles find it."""
        function: Any = self.function
        twin = types.FunctionType(
            function.__code__, function.__globals__, function.__name__, None, function.__closure__
        )
        wrapper: Any = self.dispatcher
        twin.__module__, twin.__qualname__ = wrapper.__module__, wrapper.__qualname__ + TWIN
        return twin

    @property
    def history(self) -> History | None:
        return self._family.history if self._family else None

    @property
    def is_limited(self) -> bool:
        """Whether its options put a limit on what compiling may cost."""
        return self.options.enabled("step_aside") and not self.options.strict

    def new_history(self, is_limited: bool = False) -> History:
        preload("jitfuse.frontend.call")
        from jitfuse.frontend.call import new_history

        return new_history(self.name, self.function, self.options, is_limited)

    def info(self) -> CacheInfo:
        misses = 0 if self.disabled else self.dispatcher._misses
        return CacheInfo(self.dispatcher._hits, misses, limits.PLANS, len(_runtime.entries(self.dispatcher)))

    def clear(self) -> None:
        _runtime.set_entries(self.dispatcher, [])
        _runtime.set_account(self.dispatcher, None)
        self._has_account, self.lending = False, self._new_lending()
        self._family = family_of(self.function, self.options, afresh=True)
        self.dispatcher._hits = self.dispatcher._misses = self.recompile_count = 0
        self.recompiles.clear()

    def objection(self) -> Reason | None:
        """Return why a call that misses now would not even be traced, whatever the account holds."""
        if self.disabled:
            return Reason("JITFUSE_DISABLE is set")
        if self.lending and self.lending.obstacle:
            return self.lending.obstacle
        return Reason(UNCHECKED_REASON) if _runtime.error_state() & UNCHECKED else None

    def verdict(self) -> Verdict:
        """Return how much of the time of the calls so far was compiled, and what cost most."""
        with LOADING:
            from jitfuse.frontend import verdicts

        objection = self.last_objection or self.objection()
        entries, place = _runtime.entries(self.dispatcher), defined_at(self.function)
        if objection and not objection.source:
            objection = replace(objection, source=place)
        return verdicts.on_calls(entries, self.history, place, objection, self._objected_seconds)

    @property
    def plain_seconds(self) -> float:
        """The time of the calls in which nothing compiled ran."""
        return self._objected_seconds + (self.history.account.plain_seconds if self.history else 0)

    def long_run(self) -> str | None:
        """Say that the function has run for long with nothing compiled, and why, if that is so."""
        seconds, sites = self.plain_seconds, self.history.loops.sites if self.history else ()
        if seconds < LONG_RUN_SECONDS or any(site.runs for site in sites):
            return None
        verdict = self.verdict()
        if verdict.compiled_share > _NEXT_TO_NOTHING or not verdict.obstacle:
            return None
        return f"has run for {seconds:.1f} s with nothing compiled by jitfuse. Cause: {verdict.obstacle}"

    def _after_long_run(self) -> None:
        """Log a long run, once for the function's family. If there is none yet, look again at twice the time."""
        account, seconds = self.history and self.history.account, self.plain_seconds
        if self._has_warned or seconds < (account.long_seconds if account else LONG_RUN_SECONDS):
            return
        message = None
        with contextlib.suppress(ImportError):  # Python may be exiting, and the call's result must not be lost
            message = self.long_run()
        if account:
            account.long_seconds = math.inf if message else 2 * seconds
        if message:
            self._has_warned = True
            log.warning("%s %s", self.name, message)

    def _run_untraced(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        start, plans, before = time.perf_counter(), _runtime.plans_run(), self._objected_seconds
        value = call_as_user(function, args, kwargs)
        if _runtime.plans_run() == plans:
            self._objected_seconds = before + time.perf_counter() - start  # which covers a recursion's inner calls
            self._after_long_run()
        return value

    def _insert(self, family: Family, *new: Entry) -> None:
        is_open = bool(family.history and family.history.account.is_open)
        old = _runtime.entries(self.dispatcher)
        useful = [entry for entry in old if not (entry.is_spent or (entry.is_provisional and is_open))]
        entries = _within_limits([*dict.fromkeys([*new, *useful])])
        _runtime.set_entries(self.dispatcher, sorted(entries, key=lambda entry: entry.is_last_resort))
        if dropped := {*old} - {*entries}:
            family.entries = [entry for entry in family.entries if entry not in dropped]
            heap.note_dropped(sum(map(_constant_bytes, dropped)))

    def _accepts(self, entry: Entry) -> bool:
        return not (self.options.strict and (entry.report.reasons or entry.report.mode != "plan"))

    def serving(
        self, function: Any, entries: list[Entry], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[Entry]:
        """Return those of the entries whose guards a call passes."""
        values = (*args, *kwargs.values())
        return [e for e in entries if e.failed_guard(function, values, tuple(kwargs))[0] == len(e.guards)]

    def _adopts(self, family: Family, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Take over the entries of the function's family that may serve a call, and return whether there are any."""
        own = {*_runtime.entries(self.dispatcher)}
        offered: list[Any] = [*family.history.planning_lock.offered.values()] if family.history else []
        known = [*filter(self._accepts, offered), *family.entries]
        found = self.serving(
            function, [e for e in dict.fromkeys(known) if e not in own and not e.is_spent], args, kwargs
        )
        if found and own:
            self._insert(family, *found)
        elif found:  # they are within the limits, as the family's are
            _runtime.set_entries(self.dispatcher, sorted(found, key=lambda entry: entry.is_last_resort))
        return bool(found)

    def miss(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Run a call that no entry has served, or return `MISSING` to have the dispatcher try it again.

        The function is a copy of this cache's if it holds arrays that are on a GPU, as a bound method may.
        """
        family = self._family = self._family or family_of(self.function, self.options, is_unpickled=self.is_unpickled)
        if family.history and family.history.is_running():
            return function(*args, **kwargs)
        if self.lending and self.lending.widen(args, kwargs):
            return _runtime.MISSING
        if objection := self.objection():
            if objection != self.last_objection:
                log.info("%s runs in numpy mode: %s", self.name, objection)
            self.last_objection = objection
            if self.options.strict:
                raise Unsupported(f"{self.name} is not one plan: {objection}")
            return self._run_untraced(function, args, kwargs)
        if self.options.is_for_gpu:
            gpu.present()
            nvidia.require_libraries()
        start = time.perf_counter()
        if not family.history:
            made = self.new_history(self.is_limited and not self._is_for_report)
            made.account.long_seconds = math.inf if self._is_for_report else LONG_RUN_SECONDS
            family.history = family.history or made  # another thread may have made one meanwhile
        history = family.history
        plans = history.planning_lock.plans
        is_joining, self._has_account = not self._has_account, True
        _runtime.set_account(self.dispatcher, history.account)
        if self._adopts(family, function, args, kwargs) or (is_joining and not history.account.is_open):
            return _runtime.MISSING
        with history.planning_lock.held():
            if history.planning_lock.plans != plans:  # another thread has made one, which may serve this call
                return _runtime.MISSING
            if history.running and history.account.is_low:  # the trace of another thread has yet to be paid for
                history.planning_lock.release()
                return call_as_user(function, args, kwargs)
            return self._trace(family, history, start, function, args, kwargs)

    def _trace(
        self,
        family: Family,
        history: History,
        start: float,
        function: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        with LOADING:
            from jitfuse.frontend.call import capture
            from jitfuse.recompiles import cause

        if why := cause(function, _runtime.entries(self.dispatcher), args, kwargs):
            log.info("%s is recompiled because %s", self.name, why)
            self.recompiles.append(why)
            self.recompile_count += 1
        for entry in self.serving(
            function, [e for e in _runtime.entries(self.dispatcher) if e.is_provisional], args, kwargs
        ):
            entry.is_spent = True  # this trace takes its place
        plans = _runtime.plans_run()
        outcome = capture(function, history, args, kwargs)
        self.tracing_seconds += time.perf_counter() - start - outcome.plain_seconds
        if outcome.entry:
            report = outcome.entry.report
            reasons = "; ".join(map(str, report.reasons))
            log.info("%s runs in %s mode%s", self.name, report.mode, reasons and f": {reasons}")
            if self._accepts(outcome.entry):
                self._insert(family, outcome.entry)
                family.entries = _within_limits([outcome.entry, *family.entries])
            elif outcome.error is None:
                raise Unsupported(f"{self.name} is not one plan: {reasons}") from outcome.fault
        if not history.account.is_open:
            log.info("%s has spent its compile budget, so for a while NumPy runs new kinds of call", self.name)
        if outcome.fault and not self.options.strict:
            history.report_fault(outcome.fault)
        if _runtime.plans_run() == plans:
            history.account.plain_seconds += outcome.plain_seconds
            self._after_long_run()
        return outcome.result()


def cache_of(function: Any, args: tuple[Any, ...]) -> tuple[Cache, tuple[Any, ...]]:
    """Return a compiled function's cache or a new one for a plain one, and the arguments with a method's `self`."""
    if not callable(function):
        raise TypeError(f"a function is needed, not {function!r}")
    if isinstance(function, types.MethodType):
        return cache_of(function.__func__, (function.__self__, *args))
    is_compiled = type(function) is _runtime.Dispatcher
    return vars(function)["_cache"] if is_compiled else Cache(function, Options(), is_for_report=True), args
