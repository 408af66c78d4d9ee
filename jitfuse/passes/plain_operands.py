"""Copies the operands that routines and Python steps had better not read in place.

Only generated kernels can read irregular memory. And on a GPU, a step of the CPU's would fetch all of a buffer to read
a small part of it.
"""

from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Check, Constant, Define, Exit, Host, Input, Move, Node, Reindex, Routine
from jitfuse.ir.strides import Layouts

_SMALL_SHARE, _LEAST_ITEMS = 8, 4096


def _plain(graph: Graph, operand: Node) -> Node:
    """Return the items in a copy. For a view such as a sliding window, that is a copy of what it shows."""
    if isinstance(operand, Reindex) and operand.most_items > operand.viewed.most_items:
        return graph.reindex(graph.elementwise("copy", operand.viewed), operand.shape, operand.map)
    return graph.elementwise("copy", operand)


def _is_small_part(view: Node, memory: Node) -> bool:
    is_on_host = isinstance(memory, Constant) or (
        isinstance(memory, Input) and memory.slot >= 0 and view.viewed is memory
    )
    return not is_on_host and memory.most_items >= max(_SMALL_SHARE * view.most_items, _LEAST_ITEMS)


def copy_awkward_operands(graph: Graph, is_for_gpu: bool) -> Graph:
    """Run this after `own_buffers`, which takes out the copies that it sees no need for."""
    if not (is_for_gpu or any(node.is_irregular for node in graph)):
        return graph
    memory = Layouts(graph).memory

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Routine | Host | Check | Define | Exit) or isinstance(node, Move):
            return None
        for position, old in enumerate(node.operands):
            own = memory[old.viewed]
            is_far = is_for_gpu and not isinstance(node, Exit) and _is_small_part(old, own)
            if position >= len(node.carried) and (own.is_irregular or is_far):
                operands[position] = _plain(new, operands[position])
        return new.copy_of(node, operands)

    return graph.rewritten(rewrite)
