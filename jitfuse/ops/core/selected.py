"""The choice between what NumPy computes under a mask and what stands in the other items."""

from jitfuse.ops.core.array import Array, new, result_order
from jitfuse.ops.core.program import current


def where_selected(mask: Array, value: Array, others: Array) -> Array:
    """Return `where(mask, value, others)` of one dtype, marked so that a thin mask may spare the rest of `value`."""
    operands = mask, value, others
    node = current().graph.elementwise("where", *(x.node for x in operands), selects=True)
    return new(node, result_order(node.ndim, operands), scalar=True)
