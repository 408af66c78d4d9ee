"""Lays out the filters of a convolution that generated code runs, such as a depthwise one, as its images lie.

A kernel's threads follow the order on which its operands agree. Without this, images with their channels last would be
read across the rows.
"""

from __future__ import annotations

import functools

from jitfuse.ir.contraction import analyse
from jitfuse.ir.convolution import as_convolution
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Contract, Node
from jitfuse.ir.strides import Layouts

_LEAST_REUSE = 64  # of each weight, for a copy to pay


def lay_out_filters(graph: Graph) -> Graph:
    layouts = functools.cache(lambda: Layouts(graph))

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Contract) or not (product := analyse(node)).is_concrete:
            return None
        images, filters = sorted(node.operands, key=lambda operand: -operand.size)
        if images.ndim != filters.ndim or images.size < _LEAST_REUSE * filters.size or not as_convolution(product):
            return None
        order = layouts().order(images)
        fastest = next(axis for axis in reversed(order) if images.shape[axis] > 1)
        if fastest >= node.ndim or filters.shape[fastest] == 1:  # it is no axis of groups
            return None
        position = node.operands.index(filters)
        operands[position] = new.elementwise("copy", operands[position], order=order)
        return new.copy_of(node, operands)

    return graph.rewritten(rewrite) if graph.has(Contract) else graph
