"""One call under capture. It moves one way through three states.

1. Planning: nothing has run yet, every read is guarded, and the call may become one plan.
2. Segments: operations still wait on a tape, which runs whenever Python needs a value or has an effect.
3. Eager: traced code holds real arrays, so NumPy runs each operation at once.

When planning ends, nothing has happened yet, and in two cases the body is then unwound and starts again. One is that
another thread has changed what it is about to overwrite. The other is a checked trace, under which a floating-point
error may raise: an operation that waited would raise past its own `except`, so only code with no handler runs in
segments. No other exception of ours passes through the body.
"""

from __future__ import annotations

import functools
import math
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from jitfuse import _runtime
from jitfuse.base import limits
from jitfuse.base.callers import caller_at
from jitfuse.base.errors import Reason, Source, Unsupported
from jitfuse.frontend.effects.journal import Journal
from jitfuse.frontend.effects.results import Stop
from jitfuse.frontend.effects.sharing import Sharing
from jitfuse.frontend.entries import rolled, segments
from jitfuse.frontend.entries.entry import Entry
from jitfuse.frontend.guards.script import Script
from jitfuse.frontend.guards.symbols import Symbols
from jitfuse.frontend.history import History
from jitfuse.frontend.inspection import bytecode, frames
from jitfuse.frontend.membrane.inbound import Membrane
from jitfuse.frontend.membrane.outbound import Exits
from jitfuse.frontend.membrane.tripwire import Tripwire
from jitfuse.frontend.profit import Ledger
from jitfuse.frontend.rolling import iterables
from jitfuse.frontend.stand_ins.number import number_for, pinned
from jitfuse.frontend.stand_ins.tracer import Facts, Tracer, is_pending
from jitfuse.frontend.tape import overlap
from jitfuse.frontend.tape.recorder import Recorder, Respecialised
from jitfuse.frontend.tape.steps import Ref, Segment, Step, filled
from jitfuse.ops.core.registry import Method, name_of

if TYPE_CHECKING:
    from jitfuse.frontend.flow.interpreter import Interpreter
    from jitfuse.frontend.flow.resume import OnExit
    from jitfuse.frontend.loops.sites import Site

_MOST_REASONS = 20
_MOST_VARIANTS = 16  # of one operation, for the values of the numbers that it looks at
_LOOKS = {
    bool: "a branch", int: "int()", float: "float()", str: "text", repr: "text", format: "text",
    len: "the length of what a mask selects",
}  # fmt: skip


class Restart(BaseException):
    """Unwinds a body that has had no effect yet. Every effect that its handlers try on the way raises this again."""


class Trace:
    def __init__(self, history: History, guards: Script | None, always_compiles: bool = False) -> None:
        """With `guards`, it starts by planning."""
        self.history, self.guards = history, guards or Script(())
        self.is_first = guards is not None  # of its kind of call, and so the one that records reasons
        self.planning, self.eager, self.finished = guards is not None, False, False
        self.steps_aside = history.options.enabled("step_aside")
        self.always_compiles = always_compiles or not self.steps_aside
        self.reasons: dict[Reason, None] = {}
        self.faults: list[Exception] = []
        self.used: dict[Entry, None] = {}  # the plans of its segments
        self.loops: dict[Site, None] = {}  # that it came to
        self.flow: Interpreter | None = None  # while it follows every path, and so can run nothing
        self.on_exit: OnExit
        self.shared_owners: set[int] = set()  # the ids of arrays whose views are traced as views of them
        self.stops: list[Stop] = []  # for the plan's exits, by their numbers
        self.may_want_flow = self.wants_flow = False  # whether it may end to start again in that way, and has done
        self.wanted_flow: list[Source] = []  # the lines that were running when an earlier trace did that
        self.loop_reason = ("a branch in a loop needs the value of an array", "")
        history.running.add(threading.get_ident())
        self.ledger, self.symbols = Ledger(), Symbols(self.guards, history.may_pin)
        self.sharing = Sharing()
        self.membrane, self.exits, self.journal = Membrane(self), Exits(self), Journal(self)
        self.late_guards = 0
        self.error_state = _runtime.error_state()  # the trace is checked unless this is zero
        self._tapes = history.tapes[self.error_state]
        self.must_restart = self._restarts_eager = self._may_retry = False
        if guards:
            guards.test("errors", [], self.error_state)
        self.tripwire = Tripwire(self)
        self.segment = Segment(Step() if self.planning else self._tapes, self.planning, self.membrane.plain)

    # Leaving a state

    def consider_flow(self, what: str, advice: str = "") -> None:
        """Unwind the body if it may start again with its control flow captured."""
        if self.may_want_flow and self.planning and not self._may_retry and not self.must_restart:
            self.wants_flow, self.must_restart, self.loop_reason = True, True, (what, advice)
            self.wanted_flow = [Source(frame.f_code.co_filename, frame.f_lineno or 0) for frame in frames.traced()]
            self.unwind_if_unsafe()

    def offers(self, site: Site) -> bool:
        """Return whether a loop that is about to start should be compiled by itself."""
        if self.finished or self.flow:
            return False
        self.loops[site] = None
        self.history.loops.callers.update(
            Source(frame.f_code.co_filename, frame.f_lineno or 0) for frame in list(frames.traced())[1:]
        )
        return not self.planning or any(f == site.source.file and line in site.lines for f, line in self.wanted_flow)

    def give_up_plan(self, what: str, advice: str = "", is_effect: bool = False) -> None:
        if self.flow:
            raise self.flow.abort(Reason(what, frames.source(), advice))
        if self.may_want_flow and self.planning and not is_effect and frames.is_in_loop():
            self.consider_flow(what, advice)
        if not self.finished and len(self.reasons) < _MOST_REASONS and (self.is_first or self.eager):
            self.reasons[Reason(what, frames.source(), advice)] = None
        self.unwind_if_unsafe()
        self.planning = False
        self.flush()

    def unwind_if_unsafe(self) -> None:
        """Raise `Restart` if planning has to end, and running what waits could give a wrong result."""
        if self.segment.planning and not self.flow and (self.error_state or self.must_restart or self.is_stale()):
            self.must_restart, self._restarts_eager = True, self._restarts_eager or self.eager
            self.planning, self.eager = True, False  # so that nothing that a handler does takes effect
            raise Restart

    def is_stale(self) -> bool:
        return bool(self.journal.stores) and not self._may_retry and self.sharing.is_stale(self.journal.stores)

    def restart(self) -> None:
        """Forget the body's first run, once `Restart` has unwound it."""
        self._forget()
        self.may_want_flow = False
        self.must_restart, self.eager, self.ledger = False, self._restarts_eager, Ledger()

    def plan_again(self) -> None:
        """Forget the graph, but not what is known of the sizes, once the body has been unwound."""
        self._forget()
        self.planning = self.symbols.is_guarding = True
        self.membrane, self.ledger = Membrane(self), Ledger()
        self.segment = Segment(Step(), True, self.membrane.plain)

    def plan_afresh(self, arguments: Sequence[str]) -> None:
        """Forget the guards and the sizes too."""
        self._forget()
        self.guards = Script(arguments)
        self.guards.test("errors", [], self.error_state)
        self.symbols, self.journal = Symbols(self.guards, self.history.may_pin), Journal(self)
        self.plan_again()

    def enter(self, code: CodeType) -> None:
        """Call this before traced code runs. A checked trace goes eager if the code's handlers are in the way."""
        self.sharing.enter(code)
        if self.planning and bytecode.has_generator_with_handler(code):  # which must not be left half way
            self.may_want_flow = False
            if self.flow:
                self.give_up_plan(f"{code.co_name} has a generator with a `try` or a `with`")
        self._may_retry |= self.planning and bytecode.may_retry(code)
        if self.error_state and (self._may_retry if self.planning else bytecode.handles_exceptions(code)):
            self.go_eager(f"{code.co_name} handles exceptions, and floating-point errors may raise")

    def go_eager(self, what: str, advice: str = "") -> None:
        if self.flow:
            self.give_up_plan(what, advice)
        if not self.eager:
            self.eager = True
            self.give_up_plan(what, advice)
            self.tripwire.disarm()
            self.sharing.release()
            self.membrane.release.begin()

    def end(self) -> None:
        """Whatever outlives the call forwards to the real thing. Cycles are cut, so that arrays are freed at once."""
        self.history.running.discard(threading.get_ident())
        self.finished = True
        self._forget()

    def _forget(self) -> None:
        self.tripwire.disarm()
        if self.flow:
            self.flow.close()
        self.flow = self.symbols.refuse = self.symbols.exit_if_negative = None
        self.planning = self.symbols.is_guarding = False
        self.segment.close()
        self.segment = Segment(self._tapes, False, self.membrane.plain)
        self.membrane.forget()
        self.journal.take()
        self.journal.failures.clear()
        self.stops = []
        self.sharing.release()
        self.exits.escaped.clear()

    def fail(self, fault: Exception) -> None:
        self.faults.append(fault)
        self.reasons[Reason(f"the compiler failed with {fault!r}", frames.source())] = None

    def still_planning(self) -> bool:
        if self.planning and len(self.guards.instructions) > limits.GUARDS:
            self.go_eager(f"more than {limits.GUARDS} guards", "pass data as arrays, not as lists of numbers")
        if self.planning and self.symbols.keeps_changing:
            self.give_up_plan(f"{self.symbols.keeps_changing[0]} is compiled in by value, and keeps changing")
        return self.planning

    def pin(self, slot: int, value: Any) -> None:
        if self.planning:
            name = self.guards.names[slot]
            self.guards.pin(slot, value)
            if not self.history.may_pin(name, value.tobytes() if isinstance(value, np.ndarray) else repr(value)):
                self.give_up_plan(f"{name} is compiled in by value, and keeps changing")

    def flush(self) -> None:
        """Runs the tape, so that every tracer has its value, and makes the stores that were waiting."""
        if self.flow:
            self.give_up_plan("Python needs the value of an array")
        self.unwind_if_unsafe()
        stores = self.journal.take() if self.journal.stores else None
        self._run_tape()
        if stores:
            self.journal.make(stores)

    def _run_tape(self) -> None:
        segment = self.segment
        if segment.step.previous is None and not segment.planning and not segment.count:
            return
        self.planning = self.symbols.is_guarding = False
        self.segment = Segment(self._tapes, False, self.membrane.plain)
        if segment.step.previous is None:
            return segment.close()
        tracers, ledger = [], self.ledger
        for reference, gain in segment.pending:
            if (tracer := reference()) is None:
                ledger.gain += gain
            else:
                tracers.append(tracer)
        ledger.flushes += 1
        for tracer, value in zip(tracers, segments.run(self, segment, tuple([t._index for t in tracers]))):
            tracer._real = value
        segment.close()

    # What traced code does

    def apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> Any:
        """A NumPy operation."""
        if self.eager or self.finished:
            return self._run_now(function, args, kwargs, None)
        segment = self.segment
        if self.flow:
            self.flow.before_operation()
        first_value, first_input = segment.count, len(segment.inputs)
        try:
            parts = [function, tuple(kwargs) if kwargs else ()]
            for arg in (*args, *kwargs.values()) if kwargs else args:
                parts.append(arg._index if type(arg) is Tracer and arg._segment is segment else segment.encode(arg))
            step = segment.step.following.get(key := tuple(parts))
        except Unsupported as error:
            step = Step()
            step.refusal = error.with_traceback(None)
        if self.segment is not segment:  # reading an argument flushed
            return self.apply(function, args, kwargs)
        while step is not None and step.conditions and not step.holds_for(segment.inputs):
            step = step.variant
        if step is None:
            step = self._new_step(key, first_value)
        if step.refusal is not None:
            if self.flow:
                segment.recorder.catch_up()  # type: ignore[union-attr]
                is_limit = isinstance(step.refusal, Unsupported)
                self.give_up_plan(str(step.refusal) if is_limit else f"{name_of(function)} raises {step.refusal!r}")
            del segment.inputs[first_input:]
            return self._run_now(function, args, kwargs, step.refusal)

        segment.step = step
        self.ledger.operations += 1
        if len(step.made) == 1 and type(step.result) is Ref:
            result = Tracer(self, step.made[0], segment, segment.count)
            segment.pending.append((weakref.ref(result), step.gain))
            segment.count += 1
        else:
            result = self._results(step, [args, list(kwargs.values()) if kwargs else []])
        if segment.planning:
            self._keep_planning(step)
        elif not self.ledger.operations & 255:
            self._check_progress()
        kind = step.made[0].kind if step.made else None
        is_flag = kind is np.bool_ and type(result) is Tracer
        if self.flow:
            return result
        if is_flag and self.membrane.compares_identity and frames.may_ask_identity():
            return np.bool_(self.look(bool, result))  # `np.True_` or `np.False_` itself
        return self.look(bool, result) if kind is bool else result

    def _results(self, step: Step, arguments: list[Any]) -> Any:
        segment = self.segment
        tracers = {tracer._index: tracer for tracer in self.exits.tracers_in(arguments)}
        for facts in step.made:
            tracers[segment.count] = tracer = Tracer(self, facts, segment, segment.count)
            segment.pending.append((weakref.ref(tracer), step.gain / len(step.made)))
            segment.count += 1
        # An operation may give back a NumPy scalar that it was given.
        return filled(
            self.traced_size(step.result),
            lambda number: tracers[number] if number in tracers else segment.inputs[segment.positions[number]],
        )

    def recorder(self) -> Recorder:
        """Of the tape so far."""
        segment = self.segment
        if segment.recorder and segment.recorder.tip is not segment.step and not self.flow:
            segment.recorder.close()
        elif segment.recorder:
            return segment.recorder
        if segment.planning:
            options = {"run_repeat": functools.partial(rolled.peek, self), "is_checked": bool(self.error_state)}
            segment.recorder = Recorder(segment, self._has_handler, self.symbols, self.journal, **options)
        else:  # what can raise is left to NumPy, so that it raises at its own line
            segment.recorder = Recorder(segment, lambda: True)
        return segment.recorder

    def _has_handler(self) -> bool:
        return self.flow.has_native_handler() if self.flow else frames.has_handler()

    def _new_step(self, key: tuple[Any, ...], first_value: int) -> Step:
        segment = self.segment
        step = Step(segment.step, key, first_value)
        step.source, step.variant = frames.source(), segment.step.following.get(key)
        if step.source:
            step.caller = caller_at(step.source)
        try:
            recorder = self.recorder()
            if step.rank() >= _MOST_VARIANTS:
                raise Unsupported(f"an option of {name_of(step.function)} keeps changing")
            with _runtime.Hooks(on=False):
                recorder.record(step)
        except Exception as error:
            step.refusal = error if not isinstance(error, Unsupported) else Unsupported(str(error))
            if not isinstance(error, Unsupported):
                return step  # it may depend on the values, so it is not remembered
            if step.rank() < _MOST_VARIANTS and segment.recorder:
                step.conditions = segment.recorder.conditions
        if not segment.planning:
            self.ledger.new_steps += 1
            self.history.tape_steps += 1
            segment.step.following[key] = step
        return step

    def _keep_planning(self, step: Step) -> None:
        segment = self.segment
        self._guard(step.conditions)
        if self.flow and self.flow.values.program.has_aliased_write and not self.shared_owners:
            inputs = self.flow.values.program.inputs.values()
            self.shared_owners = {id(overlap.owner_of(storage.array)) for storage in inputs if storage.overlapping}
            raise Respecialised
        if segment.recorder and len(segment.recorder.program.graph) + self.ledger.operations // 4 > limits.GRAPH_NODES:
            reason = f"a graph of more than {limits.GRAPH_NODES} nodes", "compile the body of the loop instead"
            if self.flow:
                raise self.flow.abort(Reason(reason[0], frames.source(), reason[1]), is_fatal=True)
            self.go_eager(*reason)
        else:
            self.count_unrolled(step.source, is_scalar=not any(made.ndim for made in step.made))
        self.still_planning()

    def count_unrolled(self, source: Source | None, is_scalar: bool) -> None:
        if self.steps_aside and not self.flow and self.ledger.unrolled.is_too_long_with(source, is_scalar):
            self.go_eager("a long loop over scalars that cannot be rolled")

    def _guard(self, conditions: list[tuple[int, Any, Any]]) -> None:
        segment = self.segment
        for position, low, high in conditions:
            if not self.planning:  # a value that keeps changing has ended the segment
                return
            if high is None or low is high:
                self.pin(segment.slots[position], segment.inputs[position])
            else:
                self.guards.test("between", [segment.slots[position]], (max(low, -(2**63)), min(high, 2**63 - 1)))

    def _check_progress(self) -> None:
        if self.history.tape_steps > limits.SEGMENT_OPERATIONS or self.segment.count > limits.GRAPH_NODES:
            self.go_eager("too many different operations to remember")
        elif self.steps_aside and self.ledger.is_hopeless():
            self.go_eager("too few items an operation to pay for segments")

    def _run_now(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None, refusal: Exception | None
    ) -> Any:
        is_limit = isinstance(refusal, Unsupported)
        self.sharing.reads.clear()
        if refusal is not None:
            self.give_up_plan(str(refusal) if is_limit else f"{name_of(function)} raised an exception")
        result = self.exits.call_outside(function, args, kwargs or {}, keeps=False, fresh=function == Method("tolist"))
        if refusal is not None and not is_limit:  # NumPy saw nothing wrong with the call
            self.fail(refusal)
        return result

    def facts(self, tracer: Tracer) -> Any:
        """What tells its sizes."""
        real = tracer._real
        if self.flow and self.symbols.of_data and is_pending(tracer):  # the end of a region renames its symbols
            return Facts.of(self.recorder().values[tracer._index])
        if self.planning and type(real) is np.ndarray and (layout := self.symbols.layouts.get(tracer._slot)):
            size = math.prod(layout[0])
            return Facts(np.ndarray, real.dtype, *layout, real.ndim, size, real.itemsize, size * real.itemsize, True)
        return real

    def traced_size(self, size: Any) -> Any:
        return number_for(self, size) if self.symbols.values else size

    def rows(self, tracer: Tracer, frame: FrameType) -> Iterator[Any]:
        return iterables.rows(tracer).iterated_by(frame)

    def look(self, function: Callable[..., Any], tracer: Tracer, *args: Any, foldable: bool = True) -> Any:
        """Python needs a value."""
        segment = self.segment
        if self.planning and foldable and not args:
            if not is_pending(tracer) and isinstance(tracer._real, np.integer | np.bool_):
                self.pin(tracer._slot, tracer._real)
                return function(tracer._real)
            if is_pending(tracer) and segment.recorder:
                try:
                    value = segment.recorder.static(tracer._index)
                except Unsupported:
                    if function is bool and (self.history.options.enabled("late_guards") or frames.is_in_loop()):
                        self.consider_flow("a branch needs the value of an array", "np.where needs none")
                    if function is bool and (outcome := self._late_guard(segment.recorder, tracer)) is not None:
                        return outcome
                else:
                    self._guard(segment.recorder.conditions)
                    return function(value)
            elif function is bool and not is_pending(tracer) and self.facts(tracer).size == 1:  # an argument itself
                return self.look(bool, self.apply(np.not_equal, (tracer, 0)))
        if self.is_first:
            self.give_up_plan(
                f"{_LOOKS.get(function, 'Python')} needs the value of an array",
                "np.where needs none" * (function is bool),
            )
        else:
            self.flush()
        return function(tracer._real, *[self.exits.copy_out(pinned(arg)) for arg in args])

    def is_data(self, tracer: Tracer) -> bool:
        """Whether it is computed from arrays, so that no guard could know its value."""
        return is_pending(tracer) and self.recorder().depends_on_data(tracer._index)

    def may_branch(self) -> bool:
        """Whether a test of the data here would be a late guard."""
        is_room = not self.flow and self.late_guards < limits.LATE_GUARDS and self.history.may_branch()
        return is_room and not self.recorder().program.changes and not frames.is_in_loop()

    def _late_guard(self, recorder: Recorder, condition: Tracer) -> bool | None:
        """The outcome of a test of the data, if the plan can make the same test before it has changed anything."""
        if not self.may_branch():
            return None
        try:
            outcome = recorder.late_guard(condition._index, frames.source())
        except (Unsupported, ArithmeticError, LookupError, ValueError):  # a repeat may raise, as it will in the flush
            return None
        self.late_guards += 1
        return outcome

    def expose(self, function: Callable[[Any], Any], tracer: Tracer) -> Any:
        """Code that we cannot see wants the memory."""
        if tracer.__class__ is not np.ndarray:
            return self.look(function, tracer)
        self.go_eager("an array was handed to code that is not traced")
        return function(tracer._real)

    def effect(
        self, what: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None, keeps: bool = True
    ) -> Any:
        """Anything not known to be pure. Unless it is known not to, it may keep or change its arguments."""
        self.give_up_plan(what, is_effect=True)
        self.ledger.crossings += 4
        self.sharing.before_effect()
        if self.steps_aside and self.ledger.is_hopeless():
            self.go_eager("too little array work to pay for segments")
        try:
            return self.exits.call_outside(function, args, kwargs or {}, keeps)
        finally:
            if not self.eager and not self.finished and _runtime.error_state() != self.error_state:
                self.go_eager("np.errstate or the warnings filters change during the call")
            elif self.error_state and self.exits.escaped:  # a change to it would overtake an error
                self.go_eager("a list or dict is shared with code outside, and floating-point errors may raise")
