"""Compiles a repeat's body as a graph of its own, over the memory that the repeat's operands have."""

from __future__ import annotations

from collections.abc import Callable

from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import Input, Node, Parameter
from jitfuse.ir.regions import Repeat
from jitfuse.lower.steps import Body, Lowered, Memory
from jitfuse.partition.layouts import Layouts


def _cycles(moves: dict[Node, Node]) -> list[list[Node]]:
    """One that starts with a buffer that the turn made ends with the buffer that the next turn can use for it."""
    cycles = []
    for start in sorted(moves, key=lambda memory: memory in moves.values()):
        cycle = [start]
        while cycle[-1] in moves and (following := moves.pop(cycle[-1])) is not start:
            cycle.append(following)
        cycles += [cycle] * (len(cycle) > 1)
    return cycles


def lower_body(repeat: Repeat, layouts: Layouts, lower_graph: Callable[[Graph], Lowered]) -> Body:
    owned = [position for position in range(len(repeat.carried)) if position not in repeat.memories]
    inputs = []
    for position, operand in enumerate(repeat.operands):
        strides, order = layouts.strides[operand], layouts.order(operand)
        own = Input((), operand.shape, operand.dtype, strides=strides, order=order, owned=position in owned)
        own.source = operand.source
        inputs.append(operand if isinstance(operand, Input) and operand.frozen else own)  # to be packed only once

    def given(new: Graph, node: Node, _: list[Node]) -> Node | None:
        return new.insert(inputs[node.position]) if isinstance(node, Parameter) else None

    graph = repeat.body.rewritten(given)
    graph.outputs = [
        Output(graph.outputs[position].node, layouts.order(repeat.operands[position])) for position in owned
    ]
    turn = lower_graph(graph)
    results = [turn.partition.layouts.memory[node] for node, _ in turn.graph.outputs]
    outside: dict[Memory, Memory] = {node: layouts.memory[operand] for node, operand in zip(inputs, repeat.operands)}
    return Body(turn, outside, _cycles({result: inputs[position] for result, position in zip(results, owned)}))
