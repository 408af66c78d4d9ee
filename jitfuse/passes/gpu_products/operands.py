"""Copies the operands that cuBLASLt or cuDNN cannot read where they lie."""

from __future__ import annotations

from collections.abc import Hashable

from jitfuse.ir import layout
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Constant, GpuProduct, Input, Node, Order, Reindex
from jitfuse.ir.strides import Layouts
from jitfuse.passes.frozen_work import unchanging
from jitfuse.target.gpu_products import is_readable_matrix


def required_order(node: GpuProduct, position: int) -> Order | None:
    """Return the order in which an operand must be dense. There is none for the factors of cuBLASLt."""
    if position == 2 and node.epilogue == "bias":
        return (0,)
    return node.order if node.slides or position == 2 else None


def is_readable(operand: Node, order: Order | None, layouts: Layouts) -> bool:
    if layouts.memory[operand.viewed].is_irregular or not (window := layouts.window(operand)):
        return False
    if order:
        return layout.is_dense(operand.shape, window[1], order)
    return is_readable_matrix(operand.shape, [0 if n == 1 else step for n, step in zip(operand.shape, window[1])])


def readable_operands(graph: Graph) -> Graph:
    """Add the copies. It runs early, so that those of frozen arrays are hoisted, and again when layouts are final."""
    layouts, frozen = Layouts(graph), unchanging(graph)
    copies: dict[Hashable, Node] = {}

    def readable(new: Graph, old: Node, operand: Node, order: Order | None) -> Node:
        done_once = old in frozen and not isinstance(old.viewed, Input | Constant) and old.viewed.order is None
        if is_readable(old, order, layouts) and not done_once:  # the copy tells `hoist_frozen_work` to keep it
            return operand
        order = order or (0, *(axis for axis in layouts.order(old) if axis))
        key = old.viewed, old.shape, old.map if isinstance(old, Reindex) else None, order
        if key not in copies:
            copies[key] = new.elementwise("copy", operand, order=order)
        return copies[key]

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, GpuProduct):
            return None
        pairs = enumerate(zip(node.operands, operands))
        return new.copy_of(node, [readable(new, *pair, required_order(node, position)) for position, pair in pairs])

    return graph.rewritten(rewrite)
