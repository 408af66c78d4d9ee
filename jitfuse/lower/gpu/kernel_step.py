"""Lowers a loop group to a step of one or more kernels for the GPU."""

from __future__ import annotations

from typing import Any

from jitfuse.ir.node import Node, Scan, Write
from jitfuse.ir.strides import Layouts
from jitfuse.lower.expressions import Expressions
from jitfuse.lower.gpu.launches import NotForGpu, Operands
from jitfuse.lower.gpu.phases import Phases
from jitfuse.lower.sinks import Sink
from jitfuse.lower.terms import Terms
from jitfuse.partition.group import Group
from jitfuse.plan.steps import Step


def _add_stores(phases: Phases, totals: list[Sink], stores: list[Sink], in_place: list[Sink]) -> None:
    """Add reductions and plain stores. Those in place come last, as the others may read what they overwrite."""
    if len({sink.loops for sink in in_place}) > 1:
        raise NotForGpu("it writes in place over loops of different depths")
    by_loops: dict[Any, list[Sink]] = {}
    for sink in totals:
        by_loops.setdefault((sink.loops, sink.ordered), []).append(sink)
    deepest = max((len(sink.loops) for sink in stores), default=0)
    last = in_place if in_place and len(in_place[0].loops) < deepest else []
    stores = [*stores, *([] if last else in_place)]
    for number, ((loops, _), alike) in enumerate(by_loops.items(), 1):
        rides = number == len(by_loops) and all(sink.loops == loops for sink in stores)
        phases.reduce(alike, stores if rides else [])
        stores = [] if rides else stores
    phases.store(stores)
    phases.store(last)


def _add_roots(phases: Phases, group: Group, sinks_of: dict[Node, list[Sink]]) -> None:
    totals, stores, in_place, scatters = list[Sink](), list[Sink](), list[Sink](), []
    for root in reversed(group.roots):
        sinks = sinks_of[root.node]
        if root.accumulates:
            totals += sinks
        elif not sinks[0].ordered:
            (in_place if isinstance(root.node, Write) else stores).extend(sinks)
        elif isinstance(root.node, Scan):
            phases.scan(*sinks)
        else:
            scatters.append(sinks)
    _add_stores(phases, totals, stores, in_place)
    for sinks in scatters:
        phases.scatter(sinks)


def lower_group(group: Group, layouts: Layouts, operands: Operands) -> Step:
    expressions = Expressions(group, layouts, (), terms := Terms())
    sinks_of = {root.node: expressions.sinks(root) for root in group.roots}
    operands.add(expressions.buffers, {layouts.memory[root.node] for root in group.roots})
    _add_roots(phases := Phases(terms, operands.arguments, operands.temporary), group, sinks_of)
    return operands.step(group, phases.grids)
