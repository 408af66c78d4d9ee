"""Sorts short rows by a network of minima and maxima, whose vectors run across the rows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir.evaluate import peek
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Constant, Native, Node, Reduce, Reindex
from jitfuse.passes.native.rows import RowWriter

_LONGEST = {"sort": 8, "argsort": 6, "select": 25}  # rows, beyond which the routine is as quick
_LONGEST_OF_FEW_ROWS = 9
_MANY_ROWS = 32


def _exchanges(count: int) -> Iterator[tuple[int, int]]:
    """Yield the pairs that Batcher's merge exchange puts in order, one after another."""
    top = 1 << max((count - 1).bit_length() - 1, 0)
    for bit in (top >> k for k in range(top.bit_length())):
        passes = [(bit, 0), *((step - bit, bit) for step in (top >> k for k in range(top.bit_length())) if step > bit)]
        for distance, side in passes:
            yield from ((at, at + distance) for at in range(count - distance) if at & bit == side)


class _Network(RowWriter):
    """Floats are sorted as integers in the same order, with NaN last and -0.0 before 0.0."""

    def __init__(self, graph: Graph, node: Native, operands: list[Node]) -> None:
        super().__init__(graph, node, operands)
        self.dtype, self.length = operands[0].dtype, operands[0].shape[-1]
        self.integers = np.iinfo(f"i{self.dtype.itemsize}")

    def _flipped(self, bits: Node) -> Node:
        signs = self.op("right_shift", bits, self.integers.bits - 1)
        return self.op("bitwise_xor", bits, self.op("bitwise_and", signs, self.integers.max))

    def _key(self, item: Node) -> Node:
        if self.dtype.kind != "f":
            return item
        key = self._flipped(self.op("bitcast", item, dtype=self.integers.dtype))
        return self.op("where", self.op("equal", item, item), key, self.graph.constant(self.integers.max, key.dtype))

    def values(self, ranks: list[int]) -> Node:
        keys = [self._key(self.item(0, at)) for at in range(self.length)]
        for low, high in _exchanges(self.length):
            keys[low], keys[high] = (self.op(name, keys[low], keys[high]) for name in ("minimum", "maximum"))
        is_float = self.dtype.kind == "f"
        return self.stacked(
            [self.op("bitcast", self._flipped(keys[k]), dtype=self.dtype) if is_float else keys[k] for k in ranks]
        )

    def negative_zeros(self) -> Node:
        return self.op("equal", self.op("bitcast", self.operands[0], dtype=self.integers.dtype), self.integers.min)

    def positions(self, ranks: list[int], is_stable: bool) -> Node:
        """Return the order, from the rank of each item, which is the number of those that go before it."""
        items = [self.item(0, at) for at in range(self.length)]
        keys = [self._key(self.op("add", item, 0) if self.dtype.kind == "f" else item) for item in items]
        pairs = [(i, j) for j in range(self.length) for i in range(j)]
        places = [self.graph.constant(at) for at in range(self.length)]
        for i, j in pairs:
            swapped = self.op("cast", self.op("greater", keys[i], keys[j]), dtype=np.int64)
            places[i], places[j] = self.op("add", places[i], swapped), self.op("subtract", places[j], swapped)
        order = []
        for rank in ranks:
            order.append(self.graph.constant(0))
            for at in range(1, self.length):
                order[-1] = self.op("where", self.op("equal", places[at], rank), at, order[-1])
        if is_stable:
            return self.stacked(order)
        ties = self.fold("bitwise_or", [self.op("equal", keys[i], keys[j]) for i, j in pairs])
        return self.unless(ties, self.stacked(order))


def _is_only_summed(graph: Graph, node: Node) -> bool:
    """Return whether the sign of a zero among a node's items cannot show, since a sum starts from 0.0."""
    return all(node is not output for output, _ in graph.outputs) and all(
        _is_only_summed(graph, user) if isinstance(user, Reindex) else isinstance(user, Reduce) and user.op == "add"
        for user in graph.users(node)
    )


def _fixed_ranks(node: Native) -> list[int] | None:
    """Return the ranks that are wanted, if they are known and the same for every row."""
    length, width = node.operands[0].shape[-1], node.shape[-1]
    if node.op != "select":
        start = node.options[0]
        return list(range(start, start + width)) if type(start) is int and type(width) is int else None
    ranks = node.operands[1]
    if not isinstance(source := ranks.viewed, Constant) or type(width) is not int or width > length:
        return None
    mapping = ranks.map if isinstance(ranks, Reindex) else ix.axes(ranks.shape)
    if any(ix.variables(index) - {ix.axis_vars(ranks.shape)[-1]} for index in mapping):
        return None
    row = Graph().reindex(source, (width,), ix.compose(mapping, ranks.shape, (*[0] * node.batch, *ix.axes((width,)))))
    return peek(row, {}).clip(0, length - 1).tolist()


def as_network(old: Graph, new: Graph, node: Native, operands: list[Node]) -> Node | None:
    """Add a network in the place of a node of the old graph, if that is a sort or a selection of short rows."""
    length, dtype = operands[0].shape[-1:], operands[0].dtype
    if node.op not in _LONGEST or type(length := length[0]) is not int or dtype.char not in "bBhHiIlLqQfd":
        return None
    is_few = operands[0].most_items < _MANY_ROWS * length
    if not 1 < length <= min(_LONGEST[node.op], _LONGEST_OF_FEW_ROWS if is_few else length):
        return None
    if not node.most_items or (ranks := _fixed_ranks(node)) is None:
        return None
    network = _Network(new, node, operands)
    if node.op == "argsort":
        return network.positions(ranks, bool(node.options[1]))
    result = network.values(ranks)
    shows_ties = bool(node.options) and dtype.kind == "f" and not _is_only_summed(old, node)
    return network.unless(network.negative_zeros(), result) if shows_ties else result
