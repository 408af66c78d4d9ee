"""What a `contract` node computes: which loops are batch, rows, columns and depth, and where each operand is read."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.codegen.records import record
from jitfuse.ir.graph import broadcast_index, broadcast_shapes
from jitfuse.ir.layout import c_order, dense_strides
from jitfuse.ir.node import Concatenate, Elementwise, Input, Node, Reindex, Shape
from jitfuse.ir.symbols import symbols_in

Loops = tuple[ix.Var, ...]


class Factor(NamedTuple):
    """An operand as `source[map]`. Where the map leaves the source, the operand is padded with zeros."""

    source: Node
    map: tuple[ix.Index, ...]

    @property
    def loops(self) -> frozenset[ix.Var]:
        return frozenset().union(*map(ix.loop_variables, self.map))

    @property
    def address(self) -> ix.Index:
        """The offset that is read, in items, supposing that a computed source is in C order."""
        dense = dense_strides(self.source.shape, c_order(self.source.ndim))
        return ix.dot(self.map, self.source.strides if isinstance(self.source, Input) else dense)

    @property
    def padded_axes(self) -> list[int]:
        ranges = enumerate(map(ix.bounds, self.map))
        return [axis for axis, (low, high) in ranges if low < 0 or high >= self.source.shape[axis]]

    def substituted(self, values: Mapping[ix.Var, ix.Index]) -> Factor:
        return Factor(self.source, tuple(ix.substitute(index, values) for index in self.map))


@record
class Product:
    """`out[batch, rows, columns]` is the sum over `depth` of `a[batch, rows, depth] * b[batch, depth, columns]`.

    Each of the four is any number of loops, in the order of the node's axes. None has extent 1.
    """

    a: Factor
    b: Factor
    batch: Loops
    rows: Loops
    columns: Loops
    depth: Loops
    parts: tuple[Loops, ...]  # the loops that make up each axis of the node, slowest first

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """The sizes of the batch, rows, columns and depth, estimated where they hold a symbol."""
        return typical_size(self.batch), typical_size(self.rows), typical_size(self.columns), typical_size(self.depth)

    @property
    def is_concrete(self) -> bool:
        loops = (*self.batch, *self.rows, *self.columns, *self.depth)
        return not any(symbols_in((loops, self.a.map, self.b.map, self.a.source.shape, self.b.source.shape)))

    @property
    def transposed(self) -> Product:
        return Product(self.b, self.a, self.batch, self.columns, self.rows, self.depth, self.parts)


def size(loops: Iterable[ix.Var]) -> ix.Extent:
    return math.prod(loop.extent for loop in loops)


def typical_size(loops: Iterable[ix.Var]) -> int:
    return ix.estimate(size(loops))


def joined(loops: Iterable[ix.Var]) -> ix.Index:
    """Return the position of these loops' turn, in C order."""
    position: ix.Index = 0
    for loop in loops:
        position = position * loop.extent + loop.index
    return position


def unjoined(groups: Iterable[Sequence[ix.Var]], positions: Iterable[ix.Index]) -> dict[ix.Var, ix.Index]:
    """Return the value of each loop, given the `joined` position of each group."""
    return {
        loop: position // size(loops[number + 1 :]) % loop.extent
        if number or isinstance(size(loops), int)
        else position // size(loops[1:])
        for loops, position in zip(groups, positions, strict=True)
        for number, loop in enumerate(loops)
    }


def _cut(indices: Iterable[ix.Index]) -> tuple[ix.Var, int] | None:
    """Return a loop, and a factor of its extent, at which a division in the indices cuts it."""
    for index in indices:
        for atom in ix.atoms_in(index):
            if isinstance(atom, ix.Compound) and atom.name in ("div", "mod") and isinstance(atom.right, int):
                for loop, coefficient in ix.terms_of(atom.left):
                    factor = atom.right // math.gcd(atom.right, coefficient)
                    if type(loop) is ix.Var and 1 < factor <= loop.high and loop.extent % factor == 0:
                        return loop, factor
    return None


def split_axes(shape: Shape, indices: Sequence[ix.Index]) -> tuple[tuple[Loops, ...], list[ix.Index]]:
    """Undo reshapes: cut each axis into loops, so that the indices divide as little as possible."""
    parts: list[Loops] = [(ix.Var(f"p{axis}", n),) if n != 1 else () for axis, n in enumerate(shape)]
    result = list(ix.compose(indices, shape, map(joined, parts)))
    while cut := _cut(result):
        loop, factor = cut
        halves = ix.Var(f"{loop.text}a", loop.extent // factor), ix.Var(f"{loop.text}b", factor)
        parts = [tuple(new for old in part for new in (halves if old == loop else (old,))) for part in parts]
        result = [ix.substitute(index, {loop: joined(halves)}) for index in result]
    return tuple(parts), result


def is_copy(node: Node) -> bool:
    return isinstance(node, Elementwise) and node.op == "copy"


def seen_through(node: Node, index: Iterable[ix.Index]) -> Factor:
    """Return `node[index]` in terms of what lies behind views and copies."""
    index = tuple(index)
    while isinstance(node, Reindex) or is_copy(node):
        index = ix.compose(node.map, node.shape, index) if isinstance(node, Reindex) else index
        node = node.operands[0]
    return Factor(node, index)


def _is_zero(node: Node) -> bool:
    return bool(seen_through(node, ix.axes(node.shape)).source.literal == 0)


def unpadded(factor: Factor) -> Factor:
    """Return the same items, read from what a border of zeros surrounds."""
    source, index = factor
    inside = [piece for piece in source.operands if not _is_zero(piece)] if isinstance(source, Concatenate) else []
    if not isinstance(source, Concatenate) or len(inside) != 1:
        return factor
    axis, piece = source.axis, inside[0]
    start = sum(other.shape[axis] for other in source.operands[: source.operands.index(piece)])
    while is_copy(piece):
        piece = piece.operands[0]
    return unpadded(Factor(piece, (*index[:axis], index[axis] - start, *index[axis + 1 :])))


def analyse(node: Node, operands: Sequence[Node] = ()) -> Product:
    """Return the product that a `contract` node computes, on `operands` if given.

    Its factors stay inside their sources; `unpadded` looks further.
    """
    operands = operands or node.operands
    full = broadcast_shapes(*(operand.shape for operand in operands))
    a, b = (seen_through(operand, broadcast_index(ix.axes(full), operand.shape)) for operand in operands)
    parts, indices = split_axes(full, [*a.map, *b.map])
    a, b = Factor(a.source, tuple(indices[: len(a.map)])), Factor(b.source, tuple(indices[len(a.map) :]))
    kept = [loop for part in parts[: node.ndim] for loop in part]
    return Product(
        a,
        b,
        batch=tuple(loop for loop in kept if loop in a.loops and loop in b.loops),
        rows=tuple(loop for loop in kept if loop not in b.loops),
        columns=tuple(loop for loop in kept if loop in b.loops and loop not in a.loops),
        depth=tuple(loop for part in parts[node.ndim :] for loop in part),
        parts=parts[: node.ndim],
    )
