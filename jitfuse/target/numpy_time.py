"""Estimates what NumPy takes for the work in a graph, and how much of that a plan saves."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from jitfuse.base.errors import InsideBuiltin
from jitfuse.codegen.index import Index
from jitfuse.ir.node import Contract, Elementwise, Host, Item, Native, Node, Pure, Reduce, Reindex, Shape, Write
from jitfuse.ir.regions import Branch, Repeat
from jitfuse.target import costs

_NODES_OF_A_BUILTIN = 8
UNKNOWN_TURNS = 16  # that a loop is taken to run if the data decide when it ends


class NumPyTime(NamedTuple):
    total_ns: float = 0
    saved_ns: float = 0
    calls_ns: float = 0  # the part of both that does not grow with the arrays
    is_whole: bool = False  # whether it covers the whole call, and knows how often each loop turns

    def times(self, count: float) -> NumPyTime:
        return NumPyTime(self.total_ns * count, self.saved_ns * count, self.calls_ns * count, self.is_whole)


def _of_node(node: Node, value: Callable[[Index], int], calls: float) -> NumPyTime | None:
    def items(shape: Shape) -> int:
        return math.prod(extent if type(extent) is int else max(value(extent), 0) for extent in shape)

    if type(node.source) is InsideBuiltin and (not node.shape or isinstance(node, Write)):
        call_ns = calls * costs.PYTHON_STATEMENT_NS / _NODES_OF_A_BUILTIN
        return NumPyTime(call_ns, call_ns, call_ns, True)
    match node:
        case Repeat():
            turns, body = value(node.count), numpy_time(node.body, value, calls)
            if node.test is None:
                return body.times(max(turns, 1))
            return body.times(min(turns, UNKNOWN_TURNS))._replace(is_whole=False)
        case Branch():
            return numpy_time(node.body, value, calls).times(1 / 2)
        case Contract():
            depth = max(items(operand.shape[-node.reduced :]) for operand in node.operands) if node.reduced else 1
            read_ns = sum(items(operand.viewed.shape) for operand in node.operands) * costs.NUMPY_ITEM_NS
            library_ns, fused_ns = max(items(node.shape) * depth * costs.MULTIPLY_ADD_NS, read_ns), 0.0
        case Item() if type(node.operands[0]) is Host:
            library_ns, fused_ns = items(node.shape) * costs.NATIVE_DRAW_NS, 0.0
        case Native():  # NumPy's call has much Python around it, and one thread
            share = items(node.operands[0].shape) / max(node.operands[0].most_items, 1)
            library_ns = fused_ns = share * costs.node_ns(node) / 2 + costs.SMALL_NUMPY_CALL_NS
        case Pure() | Write() if not isinstance(node, Reindex):
            swept = node.operands[0] if isinstance(node, Reduce) else node
            count = items(node.region if isinstance(node, Write) else swept.shape)
            work_ns = costs.item_ns(node) / 4 if isinstance(node, Elementwise) else 0
            library_ns, fused_ns = 0.0, count * (costs.NUMPY_ITEM_NS + work_ns * node.dtype.itemsize / 8)
        case _:
            return None
    call_ns = costs.SMALL_NUMPY_CALL_NS / 2 if node.shape and fused_ns + library_ns > 1 else costs.PYTHON_STATEMENT_NS
    call_ns *= calls
    return NumPyTime(library_ns + fused_ns + call_ns, fused_ns + call_ns, call_ns, True)


def numpy_time(nodes: Iterable[Node], value: Callable[[Index], int], calls: float) -> NumPyTime:
    """Return the time of these nodes, given what each size is in this call, and the share of them that are calls."""
    parts = [time for node in nodes if (time := _of_node(node, value, calls))]
    total_ns, saved_ns, calls_ns = (sum(part[field] for part in parts) for field in range(3))
    return NumPyTime(total_ns, saved_ns, calls_ns, all(part.is_whole for part in parts))
