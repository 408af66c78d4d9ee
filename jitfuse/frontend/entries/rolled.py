"""Runs a graph that holds repeats while its call is still being traced. The tape lacks their turns, and cannot."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.frontend.account import Bill
from jitfuse.frontend.effects.choices import Builder
from jitfuse.frontend.effects.results import Description
from jitfuse.frontend.entries.entry import Entry, evaluated, plan_entry
from jitfuse.frontend.guards.script import Script
from jitfuse.frontend.guards.size_ranges import with_tight_counters
from jitfuse.frontend.history import History
from jitfuse.frontend.tape.recorder import Recorder
from jitfuse.ir import evaluate
from jitfuse.ir.node import Check, Item
from jitfuse.ir.regions import Repeat
from jitfuse.ops.core.array import from_caller, new
from jitfuse.ops.core.program import Program

_QUICKER_THAN_COMPILING = 1_000  # evaluations of a node


class PlanUser(Protocol):
    """A trace, which is told of the plans that ran for it and of the compiler's faults."""

    history: History
    bill: Bill

    def note_run(self, entry: Entry, is_rolled: bool = False) -> None: ...

    def fail(self, fault: Exception) -> None: ...


def _run(trace: PlanUser, program: Program, given: Sequence[Any], result: Any, failures: Sequence[Builder] = ()) -> Any:
    guards, signature = Script([""] * len(given)), (len(given) - 1, ())
    try:
        build = (description := Description(program)).of(result)
        entry = plan_entry(program, guards, signature, description, build, trace.history.options, failures)
    except Exception as fault:
        if not isinstance(fault, Unsupported):
            trace.fail(fault)
        return evaluated(program, given, result)
    trace.note_run(entry, is_rolled=True)
    trace.bill.compile_ns += entry.report.plans[0].data.compile_ns
    return entry.call(None, tuple(given[1:]), ())


def flush(trace: PlanUser, recorder: Recorder, wanted: Sequence[int], failures: Sequence[Builder]) -> Sequence[Any]:
    assert recorder.symbols
    recorder.abandon_candidates()
    for symbol in recorder.symbols.values:
        recorder.symbols.pin(symbol.index)
    graph = recorder.program.graph
    graph.remove([node for node in graph if isinstance(node, Check) and not node.error])  # they held
    given = [recorder.given.get(slot) for slot in range(max(recorder.given, default=0) + 1)]
    result = tuple(recorder.values[number] for number in wanted)
    return _run(trace, recorder.program, given, result, failures)


def peek(trace: PlanUser, repeat: Repeat, args: Sequence[Any]) -> Any:
    """Return the results of a repeat that has no free symbols, compiling it unless it is short."""
    body = repeat.body
    if repeat.count * len(body) <= _QUICKER_THAN_COMPILING and all(not isinstance(node, Repeat) for node in body):
        return evaluate.evaluate_node(repeat, args)
    given: list[Any] = [None, *(np.array(arg) for arg in args)]
    program = Program(lambda slot: None, lambda: False)
    with contextlib.closing(program):
        with program.active():
            graph = program.graph
            step = graph.copy_of(repeat, [from_caller(slot, array).node for slot, array in enumerate(given) if slot])
            for position, (output, _) in enumerate(body.outputs):
                visible = position in repeat.memories
                graph.add(Item([step], output.shape, output.dtype, position=position, visible=visible))
            program.graph = with_tight_counters(graph, {}, {})
            results = tuple(new(node) for node in list(program.graph) if isinstance(node, Item))
        return _run(trace, program, given, results)
