"""Takes out of each repeat what need not be in it: work that every turn does alike, and values that nothing uses."""

from __future__ import annotations

from collections.abc import Callable, Collection

from jitfuse.graph import symbols
from jitfuse.graph.graph import Graph, Output
from jitfuse.graph.node import PURE, Node
from jitfuse.passes.dead_code import remove_dead_code

Results = dict[int, Node]  # what stands for each of a repeat's items
_FREE_TO_REPEAT = ("constant", "index", "reindex")


def rewrite_repeats(graph: Graph, rewrite: Callable[[Graph, Node, list[Node]], Results | None]) -> Graph:
    """`rewrite(new graph, repeat, new operands)` adds what stands for a repeat, or gives None to keep it."""
    results: dict[Node, Results] = {}

    def visit(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if node.kind == "item" and node.operands[0] in results:
            return results[node.operands[0]][node["position"]]
        if node.kind != "repeat" or (found := rewrite(new, node, operands)) is None:
            return None
        results[node] = found
        return new.constant(False)  # only its items used it

    return remove_dead_code(graph.rewritten(visit)) if any(node.kind == "repeat" for node in graph) else graph


def _needed(body: Graph, wanted: Collection[int]) -> tuple[Graph, list[int]]:
    """The body that gives these outputs, with the positions of all that it must carry for them."""
    carried, outputs = sorted(wanted), body.outputs
    pruned = body.rewritten(lambda new, node, operands: None)
    pruned.outputs = [outputs[position] for position in carried]
    pruned = remove_dead_code(pruned)
    read = {node["position"] for node in pruned if node.kind == "parameter" and node["position"] < len(outputs)}
    return (pruned, carried) if read.issubset(carried) else _needed(body, read.union(carried))


def _is_worth_hoisting(node: Node) -> bool:
    """A kernel works out single numbers before its loops, and reading a large value costs more than making it."""
    if node.kind != "elementwise":
        return True
    largest = max(min(operand.most_items, operand.viewed.most_items) for operand in node.operands)
    return node.op != "copy" and 1 < node.most_items <= largest


def inlined(graph: Graph, body: Graph, operands: list[Node]) -> Results:
    now: dict[Node, Node] = {}
    for node in body:
        graph.source, args = node.source, [now[operand] for operand in node.operands]
        now[node] = operands[node["position"]] if node.kind == "parameter" else graph.copy_of(node, args)
    return {position: now[node] for position, (node, _) in enumerate(body.outputs)}


def _hoisted(graph: Graph, repeat: Node, body: Graph, operands: list[Node], wanted: Collection[int]) -> Results:
    (pruned, carried), counter, result = _needed(body, wanted), repeat["counter"], Graph()
    given = [operands[position] for position in carried]
    outside: dict[Node, Node] = {}  # for the body's nodes that no turn changes
    inside: dict[Node, Node] = {}  # for the body's nodes, and for those of the graph around it
    stays: set[Node] = set()

    def within(node: Node) -> Node:
        if node not in inside and (node.kind in _FREE_TO_REPEAT or node in stays):
            inside[node] = result.copy_of(node, [within(operand) for operand in node.operands])
        elif node not in inside:
            inside[node] = result.add("parameter", (), node.shape, node.dtype, position=len(given))
            given.append(node)
        return inside[node]

    def now(node: Node) -> Node:
        return within(outside[node]) if node in outside else inside[node]

    for node in pruned:
        graph.source = result.source = node.source
        is_fixed = node.kind == "constant" or (node.kind in PURE and all(o in outside for o in node.operands))
        if node.kind == "parameter" and node["position"] in carried:
            inside[node] = result.add("parameter", (), node.shape, node.dtype, position=carried.index(node["position"]))
        elif node.kind == "parameter":
            outside[node] = operands[node["position"]]
        elif is_fixed and counter not in symbols.free_symbols([node]):
            outside[node] = copy = graph.copy_of(node, [outside[operand] for operand in node.operands])
            stays.update([copy] if node.kind == "elementwise" and not _is_worth_hoisting(copy) else [])
        else:
            inside[node] = result.copy_of(node, [now(operand) for operand in node.operands])
    result.outputs = [Output(now(node), order) for node, order in pruned.outputs]
    memories = tuple(map(carried.index, repeat["memories"]))
    graph.source = repeat.source
    step = graph.add("repeat", given, (), bool, body=result, count=repeat["count"], counter=counter, memories=memories)
    return {
        old: graph.add("item", [step], node.shape, node.dtype, position=new, visible=new in memories)
        for new, (old, node) in enumerate(zip(carried, given))
    }


def hoist_invariants(graph: Graph, inner: Callable[[Graph], Graph]) -> Graph:
    """Each body passes through `inner` first."""

    def hoist(new: Graph, repeat: Node, operands: list[Node]) -> Results:
        if not repeat["counter"].high:
            return inlined(new, inner(repeat["body"]), operands)
        wanted = {*repeat["memories"], *(item["position"] for item in graph.users(repeat))}
        return _hoisted(new, repeat, inner(repeat["body"]), operands, wanted)

    return rewrite_repeats(graph, hoist)
