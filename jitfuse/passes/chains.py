"""Follows the items of a product through the views and the elementwise work after it."""

from __future__ import annotations

from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.ir import layout
from jitfuse.ir.contraction import Product, is_copy, joined, split_axes
from jitfuse.ir.graph import Graph, broadcast_index
from jitfuse.ir.node import Node, Reindex
from jitfuse.passes.matcher import is_private


class Stage(NamedTuple):
    """A post-op whose operand is still a node."""

    name: str
    alpha: float = 0.0
    beta: float = 0.0
    operand: Node | None = None


class Link(NamedTuple):
    """A value on the way, which holds each item of the product just once."""

    end: Node
    at: tuple[ix.Index, ...]  # the item of `end` for each turn of the product's loops
    origin: tuple[ix.Index, ...]  # the item of the product for each of `end`
    nodes: frozenset[Node] = frozenset()  # those since the link before
    stages: tuple[Stage, ...] = ()


def first_link(node: Node, product: Product) -> Link:
    return Link(node, tuple(map(joined, product.parts)), ix.axes(node.shape), frozenset([node]))


def viewed(link: Link, view: Reindex) -> Link | None:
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


def computed(link: Link, end: Node, nodes: frozenset[Node], stages: tuple[Stage, ...]) -> Link:
    origin = ix.compose(link.origin, link.end.shape, broadcast_index(ix.axes(end.shape), link.end.shape))
    return Link(end, (0,) * (end.ndim - link.end.ndim) + link.at, origin, nodes, stages)


def sole_user(graph: Graph, value: Node) -> Node | None:
    """Return the only node that needs a value, if that has as many items."""
    users = graph.users(value)
    is_sole = len(users) == 1 and users[0].size == value.size and is_private(graph, value, frozenset(users))
    return users[0] if is_sole else None


def rearranged(graph: Graph, link: Link) -> Link | None:
    """Return the next link, if that is only a copy, a reshape or a transposition."""
    user = sole_user(graph, link.end)
    if isinstance(user, Reindex):
        return viewed(link, user)
    return computed(link, user, frozenset([user]), ()) if user and is_copy(user) else None
