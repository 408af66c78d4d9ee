"""Drops the polls of loops that are surely short. A poll keeps values alive, and stands in the way of other passes."""

from __future__ import annotations

from dataclasses import replace

from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Node
from jitfuse.ir.regions import Region, Repeat, all_nodes, is_poll
from jitfuse.passes.regions.rewriting import without_polls
from jitfuse.target import costs


def drop_short_polls(graph: Graph) -> Graph:
    """Drop the polls at every depth.

    A short loop inside a long one loses its poll too, since the outer one then comes round soon enough.
    """

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Region) or not any(map(is_poll, all_nodes(node.body))):
            return None
        body = drop_short_polls(node.body)
        is_short = isinstance(node, Repeat) and costs.node_ns(node) <= costs.UNPOLLED_LOOP_NS
        return new.insert(replace(node, operands=operands, body=without_polls(body) if is_short else body))

    return graph.rewritten(rewrite) if any(map(is_poll, all_nodes(graph))) else graph


def drop_lone_polls(graph: Graph) -> Graph:
    """Drop the polls that come before loops, in the graph of a call, if none of its loops has one."""
    has_lone = any(map(is_poll, graph)) and sum(map(is_poll, all_nodes(graph))) == sum(map(is_poll, graph))
    return without_polls(graph) if has_lone else graph
