"""Logic on 0-d bool nodes, and selects by them. What is known while tracing adds no node."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from jitfuse.ir.node import Node
from jitfuse.ops.core.program import current


def known(truth: bool) -> Node:
    return current().graph.constant(truth)


def negated(a: Node) -> Node:
    if a.literal is not None:
        return known(not a.literal)
    return a.operands[0] if a.op == "invert" else current().graph.elementwise("invert", a)


def _are_opposite(a: Node, b: Node) -> bool:
    return any(x.op == "invert" and x.operands[0] is y for x, y in ((a, b), (b, a)))


def _combined(op: str, deciding: bool, a: Node, b: Node) -> Node:
    for x, y in ((a, b), (b, a)):
        if x.literal is not None:
            return x if x.literal == deciding else y
    return a if a is b else known(deciding) if _are_opposite(a, b) else current().graph.elementwise(op, a, b)


def all_of(conditions: Iterable[Node]) -> Node:
    nodes = list(conditions)
    return functools.reduce(functools.partial(_combined, "bitwise_and", False), nodes) if nodes else known(True)


def any_of(conditions: Iterable[Node]) -> Node:
    nodes = list(conditions)
    return functools.reduce(functools.partial(_combined, "bitwise_or", True), nodes) if nodes else known(False)


def completed(flags: Sequence[Node]) -> list[Node]:
    """Return conditions of which exactly one holds, given all but the last."""
    return [*flags, negated(any_of(flags))]


def _where(condition: Node, a: Node, b: Node) -> Node:
    if condition.literal is not None:
        return a if condition.literal else b
    if a is b or (a.literal is not None and b.literal is not None and a.literal.tobytes() == b.literal.tobytes()):
        return a
    if a.dtype == bool and not a.ndim and a.literal is not None:
        return any_of([condition, b]) if a.literal else all_of([negated(condition), b])
    if a.dtype == bool and not a.ndim and b.literal is not None:
        return any_of([negated(condition), a]) if b.literal else all_of([condition, a])
    return current().graph.elementwise("where", condition, a, b)


def selected(cases: Sequence[tuple[Node, Node]]) -> Node:
    """Return the value whose condition holds. If none does, it is any of them."""
    *others, (_, result) = cases
    for condition, value in reversed(others):
        result = _where(condition, value, result)
    return result
