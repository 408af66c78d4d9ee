"""Whether two masks are sure to select the same items, as in `a[a > 0] = np.log(a[a > 0])`."""

from __future__ import annotations

from jitfuse.graph.node import Node
from jitfuse.ops.array import Array
from jitfuse.ops.program import current

# Their values follow from their operands and attributes alone. A write makes a new node, so no read is taken past one.
_PURE = frozenset({"index", "elementwise", "reindex", "gather", "concatenate", "reduce", "scan", "contract"})


def _original(node: Node) -> Node:
    while node.kind == "elementwise" and node.op == "copy":
        node = node.operands[0]
    return node


def are_equal(mask: Array, other: Array) -> bool:
    """Whether they are one expression of the same values. Numbers that merely happen to be equal are pinned."""
    program = current()
    seen: set[tuple[Node, Node]] = set()
    numbers: list[Node] = []
    pairs = [(mask.node, other.node)]
    while pairs:
        a, b = map(_original, pairs.pop())
        if a is b or (a, b) in seen:
            continue
        seen.add((a, b))
        if (a.kind, a.op, a.dtype, a.shape, len(a.operands)) != (b.kind, b.op, b.dtype, b.shape, len(b.operands)):
            return False
        if a.kind in _PURE and a.attrs == b.attrs:
            pairs += zip(a.operands, b.operands)
        elif a.kind == "input" and a["slot"] not in program.inputs and b["slot"] not in program.inputs:
            if a["slot"] != b["slot"]:  # as when a segment meets one literal twice
                numbers += a, b
        elif a.kind != "constant" or a["value"].tobytes() != b["value"].tobytes():
            return False
    values = [program.static(node).tobytes() for node in numbers]
    return values[::2] == values[1::2]
