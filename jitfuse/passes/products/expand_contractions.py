"""Turns the contractions that no library runs into products and sums."""

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Contract, Node, Reduce


def _total(graph: Graph, node: Contract, products: Node) -> Node:
    if not node.reduced:
        return products
    axes = tuple(range(node.ndim, products.ndim))
    shape = (*node.shape, *[1] * len(axes))
    total = graph.add(Reduce([products], shape, products.dtype, op="add", axes=axes, label=node.op))
    return graph.reindex(total, node.shape, [*ix.axes(node.shape), *[0] * len(axes)])


def expand_contractions(graph: Graph) -> Graph:
    """Write the contractions that neither oneDNN nor the GEMM took as a product and a sum, which fuse like others."""

    def expand(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        def apply(op: str, *args: Node) -> Node:
            return new.elementwise(op, *args, label=node.op)

        if not isinstance(node, Contract) or node.nest:
            return None
        if node.dtype.kind != "c":
            return _total(new, node, apply("multiply", *operands))
        dtype = np.finfo(node.dtype).dtype
        p, q, r, s = (new.elementwise(part, x, dtype=dtype) for x in operands for part in ("real", "imag"))
        real = apply("subtract", apply("multiply", p, r), apply("multiply", q, s))
        imaginary = apply("add", apply("multiply", p, s), apply("multiply", q, r))
        return new.elementwise("complex", _total(new, node, real), _total(new, node, imaginary), dtype=node.dtype)

    return graph.rewritten(expand) if graph.has(Contract) else graph
