"""Walks from a product through its consumers, for as long as each could be a post-op or only rearranges the items."""

from __future__ import annotations

from collections.abc import Container, Iterator

from jitfuse.ir.contraction import Product
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Elementwise, Node
from jitfuse.passes.chains import Link, computed, first_link, rearranged
from jitfuse.passes.matcher import is_private, matches
from jitfuse.passes.onednn.post_op_patterns import spellings
from jitfuse.target import post_ops
from jitfuse.target.onednn import Features

_LARGEST_PATTERN = 16


def _nearby(graph: Graph, start: Node) -> list[Node]:
    """Return the elementwise nodes after this one, nearest first."""
    found = [start]
    for node in found:
        if len(found) <= _LARGEST_PATTERN:
            found += [user for user in graph.users(node) if isinstance(user, Elementwise) and user not in found]
    return found[1:]


def _following(graph: Graph, link: Link, fastmath: bool, features: Features) -> Link | None:
    if moved := rearranged(graph, link):
        return moved
    value = link.end
    nearby = _nearby(graph, value)
    roots = [node for node in nearby if node.size == value.size and node.dtype == value.dtype]
    for spelling in spellings(fastmath, {root.op for root in roots}) if roots else ():
        for root in roots:
            for match in matches(graph, spelling.pattern, root, {0: value}, spelling.loose):
                others = match.arguments[1:]
                if value in others or not is_private(graph, value, match.nodes):
                    continue
                stages = tuple(spelling.stages(*others))
                exact = (post_ops.is_exact_and_fast(stage.name, value.size, features) for stage in stages)
                if stages and (fastmath or all(exact)):
                    return computed(link, root, match.nodes, stages)
    return None


def chain_of(
    graph: Graph, node: Node, product: Product, taken: Container[Node], fastmath: bool, features: Features
) -> Iterator[Link]:
    """Yield the links from a `contract` node on, its own first. None has a node that another chain has `taken`."""
    link: Link | None = first_link(node, product)
    stages = 0
    while link and not any(step in taken for step in link.nodes):
        if (stages := stages + len(link.stages)) > post_ops.MOST:
            return
        yield link
        link = _following(graph, link, fastmath, features)
