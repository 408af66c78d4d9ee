"""Walks from a product through its consumers, for as long as each could be a post-op or only rearranges the items."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.ir import layout
from jitfuse.ir.contraction import Product, is_copy, joined, split_axes
from jitfuse.ir.graph import Graph, broadcast_index
from jitfuse.ir.node import Elementwise, Node, Reindex
from jitfuse.passes.matcher import is_private, matches
from jitfuse.passes.onednn.post_op_patterns import Stage, spellings
from jitfuse.target import post_ops
from jitfuse.target.onednn import Features

_LARGEST_PATTERN = 16


class Link(NamedTuple):
    """A value on the way, which holds each item of the product just once."""

    end: Node
    at: tuple[ix.Index, ...]  # the item of `end` for each turn of the product's loops
    origin: tuple[ix.Index, ...]  # the item of the product for each of `end`
    nodes: frozenset[Node] = frozenset()  # those since the link before
    stages: tuple[Stage, ...] = ()


def _rearranged(link: Link, view: Reindex) -> Link | None:
    """Return the link after a view, if that is a reshape or a transposition."""
    strides = layout.dense_strides(link.end.shape, layout.c_order(link.end.ndim))
    parts, (address,) = split_axes(view.shape, [ix.dot(view.map, strides)])
    loops = [loop for part in parts for loop in part]
    steps = dict(ix.terms_of(address))
    loops.sort(key=lambda loop: -steps.get(loop, 0))
    if address != joined(loops):
        return None
    position = ix.dot(link.at, strides)
    values = {loop: position // steps[loop] % loop.extent for loop in loops}
    at = tuple(ix.substitute(joined(part), values) for part in parts)
    return Link(view, at, ix.compose(link.origin, link.end.shape, view.map), frozenset([view]))


def _computed(link: Link, end: Node, nodes: frozenset[Node], stages: tuple[Stage, ...]) -> Link:
    origin = ix.compose(link.origin, link.end.shape, broadcast_index(ix.axes(end.shape), link.end.shape))
    return Link(end, (0,) * (end.ndim - link.end.ndim) + link.at, origin, nodes, stages)


def _nearby(graph: Graph, start: Node) -> list[Node]:
    """Return the elementwise nodes after this one, nearest first."""
    found = [start]
    for node in found:
        if len(found) <= _LARGEST_PATTERN:
            found += [user for user in graph.users(node) if isinstance(user, Elementwise) and user not in found]
    return found[1:]


def _following(graph: Graph, link: Link, fastmath: bool, features: Features) -> Link | None:
    value, users = link.end, graph.users(link.end)
    if len(users) == 1 and users[0].size == value.size and is_private(graph, value, frozenset(users)):
        if isinstance(users[0], Reindex):
            return _rearranged(link, users[0])
        if is_copy(users[0]):
            return _computed(link, users[0], frozenset(users), ())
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
                    return _computed(link, root, match.nodes, stages)
    return None


def chain_of(
    graph: Graph, node: Node, product: Product, taken: Container[Node], fastmath: bool, features: Features
) -> Iterator[Link]:
    """Yield the links from a `contract` node on, its own first. None has a node that another chain has `taken`."""
    link: Link | None = Link(node, tuple(map(joined, product.parts)), ix.axes(node.shape), frozenset([node]))
    stages = 0
    while link and not any(step in taken for step in link.nodes):
        if (stages := stages + len(link.stages)) > post_ops.MOST:
            return
        yield link
        link = _following(graph, link, fastmath, features)
