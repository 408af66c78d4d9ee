"""Loops over time that carry a state, for all lines of an array along one axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.layout import c_order
from jitfuse.ir.node import Empty, Item, Map, Node, Parameter, Shape, Update
from jitfuse.ir.regions import Repeat
from jitfuse.ops.core.array import Array, new
from jitfuse.ops.core.program import current

# Adds one step to a graph. From an item, the state and the coefficients, it gives a result and then the next state.
Step = Callable[[Graph, Node, list[Node], list[Node]], list[Node]]
_Turn = Callable[[Graph, ix.Index, list[Node]], list[Node]]


def _counter(name: str, limit: int) -> ix.Symbol:
    """Return a symbol for the turns of a loop. The trace can give it a sample value, but has no such loop open."""
    if not (sizes := current().sizes):
        return ix.Symbol(name, limit)
    sizes.discard(counter := sizes.counter(limit))
    return counter


def _repeated(graph: Graph, name: str, count: ix.Extent, operands: Sequence[Node], turn: _Turn) -> list[Node]:
    """Add a loop and return its results. `turn(body, counter, parameters)` gives the next of its first operands."""
    body, counter = Graph(), _counter(name, ix.most(count))
    body.source = graph.source
    parameters: list[Node] = [body.add(Parameter((), x.shape, x.dtype, position=at)) for at, x in enumerate(operands)]
    results = turn(body, counter.index, parameters)
    body.outputs = [Output(node, c_order(node.ndim)) for node in results]
    loop = graph.add(Repeat(operands, (), bool, body=body, count=count, counter=counter))
    return [graph.add(Item([loop], node.shape, node.dtype, position=at)) for at, node in enumerate(results)]


def _written(graph: Graph, base: Node, place: Map, value: Node) -> Node:
    return graph.add(Update([base, value], base.shape, base.dtype, map=place, region=value.shape))


def _in_blocks(step: Step, x: Node, start: Node, coefficients: Sequence[Node]) -> list[Node]:
    """Return the results and the last state, for items of shape (blocks, time, *row) and a state of (k, blocks, *row).

    The lines of a row share vectors, and the blocks are independent turns of a loop around that over time.
    """
    graph, (blocks, time, *rest) = current().graph, x.shape
    row: Shape = tuple(rest)
    along, size = ix.axes(row), start.shape[0]

    def one_block(outer: Graph, block: ix.Index, given: list[Node]) -> list[Node]:
        results, ends, items, first, *factors = given

        def one_moment(body: Graph, moment: ix.Index, now: list[Node]) -> list[Node]:
            place = block, moment, *along
            y, *state = step(body, body.reindex(now[size + 1], row, place), now[1 : size + 1], now[size + 2 :])
            return [_written(body, now[0], place, y), *state]

        state = [outer.reindex(first, row, (k, block, *along)) for k in range(size)]
        results, *state = _repeated(outer, "moment", time, [results, *state, items, *factors], one_moment)
        for k, last in enumerate(state):
            ends = _written(outer, ends, (k, block, *along), last)
        return [results, ends]

    operands = [*(graph.add(Empty((), like.shape, x.dtype)) for like in (x, start)), x, start, *coefficients]
    return one_block(graph, 0, operands) if blocks == 1 else _repeated(graph, "block", blocks, operands, one_block)


def recurrence(step: Step, x: Array, axis: int, start: Array, coefficients: Sequence[Array]) -> tuple[Array, Array]:
    """Return the results of all steps along an axis, and the last state.

    A state has its parts on its first axis, and then the axes of `x` with extent 1 in place of time.
    """
    order = x.order_for("K")
    x, start, at = x.transpose(order), start.transpose(0, *(1 + each for each in order)), order.index(axis)
    blocks, lines = math.prod(x.shape[:at]), math.prod(x.shape[at + 1 :])
    row = () if lines == 1 else (lines,)
    items, first = x.reshape(blocks, x.shape[at], *row), start.reshape(len(start), blocks, *row)
    results, last = map(new, _in_blocks(step, items.node, first.node, [each.node for each in coefficients]))
    back = np.argsort(order).tolist()
    return results.reshape(x.shape).transpose(back), last.reshape(start.shape).transpose(0, *(1 + a for a in back))
