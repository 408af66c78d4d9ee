"""Writes a routine out item by item, as elementwise work across its batch, with the routine kept for rare rows."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.layout import c_order
from jitfuse.ir.node import Concatenate, Native, Node, Parameter, Reduce
from jitfuse.ir.regions import Branch
from jitfuse.passes.regions.rewriting import add_region


class RowWriter:
    """Adds nodes that have the shape of a routine's batch, and so hold one number for each row."""

    def __init__(self, graph: Graph, node: Native, operands: Sequence[Node]) -> None:
        self.graph, self.node, self.operands = graph, node, operands
        self.batch = node.shape[: node.batch]

    def item(self, operand: int, *index: int) -> Node:
        return self.graph.reindex(self.operands[operand], self.batch, (*ix.axes(self.batch), *index))

    def op(self, name: str, *operands: Node | float, dtype: Any = None) -> Node:
        """Add an operation. A number takes the dtype of the last node."""
        like = next(x for x in reversed(operands) if isinstance(x, Node))
        nodes = (x if isinstance(x, Node) else self.graph.constant(x, like.dtype) for x in operands)
        return self.graph.elementwise(name, *nodes, dtype=dtype, label=self.node.label or self.node.op)

    def fold(self, name: str, items: Sequence[Node]) -> Node:
        return functools.reduce(functools.partial(self.op, name), items)

    def stacked(self, items: Node | Sequence[Any]) -> Node:
        """Return the rows that nested lists of items make up."""
        if isinstance(items, Node):
            return self.graph.broadcast(items, self.batch)
        at, pieces = len(self.batch), []
        for inner in (self.stacked(item) for item in items):
            shape = (*self.batch, 1, *inner.shape[at:])
            axes = ix.axes(shape)
            pieces.append(self.graph.reindex(inner, shape, (*axes[:at], *axes[at + 1 :])))
        shape = (*self.batch, len(pieces), *pieces[0].shape[at + 1 :])
        return self.graph.add(Concatenate(pieces, shape, pieces[0].dtype, axis=at)) if len(pieces) > 1 else pieces[0]

    def unless(self, flags: Node, result: Node) -> Node:
        """Return a result, or the routine's own if any of the flags holds."""
        graph, axes = self.graph, tuple(axis for axis, n in enumerate(flags.shape) if not ix.same_form(n, 1))
        if axes:
            flags = graph.add(Reduce([flags], [1] * flags.ndim, bool, op="bitwise_or", axes=axes))
        body = Graph()
        body.source = graph.source
        given = [body.add(Parameter((), x.shape, x.dtype, position=at)) for at, x in enumerate(self.operands, 1)]
        body.outputs = [Output(body.add(replace(self.node, operands=given, is_final=True)), c_order(result.ndim))]
        operands = [result, *self.operands, graph.reindex(flags, (), [0] * flags.ndim)]
        return add_region(graph, Branch(operands, (), bool, body=body, is_rare=True, source=graph.source))[0]
