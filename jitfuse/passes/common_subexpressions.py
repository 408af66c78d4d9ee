from collections.abc import Hashable

from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Constant, Elementwise, Node, Pure

_COMMUTATIVE = frozenset({"add", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor", "equal", "not_equal"})


def merge_common_subexpressions(graph: Graph) -> Graph:
    """Computes equal values once. A write makes a new node, so reads on either side of it never look equal."""
    seen: dict[Hashable, Node] = {}

    def merge(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Pure | Constant):
            return None
        attributes = node.value.tobytes() if isinstance(node, Constant) else tuple(node.own_fields())
        commutes = isinstance(node, Elementwise) and node.op in _COMMUTATIVE
        key = (type(node).__name__, node.dtype, node.shape, attributes, (frozenset if commutes else tuple)(operands))
        if key not in seen:
            seen[key] = new.copy_of(node, operands)
        return seen[key]

    return graph.rewritten(merge)
