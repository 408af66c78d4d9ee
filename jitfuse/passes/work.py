"""Rough estimates, in cycles, of the work in a graph that has not been lowered yet."""

from __future__ import annotations

import math
from collections.abc import Iterable

from jitfuse.codegen.costs import cost_of
from jitfuse.codegen.index import most
from jitfuse.ir.graph import broadcast_shapes
from jitfuse.ir.node import Concatenate, Contract, Elementwise, Gather, Host, Item, Node, Reduce, Scan, Shape, Write
from jitfuse.ir.regions import Region, Repeat

_LANES = 4  # the items of an array that share an instruction, at least
_HOST_CALL = 5_000
_DRAW = 30  # an item


def in_vectors(shape: Shape) -> float:
    return max(math.prod(map(most, shape)) / _LANES, 1)


def item_cost(node: Node) -> int:
    """Return the instructions that a node's own operation takes for one item, or for one vector."""
    return cost_of(f"libm_{node.op}" if isinstance(node, Elementwise) and node.libm else node.op, node.dtype)


def cycles_of(node: Node) -> float:
    """Return the most that the node may take, whatever its symbols and conditions turn out to be."""
    match node:
        case Elementwise():
            return item_cost(node) * (node.most_items if node.libm else in_vectors(node.shape))
        case Gather() | Scan():
            return node.most_items
        case Concatenate():
            return in_vectors(node.shape)
        case Reduce():
            return in_vectors(node.operands[0].shape)
        case Contract():
            return in_vectors(broadcast_shapes(*(operand.shape for operand in node.operands)))
        case Write():
            return in_vectors(node.region) * (_LANES if node.picks and node.region else 1)
        case Region():
            return (cycles(node.body) + 1) * (node.most_turns if isinstance(node, Repeat) else 1)
        case Host():  # it may be a factorisation of a matrix
            return _HOST_CALL + _DRAW * sum(operand.most_items**1.5 for operand in node.operands)
        case Item() if isinstance(node.operands[0], Host):
            return _DRAW * node.most_items
    return 1 if node.is_effect else 0


def cycles(nodes: Iterable[Node]) -> float:
    return sum(map(cycles_of, nodes))
