"""The quick test for a product that may begin a chain, which spares other graphs the import of the pass."""

import math

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import broadcast_shapes
from jitfuse.ir.node import Contract, Node
from jitfuse.target import costs


def product_ns(product: Node) -> float:
    """Return the usual time of a product in the GEMM's tiles."""
    items = math.prod(map(ix.estimate, broadcast_shapes(*(operand.shape for operand in product.operands))))
    return items * costs.MULTIPLY_ADD_NS * product.dtype.itemsize / 4


def may_start_chain(node: Node) -> bool:
    is_real_product = isinstance(node, Contract) and node.dtype.kind == "f" and node.ndim > 1
    return is_real_product and product_ns(node) >= costs.CHAINED_PRODUCT_NS
