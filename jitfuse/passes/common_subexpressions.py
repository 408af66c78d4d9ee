"""Computes equal values once. A write makes a new node, so reads on either side of it never look equal."""

from collections.abc import Hashable, Sequence

from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Constant, Elementwise, Node, Pure

_COMMUTATIVE = frozenset({"add", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor", "equal", "not_equal"})


def value_key(node: Pure | Constant, operands: Sequence[Node]) -> Hashable:
    """Return a key that is the same for all nodes that compute this value from these operands."""
    fields = node.value.tobytes() if isinstance(node, Constant) else tuple(getattr(node, f) for f in node.defaults)
    commutes = isinstance(node, Elementwise) and node.op in _COMMUTATIVE
    return type(node).__name__, node.dtype, node.shape, fields, (frozenset if commutes else tuple)(operands)


def merge_common_subexpressions(graph: Graph) -> Graph:
    seen: dict[Hashable, Node] = {}

    def merge(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Pure | Constant):
            return None
        if (key := value_key(node, operands)) not in seen:
            seen[key] = new.copy_of(node, operands)
        return seen[key]

    return graph.rewritten(merge)
