"""Makes the products of small matrices in a light loop `SmallProduct`s, whose rows a nest keeps in vector registers.

Fused loops would put their vectors down a column, with a few lanes, and the GEMM would be a call of the runtime.
"""

from __future__ import annotations

from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import Cpu
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Contract, Input, Node, Pure, SmallProduct
from jitfuse.ir.regions import Region
from jitfuse.target import costs

_LONGEST_SIDE = 16
_VECTORS_A_ROW = 4
_LIGHT_STEPS = 20  # that the rest of the body may be worth


def _sides(node: Node, cpu: Cpu) -> tuple[int, int, int] | None:
    """Return the rows, the columns and the depth of a product of two small matrices."""
    if not isinstance(node, Contract) or (node.ndim, node.reduced) != (2, 1) or node.dtype.char not in "fdFD":
        return None
    (rows, columns), depth = node.shape, node.operands[0].shape[-1]
    if not all(isinstance(side, int) and 1 < side <= _LONGEST_SIDE for side in (rows, columns, depth)):
        return None
    is_plain = {operand.shape for operand in node.operands} == {(rows, 1, depth), (1, columns, depth)}
    fits = columns * node.dtype.itemsize <= min(_VECTORS_A_ROW * cpu.vector_bytes, 128)
    return (rows, columns, depth) if is_plain and fits else None


def keep_small_products_in_registers(graph: Graph, cpu: Cpu) -> Graph:
    is_body = any(isinstance(node, Input) and node.slot < 0 and not node.derived for node in graph)
    small = {node: sides for node in graph if is_body and (sides := _sides(node, cpu))}
    others = (node for node in graph if node not in small and not isinstance(node, Region))
    if not small or costs.nodes_ns(others) > _LIGHT_STEPS * costs.LIGHT_STEP_NS:
        return graph

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if node not in small:
            return None
        (rows, columns, depth), (a, b) = small[node], operands if operands[0].shape[1] == 1 else operands[::-1]
        (i, k), (along, j) = ix.axes((rows, depth)), ix.axes((depth, columns))
        a, b = new.reindex(a, (rows, depth), (i, 0, k)), new.reindex(b, (depth, columns), (0, j, along))
        if isinstance(b.viewed, Pure) and not isinstance(b, SmallProduct):  # it may as well be made row by row
            b = new.elementwise("copy", b, order=(0, 1))
        return new.add(SmallProduct([a, b], node.shape, node.dtype, op=node.op))

    return graph.rewritten(rewrite)
