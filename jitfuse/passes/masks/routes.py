"""The two bodies that can do the work under a mask: one computes all rows, and one only those that are selected."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir.evaluate import pending
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.layout import c_order
from jitfuse.ir.node import (
    Compact,
    Concatenate,
    Define,
    Elementwise,
    Empty,
    Gather,
    Map,
    Node,
    Order,
    Parameter,
    Reduce,
    Reindex,
    Scatter,
    Shape,
    Update,
    Write,
)
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.masks.work import Mask, MaskedWork


def plain_choice(graph: Graph, selection: Node, operands: Sequence[Node]) -> Node:
    """Add a selection as an ordinary `where`, or as its value alone if the other items may hold anything."""
    if isinstance(operands[2].viewed, Empty):
        return graph.broadcast(operands[1], selection.shape)
    return graph.elementwise("where", *operands)


def position_in(mask: Mask, order: Order, flat: ix.Index) -> Map:
    """Return the index of a mask's item from its position, when the axes are taken in this order."""
    index: dict[int, ix.Index] = {}
    for axis in order[:0:-1]:
        index[axis], flat = flat % mask.shape[axis], flat // mask.shape[axis]
    return tuple(index.get(axis, flat) for axis in range(mask.ndim))


def flat_mask(graph: Graph, condition: Node, shape: Shape, mask: Mask, order: Order) -> Node:
    """Return a mask as a vector, given the condition of a selection of this shape."""
    (flat,) = ix.axes(length := (math.prod(mask.shape),))
    index = *position_in(mask, order, flat), *[0] * (len(shape) - mask.ndim)
    return graph.reindex(graph.broadcast(condition, shape), length, index)


class DenseRoute:
    """Builds a body that does the work as it was written."""

    def __init__(self, work: MaskedWork, operands: list[Node]) -> None:
        """Start a body that carries the first `operands`, one for each result. Others that it needs are appended."""
        self.work, self.operands, self.graph = work, operands, Graph()
        self._now: dict[Node, Node] = {}

    def whole(self, node: Node) -> Node:
        """Return what stands in the body for a node."""
        if node not in self._now:
            if node.literal is not None:
                return self.graph.broadcast(self.graph.constant(node.literal, node.dtype), node.shape)
            if node not in self.operands:
                self.operands.append(node)
            self._now[node] = self.graph.add(Parameter((), node.shape, node.dtype, position=self.operands.index(node)))
        return self._now[node]

    def _translated(self, node: Node) -> Node:
        operands = list(map(self.whole, node.operands))
        if isinstance(node, Elementwise) and node.selects:
            return plain_choice(self.graph, node, operands)
        return self.graph.copy_of(node.with_operands(()) if isinstance(node, Empty) else node, operands)

    def _result(self, node: Node, start: Node) -> Node:
        """Return a result as a version of the buffer that it is carried in, unless that holds nothing yet."""
        value, shape = self.whole(node), node.shape
        if isinstance(start, Empty) or isinstance(value, Write):
            return value
        return self.graph.add(Update([self.whole(start), value], shape, node.dtype, map=ix.axes(shape), region=shape))

    def body(self) -> Graph:
        for node in self.work.inside:
            self.graph.source = node.source
            self._now[node] = self._translated(node)
        results = map(self._result, self.work.results, self.operands)
        self.graph.outputs = [Output(node, c_order(node.ndim)) for node in results]
        return remove_dead_code(self.graph)


class ThinRoute(DenseRoute):
    """Builds a body that lists the selected rows, and does the work on arrays that have only those.

    Unless all rows are selected, one more follows them. It stands for all the others, so no array is ever empty.
    """

    def __init__(self, work: MaskedWork, operands: list[Node], order: Order, length: ix.Symbol) -> None:
        """`order` is that of the mask's axes in memory, and `length` is to be the number of rows."""
        super().__init__(work, operands)
        self._mask, self._order, self._length = work.mask, order, length
        self._pick = ix.Var("pick0", math.prod(work.mask.shape))
        self._table: Node | None = None
        self._rows: dict[Node, Node] = {}

    def _compact(self) -> Node:
        graph, size, first = self.graph, self._pick.extent, self.work.selections[0]
        outside = {operand for node in self.work.inside for operand in node.operands}.difference(self.work.inside)
        for node in pending(first.operands[:1], outside):
            self._now[node] = super()._translated(node)
        flags = flat_mask(graph, self.whole(first.operands[0]), first.shape, self._mask, self._order)
        table = graph.add(Compact([flags], (size + 1,), np.int64))
        more = graph.elementwise("add", graph.reindex(table, (), [0]), graph.constant(1))
        graph.add(Define([graph.elementwise("minimum", more, graph.iota((), size))], (), bool, symbol=self._length))
        return table

    def _shape(self, shape: Shape) -> Shape:
        return self._length.index, *shape[self._mask.ndim :]

    def _column(self, ndim: int) -> Shape:
        return self._length.index, *[1] * (ndim - 1)

    def _positions(self, ndim: int) -> Node:
        assert self._table
        return self.graph.reindex(self._table, shape := self._column(ndim), [ix.axes(shape)[0] + 1])

    def _is_selected(self, ndim: int) -> Node:
        assert self._table
        graph, shape = self.graph, self._column(ndim)
        return graph.elementwise("less", graph.iota(shape, ix.axes(shape)[0]), graph.reindex(self._table, (), [0]))

    def _picked(self, mapping: Map, shape: Shape) -> Map:
        """Return a map from a shape that the mask covers, in terms of the pick and of the axes of the rows."""
        index = *position_in(self._mask, self._order, self._pick.index), *ix.axes(self._shape(shape))[1:]
        return tuple(ix.compose(mapping, shape, index))

    def _gathered(self, source: Node, mapping: Map, shape: Shape) -> Node:
        """Return the rows of a view, of extent 1 along the first axis if they are all the same."""
        graph, short, picked = self.graph, self._shape(shape), self._picked(mapping, shape)
        if all(self._pick not in ix.variables(index) for index in picked):
            return graph.reindex(self.whole(source), (1, *short[1:]), picked)
        operands = self.whole(source), self._positions(len(short))
        return graph.add(Gather(operands, short, source.dtype, map=picked, picks=(self._pick,)))

    def _viewed_rows(self, view: Reindex) -> Node:
        (source,), ndim = view.operands, self._mask.ndim
        if source not in self._rows or not self._mask.views_rows(view):
            return self._gathered(source, view.map, view.shape)
        shape = self._shape(view.shape)
        return self.graph.reindex(
            self._all_rows(source), shape, (ix.axes(shape)[0], *self._picked(view.map[ndim:], view.shape))
        )

    def _operand_rows(self, operand: Node, ndim: int) -> Node:
        """Return the rows of an operand that is broadcast to `ndim` axes."""
        if operand.ndim <= ndim - self._mask.ndim:
            return self.whole(operand)
        if operand.ndim == ndim and operand in self._rows:
            return self._rows[operand]
        shape = (*self._mask.shape, *operand.shape[operand.ndim - ndim + self._mask.ndim :])
        mapping = (0 if ix.same_form(n, 1) else i for i, n in zip(ix.axes(shape)[ndim - operand.ndim :], operand.shape))
        return self._gathered(operand, tuple(mapping), shape)

    def _all_rows(self, node: Node) -> Node:
        return self.graph.broadcast(self._operand_rows(node, node.ndim), self._shape(node.shape))

    def _rows_of(self, node: Node) -> Node | None:
        """Return the selected rows of a node, computed from those of its operands, if they can be."""
        graph, shift = self.graph, self._mask.ndim - 1
        if isinstance(node, Reindex) and self._mask.covers(node.shape):
            return self._viewed_rows(node)
        if not self._mask.keeps_rows(node):
            return None
        if isinstance(node, Reduce | Concatenate):
            operands, shape = list(map(self._all_rows, node.operands)), self._shape(node.shape)
            if isinstance(node, Reduce):
                return graph.add(
                    replace(node, operands=operands, shape=shape, axes=tuple(a - shift for a in node.axes))
                )
            return graph.add(replace(node, operands=operands, shape=shape, axis=node.axis - shift))
        assert isinstance(node, Elementwise)
        if self.work.mask.is_in(node):
            return self._operand_rows(node.operands[1], node.ndim)
        operands = [self._operand_rows(operand, node.ndim) for operand in node.operands]
        return graph.elementwise(node.op, *operands, dtype=node.dtype, libm=node.libm, label=node.label)

    def _reduced(self, node: Reduce) -> Node:
        graph, (source,), ndim = self.graph, node.operands, self._mask.ndim
        rows, others = self._all_rows(source), graph.constant(self.work.backgrounds[source].literal, source.dtype)
        rows = graph.elementwise("where", self._is_selected(rows.ndim), rows, others)
        axes = (0, *(axis - ndim + 1 for axis in node.axes if axis >= ndim))
        total = graph.add(replace(node, operands=[rows], shape=(1, *node.shape[ndim:]), axes=axes))
        return graph.reindex(total, node.shape, (0, *ix.axes(node.shape)[ndim:]))

    def _scattered(self, base: Node, mapping: Map, value: Node, visible: bool = False) -> Node:
        rows, region = self._operand_rows(value, value.ndim), self._shape(value.shape)
        operands = base, rows, self._positions(len(region)), self._is_selected(len(region))
        scatter = Scatter(
            operands, base.shape, base.dtype, map=self._picked(mapping, value.shape), region=region,
            picks=(self._pick,), visible=visible, masked=True, distinct=True,
        )  # fmt: skip
        return self.graph.add(scatter)

    def _translated(self, node: Node) -> Node:
        graph = self.graph
        if self._table is None:
            self._table = self._compact()
        if rows := self._rows_of(node):
            self._rows[node] = graph.broadcast(rows, self._shape(node.shape))
        if node not in self.work.sinks:
            return self._now.get(node) or super()._translated(node)
        if isinstance(node, Reduce):
            return self._reduced(node)
        if isinstance(node, Update):
            return self._scattered(self.whole(node.operands[0]), node.map, node.operands[1], node.visible)
        others = graph.broadcast(self.whole(self.work.backgrounds[node]), node.shape)
        return self._scattered(others, ix.axes(node.shape), node)
