"""Turns the other spellings of a convolution into one contraction of windows.

They are a sum of products of shifted slices, windows times weights followed by `sum`, and windows that are cast.
A stencil, whose terms are plain multiplications, is left alone: its rounding is promised, and it is one loop already.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir.contraction import Factor, analyse, is_copy, seen_through, size
from jitfuse.ir.convolution import as_convolution
from jitfuse.ir.graph import Graph, broadcast_index, broadcast_shapes
from jitfuse.ir.node import Contract, Elementwise, Node, Reduce, Shape
from jitfuse.passes.dead_code import remove_dead_code

_LEAST_FILTERS = 4  # with fewer, a product followed by `sum` is as fast as it is written
_MOST_TERMS = 512


class _Summand(NamedTuple):
    """A product `a * b`, over the result's axes and then the summed ones."""

    a: Factor
    b: Factor
    summed: Shape
    name: str

    @property
    def offsets(self) -> tuple[int, ...]:
        return tuple(map(ix.offset_of, (*self.a.map, *self.b.map)))

    @property
    def unshifted(self) -> tuple[object, ...]:
        moving = [index - offset for index, offset in zip((*self.a.map, *self.b.map), self.offsets)]
        return self.a.source, self.b.source, self.summed, *moving


def _is_sum(node: Node) -> bool:
    return isinstance(node, Elementwise) and node.op == "add"


def _term(node: Node, shared: set[Node]) -> _Summand | None:
    source, index = seen_through(node, ix.axes(node.shape))
    if source.size != node.size or source in shared:
        return None
    if isinstance(source, Contract):
        operands, name = source.operands, source.op
        full = broadcast_shapes(*(operand.shape for operand in operands))
        axes: Sequence[int] = range(source.ndim, len(full))
    elif isinstance(source, Reduce) and source.op == "add" and (inner := source.operands[0]).op == "multiply":
        if not isinstance(inner, Elementwise) or inner in shared:
            return None
        operands, name, full, axes = inner.operands, "convolution", inner.shape, source.axes
    else:
        return None
    summed = tuple(full[axis] for axis in axes)
    at = dict(enumerate(index)) | dict(zip(axes, ix.axes((*node.shape, *summed))[node.ndim :]))
    a, b = (seen_through(x, broadcast_index([at[axis] for axis in range(len(full))], x.shape)) for x in operands)
    return _Summand(a, b, summed, name)


def _grid(points: np.ndarray) -> list[tuple[int, np.ndarray]] | None:
    """Return the extent and step of each axis, slowest first, of the lattice that these sorted points fill."""
    if len(points) == 1:
        return []
    step = points[1] - points[0]
    for count in range(len(points), 1, -1):
        if len(points) % count == 0 and (np.diff(points.reshape(-1, count, len(step)), axis=1) == step).all():
            outer = _grid(points[::count])
            return None if outer is None else [*outer, (count, step)]
    return None


def _addends(root: Node, shared: set[Node]) -> list[Node]:
    found: list[Node] = []
    stack = list(root.operands)
    while stack and len(found) <= _MOST_TERMS:
        node = stack.pop()
        if (_is_sum(node) or is_copy(node)) and node.shape == root.shape and node not in shared:
            stack += node.operands
        else:
            found.append(node)
    return [] if stack else found


def _contraction(graph: Graph, root: Node, terms: Sequence[_Summand], now: dict[Node, Node]) -> Node | None:
    """Return the sum of the terms, if that is a convolution."""
    first = min(terms, key=lambda term: term.offsets)
    if any(term.unshifted != first.unshifted for term in terms):
        return None
    if (grid := _grid(np.array(sorted(term.offsets for term in terms)))) is None:
        return None
    full = (*root.shape, *first.summed, *(extent for extent, _ in grid))
    taps = ix.axes(full)[len(full) - len(grid) :]
    maps = [
        index + ix.dot(taps, [int(step[axis]) for _, step in grid])
        for axis, index in enumerate((*first.a.map, *first.b.map))
    ]
    cut = len(first.a.map)
    operands = (
        graph.reindex(now[first.a.source], full, maps[:cut]),
        graph.reindex(now[first.b.source], full, maps[cut:]),
    )
    node = graph.add(Contract(operands, root.shape, root.dtype, op=first.name, reduced=len(full) - root.ndim))
    found = (product := analyse(node)).is_concrete and as_convolution(product)
    return node if found and (first.name != "convolution" or size(found.product.columns) >= _LEAST_FILTERS) else None


def gather_convolutions(graph: Graph) -> Graph:
    if not any(isinstance(node, Contract | Reduce) for node in graph):
        return graph
    shared = {node for node in graph if len(graph.users(node)) > 1} | {node for node, _ in graph.outputs}
    factors = {seen_through(x, ix.axes(x.shape)).source for n in graph if isinstance(n, Contract) for x in n.operands}
    now: dict[Node, Node] = {}

    def continues(node: Node) -> bool:
        user = next(iter(graph.users(node)), None)
        if node in shared or user is None or user.shape != node.shape:
            return False
        return _is_sum(user) or (is_copy(user) and continues(user))

    def gathered(new: Graph, node: Node) -> Node | None:
        if node in factors and node.op == "cast":
            source, index = seen_through(node.operands[0], ix.axes(node.shape))
            if ix.bounds(node.size - source.size)[0] > 0:
                return new.reindex(new.elementwise("cast", now[source], dtype=node.dtype), node.shape, index)
        if node.dtype.kind != "f" or not isinstance(node.size, int):
            return None
        if isinstance(node, Reduce):
            term = _term(node, shared - {node})
            return term and _contraction(new, node, [term], now)
        if not _is_sum(node) or continues(node):
            return None
        addends = [(x, _term(x, shared) if x.shape == node.shape else None) for x in _addends(node, shared)]
        terms = [term for _, term in addends if term]
        others = [x for x, term in addends if not term and x.literal != 0]
        total = _contraction(new, node, terms, now) if len(terms) > 1 and len(others) <= 2 else None
        for other in reversed(others):
            total = total and new.elementwise("add", total, now[other])
        return total

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node:
        now[node] = gathered(new, node) or new.copy_of(node, operands)
        return now[node]

    return remove_dead_code(graph.rewritten(rewrite))
