"""A repeat to a step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitfuse.base.options import Options
from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Node
from jitfuse.ir.regions import Repeat
from jitfuse.lower.memory import lay_out
from jitfuse.lower.repeat.body import lower_body
from jitfuse.lower.repeat.nest import is_light, lower_nest
from jitfuse.lower.repeat.turns import WORK_A_LOOK, Counting
from jitfuse.lower.steps import Body, Lowered, Memory, Place, Size, Step, Window, Workspace, is_temporary, nbytes_of
from jitfuse.partition.group import Group
from jitfuse.partition.layouts import Layouts

_A_STEP = 30  # cycles


def _bytes_of(node: Node) -> Size:
    """A result has just its own size. Where a counter decides that, it lies in the arena, with room for any."""
    exact = Size(node.size * node.dtype.itemsize)
    return exact if exact.is_given else Size(nbytes_of(node))


def _in_turn(group: Group, body: Body, work: float) -> Step:
    node, steps = group.only(Repeat), body.turn.steps
    counter, counting = Size(node.counter.index), Counting(node.count)
    lifetimes = body.turn.lifetimes()
    lasting: list[Memory] = [counter, *(memory for cycle in body.cycles for memory in cycle)]
    lifetimes |= {memory: (nbytes_of(memory), 0, len(steps)) for memory in lasting}
    offsets, nbytes = lay_out({m: life for m, life in lifetimes.items() if m == counter or is_temporary(m)})
    sizes = [_bytes_of(cycle[0]) for cycle in body.cycles]
    shared = list(dict.fromkeys([*(m for m in lifetimes if m not in offsets), *sizes, *counting.memories]))

    def add_to(plan: Any, given: list[Place]) -> None:
        (buffer, start), places = given[0], dict[Memory, Place](zip(shared, given[1:]))
        places |= {memory: (buffer, start + offset) for memory, offset in offsets.items()}
        repeat = plan.begin_repeat(counting.emit(plan, places), places[counter], 1, int(WORK_A_LOOK // work) or 1)
        for cycle, size in zip(body.cycles, sizes):
            numbers = plan.add_cycle(repeat, [places[memory] for memory in cycle], places[size])
            places |= {memory: (number, 0) for memory, number in zip(cycle, numbers)}
        for step in steps:
            step.emit_at(plan, places)
        plan.end_repeat(repeat)

    windows = [Window(Workspace(nbytes)), *(Window(body.outside.get(memory, memory)) for memory in shared)]
    return Step("repeat", group, windows, add_to)


def lower_repeat(group: Group, layouts: Layouts, options: Options, lower_graph: Callable[[Graph], Lowered]) -> Step:
    node = group.only(Repeat)
    body = lower_body(node, layouts, lower_graph)
    work = sum(step.work for step in body.turn.steps) + 1
    if options.enabled("nests") and is_light(body):
        step = lower_nest(group, body, work, options)
    else:
        step = _in_turn(group, body, work + _A_STEP * len(body.turn.steps))
    step.body, step.work = body, work * min(ix.most(node.count), node.counter.extent)
    return step
