"""Compiles a recorded graph to a cache entry: a plan, its last guards, and the script that builds its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any, cast

import numpy as np

from jitfuse import _runtime
from jitfuse.base.errors import Reason
from jitfuse.base.options import Options
from jitfuse.codegen import index as ix
from jitfuse.codegen.records import structure
from jitfuse.frontend.effects.choices import Builder
from jitfuse.frontend.effects.results import Description, ExitStub
from jitfuse.frontend.entries.rehearsal import Rehearsal
from jitfuse.frontend.guards.rule_state import guard_rules
from jitfuse.frontend.guards.script import Instruction, Script
from jitfuse.frontend.guards.size_ranges import require_modest_room, with_size_ranges
from jitfuse.frontend.guards.symbols import Symbols
from jitfuse.frontend.history import OfferedLoop
from jitfuse.frontend.timing.breakdown import Breakdown
from jitfuse.frontend.timing.estimates import Estimate, PythonParts, estimate_of
from jitfuse.frontend.timing.stopwatch import Stopwatch
from jitfuse.ir import evaluate
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.layout import dense_strides
from jitfuse.ir.node import Input, Node
from jitfuse.ir.updates import updated_inputs
from jitfuse.ops.core.program import Program
from jitfuse.plan.memory import Size
from jitfuse.plan.plan import Plan
from jitfuse.plan_cache import plan_for
from jitfuse.target import machine

_NONE_IN_PYTHON = PythonParts()


@structure
class Report:
    """How one kind of call runs."""

    mode: str
    reasons: list[Reason] = field(default_factory=list)
    plans: list[Plan] = field(default_factory=list)
    loops: Sequence[OfferedLoop] = ()  # that were offered to be compiled by themselves
    exits: list[Reason] = field(default_factory=list)  # for which the plan would hand over to Python
    estimate: Estimate | None = None  # of the time of a call that is one plan
    after_exits: Breakdown = field(default_factory=Breakdown)  # the time of all its calls, once they had left it
    stopwatch: Stopwatch | None = None  # that timed the first call of any other kind


class Entry(_runtime.Entry):
    """Keeps alive, where the garbage collector sees it, all that the runtime's entry borrows."""

    def __init__(
        self, positional: int, keywords: tuple[str, ...], guards: tuple[Instruction, ...], report: Report
    ) -> None:
        super().__init__(positional, keywords, guards)
        self.keywords, self.guards, self.report = keywords, guards, report
        self.may_rerun = False  # whether its plan can give up, and have Python run the whole call
        self.names: list[str] = []  # of the guards' slots
        self._scripts: list[tuple[Instruction, ...]] = []
        self.targets: list[Callable[..., Any] | None] = []

    def kept(self, script: Script) -> tuple[Instruction, ...]:
        self._scripts.append(tuple(script.instructions))
        return self._scripts[-1]

    def rehearse(self, rehearsal: Rehearsal) -> None:
        self._rehearsal = rehearsal
        self.set_rehearsal(rehearsal)

    def run_python(self, target: Callable[..., Any] | None = None) -> None:
        """Have calls that no plan serves go to `target(function, *arguments)`, or else to the plain function."""
        self.targets.append(target)  # another thread may still be inside the earlier one
        self.set_target(target or True)


def _guard_overlap(program: Program, guards: Script) -> None:
    """Guard that an input that the plan writes to overlaps no more inputs than it does now."""
    arrays = [s for s in program.inputs.values() if s.array.size and not s.is_scalar and not s.is_made]
    for storage in arrays:
        if storage.last_write and (
            others := [s.slot for s in arrays if s is not storage and s not in storage.overlapping]
        ):
            guards.test("apart", [storage.slot, *others])


def _changed_slots(program: Program) -> set[int]:
    """Return the slots of the generators, and of the arrays whose memory the graph has written to so far."""
    written = [storage for storage in program.inputs.values() if storage.last_write]
    arrays = {other.slot for storage in written for other in (storage, *storage.overlapping)}
    return arrays | {node.slot for node in program.graph if isinstance(node, Input) and node.dtype == object}


def _slot_of(node: Node | Size, guards: Script) -> int:
    """Return the slot of a plan's input.

    One that is derived from frozen arrays is looked up after the guards, and made if it is not there.
    """
    if isinstance(node, Size):
        return guards.size(node.index)
    assert isinstance(node, Input)
    if derivation := node.derived:
        return guards.build("derived", [source.slot for source in derivation.sources], (derivation, derivation.recipe))
    return node.slot


def _finished(program: Program, description: Description) -> Graph:
    with program.active():
        program.check_alarm()
        program.commit()
    program.graph.outputs = [Output(storage.value, storage.order) for storage in description.storages]
    return program.graph


def _compiled(graph: Graph, symbols: Symbols | None, options: Options) -> Plan:
    """Compile a graph. If a pass needs the value of a size, the plan is for the present sizes alone."""

    def planned() -> Plan:
        plan = plan_for(ranged := with_size_ranges(symbols, graph), options, machine.target_for(options))
        if symbols and symbols.of_data:
            require_modest_room(ranged, plan.data.arena_bytes)
        return plan

    try:
        return planned()
    except ix.Unknown:
        if not symbols or not (free := symbols.ranges.keys() - symbols.fixed.keys()):
            raise
    for symbol in free:
        symbols.pin(symbol.index)
    return planned()


def evaluated(program: Program, given: Sequence[Any], result: Any) -> Any:
    """Compute the result with the graph's evaluator, from what each slot holds, after a fault of the compiler."""
    build = (description := Description(program)).of(result)
    graph = with_size_ranges(cast(Symbols | None, program.sizes), _finished(program, description))
    objects = list(given)
    for value, (_, order) in zip(evaluate.run(graph, given), graph.outputs):
        objects.append(np.ndarray(value.shape, value.dtype, strides=dense_strides(value.shape, order, value.itemsize)))
        objects[-1][...] = value
    entry, script = Entry(len(objects) - 1, (), (), Report("numpy")), Script([""] * (len(objects) + 1))
    returned = build(script, len(given))
    entry.set_plan(_runtime.Plan(0, [], [], 0, False), [], entry.kept(script), returned)
    return entry.call(None, tuple(objects[1:]), ())


def add_exits(entry: Entry, guards: Script, stubs: Sequence[ExitStub], recheck: Callable[[Script], int]) -> None:
    """Give an entry the scripts of the exits that its plan still has."""
    (plan,) = entry.report.plans
    numbers = plan.data.exit_numbers
    shown = (stub for at, stub in enumerate(stubs) if at in numbers and not stub.follows_a_callback)
    entry.report.exits = list({stub.reason.in_detail(): None for stub in shown if stub.reason})
    for number, stub in enumerate(stubs):
        names, first = [*guards.names, *["value"] * stub.values], len(guards.names)
        if number not in numbers:
            entry.add_exit((), 0)
            continue
        continuation = stub.leave(leave := Script(names), first)
        if not stub.commit:
            entry.add_exit(entry.kept(leave), continuation)
            continue
        stub.commit(commit := Script(names), first)
        unchanged = recheck(commit) if stub.can_resume else commit.constant(lambda: True)
        entry.add_exit(entry.kept(leave), continuation, entry.kept(commit), unchanged)


def plan_entry(
    program: Program,
    guards: Script,
    signature: tuple[int, tuple[str, ...]],
    description: Description,
    build: Builder,
    options: Options,
    failures: Sequence[Builder] = (),
    claimed: Sequence[int] = (),
    last_guards: Callable[[Script], None] = lambda guards: None,
    in_python: PythonParts = _NONE_IN_PYTHON,
) -> Entry:
    """Compile a program, and return the entry that guards it, runs it and builds its result.

    `build` comes from the description. `failures` makes the stores that come before each of the graph's marks.
    `claimed` has the slots of the objects that the call reads and then stores to. `last_guards` may add to the guards.
    """
    changes_early = bool(_changed_slots(program))
    graph = _finished(program, description)
    estimate = estimate_of(program, in_python)
    plan = _compiled(graph, cast(Symbols | None, program.sizes), options)
    _guard_overlap(program, guards)
    for storage in program.inputs.values() if plan.data.needs_alignment else ():
        if not (storage.is_scalar or storage.is_made):
            guards.test("aligned", [storage.slot], storage.array.flags.aligned)
    guard_rules(options.rules, guards)
    if plan.data.onednn_calls:
        guards.test("threads", [], _runtime.team_size())
    inputs = [_slot_of(node, guards) for node in plan.data.inputs]
    last_guards(guards)
    entry = Entry(*signature, tuple(guards.instructions), Report("plan", plans=[plan], estimate=estimate))
    entry.names, entry.may_rerun = guards.names, program.has_rerun
    names = [*guards.names, *["result"] * len(description.storages), "arena"]
    returned = build(script := Script(names), len(guards.names))
    entry.set_plan(plan.native, inputs, entry.kept(script), returned)
    if program.may_warn and changes_early:
        changed = _changed_slots(program)
        entry.rehearse(Rehearsal(plan.native, len(inputs), [at for at, slot in enumerate(inputs) if slot in changed]))
    updated = [node.slot for node in updated_inputs(program.graph)] if program.changes else []
    entry.claimed = [*claimed, *updated]
    for failure in failures:
        failure(script := Script(names), len(guards.names))
        entry.add_failure(entry.kept(script))
    return entry
