"""Writes a repeat whose turns do not depend on one another as work on whole arrays, with an axis for the counter.

That work is then fused, vectorised and threaded like any other, and its products reach oneDNN and the GEMM.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from jitfuse.codegen import index as ix
from jitfuse.ir import symbols
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import (
    Concatenate,
    Constant,
    Contract,
    Elementwise,
    Gather,
    Iota,
    Node,
    Parameter,
    Pure,
    Reduce,
    Reindex,
    Scan,
    Shape,
    Update,
)
from jitfuse.ir.regions import Repeat
from jitfuse.passes.regions.rewriting import Results, rewrite_regions

_KINDS = Pure | Parameter | Constant | Update
_FUSES = Elementwise | Iota | Gather | Concatenate
_MOST_BYTES = 32 << 20  # of a value that may be stored for all turns at once, unless the results are as large


def _versions(body: Graph) -> list[list[Node]] | None:
    """Of each carried buffer, if the turn does nothing to it but update it."""
    chains = []
    for position, (node, _) in enumerate(body.outputs):
        chain = [node]
        while isinstance(chain[-1], Update):
            chain.append(chain[-1].operands[0])
        if not isinstance(chain[-1], Parameter) or chain[-1].position != position:
            return None
        chains.append(chain)
    return chains


def _are_apart(write: Sequence[ix.Index], access: Sequence[ix.Index], counter: ix.Symbol) -> bool:
    """Whether some axis shows that no two turns meet at an item."""
    for a, b in zip(write, access):
        step = ix.stride(a, counter)
        if isinstance(step, int) and step and ix.stride(b, counter) == step:
            low, high = ix.gap(a, b)
            if -abs(step) < low and high < abs(step):
                return True
        low, high = ix.gap(a, ix.substitute(b, {counter: ix.Var("turn", counter.extent).index}))
        if low > 0 or high < 0:
            return True
    return False


def _is_private_to_turns(body: Graph, chain: list[Node], counter: ix.Symbol) -> bool:
    accesses = [user for version in chain for user in body.users(version)]
    if any(not isinstance(user, Reindex) and (user not in chain or user.operands[1] in chain) for user in accesses):
        return False
    maps = [user.map for user in accesses if isinstance(user, Reindex | Update)]
    return all(_are_apart(w.map, other, counter) for w in chain if isinstance(w, Update) for other in maps)


def _fits_memory(body: Graph, nodes: Iterable[Node], turns: int) -> bool:
    room = max([_MOST_BYTES, *(2 * node.most_items * node.dtype.itemsize for node, _ in body.outputs)])
    fused = (n for n in nodes if isinstance(n, Reindex) or (isinstance(n, _FUSES) and len(body.users(n)) == 1))
    return all(turns * node.most_items * node.dtype.itemsize <= room for node in set(nodes).difference(fused))


class _Batcher:
    def __init__(self, graph: Graph, repeat: Repeat, operands: list[Node], batched: set[Node]) -> None:
        self.graph, self.counter, self.operands, self.batched = graph, repeat.counter, operands, batched
        self.turns = ix.minimum(repeat.count, self.counter.extent)
        self.now: dict[Node, Node] = {}

    def _shifted(self, mapping: Iterable[ix.Index], shape: Shape) -> tuple[ix.Index, ...]:
        turn, *axes = ix.axes((self.turns, *shape))
        return tuple(ix.substitute(i, {self.counter: turn, **dict(zip(ix.axis_vars(shape), axes))}) for i in mapping)

    def _aligned(self, node: Node, ndim: int) -> Node:
        """The node with the axis of the turns, if only of extent 1, and `ndim` more."""
        is_batched = node in self.batched
        shape = (self.turns if is_batched else 1, *[1] * (ndim - node.ndim), *node.shape)
        axes = ix.axes(shape)
        return self.graph.reindex(self.now[node], shape, (*axes[:is_batched], *axes[len(shape) - node.ndim :]))

    def _whole(self, node: Node) -> Node:
        return self.graph.broadcast(self._aligned(node, node.ndim), (self.turns, *node.shape))

    def _map(self, node: Reindex | Gather | Update, shape: Shape, has_turns: bool) -> tuple[ix.Index, ...]:
        return self._shifted([self.counter.index] * has_turns + list(node.map), shape)

    def _batched(self, node: Node) -> Node:
        graph, shape, operands = self.graph, (self.turns, *node.shape), node.operands
        match node:
            case Iota():
                return graph.add(Iota((), shape, node.dtype, expr=self._shifted([node.expr], node.shape)[0]))
            case Reindex():
                mapping = self._map(node, node.shape, operands[0] in self.batched)
                return graph.reindex(self.now[operands[0]], shape, mapping)
            case Gather():
                new = [self.now[operands[0]], *(self._aligned(index, node.ndim) for index in operands[1:])]
                node = replace(node, map=self._map(node, node.shape, operands[0] in self.batched))
            case Update():
                return self._update(node, self._whole(operands[0]), has_turns=True)
            case Contract():
                new = [self._aligned(operand, node.ndim + node.reduced) for operand in operands]
            case Reduce():
                new, node = [self._whole(operands[0])], replace(node, axes=tuple(axis + 1 for axis in node.axes))
            case Concatenate() | Scan():
                new, node = list(map(self._whole, operands)), replace(node, axis=node.axis + 1)
            case _:
                new = [self._aligned(operand, node.ndim) for operand in operands]
        return graph.add(replace(node, operands=new, shape=shape))

    def _update(self, node: Update, base: Node, has_turns: bool) -> Node:
        value, mapping = self._aligned(node.operands[1], len(node.region)), self._map(node, node.region, has_turns)
        region = (self.turns, *node.region)
        return self.graph.add(
            replace(node, operands=[base, value], shape=base.shape, map=mapping, region=region, by_turns=True)
        )

    def add(self, node: Node, is_carried: bool) -> None:
        self.graph.source = node.source
        if isinstance(node, Parameter):
            self.now[node] = self.operands[node.position]
        elif is_carried and isinstance(node, Update):
            self.now[node] = self._update(node, self.now[node.operands[0]], has_turns=False)
        elif node in self.batched:
            self.now[node] = self._batched(node)
        else:
            self.now[node] = self.graph.copy_of(node, [self.now[operand] for operand in node.operands])


def _at_once(graph: Graph, repeat: Repeat, operands: list[Node]) -> Results | None:
    body, counter = repeat.body, repeat.counter
    extents = tuple(node.extents for node in body)
    if repeat.test is not None or any(isinstance(node, Update) and node.masked for node in body):
        return None
    if any(not isinstance(node, _KINDS) for node in body) or counter in symbols.symbols_in(extents):
        return None
    chains = _versions(body)
    if chains is None or not all(_is_private_to_turns(body, chain, counter) for chain in chains):
        return None
    carried, batched = set(itertools.chain(*chains)), set[Node]()
    for node in body:
        if node not in carried and (batched.intersection(node.operands) or counter in symbols.free_symbols([node])):
            batched.add(node)
    if not _fits_memory(body, batched, counter.extent):
        return None
    batcher = _Batcher(graph, repeat, operands, batched)
    for node in body:
        batcher.add(node, node in carried)
    return {position: batcher.now[node] for position, (node, _) in enumerate(body.outputs)}


def run_independent_turns_at_once(graph: Graph) -> Graph:
    return rewrite_regions(graph, Repeat, _at_once)
