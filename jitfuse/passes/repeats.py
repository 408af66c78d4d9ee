"""Takes out of each repeat what need not be in it: work that every turn does alike, and values that nothing uses."""

from __future__ import annotations

from collections.abc import Callable, Collection

from jitfuse.ir import symbols
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import Constant, Elementwise, Iota, Item, Node, Parameter, Pure, Reindex
from jitfuse.ir.regions import Repeat
from jitfuse.passes.dead_code import remove_dead_code

Results = dict[int, Node]  # what stands for each of a repeat's items
_FREE_TO_REPEAT = Constant | Iota | Reindex


def rewrite_repeats(graph: Graph, rewrite: Callable[[Graph, Repeat, list[Node]], Results | None]) -> Graph:
    """`rewrite(new graph, repeat, new operands)` adds what stands for a repeat, or gives None to keep it."""
    results: dict[Node, Results] = {}

    def visit(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if isinstance(node, Item) and node.operands[0] in results:
            return results[node.operands[0]][node.position]
        if not isinstance(node, Repeat) or (found := rewrite(new, node, operands)) is None:
            return None
        results[node] = found
        return new.constant(False)  # only its items used it

    return remove_dead_code(graph.rewritten(visit)) if any(isinstance(node, Repeat) for node in graph) else graph


def _needed(body: Graph, wanted: Collection[int]) -> tuple[Graph, list[int]]:
    """The body that gives these outputs, with the positions of all that it must carry for them."""
    carried, outputs = sorted(wanted), body.outputs
    pruned = body.rewritten(lambda new, node, operands: None)
    pruned.outputs = [outputs[position] for position in carried]
    pruned = remove_dead_code(pruned)
    read = {node.position for node in pruned if isinstance(node, Parameter) and node.position < len(outputs)}
    return (pruned, carried) if read.issubset(carried) else _needed(body, read.union(carried))


def _is_worth_hoisting(node: Node) -> bool:
    """A kernel works out single numbers before its loops, and reading a large value costs more than making it."""
    if not isinstance(node, Elementwise):
        return True
    largest = max(min(operand.most_items, operand.viewed.most_items) for operand in node.operands)
    return node.op != "copy" and 1 < node.most_items <= largest


def inlined(graph: Graph, body: Graph, operands: list[Node]) -> Results:
    now: dict[Node, Node] = {}
    for node in body:
        graph.source, args = node.source, [now[operand] for operand in node.operands]
        now[node] = operands[node.position] if isinstance(node, Parameter) else graph.copy_of(node, args)
    return {position: now[node] for position, (node, _) in enumerate(body.outputs)}


def _hoisted(graph: Graph, repeat: Repeat, body: Graph, operands: list[Node], wanted: Collection[int]) -> Results:
    (pruned, carried), counter, result = _needed(body, wanted), repeat.counter, Graph()
    given = [operands[position] for position in carried]
    outside: dict[Node, Node] = {}  # for the body's nodes that no turn changes
    inside: dict[Node, Node] = {}  # for the body's nodes, and for those of the graph around it
    stays: set[Node] = set()

    def within(node: Node) -> Node:
        if node not in inside and (isinstance(node, _FREE_TO_REPEAT) or node in stays):
            inside[node] = result.copy_of(node, [within(operand) for operand in node.operands])
        elif node not in inside:
            inside[node] = result.add(Parameter((), node.shape, node.dtype, position=len(given)))
            given.append(node)
        return inside[node]

    def now(node: Node) -> Node:
        return within(outside[node]) if node in outside else inside[node]

    for node in pruned:
        graph.source = result.source = node.source
        is_fixed = isinstance(node, Constant) or (isinstance(node, Pure) and all(o in outside for o in node.operands))
        if isinstance(node, Parameter) and node.position in carried:
            inside[node] = result.add(Parameter((), node.shape, node.dtype, position=carried.index(node.position)))
        elif isinstance(node, Parameter):
            outside[node] = operands[node.position]
        elif is_fixed and counter not in symbols.free_symbols([node]):
            outside[node] = copy = graph.copy_of(node, [outside[operand] for operand in node.operands])
            stays.update([copy] if isinstance(node, Elementwise) and not _is_worth_hoisting(copy) else [])
        else:
            inside[node] = result.copy_of(node, [now(operand) for operand in node.operands])
    result.outputs = [Output(now(node), order) for node, order in pruned.outputs]
    memories = tuple(map(carried.index, repeat.memories))
    graph.source = repeat.source
    step = graph.add(Repeat(given, (), bool, body=result, count=repeat.count, counter=counter, memories=memories))
    return {
        old: graph.add(Item([step], node.shape, node.dtype, position=new, visible=new in memories))
        for new, (old, node) in enumerate(zip(carried, given))
    }


def hoist_invariants(graph: Graph, inner: Callable[[Graph], Graph]) -> Graph:
    """Each body passes through `inner` first."""

    def hoist(new: Graph, repeat: Repeat, operands: list[Node]) -> Results:
        if not repeat.counter.high:
            return inlined(new, inner(repeat.body), operands)
        wanted = {*repeat.memories, *(item.position for item in graph.items(repeat))}
        return _hoisted(new, repeat, inner(repeat.body), operands, wanted)

    return rewrite_repeats(graph, hoist)
