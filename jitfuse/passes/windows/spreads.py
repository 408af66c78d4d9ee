"""Finds the squared deviations of a moving variance, and merges those of runs as accurately as two passes would.

A run is summarised by its count n, its sum, and the sums r and q of its items' deviations and their squares. These are
taken from its rounded mean c, so r holds what the rounding lost. About a new mean m, with d = c - m, they become
r + n d and q + d (2 r + n d), in which nothing large cancels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Elementwise, Iota, Node, Reduce
from jitfuse.passes.windows.levels import Runs, Summary, folded


class Spread(NamedTuple):
    """The items of a variance. Those that are not `present` are zero."""

    items: Node
    present: Node | None


def _operands(node: Node, op: str) -> tuple[Node, ...]:
    return node.operands if isinstance(node, Elementwise) and node.op == op else ()


def _uncast(node: Node, dtype: np.dtype) -> Node:
    """Return the value behind any casts to floats that are at least as wide as the dtype."""
    while _operands(node, "cast") and node.dtype.kind == "f" and node.dtype.itemsize >= dtype.itemsize:
        node = node.operands[0]
    return node


def _summed(node: Node, like: Reduce) -> Node | None:
    """Return what the node adds up, if it is a sum of as much as `like` is, over the same axes."""
    is_sum = isinstance(node, Reduce) and node.op == "add" and node.axes == like.axes
    return node.operands[0] if is_sum and ix.same_form(node.operands[0].shape, like.operands[0].shape) else None


def _divides_by_count(op: str, divisor: Node, total: Reduce) -> bool:
    """Return whether the operation makes a mean of such a sum. `simplify` multiplies where that is exact."""
    count = math.prod(total.operands[0].shape[axis] for axis in total.axes)
    if isinstance(divisor, Iota):
        return op == "divide" and not divisor.shape and ix.same_form(divisor.expr, count)
    if not isinstance(count, int) or divisor.literal is None:
        return False
    return float(divisor.literal) == count if op == "divide" else float(divisor.literal) * count == 1


def _skips_nan(spread: Spread, x: Node) -> bool:
    """Return whether the items are `x` with zeros for NaN, and those present are the others."""
    choice = _operands(spread.items, "where")
    is_zeroed = (
        bool(choice) and _operands(choice[0], "not_equal") == (x, x) and choice[1].literal == 0 and choice[2] is x
    )
    return is_zeroed and spread.present is not None and set(_operands(spread.present, "equal")) == {spread.items, x}


def spread_in(total: Reduce) -> Spread | None:
    """Return the items whose squared deviations from their own mean the node adds up, if that is what it does."""
    square = _operands(total.operands[0], "multiply")
    if total.op != "add" or total.dtype.kind != "f" or not square or square[0] is not square[1]:
        return None
    centred, present = square[0], None
    if (choice := _operands(centred, "where")) and choice[2].literal == 0:
        present, centred = choice[:2]
    if not _operands(centred, "subtract"):
        return None
    x, mean = centred.operands[0], _uncast(centred.operands[1], total.dtype)
    if not (_operands(mean, "divide") or _operands(mean, "multiply")):
        return None
    dividend, divisor = (_uncast(operand, total.dtype) for operand in mean.operands)
    if (items := _summed(dividend, total)) is None:
        return None
    spread = Spread(items, present)
    if present is None:
        return spread if items is x and _divides_by_count(mean.op, divisor, total) else None
    counted = _summed(divisor, total)
    is_counted = counted is not None and counted.dtype == np.int64 and _operands(counted, "cast") == (present,)
    return spread if mean.op == "divide" and is_counted and _skips_nan(spread, x) else None


def _mean(graph: Graph, count: Node, total: Node) -> Node:
    some = graph.elementwise("maximum", count, graph.constant(1, count.dtype))
    return graph.elementwise("divide", total, graph.elementwise("cast", some, dtype=total.dtype))


def _count(graph: Graph, pieces: Sequence[Runs]) -> Node:
    if pieces[0].summary[0].shape:
        return folded(graph, "add", [(runs.summary[0], runs.taps) for runs in pieces])
    count = graph.constant(0, np.int64)
    for (each, *_), taps in pieces:
        runs = math.prod(taps)
        times = graph.constant(runs, np.int64) if isinstance(runs, int) else graph.iota((), runs)
        count = graph.elementwise("add", count, graph.elementwise("multiply", each, times))
    return count


def merge_spreads(graph: Graph, pieces: Sequence[Runs]) -> Summary:
    """Merge summaries (n, sum, r, q), of which single items have only the first two. A 0-d n is an int64."""
    apply = graph.elementwise
    count, total = _count(graph, pieces), folded(graph, "add", [(runs.summary[1], runs.taps) for runs in pieces])
    mean, zero = _mean(graph, count, total), graph.constant(0, total.dtype)
    deviations, squares, shifts = [], [], []
    for (n, own_total, *sums), taps in pieces:
        distance = apply("subtract", _mean(graph, n, own_total) if sums else own_total, mean)
        if n.shape:
            distance = apply("where", apply("equal", n, graph.constant(0, n.dtype)), zero, distance)
        if sums:
            deviation = apply("add", sums[0], apply("multiply", apply("cast", n, dtype=total.dtype), distance))
            shifts.append((apply("multiply", distance, apply("add", sums[0], deviation)), taps))
        deviations.append((deviation if sums else distance, taps))
        squares.append((sums[1] if sums else apply("multiply", distance, distance), taps))
    square = folded(graph, "add", squares)
    if shifts:  # an item that is not finite has made its q NaN, so a NaN or -inf among the shifts is an overflow
        shift, infinity = folded(graph, "add", shifts), graph.constant(np.inf, total.dtype)
        shift = apply("where", apply("greater", shift, apply("negative", infinity)), shift, infinity)
        square = apply("maximum", apply("add", square, shift), zero)
    return count, total, folded(graph, "add", deviations), square
