"""Bounds on single integers, which show that some comparisons and checks always turn out the same way."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir.node import Elementwise, Iota, Node

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "maximum": max,
    "minimum": min,
}
_DEEPEST = 12


def _of_dtype(dtype: np.dtype) -> tuple[int, int]:
    least = -(1 << 8 * dtype.itemsize - 1) if dtype.kind == "i" else 0
    return least, 1 if dtype.kind == "b" else least + (1 << 8 * dtype.itemsize) - 1


class Ranges:
    """Works out the bounds of nodes, and remembers them."""

    def __init__(self) -> None:
        self._known: dict[Node, tuple[int, int]] = {}

    def of(self, node: Node, depth: int = 0) -> tuple[int, int]:
        """Return the least and the greatest value that the items of an integer or bool node can have."""
        if node not in self._known:
            (least, most), found = _of_dtype(node.dtype), self._derived(node.viewed, depth)
            self._known[node] = found if found and least <= found[0] and found[1] <= most else (least, most)
        return self._known[node]

    def _derived(self, node: Node, depth: int) -> tuple[int, int] | None:
        if node.literal is not None:
            return int(node.literal), int(node.literal)
        if isinstance(node, Iota):
            return ix.bounds(node.expr)
        if not isinstance(node, Elementwise) or depth > _DEEPEST or node.operands[-1].dtype.kind not in "biu":
            return None
        match node.op, [self.of(operand, depth + 1) for operand in node.operands]:
            case "copy" | "cast", [a] if node.dtype != bool:
                return a
            case "where", [_, a, b]:
                return min(a[0], b[0]), max(a[1], b[1])
            case "remainder", [_, b] if b[0] > 0:
                return 0, b[1] - 1
            case "floor_divide", [a, b] if b[0] > 0:
                return min(a[0] // b[0], a[0] // b[1]), max(a[1] // b[0], a[1] // b[1])
            case op, [a, b] if op in _ARITHMETIC:
                corners = [_ARITHMETIC[op](x, y) for x in a for y in b]
                return min(corners), max(corners)
        return None

    def narrow(self, node: Node, low: ix.Index, high: ix.Index) -> None:
        """Take note of a check. What comes after it matters only if it has passed."""
        if node.dtype.kind in "iu":
            least, most = self.of(node)
            least, most = max(least, ix.bounds(low)[0]), min(most, ix.most(high))
            self._known[node] = (least, most) if least <= most else self.of(node)

    def lies_within(self, node: Node, low: ix.Index, high: ix.Index) -> bool:
        if node.dtype.kind not in "biu":
            return False
        least, most = self.of(node)
        return ix.most(low) <= least and most <= ix.bounds(high)[0]

    def outcome(self, comparison: Elementwise) -> bool | None:
        """Return the result of a comparison, if the ranges of its operands decide it."""
        if comparison.operands[0].dtype.kind not in "iu":
            return None
        (a_low, a_high), (b_low, b_high) = map(self.of, comparison.operands)
        low, high, compare = a_low - b_high, a_high - b_low, getattr(np, comparison.op)
        signs = {(difference > 0) - (difference < 0) for difference in (low, high, min(max(0, low), high))}
        outcomes = {bool(compare(sign, 0)) for sign in signs}
        return outcomes.pop() if len(outcomes) == 1 else None
