"""Finds a small graph, traced from a NumPy function, inside another.

The pattern goes through the same definitions as the user's code, so spellings that come down to the same primitives
match one another. Operands of commutative operations match in either order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import Constant, Contract, Elementwise, Input, Node
from jitfuse.ops.core.array import from_caller
from jitfuse.ops.core.program import Program
from jitfuse.passes.simplify import simplify

# The operation that gives the same with its two operands exchanged.
EXCHANGED = {
    **{op: op for op in ("add", "multiply", "maximum", "minimum", "equal", "not_equal")},
    **{op: op for op in ("bitwise_and", "bitwise_or", "bitwise_xor")},
    **{"less": "greater", "greater": "less", "less_equal": "greater_equal", "greater_equal": "less_equal"},
}
_CLOSE = 1e-4  # constants such as sqrt(2 / pi) are written with few digits
_MOST_PARTS = 8

Bound = dict[Node, Node]
Parts = list[tuple[Node, int]]  # the terms of a sum with their signs, or the factors of a product with theirs


class Pattern(NamedTuple):
    root: Node
    parameters: tuple[Node, ...]


class Match(NamedTuple):
    root: Node
    arguments: tuple[Node, ...]  # what stands for each parameter
    nodes: frozenset[Node]  # those that it computes from them, the root included


def pattern_of(function: Callable[..., Any], *samples: np.ndarray) -> Pattern:
    """Trace a pattern. An elementwise one matches at any shape. Any other, and every dtype, only as in `samples`."""
    program = Program(pin=lambda slot: None, is_guarded=lambda: False)
    with program.active():
        arguments = [from_caller(slot, sample) for slot, sample in enumerate(samples)]
        parameters = tuple(argument.node for argument in arguments)
        program.graph.outputs = [Output(function(*arguments).node, ())]
    return Pattern(simplify(program.graph).outputs[0].node, parameters)


def _bare(node: Node) -> Node:
    while isinstance(node, Elementwise) and node.op == "copy":
        node = node.operands[0]
    return node


class _Search:
    def __init__(self, loose: bool) -> None:
        self.loose = loose

    def one(self, pattern: Node, node: Node, bound: Bound) -> Iterator[Bound]:
        """Yield each way to bind the parameters that makes the two equal."""
        pattern = _bare(pattern)
        if pattern.dtype != node.dtype:
            return
        if isinstance(pattern, Input):
            if bound.get(pattern, node) is node:
                yield bound | {pattern: node}
        elif pattern.literal is not None:
            if node.literal is not None and self._equal(pattern.literal, node.literal):
                yield bound
        elif node not in bound.values():
            yield from self._computed(pattern, _bare(node), bound)

    def _equal(self, a: Any, b: Any) -> bool:
        return math.isclose(a, b, rel_tol=_CLOSE) if self.loose else a.tobytes() == b.tobytes()

    def _computed(self, pattern: Node, node: Node, bound: Bound) -> Iterator[Bound]:
        if type(pattern) is not type(node):
            return
        if not isinstance(node, Elementwise):
            attributes = all(
                np.array_equal(getattr(pattern, key), getattr(node, key))
                for key, _ in pattern.own_fields()
                if key != "op"
            )
            if attributes and pattern.shape == node.shape and (pattern.op == node.op or isinstance(node, Contract)):
                yield from self._each(pattern.operands, node.operands, bound)
            return
        if node.libm:  # NumPy's function of that name is another one
            return
        if self.loose and node.dtype.kind == "f":
            for flatten in (_terms, _factors):
                constant, wanted = flatten(pattern, set())
                if wanted != [(pattern, 1)]:
                    other, found = flatten(node, set(bound.values()))
                    if self._equal(constant, other) and len(wanted) == len(found) <= _MOST_PARTS:
                        yield from self._any_order(wanted, found, bound)
                    return
        if pattern.op == node.op:
            yield from self._each(pattern.operands, node.operands, bound)
        if EXCHANGED.get(pattern.op) == node.op:
            yield from self._each(pattern.operands, node.operands[::-1], bound)

    def _each(self, patterns: Sequence[Node], nodes: Sequence[Node], bound: Bound) -> Iterator[Bound]:
        if patterns and nodes:
            for more in self.one(patterns[0], nodes[0], bound):
                yield from self._each(patterns[1:], nodes[1:], more)
        elif not (patterns or nodes):
            yield bound

    def _any_order(self, wanted: Parts, found: Parts, bound: Bound) -> Iterator[Bound]:
        if not wanted:
            yield bound
        for part in dict.fromkeys(found):
            if part[1] == wanted[0][1]:
                rest = list(found)
                rest.remove(part)
                for more in self.one(wanted[0][0], part[0], bound):
                    yield from self._any_order(wanted[1:], rest, more)


def _opened(node: Node, leaves: set[Node]) -> str:
    return node.op if isinstance(node, Elementwise) and node not in leaves else ""


def _terms(node: Node, leaves: set[Node], depth: int = _MOST_PARTS) -> tuple[float, Parts]:
    if node.literal is not None:
        return float(node.literal), []
    if not depth or _opened(node, leaves) not in ("add", "subtract"):
        return 0.0, [(node, 1)]
    (a, left), (b, right) = (_terms(operand, leaves, depth - 1) for operand in node.operands)
    sign = 1 if node.op == "add" else -1
    return a + sign * b, left + [(term, sign * own) for term, own in right]


def _factors(node: Node, leaves: set[Node], depth: int = _MOST_PARTS) -> tuple[float, Parts]:
    if node.literal is not None:
        return float(node.literal), []
    op = _opened(node, leaves) if depth else ""
    if op in ("negative", "copy") or (op == "power" and node.operands[1].literal in (2, 3)):
        a, parts = _factors(node.operands[0], leaves, depth - 1)
        times = int(node.operands[1].literal) if op == "power" else 1
        return -a if op == "negative" else math.prod([a] * times), parts * times
    if op not in ("multiply", "divide"):
        return 1.0, [(node, 1)]
    (a, left), (b, right) = (_factors(operand, leaves, depth - 1) for operand in node.operands)
    if op == "multiply":
        return a * b, left + right
    return a / b if b else math.nan, left + [(factor, -sign) for factor, sign in right]


def _between(root: Node, arguments: Sequence[Node]) -> frozenset[Node]:
    found, stack = set(), [root]
    while stack:
        node = stack.pop()
        if node not in found and node not in arguments and not isinstance(node.viewed, Constant):
            found.add(node)
            stack += node.operands
    return frozenset(found)


def is_private(graph: Graph, node: Node, users: frozenset[Node]) -> bool:
    """Return whether nothing but these nodes needs the node's value."""
    return users.issuperset(graph.users(node)) and all(node is not output.node for output in graph.outputs)


def matches(
    graph: Graph,
    pattern: Pattern,
    root: Node,
    given: Mapping[int, Node] | None = None,
    loose: bool = False,
    shared: bool = False,
) -> Iterator[Match]:
    """Yield the ways in which the pattern computes `root`, with no intermediate that is used elsewhere.

    `given` fixes arguments by position. With `loose`, sums and products match however they are bracketed, and constants
    to four digits. With `shared`, intermediates may be used elsewhere.
    """
    fixed = {pattern.parameters[position]: node for position, node in (given or {}).items()}
    for bound in _Search(loose).one(pattern.root, root, fixed):
        arguments = tuple(bound[parameter] for parameter in pattern.parameters)
        nodes = _between(root, arguments)
        if shared or all(is_private(graph, node, nodes) for node in nodes - {root}):
            yield Match(root, arguments, nodes)
