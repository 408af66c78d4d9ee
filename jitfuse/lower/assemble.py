"""Gives every step's memory a place, and builds the runtime's plan."""

from dataclasses import dataclass, field
from typing import Any

from jitfuse import _runtime
from jitfuse.base.rules import Verdict
from jitfuse.codegen.index import Symbol
from jitfuse.graph.graph import Graph, Output
from jitfuse.graph.layout import dense_strides
from jitfuse.graph.node import Node
from jitfuse.lower.memory import lay_out
from jitfuse.lower.steps import Fixed, Memory, Step, Workspace
from jitfuse.partition.group import Partition

_WORTH_RELEASING_THE_GIL = 8_000  # cycles


@dataclass
class Plan:
    native: _runtime.Plan
    inputs: list[Node]  # in the order in which it takes them
    graph: Graph
    partition: Partition
    steps: list[Step]
    arena_bytes: int
    verdicts: list[Verdict] = field(default_factory=list)  # on the user's rules

    def first_result(self, *arrays: Any) -> Any:
        """Runs with no guards, so the arrays, given by slot, must be just as the graph's inputs describe them."""
        entry = _runtime.Entry(len(arrays), (), ())
        entry.set_plan(self.native, [1 + node["slot"] for node in self.inputs], (), 1 + len(arrays))
        return entry.call(None, arrays, ())


def _nbytes(memory: Memory) -> int:
    if isinstance(memory, Node):
        return memory.size * memory.dtype.itemsize
    if isinstance(memory, Symbol):
        return 8
    return memory.nbytes if isinstance(memory, Workspace) else memory.array.nbytes


def assemble(graph: Graph, partition: Partition, steps: list[Step], as_returned: list[Output]) -> Plan:
    """`as_returned` gives each of the graph's outputs the shape and order in which the caller sees its bytes."""
    layouts = partition.layouts
    lifetimes: dict[Any, tuple[int, int, int]] = {}
    for number, step in enumerate(steps):
        for window in step.windows:
            first = lifetimes[window.memory][1] if window.memory in lifetimes else number
            lifetimes[window.memory] = (_nbytes(window.memory), first, number)

    inputs = [memory for memory in lifetimes if isinstance(memory, Node) and memory.kind == "input"]
    results = [layouts.memory[node] for node, _ in graph.outputs]
    constants = {
        memory: memory.array if isinstance(memory, Fixed) else memory["value"]
        for memory in lifetimes
        if isinstance(memory, Fixed) or (isinstance(memory, Node) and memory.kind == "constant")
    }
    places: dict[Any, tuple[int, int]] = {
        memory: (number, 0) for number, memory in enumerate([*inputs, *results, *constants])
    }
    offsets, arena_bytes = lay_out({memory: life for memory, life in lifetimes.items() if memory not in places})
    places |= {memory: (len(places), offset) for memory, offset in offsets.items()}

    result_layouts = [(r.dtype, r.shape, dense_strides(r.shape, order, r.dtype.itemsize)) for r, order in as_returned]
    releases_gil = sum(step.work for step in steps) >= _WORTH_RELEASING_THE_GIL
    native = _runtime.Plan(len(inputs), result_layouts, list(constants.values()), arena_bytes, releases_gil)
    for step in steps:
        first = native.step_count()
        step.emit(native, [(places[w.memory][0], places[w.memory][1] + w.offset) for w in step.windows])
        step.native = range(first, native.step_count())
    return Plan(native, inputs, graph, partition, steps, arena_bytes)
