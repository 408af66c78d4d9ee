"""Finds the nodes that can be computed block by block together, because no block of one needs another block of another.

A chain cuts the same few dimensions, such as heads and queries, in each of its members.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from jitfuse.codegen import index as ix
from jitfuse.ir.contraction import is_copy
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import (
    Concatenate,
    Constant,
    Contract,
    Elementwise,
    Iota,
    Node,
    Pure,
    Reduce,
    Reindex,
    Scan,
)

Cut: TypeAlias = tuple[int | None, ...]  # a node's axis for each dimension, or None where it does not vary along that
Members: TypeAlias = dict[Node, Cut]

_MOST_PRODUCTS = 8


def is_view(node: Node) -> bool:
    return isinstance(node, Reindex) or (is_copy(node) and node.order is None)


def _joined_axes(node: Node) -> Sequence[int]:
    """Return the axes along which an item of the node needs other items of its operands."""
    return node.axes if isinstance(node, Reduce) else [node.axis] if isinstance(node, Scan | Concatenate) else []


def _through_view(view: Reindex, cut: Cut) -> Cut | None:
    found: list[int | None] = []
    for axis in cut:
        var = None if axis is None else ix.axis_vars(view.shape)[axis]
        moved = [place for place, index in enumerate(view.map) if var in ix.variables(index)]
        if var is None or not moved:
            found.append(None)
            continue
        is_whole = ix.same_form(view.operands[0].shape[moved[0]], var.extent)
        if len(moved) > 1 or ix.lone_atom(view.map[moved[0]]) != var or not is_whole:
            return None
        found.append(moved[0])
    return tuple(found)


def operand_cut(node: Node, cut: Cut, operand: Node) -> Cut | None:
    """Return the cut of an operand whose blocks give those of the node, or None if there is no such cut."""
    if isinstance(node, Reindex):
        return _through_view(node, cut)
    if not isinstance(node, Elementwise | Contract | Reduce | Scan | Concatenate):
        return None
    if any(axis in cut for axis in _joined_axes(node)):
        return None
    shift = node.ndim - operand.ndim if isinstance(node, Elementwise) else 0
    return tuple(
        None if axis is None or axis < shift or ix.same_form(operand.shape[axis - shift], 1) else axis - shift
        for axis in cut
    )


def _user_cut(user: Node, members: Members) -> Cut | None:
    """Return the cut of a node whose blocks need only the same blocks of the members that it uses."""
    operand = next(operand for operand in user.operands if operand in members)
    axes = [axis for axis in members[operand] if axis is not None]
    if isinstance(user, Reindex):
        own: dict[ix.Atom | None, int] = {var: axis for axis, var in enumerate(ix.axis_vars(user.shape))}
        axes = [own.get(ix.lone_atom(user.map[axis]), user.ndim) for axis in axes]
    elif isinstance(user, Elementwise):
        axes = [axis + user.ndim - operand.ndim for axis in axes]
    if max(axes) >= user.ndim or user.order is not None:
        return None
    cut = tuple(axes)
    agrees = all(operand_cut(user, cut, each) == members[each] for each in user.operands if each in members)
    return cut if agrees else None


def grown(graph: Graph, later: Sequence[Node], product: Contract, cut: Cut) -> Members:
    """Return a product and those of the `later` nodes that can follow it, in order. No effect lies between them."""
    members, beyond, products = Members({product: cut}), set[Node](), 1
    waiting = set(graph.users(product))
    for node in later:
        if not waiting or (node.operands and not isinstance(node, Pure)) or node.is_effect:
            break
        is_user = node in waiting
        waiting.discard(node)
        has_room = not isinstance(node, Contract) or products < _MOST_PRODUCTS
        if is_user and has_room and beyond.isdisjoint(node.operands) and (own := _user_cut(node, members)):
            members[node], products = own, products + isinstance(node, Contract)
            waiting.update(graph.users(node))
        elif is_user or not beyond.isdisjoint(node.operands):
            beyond.add(node)
    for node in reversed(list(members)):  # what leaves the chain is stored, so it should be no view or broadcast
        is_larger = all(operand.most_items < node.most_items for operand in node.operands if operand in members)
        is_last = not any(user in members for user in graph.users(node))
        if is_last and (is_view(node) or (is_larger and not isinstance(node, Contract))):
            del members[node]
    return members


def with_producers(graph: Graph, earlier: Sequence[Node], members: Members) -> Members:
    """Return the members, and those of the `earlier` nodes whose blocks only the same blocks of the chain need."""
    found, outputs = dict(members), {node for node, _ in graph.outputs}
    waiting = {operand for node in members for operand in node.operands} - found.keys()
    for node in reversed(earlier):
        if not waiting or (node.operands and not isinstance(node, Pure)) or node.is_effect:
            break
        if node not in waiting:
            continue
        waiting.remove(node)
        if not isinstance(node, Elementwise | Reindex | Reduce) or node.order is not None or node in outputs:
            continue
        cuts = {operand_cut(user, found[user], node) if user in found else None for user in graph.users(node)}
        if len(cuts) == 1 and (cut := cuts.pop()) and None not in cut:
            found[node] = cut
            waiting.update(node.operands)
    return found


def is_generated(node: Node, budget: int = 8) -> bool:
    """Return whether a few cheap operations make a value from positions and numbers alone, as for a causal mask."""
    if isinstance(node, Iota) or (isinstance(node, Constant) and not node.shape):
        return True
    is_cheap = isinstance(node, Reindex) or (isinstance(node, Elementwise) and node.op in _CHEAP)
    return is_cheap and budget > 0 and all(is_generated(operand, budget - 1) for operand in node.operands)


_CHEAP = frozenset(
    """copy cast where add subtract multiply negative absolute maximum minimum equal not_equal less less_equal greater
    greater_equal bitwise_and bitwise_or invert""".split()  # noqa: SIM905
)
