"""Compiles a region's body as a graph of its own, over the memory that the region's operands have."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from jitfuse.base.loading import LOADING
from jitfuse.base.options import Options
from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import Cpu
from jitfuse.ir import evaluate, symbols
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import Define, Elementwise, Input, Iota, Item, Node, Parameter, Reduce, Routine, Scan
from jitfuse.ir.regions import Region, Repeat
from jitfuse.ir.strides import Layouts
from jitfuse.lower.regions import weight
from jitfuse.partition.group import Group
from jitfuse.plan.memory import Memory, Size, Window, is_temporary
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
        memory = layouts.memory[operand]
        own = Input(
            (), operand.shape, operand.dtype, source=operand.source, strides=strides, order=order,
            format=memory.format, is_aligned=memory.is_aligned, owned=position in owned,
            stays_on_host=memory.stays_on_host,
        )  # fmt: skip
        inputs.append(operand if isinstance(operand, Input) and operand.frozen else own)  # to be packed only once
    return inputs


def _handed_on(size: Node, region: Region) -> list[tuple[Node, Region]]:
    """Return the sizes that one in a region's body takes over from, each with the region that it is in."""
    match size:
        case Parameter() if isinstance(region, Repeat) and size.position < len(region.carried):
            return [(region.body.outputs[size.position].node, region)]
        case Item(operands=[Region() as inner]):
            return [(inner.body.outputs[size.position].node, inner), (inner.operands[size.position], region)]
        case Iota():
            defines = (node for node in region.body if isinstance(node, Define))
            return [(node.operands[0], region) for node in defines if node.symbol in symbols.symbols_of(size)]
        case Elementwise(op="where"):
            return [(choice, region) for choice in size.operands[1:]]
    return []


def _counted(sizes: Iterable[Node]) -> list[Node]:
    """Return the arrays whose items are counted on the way to these sizes."""
    counts = (node for node in evaluate.pending(sizes, ()) if isinstance(node, Reduce | Scan | Routine))
    return [operand for count in counts for operand in count.operands]


def _starts_from_whole_array(define: Define, region: Region) -> bool:
    """Return whether a size counts a full array of the call's, be it in an arm or in an earlier turn."""
    sizes = [(define.operands[0], region)]
    for each in sizes:
        sizes += [earlier for earlier in _handed_on(*each) if earlier not in sizes]
    arrays = _counted(size for size, _ in sizes)
    return any(Size(array.size).is_given and array.most_items >= define.symbol.high for array in arrays)


def _with_usual_value(define: Define, region: Region) -> ix.Symbol | None:
    """Return the symbol as usually half of an array, or as small as a sparse row's length, or None for no guess."""
    symbol = define.symbol
    if symbol.high - symbol.low <= 2 * _USUAL_EXTENT:
        return None
    if _starts_from_whole_array(define, region):
        usual = ix.estimate(symbol.index)
    elif _counted(define.operands):
        return None
    else:
        usual = min(max(symbol.low, _USUAL_EXTENT), symbol.high)
    return ix.Symbol(symbol.text, symbol.extent, symbol.low, usual=usual)


def _lower_body(region: Region, layouts: Layouts, lower_graph: Callable[[Graph], Lowered]) -> RegionBody:
    owned = [position for position in range(len(region.carried)) if position not in region.memories]
    inputs = _inputs(region, owned, layouts)

    estimated: dict[ix.Symbol, ix.Index] = {}

    def given(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if isinstance(node, Parameter):
            return new.insert(inputs[node.position])
        if isinstance(node, Define) and (symbol := _with_usual_value(node, region)):
            estimated[node.symbol] = symbol.index
            return new.insert(replace(node, operands=operands, symbol=symbol))
        return symbols.bind_node(new, node, operands, estimated) if estimated else None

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


def _may_run_in_blocks(body: RegionBody, repeat: Repeat) -> bool:
    """Return whether a loop is a counted one of array work alone, which takes long enough for its order to matter."""
    steps = body.turn.steps
    if repeat.test is not None or body.is_shared or not all(step.kind == "loop" or step.is_poll for step in steps):
        return False
    has_arrays = any(step.group.loops for step in steps)
    return has_arrays and weight.typical_ns(body) >= costs.NEW_KERNEL_GAIN_NS * 2


def lower_region(
    group: Group, layouts: Layouts, options: Options, cpu: Cpu, lower_graph: Callable[[Graph], Lowered]
) -> Step:
    """Return a step that cannot be emitted yet: whether it is a kernel or part of one depends on its surroundings."""
    region = group.only(Region)
    body = _lower_body(region, layouts, lower_graph)
    if options.enabled("nests"):
        weight.weigh(body)
    if isinstance(region, Repeat) and not options.is_for_gpu and _may_run_in_blocks(body, region):
        with LOADING:
            from jitfuse.lower.blocking.step import in_blocks
        if blocks := in_blocks(body, region, options, cpu):
            body.in_blocks, body.is_light = blocks, False
    turns = min(ix.most(region.count), region.counter.extent) if isinstance(region, Repeat) else 1
    time_ns = (sum(step.time_ns for step in body.turn.steps) + costs.INSTRUCTION_NS) * turns
    windows = [Window(memory) for memory in dict.fromkeys(body.outside.values())]
    details = body.in_blocks.turn.steps[0].details if body.in_blocks else {}
    return Step(region.op, group, windows, time_ns=time_ns, details=details, body=body)
