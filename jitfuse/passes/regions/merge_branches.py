"""Makes one branch of two that follow each other and have the same condition."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from jitfuse.ir import symbols
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import Item, Node
from jitfuse.ir.regions import Branch
from jitfuse.passes.motion import Motion
from jitfuse.passes.regions.rewriting import BodyBuilder, Results, add_region, inlined


def _is_result(node: Node, branch: Branch) -> bool:
    return isinstance(node, Item) and node.operands[0] is branch


def _neighbours(graph: Graph) -> Iterator[tuple[Branch, Branch]]:
    """Yield the pairs of branches on one condition that have no other branch and no effect between them."""
    last = None
    for node in graph:
        if isinstance(node, Branch):
            if last and last.condition is node.condition:
                yield last, node
            last = node
        elif node.is_effect and not isinstance(node, Item):
            last = None


def _can_follow(graph: Graph, first: Branch, second: Branch) -> bool:
    """Return whether the branches can be joined.

    The second may take over a result of the first only if nothing else needs the version between them.
    """
    taken = [operand for operand in second.carried if _is_result(operand, first)]
    outputs = {node for node, _ in graph.outputs}
    return len(set(taken)) == len(taken) and all(graph.users(o) == [second] and o not in outputs for o in taken)


def _joined(graph: Graph, first: Branch, second: Branch, now: dict[Node, Node]) -> tuple[Results, Results]:
    carried, places = [now[operand] for operand in first.carried], []
    for operand in second.carried:
        is_taken_over = isinstance(operand, Item) and _is_result(operand, first)
        places.append(operand.position if isinstance(operand, Item) and is_taken_over else len(carried))
        carried += [] if is_taken_over else [now[operand]]
    memories = tuple(sorted({*first.memories, *(places[position] for position in second.memories)}))
    builder = BodyBuilder(replace(first, memories=memories), carried, graph)

    def arguments(branch: Branch, own: Sequence[int], earlier: Results) -> list[Node]:
        return [
            earlier[o.position]
            if isinstance(o, Item) and _is_result(o, first)
            else builder.parameter(own[k])
            if k < len(own)
            else builder.outer(now[o])
            for k, o in enumerate(branch.operands)
        ]

    results = inlined(builder.graph, first.body, arguments(first, range(len(first.carried)), {}))
    later = inlined(builder.graph, second.body, arguments(second, places, results))
    outputs = {k: Output(results[k], order) for k, (_, order) in enumerate(first.body.outputs)}
    outputs |= {places[k]: Output(later[k], order) for k, (_, order) in enumerate(second.body.outputs)}
    items = add_region(graph, builder.region(outputs.values(), now[first.condition]))
    return items, {k: items[place] for k, place in enumerate(places)}


def _merged(graph: Graph, first: Branch, second: Branch) -> Graph:
    """Return the graph with the two branches joined.

    All else that the second branch needs must come before the first.
    """
    now: dict[Node, Node] = {}
    results: dict[Node, Results] = {}

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node:
        if node is first:
            results[first], results[second] = _joined(new, first, second, now)
        if isinstance(node, Item) and node.operands[0] in results:
            now[node] = results[node.operands[0]][node.position]
        else:
            now[node] = node if node in results else new.copy_of(node, operands)
        return now[node]

    return graph.rewritten(rewrite)


def merge_branches(graph: Graph) -> Graph:
    for first, second in _neighbours(graph):
        motion = Motion(graph)
        needs = (o for o in symbols.prerequisites(second, symbols.definitions(graph)) if not _is_result(o, first))
        if _can_follow(graph, first, second) and (moved := motion.needed_before(first, needs)) is not None:
            motion.move(first, moved)
            return merge_branches(_merged(motion.result(), first, second))
    return graph
