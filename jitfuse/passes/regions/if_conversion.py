"""Replaces a branch with its arm, run whatever the condition, where that is cheaper than to branch.

The arm's writes are masked, its checks and exits hold only under the condition, and `where` chooses its results.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir.evaluate import pending
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Check, Constant, Empty, Exit, Gather, Iota, Item, Node, Parameter, Pure, Reindex, Write
from jitfuse.ir.regions import Branch
from jitfuse.passes.regions.folding import FoldingGraph
from jitfuse.passes.regions.rewriting import Results, inlined, is_in_place, rewrite_regions, versions
from jitfuse.target import costs


def _passing_value(check: Check) -> ix.Index | None:
    """Return a value of the checked dtype that surely passes."""
    dtype = check.operands[0].dtype
    if dtype == np.int64 and ix.bounds(check.high - check.low)[0] >= 0:
        return check.low
    return 0 if ix.most(check.low) <= 0 <= ix.bounds(check.high)[0] else None


def speculation_ns(branch: Branch) -> float:
    """Return the time that the arm takes without its branch, which is infinite if it cannot run so."""
    for node in branch.body:
        if isinstance(node, Branch) and speculation_ns(node) < math.inf:
            continue
        if not isinstance(node, Pure | Constant | Empty | Parameter | Item | Write | Check | Exit):
            return math.inf
        if isinstance(node, Check) and _passing_value(node) is None:
            return math.inf
    chosen = (o for k, o in enumerate(branch.carried) if not (isinstance(o, Empty) or is_in_place(branch.body, k)))
    choosing = sum(costs.sweep_ns(operand.shape) for operand in chosen if operand.shape)
    return choosing + sum(speculation_ns(n) if isinstance(n, Branch) else costs.node_ns(n) for n in branch.body)


def _would_branch_anyway(branch: Branch) -> bool:
    """Return whether the arm stores an item at a computed place, and has an exit that keeps it out of vectors."""
    return branch.body.has(Exit) and any(isinstance(n, Write) and n.picks and not n.region for n in branch.body)


def _kept_inside(node: Reindex | Gather | Write) -> Reindex | Gather | Write:
    """Return the node with its map clamped, since a condition may be all that keeps that inside the array."""
    mapping = []
    for index, extent in zip(node.map, node.operands[0].shape):
        low, high = ix.bounds(index)
        may_leave = isinstance(extent, int) and extent and (low < 0 or high >= extent)
        mapping.append(ix.clamp(index, extent) if may_leave else index)
    return node if ix.same_form(tuple(mapping), node.map) else replace(node, map=tuple(mapping))


class _SpeculatedArm:
    """Adds the nodes of one arm to a graph, to take effect only where `condition` holds."""

    def __init__(self, graph: FoldingGraph, condition: Node) -> None:
        self.graph, self.condition, self.fact = graph, condition, graph.logic.of(condition)
        self.tests_a_counter = any(isinstance(node, Iota) for node in pending([condition], ()))

    def _and(self, other: Node) -> Node:
        return self.graph.elementwise("bitwise_and", self.condition, other)

    def _node(self, node: Node, args: list[Node]) -> Node:
        graph = self.graph
        if isinstance(node, Reindex | Gather | Write) and self.tests_a_counter:
            node = _kept_inside(node)
        if isinstance(node, Pure):  # it need not wait for the writes of the other arm
            is_read = isinstance(node, Reindex | Gather)
            args = [graph.logic.assuming(arg, self.fact, earlier_versions=is_read) for arg in args]
        elif isinstance(node, Write) and isinstance(versions(node)[-1], Parameter):
            args = [*args[:-1], self._and(args[-1])] if node.masked else [*args, self.condition]
            node = replace(node, masked=True)
        elif isinstance(node, Exit):
            args = [self._and(args[0]), *args[1:]]
        elif isinstance(node, Check):
            passing = _passing_value(node) or 0
            value = graph.iota((), passing) if isinstance(passing, ix.Expr) else graph.constant(passing, args[0].dtype)
            args = [graph.elementwise("where", self.condition, args[0], value), *args[1:]]
        return graph.copy_of(node.with_operands(()) if isinstance(node, Empty) else node, args)

    def results(self, branch: Branch, operands: Sequence[Node]) -> Results:
        now: dict[Node, Node] = {}
        inner: dict[Node, Results] = {}
        for node in branch.body:
            self.graph.source = node.source
            if isinstance(node, Item):
                now[node] = inner[node.operands[0]][node.position]
            elif isinstance(node, Parameter):
                now[node] = operands[node.position]
            elif isinstance(node, Branch):
                args = [now[operand] for operand in node.operands]
                inner[node] = _SpeculatedArm(self.graph, self._and(args[-1])).results(node, args)
            else:
                now[node] = self._node(node, [now[operand] for operand in node.operands])
        self.graph.source = branch.source
        return {
            k: now[output]
            if is_in_place(branch.body, k)
            else self.graph.elementwise("where", self.condition, now[output], operands[k])
            for k, (output, _) in enumerate(branch.body.outputs)
        }


def convert_branches(graph: Graph, most_ns: float = costs.MISPREDICTION_NS) -> Graph:
    folding = FoldingGraph()

    def convert(new: Graph, branch: Branch, operands: list[Node]) -> Results | None:
        if (holds := operands[-1].literal) is not None:
            return inlined(new, branch.body, operands) if holds else dict(enumerate(operands))
        if speculation_ns(branch) > most_ns or _would_branch_anyway(branch):
            return None
        return _SpeculatedArm(folding, operands[-1]).results(branch, operands)

    return rewrite_regions(graph, Branch, convert, folding)
