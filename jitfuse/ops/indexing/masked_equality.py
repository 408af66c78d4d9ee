"""Whether two masks are sure to select the same items, as in `a[a > 0] = np.log(a[a > 0])`."""

from __future__ import annotations

from jitfuse.ir.node import Constant, Elementwise, Input, Node, Pure
from jitfuse.ops.core.array import Array
from jitfuse.ops.core.program import current


def _original(node: Node) -> Node:
    while isinstance(node, Elementwise) and node.op == "copy":
        node = node.operands[0]
    return node


def are_equal(mask: Array, other: Array) -> bool:
    """Return whether two masks are one expression of the same values. Numbers that happen to be equal are pinned."""
    program = current()
    seen: set[tuple[Node, Node]] = set()
    numbers: list[Node] = []
    pairs = [(mask.node, other.node)]
    while pairs:
        a, b = map(_original, pairs.pop())
        if a is b or (a, b) in seen:
            continue
        seen.add((a, b))
        if (type(a), a.op, a.dtype, a.shape, len(a.operands)) != (type(b), b.op, b.dtype, b.shape, len(b.operands)):
            return False
        if isinstance(a, Pure) and dict(a.own_fields()) == dict(b.own_fields()):  # a write makes a new node
            pairs += zip(a.operands, b.operands)
        elif isinstance(a, Input) and isinstance(b, Input) and program.inputs.keys().isdisjoint((a.slot, b.slot)):
            if a.slot != b.slot:  # as when a segment meets one literal twice
                numbers += a, b
        elif not (isinstance(a, Constant) and isinstance(b, Constant)) or a.value.tobytes() != b.value.tobytes():
            return False
    values = [program.static(node).tobytes() for node in numbers]
    return values[::2] == values[1::2]
