"""A loop that is compiled by itself, because the call around it is not one plan. Counts tell whether that pays."""

from __future__ import annotations

import ast
import time
import types
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from jitfuse import _runtime
from jitfuse._runtime import MISSING
from jitfuse.base import limits
from jitfuse.base.errors import Reason, Source
from jitfuse.frontend.inspection.cells import contents
from jitfuse.frontend.syntax import lifting, trees
from jitfuse.frontend.syntax.liveness import position_of
from jitfuse.frontend.syntax.routine import Routine
from jitfuse.frontend.timing import stopwatch
from jitfuse.frontend.timing.estimates import Estimate
from jitfuse.target import costs

if TYPE_CHECKING:
    from jitfuse.frontend.flow.resume import LoopHooks

_SHORTEST_PAUSE, _LONGEST_PAUSE = 64, 1 << 20  # starts of the loop


class Ending(NamedTuple):
    """How a loop's routine has ended."""

    value: Any
    variables: dict[str, Any]  # that it has assigned, and that are needed
    errors: list[BaseException] | None = None  # one at most; a list, since the frames of its traceback hold this
    reason: Reason | None = None  # of the exit that it took


class LoopPlan(NamedTuple):
    entry: _runtime.Entry | None
    reason: Reason | None = None  # why there is none
    statements: int = 0  # that Python would run for a turn, about
    is_final: bool = True  # or else there may be one when the account holds more
    estimate: Estimate | None = None


def ending(reason: Reason | None, run: Callable[[], Any], cells: dict[str, types.CellType]) -> Ending:
    """Finish a turn in Python. The variables go back to the frame even if that raises, for the sake of its handlers."""
    value, errors, watch = None, [], stopwatch.current()
    activity = watch.switch(reason and stopwatch.HeldBack(reason)) if watch else None
    try:
        value = run()
    except BaseException as raised:
        errors.append(raised)
    if watch:
        watch.switch(activity)
    return Ending(value, {name: contents(cell) for name, cell in cells.items()}, errors, reason)


def declined(*arguments: Any) -> None:
    """Stand in for a plan that cannot serve a run, and has done nothing."""


class LoopSite:
    def __init__(
        self,
        routine: Routine,
        loop: trees.Loop,
        loops: LoopHooks,
        compile_: Callable[[LoopSite, tuple[Any, ...]], LoopPlan],
    ) -> None:
        self._around, self._loop, self._loops, self._compile = routine, loop, loops, compile_
        self.source = Source(routine.definition.code.co_filename, loop.lineno)
        self.lines = range(loop.lineno, (loop.end_lineno or 0) + 1)
        self.runs = self.gain_ns = 0  # as a plan
        self.reason: Reason | None = None  # why Python last ran it, or a turn of it
        self.is_refused = self.was_rolled = False
        self.history: Any = None
        self.dispatcher = _runtime.dispatcher(declined, self._miss)
        self._skips = self._statements = self._compile_ns = 0
        self._balance, self._pause = 0, _SHORTEST_PAUSE
        self._inputs: list[str] | None = None
        self._estimate: Estimate | None = None  # of its latest plan

    @property
    def routine(self) -> Routine:
        return lifting.loop_routine(self._around, self._loop)

    @property
    def shared(self) -> list[str]:
        return lifting.shared_variables(self._around, self._loop)

    @property
    def inputs(self) -> list[str]:
        self._inputs = self._inputs or [position_of(self._loop), *lifting.inputs_of(self.routine)]
        return self._inputs

    @property
    def is_compiled(self) -> bool:
        """Whether it has run as a plan, or is about to, as it was a repeat in the call before."""
        return self.runs > 0 or (self.was_rolled and not self.reason)

    @property
    def has_lost(self) -> bool:
        return self.is_refused or self._pause > _SHORTEST_PAUSE

    def is_paused(self) -> bool:
        """Count one more start of the loop, and return whether Python is to run it."""
        self._skips = max(self._skips - 1, -1)
        return self.is_refused or self._skips >= 0

    def _miss(self, function: object, *arguments: Any) -> Any:
        if any(issubclass(type(x), Iterator) for name, x in zip(self.inputs, arguments[1:]) if name[0] == "."):
            found = LoopPlan(None, Reason("a loop over an iterator", self.source))
        else:
            start = time.perf_counter_ns()
            found = self._compile(self, arguments)
            self._compile_ns += time.perf_counter_ns() - start
        if not found.entry:
            self.reason, self.is_refused = found.reason, found.is_final
            return None
        self._estimate = found.estimate
        self._statements = max(self._statements, found.statements)
        _runtime.set_entries(self.dispatcher, [found.entry, *_runtime.entries(self.dispatcher)][: limits.PLANS])
        return None if (result := found.entry.call(declined, arguments, ())) is MISSING else result

    def _account(self, gain: int) -> None:
        self.gain_ns += gain
        self._balance = min(self._balance + gain, costs.LOOP_CREDIT_NS)
        if self._balance >= costs.LOOP_CREDIT_NS:
            self._pause = _SHORTEST_PAUSE
        if self._balance < -costs.LOOP_DEBT_NS:
            self._balance, self._pause = 0, min(4 * self._pause, _LONGEST_PAUSE)
            self._skips = self._pause

    def leave_to_python(self) -> None:
        """Put the time from here on down to the reason why Python runs this loop, if the call is being timed."""
        if (watch := stopwatch.current()) and watch.is_in_python and self.reason:
            watch.switch(stopwatch.HeldBack(self.reason))

    def run(self, closure: types.FunctionType, variables: dict[str, Any]) -> Ending | None:
        """Run the loop to its end, given its inputs. Return None if Python is to run all of it.

        The ending has no entry for a variable that no turn has assigned.
        """
        if not (watch := stopwatch.current()):
            return self._run(closure, variables)
        activity, runs, before_ns = watch.switch(stopwatch.PAUSED), self.runs, watch.rest.total_ns
        start, compile_ns = time.perf_counter_ns(), self._compile_ns
        try:
            end = self._run(closure, variables)
        finally:
            watch.switch(activity)
        if self._estimate and self.runs > runs:
            others_ns = watch.rest.total_ns - before_ns  # of the turns that Python finished
            ran_ns = time.perf_counter_ns() - start - (self._compile_ns - compile_ns) - others_ns
            watch.rest.add(self._estimate.of_a_run(ran_ns, others_ns))
        if end is None:
            self.leave_to_python()
        return end

    def _run(self, closure: types.FunctionType, variables: dict[str, Any]) -> Ending | None:
        position, is_for, has_begun = self.inputs[0], isinstance(self._loop, ast.For), False
        while self._skips < 0:
            first = variables[position] = variables.get(position, 0) if is_for else 0
            if (found := self.dispatcher(closure, *[variables.get(name, MISSING) for name in self.inputs])) is None:
                break
            end, has_begun = Ending(*found), True
            self.runs, self.reason = self.runs + 1, end.reason or self.reason
            variables |= {name: value for name, value in end.variables.items() if value is not MISSING}
            turns = variables[position] - first
            lists = (costs.LIST_NS + len(x) * costs.LIST_ITEM_NS for x in variables.values() if type(x) is list)
            cost = (costs.LOOP_EXIT_NS if end.reason else costs.LOOP_START_NS) + sum(lists)
            self._account(turns * self._statements * costs.PYTHON_STATEMENT_NS - cost)
            if type(end.value) is not str or end.value != lifting.AGAIN:
                return end._replace(variables=variables)
        if has_begun:
            return self._finish(closure, variables)
        self._account(-costs.LOOP_START_NS)
        return None

    def _finish(self, closure: types.FunctionType, variables: dict[str, Any]) -> Ending:
        """Run the other turns in Python."""
        from jitfuse.frontend.flow.resume import Point, Resumption  # which compiling the loop has loaded
        from jitfuse.frontend.flow.state import assign

        routine = self.routine
        assert routine.root_loop
        cells = dict(zip(closure.__code__.co_freevars, closure.__closure__ or ()))
        for name in routine.own:
            assign(cells.setdefault(name, types.CellType()), variables.get(name, MISSING))
        point = Point(routine, routine.root_loop.body[-1], True, list(cells), [], None)
        state = list(cells.values()), (), closure.__globals__
        rest = Resumption(point, self._loops, finishes=True).bound(state, None, None)
        end = ending(self.reason, rest, {name: cells[name] for name in routine.own})
        return end._replace(variables={name: x for name, x in end.variables.items() if x is not MISSING})
