"""The quick test for a product that may begin a chain, which spares other graphs the import of the pass."""

import math

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph, broadcast_shapes
from jitfuse.ir.node import Contract, Node, Reindex
from jitfuse.target import costs


def product_ns(product: Node) -> float:
    """Return the usual time of a product in the GEMM's tiles."""
    items = math.prod(map(ix.estimate, broadcast_shapes(*(operand.shape for operand in product.operands))))
    return items * costs.MULTIPLY_ADD_NS * product.dtype.itemsize / 4


def batch_axes(product: Node) -> list[int]:
    return [axis for axis in range(product.ndim) if not any(ix.same_form(x.shape[axis], 1) for x in product.operands)]


def has_windows(node: Node) -> bool:
    """Return whether a node is a product that may be a convolution."""
    return isinstance(node, Contract) and any(isinstance(x, Reindex) and x.may_overlap for x in node.operands)


def seeds_in(graph: Graph, has_convolutions: bool) -> set[Contract]:
    """Return the products that may begin a chain. Layers between convolutions are left to keep their formats."""
    products = (node for node in graph if isinstance(node, Contract) and node.dtype.kind == "f" and node.ndim > 1)
    return {
        product
        for product in products
        if product_ns(product) >= costs.CHAINED_PRODUCT_NS
        and not (has_convolutions and (has_windows(product) or not batch_axes(product)))
    }
