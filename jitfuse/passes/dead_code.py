"""Removes the nodes that neither an output nor an effect needs."""

from jitfuse.ir import symbols
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import After


def remove_dead_code(graph: Graph) -> Graph:
    """Return the live nodes.

    An `After` stays, as the record of which inputs overlap. Bodies are left to `regions/unused_results.py`.
    """
    live, defined = {node for node, _ in graph.outputs}, symbols.definitions(graph)
    for node in reversed(list(graph)):
        if node in live or node.is_effect or isinstance(node, After):
            live.add(node)
            live.update(symbols.prerequisites(node, defined))
    return Graph.of((node for node in graph if node in live), graph.outputs)
