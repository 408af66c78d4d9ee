"""Compiles a region's body as a graph of its own, over the memory that the region's operands have."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from jitfuse.base.options import Options
from jitfuse.codegen import index as ix
from jitfuse.ir import evaluate, symbols
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import Define, Input, Node, Parameter, Reduce, Routine, Scan
from jitfuse.ir.regions import Region, Repeat
from jitfuse.ir.strides import Layouts
from jitfuse.lower.regions import weight
from jitfuse.partition.group import Group
from jitfuse.plan.memory import Memory, Window, is_temporary
from jitfuse.plan.steps import Lowered, RegionBody, Step
from jitfuse.target import costs

_USUAL_EXTENT = 16


def _cycles(moves: dict[Memory, Memory]) -> list[list[Memory]]:
    """Chain the moves. A chain that starts with a buffer that the turn made ends with the one that is then free."""
    cycles = []
    for start in sorted(moves, key=lambda memory: memory in moves.values()):
        cycle = [start]
        while cycle[-1] in moves and (following := moves.pop(cycle[-1])) is not start:
            cycle.append(following)
        cycles += [cycle] * (len(cycle) > 1)
    return cycles


def _made_in_place(moves: dict[Memory, Memory], turn: Lowered) -> dict[Memory, Memory]:
    """Return the moves that need not be made: the old value is dead before the new one's first item is stored."""
    lifetimes, never = turn.lifetimes(), (0, len(turn.steps), -1)
    return {
        new: old
        for new, old in moves.items()
        if is_temporary(new) and old not in moves and lifetimes.get(old, never)[2] < lifetimes.get(new, never)[1]
    }


def _inputs(region: Region, owned: list[int], layouts: Layouts) -> list[Node]:
    inputs: list[Node] = []
    for position, operand in enumerate(region.operands):
        strides, order = layouts.strides[operand], layouts.order(operand)
        own = Input((), operand.shape, operand.dtype, strides=strides, order=order, owned=position in owned)
        own.source = operand.source
        inputs.append(operand if isinstance(operand, Input) and operand.frozen else own)  # to be packed only once
    return inputs


def _usually_small(define: Define) -> ix.Symbol | None:
    """Return the symbol with a small usual value, like a sparse row's length, unless it counts an array's items."""
    symbol, sources = define.symbol, evaluate.pending(define.operands, ())
    is_count = any(isinstance(node, Reduce | Scan | Routine) for node in sources)
    if is_count or symbol.high - symbol.low <= 2 * _USUAL_EXTENT:
        return None
    return ix.Symbol(symbol.text, symbol.extent, symbol.low, usual=min(max(symbol.low, _USUAL_EXTENT), symbol.high))


def _lower_body(region: Region, layouts: Layouts, lower_graph: Callable[[Graph], Lowered]) -> RegionBody:
    owned = [position for position in range(len(region.carried)) if position not in region.memories]
    inputs = _inputs(region, owned, layouts)

    small: dict[ix.Symbol, ix.Index] = {}

    def given(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if isinstance(node, Parameter):
            return new.insert(inputs[node.position])
        if isinstance(node, Define) and (symbol := _usually_small(node)):
            small[node.symbol] = symbol.index
            return new.insert(replace(node, operands=operands, symbol=symbol))
        return symbols.bind_node(new, node, operands, small) if small else None

    graph = region.body.rewritten(given)
    graph.outputs = [Output(graph.outputs[k].node, layouts.order(region.operands[k])) for k in owned]
    turn = lower_graph(graph)
    outside: dict[Memory, Memory] = {node: layouts.memory[operand] for node, operand in zip(inputs, region.operands)}
    results = (turn.partition.layouts.memory[node] for node, _ in turn.graph.outputs)
    moves: dict[Memory, Memory] = {result: inputs[k] for result, k in zip(results, owned) if result.most_items}
    for new, old in _made_in_place(moves, turn).items():
        outside[new] = outside[old]
        del moves[new]
    return RegionBody(region, turn, inputs, outside, _cycles(moves))


def lower_region(group: Group, layouts: Layouts, options: Options, lower_graph: Callable[[Graph], Lowered]) -> Step:
    """Return a step that cannot be emitted yet: whether it is a kernel or part of one depends on its surroundings."""
    region = group.only(Region)
    body = _lower_body(region, layouts, lower_graph)
    if options.enabled("nests"):
        weight.weigh(body)
    turns = min(ix.most(region.count), region.counter.extent) if isinstance(region, Repeat) else 1
    time_ns = (sum(step.time_ns for step in body.turn.steps) + costs.INSTRUCTION_NS) * turns
    windows = [Window(memory) for memory in dict.fromkeys(body.outside.values())]
    return Step(region.op, group, windows, time_ns=time_ns, body=body)
