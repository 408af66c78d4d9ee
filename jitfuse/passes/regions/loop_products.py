"""Turns the products of one unchanging matrix with a vector from each iteration into one product before the loop.

The loop then reads a row of that. If each iteration takes only part of the matrix, as in the triangle of a covariance,
the whole rectangle is computed: the GEMM is several times as fast, and itself leaves out half of a symmetric product.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.ir import symbols
from jitfuse.ir.contraction import Factor, is_copy, seen_through
from jitfuse.ir.graph import Graph, Output, broadcast_index, broadcast_shapes
from jitfuse.ir.node import Constant, Contract, Elementwise, Map, Node, Parameter, Shape
from jitfuse.ir.regions import Repeat
from jitfuse.passes.regions.batching import may_be_resumed_often
from jitfuse.passes.regions.rewriting import BodyBuilder, Results, add_region, rewrite_regions
from jitfuse.target import costs

_LEAST_SIDE = 8  # of a product that fills the GEMM's tiles
_MOST_BYTES = 32 << 20  # of the whole product, unless the loop's own arrays are as large
_MOST_WASTE = 3  # times the multiplications that the loop makes
_PEELED = 4  # at most: the iterations that tracing has written out before and after a loop
_DEEPEST = 6  # of the elementwise work on an operand


class _Axis(NamedTuple):
    """An axis of the whole product, on which an iteration's item i lies at `i + start`."""

    extent: ix.Extent
    start: ix.Index


def _reads(node: Node, index: Map, depth: int = _DEEPEST) -> Iterator[Factor]:
    """Yield the places that an item of an operand is made from, through views and elementwise work."""
    source, index = factor = seen_through(node, broadcast_index(index, node.shape))
    if isinstance(source, Elementwise) and depth:
        for operand in source.operands:
            yield from _reads(operand, index, depth - 1)
    else:
        yield factor


def _variables(reads: Sequence[Factor]) -> frozenset[ix.Var]:
    return frozenset().union(*(ix.variables(index) for read in reads for index in read.map))


def _count(repeat: Repeat) -> ix.Index:
    return ix.minimum(repeat.count, repeat.counter.extent)


def _hull(repeat: Repeat, var: ix.Var, matrix: Sequence[Factor]) -> _Axis | None:
    """Return the axis that holds a kept axis of all iterations, where it moves through the matrix with the counter."""
    counter = repeat.counter
    moved = [index for read in matrix for index in read.map if ix.stride(index, var) in (1, -1)]
    step = ix.stride(moved[0], counter) if moved else 0
    if not isinstance(step, int) or not isinstance(growth := ix.stride(var.extent, counter), int):
        return None
    step *= -1 if moved and ix.stride(moved[0], var) == -1 else 1
    low = min(step, 0) * (_count(repeat) - 1)
    end = ix.substitute(var.extent, {counter: 0}) + max(step + growth, 0) * (_count(repeat) - 1)
    return _Axis(end - low, counter.index * step - low)


class _WholeProduct:
    """A product for all iterations at once. Its axes are the counter's, and then those of the product's operands."""

    def __init__(self, repeat: Repeat, node: Contract, axes: Sequence[_Axis]) -> None:
        self.repeat, self.node, self.axes = repeat, node, list(axes)
        self._full = broadcast_shapes(*(operand.shape for operand in node.operands))

    @property
    def shape(self) -> Shape:
        return tuple(axis.extent for axis in self.axes)

    def _moved(self, index: Map) -> Map:
        """Return an index of the body in terms of the whole product's axes."""
        own = [ix.Var(f"whole{number}", axis.extent) for number, axis in enumerate(self.axes)]
        turn = {self.repeat.counter: own[0].index - ix.offset_of(self.axes[0].start)}
        places = [var.index - ix.substitute(axis.start, turn) for var, axis in zip(own[1:], self.axes[1:])]
        values = dict([*turn.items(), *zip(ix.axis_vars(self._full), places)])
        names = dict(zip(own, ix.axes(self.shape)))
        return tuple(ix.substitute(ix.substitute(each, values), names) for each in index)

    def reads(self, operand: Node) -> list[Factor]:
        return [Factor(source, self._moved(index)) for source, index in _reads(operand, ix.axes(self._full))]

    def take_in_peeled_iterations(self) -> None:
        """Widen each axis that lacks only a few items of its arrays, so that a symmetric product is seen to be that."""
        for number in range(1 + self.node.ndim):
            var = ix.axis_vars(self.shape)[number]
            reads = (read for operand in self.node.operands for read in self.reads(operand))
            margins = {
                (index - var.index, extent - var.extent)
                for source, indices in reads
                for index, extent in zip(indices, source.shape)
                if var in ix.variables(index)
            }
            match list(margins):
                case [(int(before), int(spare))] if 0 <= before <= spare <= _PEELED:
                    self.axes[number] = _Axis(var.extent + spare, self.axes[number].start + before)

    def is_valid(self) -> bool:
        """Return whether the whole product stays inside its arrays, and one operand serves all iterations."""
        sides = list(map(self.reads, self.node.operands))
        for source, indices in (read for side in sides for read in side):
            for index, extent in zip(indices, source.shape):
                if ix.tight_bounds(index)[0] < 0 or ix.tight_bounds(index - extent)[1] >= 0:
                    return False
        return any(ix.axis_vars(self.shape)[0] not in _variables(side) for side in sides)

    def pays(self) -> bool:
        loops, kept = ix.axis_vars(self.shape), 1 + self.node.ndim
        a, b = (_variables(self.reads(operand)) for operand in self.node.operands)
        a, b = (a, b) if loops[0] in a else (b, a)
        groups = [v for v in loops[1:kept] if v not in b], [v for v in loops[:kept] if v not in a], loops[kept:]
        rows, columns, depth = (math.prod(ix.estimate(var.extent) for var in group) for group in groups)
        room = max(_MOST_BYTES, *(2 * node.most_items * node.dtype.itemsize for node in self.repeat.operands))
        return (
            loops[0] in a
            and rows < _LEAST_SIDE <= min(ix.estimate(self.shape[0]), columns, depth)
            and math.prod(map(ix.most, self.shape[:kept])) * self.node.dtype.itemsize <= room
            and math.prod(map(ix.estimate, self.shape[1:])) <= _MOST_WASTE * math.prod(map(ix.estimate, self._full))
            and costs.sweep_ns(tuple(map(ix.estimate, self.shape))) >= costs.LOOP_OF_PRODUCTS_NS
        )

    def _operand(self, graph: Graph, outer: Sequence[Node], node: Node, index: Map) -> Node:
        source, index = seen_through(node, broadcast_index(index, node.shape))
        if isinstance(source, Elementwise) and not is_copy(source):
            operands = [self._operand(graph, outer, operand, index) for operand in source.operands]
            return graph.elementwise(source.op, *operands, dtype=source.dtype, libm=source.libm)
        read = Factor(
            outer[source.position] if isinstance(source, Parameter) else graph.place(source), self._moved(index)
        )
        used = _variables([read])
        return graph.reindex(
            read.source, tuple(v.extent if v in used else 1 for v in ix.axis_vars(self.shape)), read.map
        )

    def add_to(self, graph: Graph, outer: Sequence[Node]) -> Node:
        node, graph.source = self.node, self.node.source
        operands = [self._operand(graph, outer, operand, ix.axes(self._full)) for operand in node.operands]
        return graph.add(Contract(operands, self.shape[: 1 + node.ndim], node.dtype, op=node.op, reduced=node.reduced))

    @property
    def row(self) -> Map:
        """Where an iteration's product lies in the whole one."""
        return self.axes[0].start, *(index + axis.start for index, axis in zip(ix.axes(self.node.shape), self.axes[1:]))


def _whole_product(repeat: Repeat, node: Contract) -> _WholeProduct | None:
    full = broadcast_shapes(*(operand.shape for operand in node.operands))
    sides = [list(_reads(operand, ix.axes(full))) for operand in node.operands]
    reads, inner = [read for side in sides for read in side], symbols.definitions(repeat.body)
    for source, _ in reads:
        if not (
            isinstance(source, Constant) or (isinstance(source, Parameter) and source.position >= len(repeat.carried))
        ):
            return None
    if not inner.keys().isdisjoint(symbols.symbols_in((full, *(read.map for read in reads)))):
        return None
    if repeat.counter in symbols.symbols_in(full[node.ndim :]):
        return None
    loops = ix.axis_vars(full)
    if any(var.high and var not in _variables(reads) for var in loops):
        return None
    for matrix in sides:
        kept = [axis for var in loops[: node.ndim] if (axis := _hull(repeat, var, matrix))]
        if len(kept) == node.ndim:
            depth = [_Axis(extent, 0) for extent in full[node.ndim :]]
            whole = _WholeProduct(repeat, node, [_Axis(_count(repeat), repeat.counter.index), *kept, *depth])
            whole.take_in_peeled_iterations()
            if whole.is_valid() and whole.pays():
                return whole
    return None


def _with_products_first(graph: Graph, repeat: Repeat, operands: list[Node]) -> Results | None:
    body = repeat.body
    if repeat.test is not None or not body.has(Contract) or may_be_resumed_often(repeat):
        return None
    found = {node: whole for node in body if isinstance(node, Contract) and (whole := _whole_product(repeat, node))}
    if not found:
        return None
    builder, now = BodyBuilder(repeat, operands[: len(body.outputs)], graph), dict[Node, Node]()
    for node in body:
        builder.graph.source = node.source
        if isinstance(node, Parameter):
            is_carried = node.position < len(body.outputs)
            now[node] = builder.parameter(node.position) if is_carried else builder.outer(operands[node.position])
        elif isinstance(node, Contract) and node in found:
            rows = builder.outer(found[node].add_to(graph, operands))
            now[node] = builder.graph.reindex(rows, node.shape, found[node].row)
        else:
            now[node] = builder.graph.copy_of(node, [now[operand] for operand in node.operands])
    return add_region(graph, builder.region(Output(now[node], order) for node, order in body.outputs))


def multiply_before_loops(graph: Graph) -> Graph:
    return rewrite_regions(graph, Repeat, _with_products_first)
