"""Simplifies choices and conditions, and merges equal values, as a graph is built.

Every rule sees operands that are already merged and simplified, so one pass is enough. Much of what goes is the small
integers that tell which Python type a variable has on each path.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import (
    COMPARISONS,
    Check,
    Constant,
    Elementwise,
    Empty,
    Exit,
    Gather,
    Iota,
    Node,
    Pure,
    Scatter,
    Update,
    Write,
)
from jitfuse.ir.regions import Branch
from jitfuse.passes.common_subexpressions import value_key
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.regions.logic import FALSE, TRUE, Formula, Logic, is_choice
from jitfuse.passes.regions.ranges import Ranges
from jitfuse.passes.simplify import simpler

_DEEPEST_TREE = 4
_INDEX_ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
_LARGEST_INDEX = 1 << 40


def _chooses_among_literals(node: Node, depth: int = _DEEPEST_TREE) -> bool:
    if node.literal is not None:
        return True
    return depth > 0 and is_choice(node) and all(_chooses_among_literals(o, depth - 1) for o in node.operands[1:])


def _as_index(node: Node) -> ix.Index | None:
    """Return the expression for a single int64 that is a constant, or that counters and sizes decide."""
    if node.shape or node.dtype != np.int64:
        return None
    return node.expr if isinstance(node, Iota) else None if node.literal is None else int(node.literal)


def _with_known_picks(node: Gather | Scatter) -> Gather | Write:
    """Put the indices that are not data into the map, where other passes can see which items it names."""
    first = 1 if isinstance(node, Gather) else 2
    pairs = list(zip(node.picks, node.operands[first:]))
    known = {pick: ix.clamp(at, pick.extent) for pick, index in pairs if (at := _as_index(index)) is not None}
    if not known:
        return node
    left = {pick: index for pick, index in pairs if pick not in known}
    operands = [*node.operands[:first], *left.values(), *node.operands[first + len(pairs) :]]
    mapping = tuple(ix.substitute(index, known) for index in node.map)
    is_one_to_one = isinstance(node, Scatter) and all(at == 0 or at in mapping for at in ix.axes(node.region))
    if isinstance(node, Scatter) and is_one_to_one and not left and node.op == "copy":
        fields = {name: getattr(node, name) for name in ("visible", "masked", "source")}
        return Update(operands, node.shape, node.dtype, map=mapping, region=node.region, **fields)
    return replace(node, operands=operands, map=mapping, picks=tuple(left))


class FoldingGraph(Graph):
    """A graph that returns a simpler or an earlier node, where it can, for each one that is placed in it."""

    def __init__(self) -> None:
        super().__init__()
        self.logic, self._ranges = Logic(), Ranges()
        self._values: dict[Hashable, Node] = {}
        self._conditions: dict[Formula, Node] = {}
        self._left = FALSE  # when one of the exits so far is taken

    def place(self, node: Node) -> Node:
        if isinstance(node, Gather | Scatter):
            node = _with_known_picks(node)
            if isinstance(node, Gather) and not node.picks:
                return self.reindex(node.operands[0], node.shape, node.map)
        if isinstance(node, Pure | Constant):
            if (key := value_key(node, node.operands)) not in self._values:
                self._values[key] = self._value(node)
            return self._values[key]
        if isinstance(node, Write) and node.mask and (holds := node.mask.literal) is not None:
            return self.insert(replace(node, operands=node.operands[:-1], masked=False)) if holds else node.replaced
        if isinstance(node, Check | Exit) and not self._may_fail(node):
            return node  # nothing uses it
        return self.insert(node)

    def _may_fail(self, test: Check | Exit) -> bool:
        """Return whether a test may fail after those before it have passed, and take note that it passes too."""
        if isinstance(test, Check):
            is_known = self._ranges.lies_within(test.operands[0], test.low, test.high)
            self._ranges.narrow(test.operands[0], test.low, test.high)
            return not is_known
        if test.is_poll or self.logic.is_full:
            return bool(test.operands[0].literal != 0)
        earlier = self._left
        self._left = self.logic.choice(self.logic.of(test.operands[0]), TRUE, earlier)
        return self._left != earlier

    def _value(self, node: Pure | Constant) -> Node:
        found = simpler(self, node, node.operands)
        if found is None and isinstance(node, Elementwise) and node.order is None:
            if node.op == "copy" and not node.operands[0].viewed.shape:  # it is put back if the number is overwritten
                return node.operands[0]
            found = self._choice(node) if node.op == "where" else self._comparison(node) or self._index(node)
            found = found or (self._condition(node) if node.dtype == bool and not node.shape else None)
        return self.broadcast(found, node.shape) if found else self.insert(node)

    def _condition(self, node: Elementwise) -> Node | None:
        """Return an earlier node, or a constant, that is the same function of the same comparisons."""
        for operand in node.operands:
            if operand.dtype == bool:
                self._conditions.setdefault(self.logic.of(operand), operand)
        if (formula := self.logic.of(node)) in (FALSE, TRUE):
            return self.constant(formula == TRUE)
        if (earlier := self._conditions.setdefault(formula, node)) is not node:
            return earlier
        return None

    def _index(self, node: Elementwise) -> Node | None:
        """Return arithmetic on counters as an expression, if it cannot overflow."""
        if node.op not in _INDEX_ARITHMETIC or not any(isinstance(operand, Iota) for operand in node.operands):
            return None
        a, b = map(_as_index, node.operands)
        if a is None or b is None:
            return None
        expr = _INDEX_ARITHMETIC[node.op](a, b)
        return self.iota((), expr) if max(map(abs, ix.bounds(expr))) < _LARGEST_INDEX else None

    def _comparison(self, node: Elementwise) -> Node | None:
        if node.op not in COMPARISONS or node.shape:
            return None
        if (outcome := self._ranges.outcome(node)) is not None:
            return self.constant(outcome)
        a, b = node.operands
        if b.literal is None or not _chooses_among_literals(a):
            return None
        test, *choices = a.operands
        return self.elementwise("where", test, *(self.elementwise(node.op, choice, b) for choice in choices))

    def _choice(self, node: Elementwise) -> Node | None:
        test, then, otherwise = node.operands
        if test.literal is not None:
            return then if test.literal else otherwise
        if then is otherwise or isinstance(otherwise.viewed, Empty):
            return then
        if isinstance(then.viewed, Empty):
            return otherwise
        if test.op == "invert":
            return self.elementwise("where", test.operands[0], otherwise, then)
        if test.shape:
            return None
        logic = self.logic
        holds, fails = logic.of(test), logic.negation(logic.of(test))
        for side, other, fact in (then, otherwise, fails), (otherwise, then, holds):
            if logic.assuming(side, fact, earlier_versions=True) is other:
                return side
        if (known := (logic.assuming(then, holds), logic.assuming(otherwise, fails))) != (then, otherwise):
            return self.elementwise("where", test, *known)
        return self._as_logic(test, then, otherwise) if node.dtype == bool else None

    def _as_logic(self, test: Node, then: Node, otherwise: Node) -> Node | None:
        for fixed, other, is_then in (then, otherwise, True), (otherwise, then, False):
            if (value := np.bool_(is_then) if fixed is test else fixed.literal) is not None:
                operand = test if value == is_then else self.elementwise("invert", test)
                return self.elementwise("bitwise_or" if value else "bitwise_and", operand, other)
        return None


def fold_conditions(graph: Graph) -> Graph:
    if not any(isinstance(node, Branch | Exit | Check) or node.picks or is_choice(node) for node in graph):
        return graph
    return remove_dead_code(graph.rewritten(lambda new, node, operands: None, FoldingGraph()))
