"""Finds in what share of its runs a branch is taken, where that can be known without running the plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ir import evaluate
from jitfuse.ir.node import Constant, Elementwise, Host, Input, Iota, Node, Parameter
from jitfuse.ir.regions import Region
from jitfuse.ops.core.program import Program

_MOST_TURNS = 1 << 14  # that are tried


class Enclosing(NamedTuple):
    """A region around the present node."""

    region: Region
    counter: ix.Symbol | None = None  # if it is a loop
    turns: int = 1


class _Numbers:
    """Computes a graph's numbers for many turns of one loop at once. It raises `Unsupported` for any that it cannot."""

    def __init__(self, program: Program, sizes: Mapping[Any, Any], looks_at_data: bool) -> None:
        self._program, self._sizes, self._looks_at_data = program, sizes, looks_at_data
        self._known: dict[Node, Any] = {}

    def of(self, node: Node, around: Sequence[Enclosing]) -> Any:
        if node not in self._known:
            self._known[node] = self._computed(node, around)
        return self._known[node]

    def _computed(self, node: Node, around: Sequence[Enclosing]) -> Any:
        match node:
            case Constant() if node.size == 1:
                return node.value.reshape(())
            case Iota() if not node.shape and ix.variables(node.expr) <= self._sizes.keys():
                return np.asarray(ix.evaluate(node.expr, self._sizes))
            case Elementwise() if not node.shape:
                operands = [self.of(operand, around) for operand in node.operands]
                return np.asarray(evaluate.elementwise(node, *operands), node.dtype)
            case Parameter() if not (around[-1].counter and node.position < len(around[-1].region.carried)):
                return self.of(around[-1].region.operands[node.position], around[:-1])
        if around or not (self._looks_at_data or isinstance(node, Input)):
            raise Unsupported("a value that depends on the data")
        if any(isinstance(step, Region | Host) for step in evaluate.pending([node], ())):
            raise Unsupported("a value that only the plan can compute")
        return np.asarray(self._program.peek(node)).reshape(())


def share_taken(
    program: Program, sizes: Mapping[ix.Symbol, int], condition: Node, around: Sequence[Enclosing], looks_at_data: bool
) -> float | None:
    """Return the share of turns in which a condition holds, or None if that depends on the data.

    If it `looks_at_data`, NumPy computes the tests that come before any loop, draw or NumPy step.
    """
    loops = {each.counter: each.turns for each in reversed(around) if each.counter}
    unknown = {*loops, *(program.sizes.of_data if program.sizes else ())}
    fixed = {symbol: value for symbol, value in sizes.items() if symbol not in unknown}
    for turns in [{counter: np.arange(min(count, _MOST_TURNS))} for counter, count in loops.items()] or [{}]:
        try:
            with np.errstate(all="ignore"):
                return float(np.mean(_Numbers(program, fixed | turns, looks_at_data).of(condition, around) != 0))
        except (Unsupported, ArithmeticError, LookupError, TypeError, ValueError, RecursionError):
            continue
    return None
