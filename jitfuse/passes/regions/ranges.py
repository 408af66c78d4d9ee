"""Bounds on integers that one graph shows by itself, as it is built. `range_analysis.py` follows them through loops."""

from __future__ import annotations

from jitfuse.codegen import index as ix
from jitfuse.ir.node import Elementwise, Iota, Node
from jitfuse.passes.regions import intervals
from jitfuse.passes.regions.intervals import Interval

_DEEPEST = 12


class Ranges:
    """Works out the bounds of nodes, and remembers them."""

    def __init__(self) -> None:
        self._known: dict[Node, Interval] = {}

    def of(self, node: Node, depth: int = 0) -> Interval:
        """Return the least and the greatest value that the items of an integer or bool node can have."""
        if node not in self._known:
            self._known[node] = self._derived(node.viewed, depth)
        return self._known[node]

    def _derived(self, node: Node, depth: int) -> Interval:
        if node.literal is not None:
            return int(node.literal), int(node.literal)
        if isinstance(node, Iota):
            return intervals.result_of("copy", node.dtype, [ix.bounds(node.expr)])
        if not isinstance(node, Elementwise) or depth > _DEEPEST or node.operands[-1].dtype.kind not in "biu":
            return intervals.of_dtype(node.dtype)
        return intervals.result_of(node.op, node.dtype, [self.of(operand, depth + 1) for operand in node.operands])

    def narrow(self, node: Node, low: ix.Index, high: ix.Index) -> None:
        """Take note of a check. What comes after it matters only if it has passed."""
        if node.dtype.kind in "iu":
            self._known[node] = intervals.narrowed(self.of(node), (ix.bounds(low)[0], ix.most(high)))

    def lies_within(self, node: Node, low: ix.Index, high: ix.Index) -> bool:
        if node.dtype.kind not in "biu":
            return False
        least, most = self.of(node)
        return ix.most(low) <= least and most <= ix.bounds(high)[0]

    def outcome(self, comparison: Elementwise) -> bool | None:
        """Return the result of a comparison, if the ranges of its operands decide it."""
        if comparison.operands[0].dtype.kind not in "iu":
            return None
        low, high = intervals.result_of(comparison.op, comparison.dtype, list(map(self.of, comparison.operands)))
        return bool(low) if low == high else None
