"""Lets a Python int wrap round where only its low 64 bits matter, as in a hash's `(h * prime) & 0xFFFFFFFF`.

The low bits of a sum, a product or a bitwise operation depend only on those of its operands. So where every use of a
result ends in a mask, the exit for its overflow goes.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from jitfuse.ir.graph import Graph
from jitfuse.ir.node import OVERFLOWS, Elementwise, Exit, Node
from jitfuse.ir.regions import Region, all_nodes

_BY_LOW_BITS = frozenset({"add", "subtract", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor"})
_WORD = 64


def _natural(node: Node) -> int | None:
    return int(node.literal) if node.literal is not None and node.dtype.kind == "i" and node.literal >= 0 else None


def _bits_needed(node: Node, own: float) -> Iterator[float]:
    """Yield how many low bits of each operand a node needs, to get this many of its own right."""
    is_wrapping = isinstance(node, Elementwise) and node.may_wrap
    for position in range(len(node.operands)):
        fixed = _natural(node.operands[1 - position]) if len(node.operands) == 2 else None
        if not isinstance(node, Elementwise):
            yield math.inf
        elif node.op == "bitwise_and" and fixed is not None:
            yield fixed.bit_length()
        elif node.op == "remainder" and position == 0 and fixed is not None and fixed.bit_count() == 1:
            yield fixed.bit_length() - 1
        elif node.op == "right_shift" and position == 0 and fixed is not None and is_wrapping:
            yield own + fixed
        else:
            yield own if is_wrapping and node.op in _BY_LOW_BITS else math.inf


def _needless_exits(graph: Graph) -> set[Node]:
    results: dict[tuple[str | Node, ...], list[Node]] = defaultdict(list)
    for node in graph:
        results[node.op, *node.operands].append(node)
    needed: dict[Node, float] = {node: math.inf for node, _ in graph.outputs}
    needless = set[Node]()
    for node in reversed(list(graph)):
        if isinstance(node, Exit) and (test := node.operands[0]).op in OVERFLOWS:
            found = results[OVERFLOWS[test.op], *test.operands]
            if found and all(getattr(each, "may_wrap", False) and needed.get(each, 0) <= _WORD for each in found):
                needless.add(node)
                continue
        if node in needed or node.is_effect or not isinstance(node, Elementwise):
            for operand, bits in zip(node.operands, _bits_needed(node, needed.get(node, 0))):
                needed[operand] = max(needed.get(operand, 0), bits)
    return needless


def _wrapped(graph: Graph) -> Graph:
    needless = _needless_exits(graph)

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if isinstance(node, Region):
            return new.insert(replace(node, operands=operands, body=_wrapped(node.body)))
        if isinstance(node, Elementwise) and node.may_wrap:  # equal values must look alike to the later passes
            return new.insert(replace(node, operands=operands, may_wrap=False))
        return node if node in needless else None

    return graph.rewritten(rewrite)


def wrap_masked_ints(graph: Graph) -> Graph:
    has_work = any(isinstance(node, Elementwise) and node.may_wrap for node in all_nodes(graph))
    return _wrapped(graph) if has_work else graph
