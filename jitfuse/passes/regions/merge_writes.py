"""Makes one write of two to the same place, where the second is masked. An `if` with its `else` needs no mask."""

from __future__ import annotations

from dataclasses import replace

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Node, Write
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.regions.folding import FoldingGraph


def _are_to_one_place(first: Write, second: Write) -> bool:
    if first.op != "copy" or second.op != "copy" or first.indices != second.indices or first.picks != second.picks:
        return False
    has_single_masks = not any(write.mask and write.mask.shape for write in (first, second))
    return has_single_masks and ix.same_form((first.map, first.region), (second.map, second.region))


def _absorbed(graph: Graph) -> set[Node]:
    """Return the writes that only the next one to their place uses, with nothing between that could see them."""
    found, outputs = set[Node](), {node for node, _ in graph.outputs}
    unseen: set[Node] = set()
    for node in graph:
        if not isinstance(node, Write):
            unseen = {write for write in unseen if not write.visible} if node.is_effect else unseen
            continue
        first = node.replaced
        can_merge = first in unseen and isinstance(first, Write) and node.masked and _are_to_one_place(first, node)
        if can_merge and graph.users(first) == [node] and first not in outputs and first not in node.operands[1:]:
            found.add(first)
        unseen.add(node)
    return found


def merge_masked_writes(graph: Graph) -> Graph:
    if not any(isinstance(node, Write) and node.masked for node in graph) or not (absorbed := _absorbed(graph)):
        return graph
    waiting: dict[Node, tuple[Node, Node]] = {}  # the value and the mask of each absorbed write

    def merge(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Write) or absorbed.isdisjoint((node, node.replaced)):
            return None
        base, value, *indices = operands
        mask = indices.pop() if node.masked else new.constant(True)
        if node.replaced in absorbed:
            earlier_value, earlier_mask = waiting[node.replaced]
            value = new.elementwise("where", mask, value, earlier_value)
            mask = new.elementwise("bitwise_or", earlier_mask, mask)
        if node in absorbed:
            waiting[node] = value, mask
            return base
        return new.place(replace(node, operands=[base, value, *indices, mask], masked=True))

    return remove_dead_code(graph.rewritten(merge, FoldingGraph()))
