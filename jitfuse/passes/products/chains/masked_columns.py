"""Finds how many columns of a masked softmax can matter, so that a chain leaves out the rest, as after a causal mask.

The largest items of the first product's operands bound its scores. A column whose masked score then lies so far below
the first of its row that `exp` gives zero adds nothing to the sum, nor to the next product if its other operand is
finite. Any NaN or infinity in the bounds keeps every column, so no result changes for any mask or data.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import field

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.records import structure
from jitfuse.ir import evaluate
from jitfuse.ir.graph import Graph, broadcast_shapes
from jitfuse.ir.node import Contract, Elementwise, Node, Reduce, Reindex
from jitfuse.passes.products.chains.cuts import Members, is_generated, operand_cut
from jitfuse.passes.products.chains.seeds import product_ns
from jitfuse.target import costs

STRIP = 64  # columns are left out in multiples of this, which fill whole tiles and vectors
_FEWEST_STRIPS = 4
_VANISHES = {4: -110, 8: -760}  # by item size: `exp` of anything less is zero
# The positions of the operands in which an operation only rises or only falls.
_MONOTONE = {"add": (0, 1), "subtract": (0, 1), "multiply": (0, 1), "divide": (0,), "where": (1, 2), "cast": (0,)}


@structure
class MaskedSoftmax:
    scores: Contract
    masking: list[Node]  # from the scores to the argument of the softmax
    axis: int
    columns: dict[Node, int] = field(default_factory=dict)  # the members that have the axis, and where
    folds: dict[Node, int] = field(default_factory=dict)  # the members that reduce it, and where their operands have it
    values: list[Node] = field(default_factory=list)  # the other operands of the products among those

    @property
    def terms(self) -> list[Node]:
        """The masks and scales."""
        path = {self.scores, *self.masking}
        return [operand for node in self.masking for operand in node.operands if operand not in path]


def _masking(graph: Graph, scores: Node) -> list[Node]:
    path = [scores]
    while len(users := graph.users(path[-1])) == 1 and isinstance(user := users[0], Elementwise):
        is_monotone = user.operands.index(path[-1]) in _MONOTONE.get(user.op, ()) and user.operands.count(path[-1]) == 1
        if not (is_monotone and user.dtype.kind == "f" and ix.same_form(user.shape, scores.shape)):
            break
        path.append(user)
    return path[1:]


def _follow_zeros(graph: Graph, found: MaskedSoftmax, node: Node, axis: int, weights: Node) -> bool:
    """Note the users of a value that is zero in the columns left out. Return whether none of them needs those."""
    found.columns[node] = axis
    for user in graph.users(node):
        if isinstance(user, Reduce) and user.op == "add" and user.axes == (axis,):
            found.folds[user] = axis
        elif isinstance(user, Contract) and user.ndim <= axis and user not in found.folds:
            found.folds[user] = axis
            found.values.append(user.operands[user.operands[0] is node])
        elif isinstance(user, Reindex):
            moved = [own for own in range(user.ndim) if operand_cut(user, (own,), node) == (axis,)]
            if not (moved and _follow_zeros(graph, found, user, moved[0], weights)):
                return False
        else:
            total = user.operands[-1]
            is_total = isinstance(total, Reduce) and (total.op, total.axes, total.operands) == ("add", (axis,), (node,))
            is_normalised = user.op == "divide" and node is weights and is_total
            if not ((is_normalised or user.op == "cast") and _follow_zeros(graph, found, user, axis, weights)):
                return False
    return True


def _softmax_after(graph: Graph, scores: Contract) -> MaskedSoftmax | None:
    if not (masking := _masking(graph, scores)) or masking[-1].dtype.itemsize not in _VANISHES:
        return None
    match graph.users(masked := masking[-1]):
        case [Reduce(op="maximum", axes=[axis]) as top, Elementwise(op="subtract") as shifted]:
            found = MaskedSoftmax(scores, masking, axis, dict.fromkeys([scores, *masking, shifted], axis), {top: axis})
            match graph.users(shifted):
                case [Elementwise(op="exp") as weights] if shifted.operands == (masked, top):
                    return found if _follow_zeros(graph, found, weights, axis, weights) else None
    return None


def _pays(found: MaskedSoftmax) -> bool:
    """Return whether there is a mask along the columns, which is much quicker to look through than the scores."""
    scores, terms = found.scores, found.terms
    shape = broadcast_shapes((1,) * scores.ndim, *(term.shape for term in terms))
    is_light = all(is_generated(term) or 2 * ix.estimate(term.size) <= ix.estimate(scores.size) for term in terms)
    return is_light and ix.estimate(shape[found.axis]) >= _FEWEST_STRIPS * STRIP


def masked_softmax(graph: Graph, members: Members) -> MaskedSoftmax | None:
    """Return a softmax between two products of a chain whose mask may leave out columns, if that is worth a look."""
    outputs = {node for node, _ in graph.outputs}
    for scores in members:
        if not isinstance(scores, Contract) or product_ns(scores) < costs.MASKED_PRODUCT_NS:
            continue
        if not (found := _softmax_after(graph, scores)) or not _pays(found):
            continue
        needed = evaluate.pending([*scores.operands, *found.terms, *found.values], set(graph) - members.keys())
        is_inside = members.keys() >= {*found.columns, *found.folds} and outputs.isdisjoint(found.columns)
        if is_inside and not any(isinstance(node, Contract) for node in needed):
            return found
    return None


def _largest(graph: Graph, array: Node, dtype: np.dtype) -> Node:
    sizes, axes = graph.elementwise("absolute", array), tuple(range(array.ndim))
    reduced = graph.add(Reduce([sizes], (1,) * array.ndim, array.dtype, op="maximum", axes=axes))
    largest = graph.reindex(reduced, (), (0,) * array.ndim)
    return largest if largest.dtype == dtype else graph.elementwise("cast", largest, dtype=dtype)


def _bound(graph: Graph, found: MaskedSoftmax, outer: Callable[[Node], Node]) -> Node:
    """Return a number that no score exceeds in size, however it is rounded. It is NaN if a value is not finite."""
    scores, dtype, apply = found.scores, found.scores.dtype, graph.elementwise
    depth = np.prod([float(ix.most(n)) for n in broadcast_shapes(*(x.shape for x in scores.operands))[scores.ndim :]])
    term = apply("multiply", *(_largest(graph, outer(operand), dtype) for operand in scores.operands))
    term = apply("add", term, graph.constant(np.finfo(dtype).tiny, dtype))
    bound = apply("multiply", term, graph.constant(2 * depth, dtype))
    for value in found.values:
        bound = apply("add", bound, apply("multiply", _largest(graph, outer(value), dtype), graph.constant(0, dtype)))
    return bound


def strips_needed(graph: Graph, found: MaskedSoftmax, outer: Callable[[Node], Node]) -> Node:
    """Add the number of strips of columns that each row needs. `outer` gives a node of the old graph in this one."""
    apply, axis, ndim = graph.elementwise, found.axis, found.scores.ndim
    bound = graph.broadcast(_bound(graph, found, outer), (1,) * ndim)
    ends = [bound, apply("negative", bound)]
    for previous, node in itertools.pairwise([found.scores, *found.masking]):
        ends = [
            apply(node.op, *(end if each is previous else outer(each) for each in node.operands), dtype=node.dtype)
            for end in ends
        ]
    high, low = apply("maximum", *ends), apply("minimum", *ends)
    rows = tuple(1 if own == axis else extent for own, extent in enumerate(low.shape))
    gap = apply("subtract", high, graph.reindex(low, rows, ix.axes(rows)))
    is_bounded = apply("less", bound, graph.constant(np.inf, bound.dtype))
    least = apply("where", is_bounded, *(graph.constant(x, gap.dtype) for x in (_VANISHES[gap.dtype.itemsize], np.nan)))
    vanishes = apply("less", gap, least)
    along = tuple(extent if own == axis else 1 for own, extent in enumerate(low.shape))
    column = apply("cast", graph.iota(along, ix.axes(along)[axis]), dtype=np.int32)
    needed = apply("where", vanishes, graph.constant(0, np.int32), column)
    last = graph.add(Reduce([needed], rows, np.int32, op="maximum", axes=(axis,)))
    strip = apply("floor_divide", apply("cast", last, dtype=np.int64), graph.constant(STRIP, np.int64))
    return apply("add", strip, graph.constant(1, np.int64))
