"""Finds the work that is done under one mask, as a set of nodes that can run together at one point of the graph."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir.evaluate import evaluate_node
from jitfuse.ir.graph import Graph, origin
from jitfuse.ir.node import (
    Check,
    Concatenate,
    Constant,
    Elementwise,
    Empty,
    Gather,
    Iota,
    Map,
    Node,
    Pure,
    Reduce,
    Reindex,
    Shape,
    Update,
    Write,
)
from jitfuse.passes.early_reads import overwriters
from jitfuse.target import costs

_IDENTITIES = {"add": 0, "multiply": 1, "bitwise_xor": 0}
_IDEMPOTENT = frozenset({"maximum", "minimum", "bitwise_and", "bitwise_or"})
_FREE = Reindex | Constant | Iota | Empty
_RECOMPUTED_ITEM_NS = 2  # at most: a value that other work needs too is computed again


def is_selection(node: Node) -> bool:
    return isinstance(node, Elementwise) and node.selects


def old_items(write: Update) -> tuple[Node, Map]:
    """Return the `origin` of the items that a write replaces."""
    source, mapping = origin(write.operands[0], write.shape)
    return source, ix.compose(mapping, write.shape, write.map)


@dataclass(frozen=True, eq=False)
class Mask:
    """A mask over the first axes of some arrays. A row of such an array is what one item of the mask selects."""

    shape: Shape
    source: Node
    map: Map

    @staticmethod
    def of(selection: Node) -> Mask | None:
        """Return the mask of a selection, unless that is broadcast along an outer axis or may have no items."""
        source, mapping = origin(selection.operands[0], selection.shape)
        used = frozenset().union(*map(ix.variables, mapping))
        varies = [var in used for var in ix.axis_vars(selection.shape)]
        shape = selection.shape[: max((axis + 1 for axis, is_used in enumerate(varies) if is_used), default=0)]
        is_whole = all(is_used or ix.same_form(extent, 1) for is_used, extent in zip(varies, shape))
        has_items = all(ix.bounds(extent)[0] > 0 for extent in selection.shape)
        return Mask(shape, source, mapping) if shape and is_whole and has_items else None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def covers(self, shape: Shape) -> bool:
        return ix.same_form(shape[: self.ndim], self.shape)

    def is_shown_by(self, node: Node, shape: Shape) -> bool:
        """Return whether each row of a node, when it is broadcast to a shape, repeats an item of this mask."""
        return self.covers(shape) and ix.same_form(origin(node, shape), (self.source, self.map))

    def is_in(self, node: Node) -> bool:
        """Return whether a node is a selection by this mask."""
        return is_selection(node) and self.is_shown_by(node.operands[0], node.shape)

    def views_rows(self, node: Node) -> bool:
        """Return whether a node is a view that takes each of its rows from the same row, in the same way."""
        if not (isinstance(node, Reindex) and self.covers(node.shape) and self.covers(node.operands[0].shape)):
            return False
        outer = set(ix.axis_vars(self.shape))
        is_same_row = ix.same_form(node.map[: self.ndim], ix.axes(self.shape))
        return is_same_row and all(outer.isdisjoint(ix.variables(index)) for index in node.map[self.ndim :])

    def keeps_rows(self, node: Node) -> bool:
        """Return whether each row of a node is computed from the same row of its operands, in the same way."""
        match node:
            case Reduce():
                return min(node.axes) >= self.ndim and self.covers(node.shape)
            case Concatenate():
                return node.axis >= self.ndim and self.covers(node.shape)
        return isinstance(node, Elementwise) and self.covers(node.shape)


@dataclass
class MaskedWork:
    """Nodes that can all run in the place of the last of them."""

    mask: Mask
    # The selections, and the reductions and writes for which the rows outside the mask make no difference.
    sinks: list[Node] = field(default_factory=list)
    backgrounds: dict[Node, Node] = field(default_factory=dict)  # for some nodes, what they equal outside the mask
    members: set[Node] = field(default_factory=set)  # the sinks, and what has to run between them
    inside: list[Node] = field(default_factory=list)  # the members, and the work before them that fuses with them
    later: list[Node] = field(default_factory=list)  # earlier than the last sink, but in need of what members give
    results: list[Node] = field(default_factory=list)  # the members that the rest of the graph needs, latest first

    @property
    def selections(self) -> list[Node]:
        return list(filter(is_selection, self.sinks))

    def background(self, node: Node) -> Node | None:
        """Return what a node equals outside the mask, from what its operands do. A constant may be in no graph."""
        if node.dtype == bool and self.mask.is_shown_by(node, node.shape):
            return Constant((), (), bool, value=np.array(False))
        if not isinstance(node, Elementwise) or not self.mask.covers(node.shape):
            return None
        known = {operand: self.backgrounds.get(operand) for operand in node.operands if operand.ndim == node.ndim}
        if self.mask.is_in(node) or node.op == "copy":
            last = node.operands[-1]
            return known.get(last) or (None if node.op == "copy" else last)
        values = [(known.get(operand) or operand).literal for operand in node.operands]
        if not any(known.values()) or any(value is None for value in values):
            return None
        value = evaluate_node(replace(node, shape=()), list(map(np.asarray, values)))
        return Constant((), (), node.dtype, value=np.array(value))

    def is_sink(self, node: Node) -> bool:
        if isinstance(node, Reduce) and node.operands[0] in self.backgrounds:
            other = self.backgrounds[node.operands[0]].literal
            is_neutral = other is not None and (node.op in _IDEMPOTENT or other == _IDENTITIES.get(node.op))
            return is_neutral and all(ix.same_form(extent, 1) for extent in node.shape[: self.mask.ndim])
        if isinstance(node, Update) and node.op == "copy" and not node.masked and node.operands[1] in self.backgrounds:
            value = node.operands[1]
            fits = ix.same_form(value.shape, node.region)
            return fits and ix.same_form(origin(self.backgrounds[value], node.region), old_items(node))
        return self.mask.is_in(node)


def _can_join(node: Node) -> bool:
    return isinstance(node, Write) or (isinstance(node, Check) and node.error is not None)


def _find_members(graph: Graph, work: MaskedWork, first: Node) -> None:
    """Gather sinks from the first selection on, up to a step that has to follow one of them and cannot join them."""
    following: dict[Node, None] = {}  # the sinks, and what has to come after one of them
    has_begun = has_effect = False
    for node in graph:
        must_follow = any(operand in following for operand in node.operands) or (has_effect and node.is_effect)
        if must_follow and not (isinstance(node, Pure) or _can_join(node)):
            if has_begun:
                break
            following, work.sinks, has_effect = {}, [], False
            continue
        has_begun |= node is first
        if (has_begun or not is_selection(node)) and (background := work.background(node)):
            work.backgrounds[node] = background
        if is_sink := (has_begun or isinstance(node, Reduce)) and work.is_sink(node):
            work.sinks.append(node)
        if is_sink or must_follow:
            following[node] = None
            has_effect |= node.is_effect
    nodes = list(following)
    nodes, needed = nodes[: nodes.index(work.sinks[-1]) + 1], set(work.sinks)
    for node in reversed(nodes):
        if node in needed or not isinstance(node, Pure):
            work.members.add(node)
            needed.update(node.operands)
    work.later = nodes


def _find_results(graph: Graph, work: MaskedWork) -> None:
    """Find what the members give to the rest of the graph. A view is taken again there, from what it shows."""
    outputs, members, views = {node for node, _ in graph.outputs}, work.members, set[Node]()
    for node in filter(members.__contains__, reversed(work.later)):
        users = graph.users(node)
        is_last_write = node.visible and not any(user.replaced is node and user in members for user in users)
        if is_last_write or node in outputs or any(user not in members or user in views for user in users):
            views.add(node) if isinstance(node, Reindex) else work.results.append(node)
    work.later = [node for node in work.later if node not in members or node in views]


def _find_inside(graph: Graph, work: MaskedWork) -> None:
    """Take in the large values that only the members need, and the cheap ones, so that none has to be stored."""
    nodes = list(graph)
    nodes = nodes[: nodes.index(work.sinks[-1]) + 1]
    earlier = set(nodes) - work.members
    overwritten = {version for version, writer in overwriters(graph).items() if writer in earlier}
    outputs, rows = {node for node, _ in graph.outputs}, work.selections[0].operands[0].viewed.most_items
    item_ns: dict[Node, float] = {}
    for node in nodes:
        if isinstance(node, Elementwise):
            item_ns[node] = costs.item_ns(node) + sum(item_ns.get(operand.viewed, 0) for operand in node.operands)

    def may_move(node: Node) -> bool:
        fuses = isinstance(node, Elementwise | Gather | Concatenate) and node.most_items >= rows // 2
        is_kept = node in outputs or node.order or any(operand.viewed in overwritten for operand in node.operands)
        return (fuses or work.mask.keeps_rows(node)) and not is_kept and not is_selection(node)

    own, needed = set(work.members), set[Node]()
    for node in reversed(nodes):
        if node not in work.members:
            if node not in needed or not (isinstance(node, _FREE) or may_move(node)):
                continue
            if node not in outputs and own.issuperset(graph.users(node)):
                own.add(node)
            elif not isinstance(node, _FREE) and item_ns.get(node, np.inf) > _RECOMPUTED_ITEM_NS:
                continue
        work.inside.append(node)
        needed.update(node.operands)
    work.inside.reverse()


def masked_work(graph: Graph, first: Node, mask: Mask) -> MaskedWork:
    """Return the work that begins with this selection."""
    work = MaskedWork(mask)
    _find_members(graph, work, first)
    _find_results(graph, work)
    _find_inside(graph, work)
    return work
