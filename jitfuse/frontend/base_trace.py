"""The tape, the guards and the phase of one call under capture: all of a trace that the membrane builds on.

When planning ends, nothing has happened yet, and in two cases the body is then unwound and starts again. One is that
another thread has changed what it is about to overwrite. The other is a checked trace, under which a floating-point
error may raise: an operation that waited would raise past its own `except`, so only code with no handler runs in
segments. No other exception of ours passes through the body.
"""

from __future__ import annotations

import abc
import contextlib
import functools
import math
import operator
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any

import numpy as np

from jitfuse import _runtime
from jitfuse.base import limits
from jitfuse.base.errors import NeedsFlow, Reason, Source, Unsupported
from jitfuse.base.heap import RareCollections
from jitfuse.base.log import log
from jitfuse.codegen import index as ix
from jitfuse.frontend import spending, wording
from jitfuse.frontend.account import Bill
from jitfuse.frontend.collaborators import Flow, WayIn
from jitfuse.frontend.effects.journal import Journal
from jitfuse.frontend.effects.sharing import Sharing
from jitfuse.frontend.entries import rolled, segments
from jitfuse.frontend.entries.entry import Entry
from jitfuse.frontend.guards.script import Script
from jitfuse.frontend.guards.symbols import Symbols
from jitfuse.frontend.history import History
from jitfuse.frontend.inspection import bytecode, frames
from jitfuse.frontend.lessons import Lessons, Relearned
from jitfuse.frontend.phase import EAGER, PLANNING, SEGMENTS, Need, Phase
from jitfuse.frontend.profit import CostEstimate
from jitfuse.frontend.stand_ins.number import TO_TEXT, number_for, pinned
from jitfuse.frontend.stand_ins.owner import WayOut
from jitfuse.frontend.stand_ins.tracer import AbstractValue, Tracer, is_pending
from jitfuse.frontend.tape import overlap
from jitfuse.frontend.tape.operations import Operation, Ref, Segment, filled
from jitfuse.frontend.tape.recorder import Recorder, Respecialised
from jitfuse.ops.core import convert
from jitfuse.ops.core.registry import Attribute, Method, name_of
from jitfuse.ops.scalars.python_ints import python_int

_BOOLS = frozenset({bool, np.bool_})
_TO_INT = (int, operator.index, round, math.floor, math.ceil, math.trunc)
_SIZED_BY_DATA = ("unique", "nonzero", "1d", "trim_zeros", "depends on the data", "mask")
_MOST_REASONS = 20
_MANY_CROSSINGS = 1000
_MOST_VARIANTS = 16  # of one operation, for the values of the numbers that it looks at


class Restart(BaseException):
    """Unwinds a body that has had no effect yet. Every effect that its handlers try on the way raises this again."""


def _tracers_in(value: Any) -> Iterator[Tracer]:
    """Yield the tracers among an operation's arguments, whose depth the tape has bounded."""
    if type(value) is Tracer:
        yield value
    elif type(value) in (list, tuple):
        for item in value:
            yield from _tracers_in(item)


def _slices_by_data(function: Any, args: Sequence[Any]) -> bool:
    if function is not operator.getitem and function is not operator.setitem:
        return False
    slices = [part for part in (args[1] if type(args[1]) is tuple else args[1:2]) if type(part) is slice]
    return any(Tracer in (type(part.start), type(part.stop)) for part in slices)


def _is_sorting(function: Any) -> bool:
    """Return whether it is likely to be a sort that asks for a value, to see which of two items is less."""
    return function is bool and frames.is_calling() and frames.mentions("sorted", "sort")


def _need_of(function: Any, refusal: Exception) -> Need | None:
    """Return what a callback could do in place of a refused operation, unless the data decide its result's size."""
    is_call = getattr(function, "__module__", "") not in ("_operator", "builtins") and type(function) is not Attribute
    is_sized = not any(word in name_of(function) or word in str(refusal) for word in _SIZED_BY_DATA)
    return Need.ARRAYS if isinstance(refusal, Unsupported) and is_call and is_sized else None


class BaseTrace(abc.ABC):
    """Records the operations of one call, and runs them when it must.

    The subclass provides the two sides of the membrane, and then starts the first segment.
    """

    membrane: WayIn
    outbound: WayOut
    unrolled = Reason("a loop")  # the latest to start whose items are not found by position, if there is one
    may_want_flow = False  # whether the body may be unwound, to start again with its control flow captured
    collections: RareCollections | None = None  # while it plans
    wanted_flow: Sequence[Source] = ()  # the lines that were running when an earlier trace did that
    loop_reason = Reason("a branch in a loop needs the value of an array")

    def __init__(
        self, history: History, guards: Script | None, bill: Bill, lessons: Lessons, always_compiles: bool
    ) -> None:
        """Start by planning if there are `guards`, and otherwise in segments."""
        self.history, self.is_first = history, guards is not None  # the first of a kind of call records the reasons
        self.bill, self.lessons = bill, lessons
        self.foreign: CodeType | type | None = None  # the outermost function of another package that is running
        self._foreign_name = ""
        self.phase = SEGMENTS if guards is None else PLANNING
        self.finished = False  # whether the call is over, in whichever phase, so that stand-ins only forward
        # The phase in which the body starts again, while it is being unwound. To plan again is to capture its flow.
        self.restarts_in: Phase | None = None
        self._may_retry = False  # whether the body could catch `Restart` and try again for ever
        self.steps_aside = history.options.enabled("step_aside")
        self.may_step_aside = self.steps_aside and not history.options.strict
        self.always_compiles = always_compiles or not self.steps_aside
        self.reasons: dict[Reason, None] = {}
        self.obstacle: Reason | None = None  # the latest, for which Python is about to do something
        self.faults: list[Exception] = []
        self.used: dict[Entry, None] = {}  # the plans of its segments
        self.rolled: set[Source] = set()  # the loops that one path has made repeats of
        self.flow: Flow | None = None  # while it follows every path, and so can run nothing
        self.shared_owners: set[int] = set()  # the ids of arrays whose views are traced as views of them
        self.estimate, self.sharing, self.late_guards = CostEstimate(), Sharing(), 0
        self.error_state = _runtime.error_state()  # the trace is checked unless this is zero
        self._tapes = history.tapes[self.error_state]
        self._use_guards(guards or Script(()))

    def _use_guards(self, guards: Script) -> None:
        self.guards, self.symbols = guards, Symbols(guards, self.history.variation)
        self.journal = Journal(self, guards, self.sharing, lambda *place: self.membrane.stored_at(*place))
        if self.is_first:
            guards.test("errors", [], self.error_state)

    def _start_segment(self) -> None:
        planning = self.phase is PLANNING
        if self.collections:
            self.collections.end()
        self.collections = RareCollections() if planning else None
        self.segment = Segment(Operation() if planning else self._tapes, planning, self.membrane.plain)
        self.last_recorder: Recorder | None = None  # of this segment, though perhaps not of all its operations

    @abc.abstractmethod
    def _release_frames(self) -> None:
        """Give the running frames real objects, now that the call is eager."""

    @property
    @abc.abstractmethod
    def is_suspended(self) -> bool:
        """Whether an eager call is in a loop that runs without the membrane."""

    @abc.abstractmethod
    def released(self, value: Any, frame: FrameType) -> Any:
        """Return what a frame of an eager call gets for a value that has come through the membrane."""

    @abc.abstractmethod
    def traced_numpy(self, module: Any) -> Any:
        """Return what traced code holds for the module `numpy`."""

    @abc.abstractmethod
    def rows(self, tracer: Tracer, frame: FrameType) -> Iterator[Any]:
        """Return an iterator over the rows of an array, for the frame that asks."""

    @property
    def allows_callbacks(self) -> bool:
        options = self.history.options
        is_wanted = options.enabled("callbacks") and self.lessons.allows_callbacks
        return is_wanted and not (options.strict or self.error_state or frames.is_debugged())

    @property
    def has_done_nothing(self) -> bool:
        """Whether every call comes to the present place with no write, draw, store or callback behind it."""
        is_conditional = self.flow and self.flow.is_conditional
        return not (
            is_conditional or self.journal.stores or (self.last_recorder and self.last_recorder.program.changes)
        )

    # Other packages

    @property
    def can_unwind(self) -> bool:
        return not self._may_retry

    @contextlib.contextmanager
    def following(self, code: CodeType | type, name: str = "") -> Iterator[None]:
        """Run a function of another package. If that is no part of a plan, the trace starts again and leaves it closed.

        That goes for its exceptions too, since a stand-in may have caused them.
        """
        self.foreign, self._foreign_name = code, name
        try:
            yield
        except BaseException as error:
            if self.phase is PLANNING and (isinstance(error, Exception) or (self.flow and self.flow.is_refusal(error))):
                log.debug("%s is not followed: %r", code, getattr(error, "reason", error))
                self._stop_following()
            raise
        finally:
            self.foreign = None

    def reason(self, what: str, source: Source | None = None) -> Reason:
        """Return a reason for this line, or else for the one that is running."""
        return wording.placed(what, source, self.history, self._foreign_name if self.foreign else "")

    def _stop_following(self) -> None:
        assert self.foreign
        self.lessons.opaque.add(self.foreign)
        if self.flow:
            raise Relearned
        self.restarts_in, self.may_want_flow = PLANNING, False
        self.unwind_if_unsafe()

    # Leaving a phase

    def prefer_flow(self) -> None:
        """Unwind the body if it may start again with its control flow captured. If that fails, one path will do."""
        if self.may_want_flow and self.phase is PLANNING and not self._may_retry and not self.restarts_in:
            self.restarts_in = PLANNING
            self.unwind_if_unsafe()

    def consider_flow(self, what: str) -> None:
        """Unwind the body if it may start again with its control flow captured, which it needs for this reason."""
        if self.may_want_flow and self.phase is PLANNING and not self._may_retry and not self.restarts_in:
            self.restarts_in, self.loop_reason = PLANNING, self.reason(what)
            self.wanted_flow = list(frames.sources())
            self.unwind_if_unsafe()

    def give_up_plan(self, what: str | Reason, need: Need | None = None) -> None:
        """End planning for this reason, and run what waits. If Python could meet a `need`, a callback may do that."""
        self._move_to(EAGER if self.phase is EAGER else SEGMENTS, what, need)

    def _move_to(self, phase: Phase, why: str | Reason, need: Need | None = None) -> None:
        what = why if isinstance(why, str) else why.what
        if self.flow:
            raise self.flow.abort(self.reason(what), need=need)
        if self.may_want_flow and (
            (need and self.allows_callbacks) or (need is not Need.EFFECT and frames.is_in_loop())
        ):
            self.consider_flow(what)
        if self.foreign and self.phase is PLANNING and not (self.restarts_in or self.lessons.wants_samples):
            log.debug("%s is not followed: %s", self.foreign, Reason(what, frames.source()))
            self._stop_following()
        is_news = len(self.reasons) < _MOST_REASONS and (
            self.phase is not EAGER or self.estimate.crossings < _MANY_CROSSINGS
        )
        if not self.finished and (self.is_first or phase is EAGER) and (is_news or self.phase is not EAGER):
            self.obstacle = self.reason(why) if isinstance(why, str) else why
            self.reasons |= {self.obstacle: None} if is_news else {}
        self.unwind_if_unsafe(goes_eager=phase is EAGER)
        self.phase = phase
        self.history.planning_lock.release()
        self.flush()

    def stop_planning(self) -> None:
        if self.phase is PLANNING:
            self.phase = SEGMENTS

    def unwind_if_unsafe(self, goes_eager: bool = False) -> None:
        """Raise `Restart` if planning has to end, and running what waits could give a wrong result."""
        if self.segment.planning and not self.flow and (self.error_state or self.restarts_in or self.is_stale()):
            if self.restarts_in in (None, SEGMENTS):
                self.restarts_in = EAGER if goes_eager or self.phase is EAGER else SEGMENTS
            self.phase = PLANNING  # so that nothing that a handler does takes effect
            raise Restart

    def is_stale(self) -> bool:
        return bool(self.journal.stores) and not self._may_retry and self.sharing.is_stale(self.journal.stores)

    def enter(self, code: CodeType) -> None:
        """Take note of code that is about to run. A checked trace goes eager if the code's handlers are in the way."""
        self.sharing.enter(code)
        self.membrane.enter(code)
        # Such a generator must not be left half way. A `with` statement sees to that.
        if self.phase is PLANNING and bytecode.has_generator_with_handler(code) and not frames.is_making_a_manager():
            self.may_want_flow = False
            if self.flow:
                self.give_up_plan(f"{code.co_name} has a generator with a `try` or a `with`")
        self._may_retry |= self.phase is PLANNING and bytecode.may_retry(code)
        if self.error_state and (self._may_retry if self.phase is PLANNING else bytecode.handles_exceptions(code)):
            self.go_eager(f"{code.co_name} handles exceptions, and floating-point errors may raise")

    def go_eager(self, what: str | Reason) -> None:
        if self.phase is not EAGER:
            self._move_to(EAGER, what)
            self.sharing.release()
            self._release_frames()
            self.bill.stopwatch.switch(None)

    def note_run(self, entry: Entry, is_rolled: bool = False) -> None:
        """Take note that the plan of a segment has run."""
        self.used[entry] = None
        if self.is_first and entry.report.estimate:
            watch = self.bill.stopwatch
            (watch.rolled if is_rolled else watch.segments).add(entry.report.estimate.known)

    def fail(self, fault: Exception) -> None:
        self.faults.append(fault)
        self.reasons[Reason(f"the compiler failed with {fault!r}", self.reason("").source)] = None

    def still_planning(self) -> bool:
        if self.phase is PLANNING:
            spending.spend_on_guards(self)
        if self.phase is PLANNING and len(self.guards.instructions) > limits.GUARDS:
            self.go_eager(f"it reads more than {limits.GUARDS} separate values")
        if self.phase is PLANNING and self.symbols.keeps_changing:
            self.give_up_plan(f"{self.symbols.keeps_changing[0]} is compiled in by value, and keeps changing")
        return self.phase is PLANNING

    def before_formatting(self, size: ix.Index | None) -> None:
        """Leave the text of a number to a callback if it is a loop's counter, or if it is only for an effect."""
        if self.flow and ((size is not None and self.symbols.has_counter(size)) or self.flow.is_for_effect()):
            self.give_up_plan("text needs the value of a number", need=Need.TEXT)

    def pin(self, slot: int, value: Any) -> None:
        if self.phase is PLANNING:
            name = self.guards.names[slot]
            self.guards.pin(slot, value)
            if not self.history.variation.may_pin(
                name, value.tobytes() if isinstance(value, np.ndarray) else repr(value)
            ):
                self.give_up_plan(f"{name} is compiled in by value, and keeps changing")

    def flush(self) -> None:
        """Run the tape, so that every tracer has its value, and make the stores that were waiting."""
        if self.flow:
            self.give_up_plan("Python needs the value of an array")
        self.unwind_if_unsafe()
        stores = self.journal.take() if self.journal.stores else ()
        self._run_tape()
        for store in stores:
            self.outbound.call_outside(store.on_real_objects(), [store.value], {}, keeps=True)

    def _run_tape(self) -> None:
        segment, recorder = self.segment, self.last_recorder
        if segment.last.previous is None and not segment.planning and not segment.count:
            return
        spending.note_time(self)
        self.stop_planning()
        self.symbols.is_guarding = False
        self._start_segment()
        if segment.last.previous is None:
            return self._close(segment, recorder)
        tracers, estimate = [], self.estimate
        for reference, gain in segment.pending:
            if (tracer := reference()) is None:
                estimate.gain += gain
            else:
                tracers.append(tracer)
        estimate.flushes += 1
        wanted = tuple([tracer._index for tracer in tracers])
        for tracer, value in zip(tracers, segments.run(self, segment, wanted, recorder, self.journal.failures)):
            tracer._real = value
        self._close(segment, recorder)

    @staticmethod
    def _close(segment: Segment, recorder: Recorder | None) -> None:
        if recorder:
            recorder.close()
        segment.inputs.clear()

    def _too_long(self, how: str) -> Reason:
        """Return the reason why a trace is longer than its code, which ends with these words."""
        is_first = self.history.account.is_first(self.bill.subject)
        return self.reason(*wording.too_long(how, self.unrolled, bool(self.flow), is_first))

    def stop_compiling(self, what: str = "", may_overdraw: bool = True) -> None:
        """Have NumPy run the call. If nothing has happened yet it starts again, as stand-ins slow Python down."""
        reason = (
            self.reason(what) if what else self._too_long("and its calls have not taken long enough to pay for that")
        )
        if may_overdraw and self.bill.overdraws(reason):
            return
        self.bill.has_run_out = True
        if self.flow:
            raise self.flow.abort(reason, is_fatal=True)
        self.may_want_flow = False
        if self.phase is PLANNING and not self._may_retry:
            self.restarts_in = self.restarts_in or EAGER
        self.go_eager(reason)

    # What traced code does

    def apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> Any:
        """Record a NumPy operation and return its traced result, or run it now if it cannot be recorded."""
        if self.membrane.wrapping.concerns(args, kwargs):
            return self.membrane.wrapping.apply(function, args, kwargs)
        given = args, kwargs
        if self.phase is not EAGER and not self.finished:
            args, kwargs = self.membrane.as_arrays(function, args, kwargs)
        if self.phase is EAGER or self.finished:
            return self._run_now(function, *given, None)
        segment = self.segment
        if self.flow:
            self.flow.before_operation()
        first_value, first_input = segment.count, len(segment.inputs)
        try:
            parts = [function, tuple(kwargs) if kwargs else ()]
            for arg in (*args, *kwargs.values()) if kwargs else args:
                parts.append(arg._index if type(arg) is Tracer and arg._segment is segment else segment.encode(arg))
            operation = segment.last.following.get(key := tuple(parts))
        except Unsupported as error:
            operation = Operation()
            operation.refusal = error.with_traceback(None)
        if self.segment is not segment:  # reading an argument flushed
            return self.apply(function, args, kwargs)
        while operation is not None and operation.conditions and not operation.holds_for(segment.inputs):
            operation = operation.variant
        is_new = operation is None
        if operation is None:
            operation = self._new_operation(key, first_value)
        if (refusal := operation.refusal) is not None:
            if self.flow:
                self.recorder().catch_up()
                what = str(refusal) if isinstance(refusal, Unsupported) else f"{name_of(function)} raises {refusal!r}"
                self.give_up_plan(what, need=_need_of(function, refusal))
            del segment.inputs[first_input:]
            return self._run_now(function, *given, refusal)

        segment.last = operation
        made, estimate = operation.made, self.estimate
        estimate.operations += 1
        if len(made) == 1 and type(operation.result) is Ref:
            result = Tracer(self, made[0], segment, segment.count)
            segment.pending.append((weakref.ref(result), operation.gain))
            segment.count += 1
        else:
            result = self._results(operation, [args, list(kwargs.values()) if kwargs else []])
        if segment.planning:
            self._keep_planning(operation)
        elif not estimate.operations & 255:
            self._check_progress()
        if is_new and self.phase is not EAGER:
            spending.spend_on_operation(self, operation, is_planned=segment.planning)
        if not made or (kind := made[0].kind) not in _BOOLS or self.flow:
            return result
        if kind is bool:
            return self.concretise(bool, result)
        if type(result) is Tracer and self.membrane.compares_identity and frames.may_ask_identity():
            return np.bool_(self.concretise(bool, result))  # `np.True_` or `np.False_` itself
        return result

    def _results(self, operation: Operation, arguments: list[Any]) -> Any:
        segment = self.segment
        tracers = {tracer._index: tracer for tracer in _tracers_in(arguments)}
        for abstract in operation.made:
            tracers[segment.count] = tracer = Tracer(self, abstract, segment, segment.count)
            segment.pending.append((weakref.ref(tracer), operation.gain / len(operation.made)))
            segment.count += 1
        # An operation may give back a NumPy scalar that it was given.
        return filled(
            self._traced_size(operation.result),
            lambda number: tracers[number] if number in tracers else segment.inputs[segment.positions[number]],
        )

    def recorder(self) -> Recorder:
        """Return the graph builder for this tape, rebuilt if it is stale."""
        segment = self.segment
        if self.last_recorder and self.last_recorder.tip is not segment.last and not self.flow:
            self.last_recorder.close()
        elif self.last_recorder:
            return self.last_recorder
        if segment.planning:
            options = {"run_repeat": functools.partial(rolled.peek, self), "is_checked": bool(self.error_state)}
            self.last_recorder = Recorder(
                segment, self._has_handler, self.symbols, self.journal, allows_reruns=self._allows_reruns, **options
            )
        else:  # what can raise is left to NumPy, so that it raises at its own line
            self.estimate.new_operations += len(segment.last.tape())
            self.last_recorder = Recorder(segment, lambda: True)
        return self.last_recorder

    def _allows_reruns(self) -> bool:
        """Return whether a plan may give up here. One path has to be free of loops, as a tape cannot replay those."""
        is_wanted = self.history.allows_reruns and self.lessons.allows_reruns
        return is_wanted and bool(self.flow or not (self.segment.repeats or frames.is_in_loop()))

    def _has_handler(self) -> bool:
        return self.flow.has_native_handler() if self.flow else frames.has_handler()

    def _new_operation(self, key: tuple[Any, ...], first_value: int) -> Operation:
        segment = self.segment
        operation = Operation(segment.last, key, first_value)
        operation.variant = segment.last.following.get(key)
        if frame := next(frames.traced(), None):
            operation.source = Source(frame.f_code.co_filename, frame.f_lineno or 0)
            if self.history.is_foreign(operation.source.file):
                self.history.called_from[operation.source] = self.reason("").source
            operation.names = frame.f_globals.real  # type: ignore[attr-defined]
        try:
            recorder = self.recorder()
            if operation.rank() >= _MOST_VARIANTS:
                raise Unsupported(wording.keeps_changing(operation.function))
            nodes = len(recorder.program.graph)
            with _runtime.Hooks(on=False):
                recorder.record(operation)
            operation.nodes = max(len(recorder.program.graph) - nodes, 0)
            self.estimate.nodes += operation.nodes
        except Exception as error:
            operation.refusal = error if not isinstance(error, Unsupported) else type(error)(str(error))
            if not isinstance(error, Unsupported):
                return operation  # it may depend on the values, so it is not remembered
            if operation.rank() < _MOST_VARIANTS and self.last_recorder:
                operation.conditions = self.last_recorder.conditions
        if not segment.planning:
            self.estimate.new_operations += 1
            self.history.tape_operations += 1
            segment.last.following[key] = operation
        return operation

    def _keep_planning(self, operation: Operation) -> None:
        self.guard(operation.conditions)
        if self.flow and self.flow.values.program.has_aliased_write and not self.shared_owners:
            inputs = self.flow.values.program.inputs.values()
            self.shared_owners = {id(overlap.owner_of(storage.array)) for storage in inputs if storage.overlapping}
            raise Respecialised
        recorder = self.last_recorder
        if recorder and len(recorder.program.graph) + self.estimate.operations // 4 > limits.GRAPH_NODES:
            reason = self._too_long(f"to more than {limits.GRAPH_NODES} operations")
            if self.flow:
                raise self.flow.abort(reason, is_fatal=True)
            self.go_eager(reason)
        self.still_planning()

    def guard(self, conditions: list[tuple[int, Any, Any]]) -> None:
        """Add the guards for what a recorder has assumed of the inputs."""
        segment = self.segment
        for position, low, high in conditions:
            if self.phase is not PLANNING:  # a value that keeps changing has ended the segment
                return
            if high is None or low is high:
                self.pin(segment.slots[position], segment.inputs[position])
            else:
                self.guards.test("between", [segment.slots[position]], (max(low, -(2**63)), min(high, 2**63 - 1)))

    def note_crossing(self) -> None:
        """Count a value or a call that comes through the membrane. A long loop may do nothing else."""
        self.estimate.crossings += 1
        if self.estimate.crossings < _MANY_CROSSINGS or self.flow or self.finished:
            return
        if self.phase is PLANNING:
            spending.spend_on_reads(self)
        elif self.phase is SEGMENTS and self.steps_aside and self.estimate.is_hopeless():
            self.go_eager("too little array work to gain from compiled segments")

    def _check_progress(self) -> None:
        if self.history.tape_operations > limits.SEGMENT_OPERATIONS or self.segment.count > limits.GRAPH_NODES:
            self.go_eager("too many different operations to remember")
        elif self.steps_aside and self.estimate.is_hopeless():
            self.go_eager("too few items in each operation to gain from compiled segments")

    def _run_now(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None, refusal: Exception | None
    ) -> Any:
        is_limit = isinstance(refusal, Unsupported)
        self.sharing.reads.clear()
        if is_limit and (function in _TO_INT or _slices_by_data(function, args) or type(refusal) is NeedsFlow):
            self.consider_flow(str(refusal))
        if refusal is not None:
            self.give_up_plan(
                str(refusal) if is_limit else f"{name_of(function)} raised an exception",
                need=_need_of(function, refusal),
            )
            self.estimate.crossings += 8
            self._check_progress()
            self.obstacle = self.obstacle if _need_of(function, refusal) else None  # only a call has a time of its own
        is_fresh = function == Method("tolist")
        result = self.outbound.call_outside(function, args, kwargs or {}, keeps=False, fresh=is_fresh)
        if refusal is not None and not is_limit:  # NumPy saw nothing wrong with the call
            self.fail(refusal)
        return result

    def _abstract_value(self, tracer: Tracer) -> Any:
        """Return the object that has a tracer's sizes as its attributes, with any symbols in them."""
        real = tracer._real
        if self.flow and self.symbols.of_data and is_pending(tracer):  # the end of a region renames its symbols
            return AbstractValue.of(self.recorder().values[tracer._index])
        if self.phase is PLANNING and type(real) is np.ndarray and (layout := self.symbols.layouts.get(tracer._slot)):
            size, itemsize = math.prod(layout[0]), real.itemsize
            return AbstractValue(np.ndarray, real.dtype, *layout, real.ndim, size, itemsize, size * itemsize, True)
        return real

    def _traced_size(self, size: Any) -> Any:
        return number_for(self, size) if self.symbols.values else size

    def read_size(self, tracer: Tracer, name: str) -> Any:
        """Return an attribute such as `shape`. The size of what a mask selects is known only once it has run."""
        if (known := getattr(self._abstract_value(tracer), name)) is not None:
            return self._traced_size(known)
        if self.flow:
            self.recorder().compact_masks()
        self.consider_flow(wording.needs_value(len))
        self.concretise(len, tracer, foldable=False)
        return getattr(tracer._real, name)

    def tracer_for_size(self, size: ix.Expr) -> Tracer:
        """Return a size that the data decide as an int that the plan computes."""
        assert self.flow
        with self.flow.values.program.active():
            return self.flow.values.traced(python_int(convert.asarray(size), self.symbols.bounds(size)))

    def concretise(self, function: Callable[..., Any], tracer: Tracer, *args: Any, foldable: bool = True) -> Any:
        """Call a function such as `bool` on a tracer's value. That ends the plan, unless a guard can know the value."""
        if self.phase is PLANNING and foldable and not args:
            if not is_pending(tracer) and isinstance(tracer._real, np.integer | np.bool_):
                self.pin(tracer._slot, tracer._real)
                return function(tracer._real)
            if is_pending(tracer) and self.last_recorder:
                try:
                    value = self.last_recorder.static(tracer._index)
                except Unsupported:
                    if function is bool and (self.history.options.enabled("late_guards") or frames.is_in_loop()):
                        self.consider_flow(wording.needs_value(bool))
                    elif function in _TO_INT or (function is hash and frames.has_control_flow()):
                        self.consider_flow(wording.needs_value(function))
                    if function is bool and (outcome := self._late_guard(self.last_recorder, tracer)) is not None:
                        return outcome
                else:
                    self.guard(self.last_recorder.conditions)
                    return function(value)
            elif function is bool and not is_pending(tracer) and self._abstract_value(tracer).size == 1:
                return self.concretise(bool, self.apply(np.not_equal, (tracer, 0)))  # it is an argument itself
        if self.is_first:
            if function in (float, complex) and frames.is_calling():
                self.consider_flow(wording.needs_value(float))
            self.give_up_plan(
                wording.needs_value(sorted if _is_sorting(function) else function),
                Need.TEXT if function in TO_TEXT or frames.is_formatting() else None,
            )
        else:
            self.flush()
        return function(tracer._real, *[self.outbound.copy_out(pinned(arg)) for arg in args])

    def is_data(self, tracer: Tracer) -> bool:
        """Return whether a tracer is computed from arrays, so that no guard could know its value."""
        return is_pending(tracer) and self.recorder().depends_on_data(tracer._index)

    def may_branch(self) -> bool:
        """Return whether a test of the data here would be a late guard."""
        is_room = not self.flow and self.late_guards < limits.LATE_GUARDS and self.history.may_branch()
        return is_room and not self.recorder().program.changes and not frames.is_in_loop()

    def _late_guard(self, recorder: Recorder, condition: Tracer) -> bool | None:
        """Return the outcome of a test of the data, or None unless the plan can make it before it changes anything."""
        if not self.may_branch():
            return None
        try:
            outcome = recorder.late_guard(condition._index, frames.source())
        except (Unsupported, ArithmeticError, LookupError, ValueError):  # a repeat may raise, as it will in the flush
            return None
        self.late_guards += 1
        return outcome

    def expose(self, function: Callable[[Any], Any], tracer: Tracer) -> Any:
        """Call a function that takes a tracer's memory to code that is not traced."""
        if tracer.__class__ is not np.ndarray:
            return self.concretise(function, tracer)
        if frames.is_calling():  # perhaps a class such as `np.float64`, which only the interpreter sees being called
            self.consider_flow("an array was passed to code that is not compiled")
        self.go_eager("an array was passed to code that is not compiled")
        return function(tracer._real)

    def effect(
        self, what: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None, keeps: bool = True
    ) -> Any:
        """Call a function that is not known to be pure. If it `keeps`, it may keep or change its arguments."""
        self.give_up_plan(what, need=Need.EFFECT)
        self.estimate.crossings += 4
        self.sharing.before_effect()
        if self.steps_aside and self.estimate.is_hopeless():
            self.go_eager("too little array work to gain from compiled segments")
        try:
            return self.outbound.call_outside(function, args, kwargs or {}, keeps)
        finally:
            if self.phase is not EAGER and not self.finished and _runtime.error_state() != self.error_state:
                self.go_eager("np.errstate or the warnings filters change during the call")
            elif self.error_state and self.outbound.escaped:  # a change to it would overtake an error
                self.go_eager(
                    "a list or dict is passed to code that is not compiled, and floating-point errors may raise"
                )
