"""Computes a value of a loop's body for all turns at once, as an array with a first axis for the counter."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from jitfuse.codegen import index as ix
from jitfuse.ir import symbols
from jitfuse.ir.graph import Graph
from jitfuse.ir.native import UNBATCHED
from jitfuse.ir.node import (
    Concatenate,
    Contract,
    Effect,
    Elementwise,
    Exit,
    Gather,
    Iota,
    Map,
    Native,
    Node,
    Parameter,
    Reduce,
    Reindex,
    Routine,
    Scan,
    Scatter,
    Shape,
    Write,
)
from jitfuse.ir.regions import Repeat, all_nodes

_FUSES = Elementwise | Iota | Gather | Concatenate
_MOST_BYTES = 32 << 20  # of a value that may be stored for all turns at once, unless the results are as large


def may_be_resumed_often(repeat: Repeat) -> bool:
    """Return whether Python may enter the loop again after each of many exits, with ever fewer turns left.

    Work done for all turns ahead would then be done once for each exit.
    """
    has_exit = any(isinstance(node, Exit) and not node.is_poll for node in all_nodes(repeat.body))
    return has_exit and not isinstance(repeat.count, int)


def varying(nodes: Iterable[Node], counter: ix.Symbol, buffers: Collection[Node] = ()) -> set[Node]:
    """Return the nodes that differ from turn to turn, apart from the versions of the carried `buffers`."""
    found: set[Node] = set()
    for node in nodes:
        if node not in buffers and (not found.isdisjoint(node.operands) or counter in symbols.symbols_of(node)):
            found.add(node)
    return found


def _takes_turns(node: Native) -> bool:
    is_fixed = all(symbol.slot is not None for symbol in symbols.symbols_of(node))
    return is_fixed and node.op not in UNBATCHED


def can_batch(body: Graph, batched: Collection[Node], turns: int, stored: Collection[Node] = ()) -> bool:
    """Return whether all nodes take an axis of turns, with room for the values that are `stored` or may not fuse."""
    if any(isinstance(node, Routine) and not (isinstance(node, Native) and _takes_turns(node)) for node in batched):
        return False

    def fuses(node: Node) -> bool:
        is_inlined = isinstance(node, _FUSES) and (not node.shape or len(body.users(node)) == 1)
        return node not in stored and (is_inlined or isinstance(node, Reindex | Effect))

    room = max([_MOST_BYTES, *(2 * node.most_items * node.dtype.itemsize for node, _ in body.outputs)])
    return all(turns * node.most_items * node.dtype.itemsize <= room or fuses(node) for node in batched)


class Batcher:
    """Adds nodes of a body to the graph around its loop. Those in `batched` get the axis of the turns."""

    def __init__(self, graph: Graph, repeat: Repeat, operands: Sequence[Node], batched: Collection[Node]) -> None:
        self.graph, self.counter, self.operands, self.batched = graph, repeat.counter, operands, batched
        self.turns = ix.minimum(repeat.count, self.counter.extent)
        self.now: dict[Node, Node] = {}

    def _shifted(self, mapping: Iterable[ix.Index], shape: Shape) -> Map:
        turn, *axes = ix.axes((self.turns, *shape))
        return tuple(ix.substitute(i, {self.counter: turn, **dict(zip(ix.axis_vars(shape), axes))}) for i in mapping)

    def _aligned(self, node: Node, ndim: int) -> Node:
        """Return the node with the axis of the turns, if only of extent 1, and `ndim` more."""
        is_batched = node in self.batched
        shape = (self.turns if is_batched else 1, *[1] * (ndim - node.ndim), *node.shape)
        axes = ix.axes(shape)
        return self.graph.reindex(self.now[node], shape, (*axes[:is_batched], *axes[len(shape) - node.ndim :]))

    def whole(self, node: Node) -> Node:
        return self.graph.broadcast(self._aligned(node, node.ndim), (self.turns, *node.shape))

    def _map(self, node: Reindex | Gather | Write, shape: Shape, has_turns: bool) -> Map:
        return self._shifted([self.counter.index, *node.map] if has_turns else node.map, shape)

    def _batched(self, node: Node) -> Node:
        graph, shape, operands = self.graph, (self.turns, *node.shape), node.operands
        match node:
            case Iota():
                return graph.iota(shape, self._shifted([node.expr], node.shape)[0])
            case Reindex():
                mapping = self._map(node, node.shape, operands[0] in self.batched)
                return graph.reindex(self.now[operands[0]], shape, mapping)
            case Gather():
                new = [self.now[operands[0]], *(self._aligned(index, node.ndim) for index in operands[1:])]
                node = replace(node, map=self._map(node, node.shape, operands[0] in self.batched))
            case Write():
                return graph.add(self.write(node, self.whole(operands[0]), has_turns=True))
            case Contract():
                new = [self._aligned(operand, node.ndim + node.reduced) for operand in operands]
            case Reduce():
                new, node = [self.whole(operands[0])], replace(node, axes=tuple(axis + 1 for axis in node.axes))
            case Native():
                new, node = list(map(self.whole, operands)), replace(node, batch=node.batch + 1)
            case Concatenate() | Scan():
                new, node = list(map(self.whole, operands)), replace(node, axis=node.axis + 1)
            case _:
                new = [self._aligned(operand, node.ndim) for operand in operands]
        return graph.add(replace(node, operands=new, shape=shape))

    def write(self, node: Write, base: Node, has_turns: bool = False) -> Write:
        """Return, without adding it, the write of all turns to `base`, which has their axis only if `has_turns`."""
        operands = [base, *(self._aligned(operand, len(node.region)) for operand in node.operands[1:])]
        mapping, region = self._map(node, node.region, has_turns), (self.turns, *node.region)
        node = replace(node, distinct=False) if isinstance(node, Scatter) else node  # turns may write the same items
        return replace(node, operands=operands, shape=base.shape, map=mapping, region=region, by_turns=True)

    def add(self, node: Node) -> None:
        self.graph.source = node.source
        if isinstance(node, Parameter):
            self.now[node] = self.operands[node.position]
        elif node in self.batched:
            self.now[node] = self._batched(node)
        else:
            self.now[node] = self.graph.copy_of(node, [self.now[operand] for operand in node.operands])

    def at_turn(self, node: Node, turn: ix.Index) -> Node:
        """Return the value that a node of the body has in one turn."""
        if node not in self.batched:
            return self.now[node]
        return self.graph.reindex(self.now[node], node.shape, (turn, *ix.axes(node.shape)))
