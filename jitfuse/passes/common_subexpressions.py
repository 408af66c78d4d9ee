from collections.abc import Hashable

from jitfuse.graph.graph import Graph
from jitfuse.graph.node import PURE, Node

_MERGED = PURE | {"constant"}
_COMMUTATIVE = frozenset({"add", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor", "equal", "not_equal"})


def merge_common_subexpressions(graph: Graph) -> Graph:
    """Computes equal values once. A write makes a new node, so reads on either side of it never look equal."""
    seen: dict[Hashable, Node] = {}

    def merge(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if node.kind not in _MERGED:
            return None
        attributes = node["value"].tobytes() if node.kind == "constant" else tuple(sorted(node.attrs.items()))
        commutes = node.kind == "elementwise" and node.op in _COMMUTATIVE
        key = (node.kind, node.op, node.dtype, node.shape, attributes, (frozenset if commutes else tuple)(operands))
        if key not in seen:
            seen[key] = new.copy_of(node, operands)
        return seen[key]

    return graph.rewritten(merge)
