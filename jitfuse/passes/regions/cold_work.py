"""Puts an exit into a branch, together with the work on arrays that nothing but that exit needs."""

from __future__ import annotations

from jitfuse.ir.evaluate import pending
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Exit, Node, Pure
from jitfuse.ir.regions import Branch
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.early_reads import overwriters
from jitfuse.passes.regions.rewriting import BodyBuilder
from jitfuse.target import costs


def _cold_nodes(graph: Graph) -> set[Node]:
    """Return the pure nodes that only the values of exits need, and that can wait until those are taken."""
    position, writers = {node: number for number, node in enumerate(graph)}, overwriters(graph)
    hot = {node for node, _ in graph.outputs}
    needed_until: dict[Node, int] = {}
    for node in reversed(position):
        until = needed_until.get(node, position[node])
        is_overwritten = any(o.viewed in writers and position[writers[o.viewed]] < until for o in node.operands)
        if isinstance(node, Exit) and not node.is_poll:
            hot.add(node.operands[0])
        elif node in hot or not isinstance(node, Pure) or is_overwritten:
            hot.update((node, *node.operands))
        for operand in node.operands:
            needed_until[operand] = max(until, needed_until.get(operand, 0))
    return {node for node in position if isinstance(node, Pure) and node not in hot}


def sink_cold_work(graph: Graph) -> Graph:
    exits = {n for n in graph if isinstance(n, Exit) and not n.is_poll and n.operands[0].literal is None}
    if not any(operand.shape for node in exits for operand in node.operands):
        return graph
    cold, now = _cold_nodes(graph), dict[Node, Node]()
    hot = {node for node in graph if node not in cold}

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node:
        work = pending(node.operands[1:], hot) if node in exits else []
        saved_ns = sum(max(costs.node_ns(part), costs.sweep_ns(part.shape)) for part in work if part.shape)
        if saved_ns < costs.NEW_BRANCH_GAIN_NS:
            now[node] = new.copy_of(node, operands)
            return now[node]
        builder = BodyBuilder(Branch((), (), bool, body=Graph(), source=node.source), ())
        builder.recomputed.update(now[part] for part in work)
        values = [builder.outer(operand) for operand in operands[1:]]
        builder.graph.copy_of(node, [builder.graph.constant(True), *values])
        return new.insert(builder.region((), operands[0]))

    return remove_dead_code(graph.rewritten(rewrite))
