"""Writes a repeat whose turns do not depend on one another as work on whole arrays, with an axis for the counter.

That work is then fused, vectorised and threaded like any other, and its products reach oneDNN and the GEMM.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from jitfuse.codegen import index as ix
from jitfuse.graph import symbols
from jitfuse.graph.graph import Graph
from jitfuse.graph.node import PURE, Node, Shape
from jitfuse.passes.repeats import Results, rewrite_repeats

_KINDS = PURE | {"parameter", "constant", "update"}
_FUSES = ("elementwise", "index", "gather", "concatenate")
_MOST_BYTES = 32 << 20  # of a value that may be stored for all turns at once, unless the results are as large


def _versions(body: Graph) -> list[list[Node]] | None:
    """Of each carried buffer, if the turn does nothing to it but update it."""
    chains = []
    for position, (node, _) in enumerate(body.outputs):
        chain = [node]
        while chain[-1].kind == "update":
            chain.append(chain[-1].operands[0])
        if chain[-1].kind != "parameter" or chain[-1]["position"] != position:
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
    if any(user.kind != "reindex" and (user not in chain or user.operands[1] in chain) for user in accesses):
        return False
    return all(_are_apart(w["map"], other["map"], counter) for w, other in itertools.product(chain[:-1], accesses))


def _fits_memory(body: Graph, nodes: Iterable[Node], turns: int) -> bool:
    room = max([_MOST_BYTES, *(2 * node.most_items * node.dtype.itemsize for node, _ in body.outputs)])
    fused = (n for n in nodes if n.kind == "reindex" or (n.kind in _FUSES and len(body.users(n)) == 1))
    return all(turns * node.most_items * node.dtype.itemsize <= room for node in set(nodes).difference(fused))


class _Batcher:
    def __init__(self, graph: Graph, repeat: Node, operands: list[Node], batched: set[Node]) -> None:
        self.graph, self.counter, self.operands, self.batched = graph, repeat["counter"], operands, batched
        self.turns = ix.minimum(repeat["count"], self.counter.extent)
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

    def _map(self, node: Node, shape: Shape, has_turns: bool) -> tuple[ix.Index, ...]:
        return self._shifted([self.counter.index] * has_turns + list(node["map"]), shape)

    def _batched(self, node: Node) -> Node:
        graph, shape, attrs, operands = self.graph, (self.turns, *node.shape), dict(node.attrs), node.operands
        match node.kind:
            case "index":
                new, (attrs["expr"],) = [], self._shifted([node["expr"]], node.shape)
            case "reindex":
                mapping = self._map(node, node.shape, operands[0] in self.batched)
                return graph.reindex(self.now[operands[0]], shape, mapping)
            case "gather":
                new = [self.now[operands[0]], *(self._aligned(index, node.ndim) for index in operands[1:])]
                attrs["map"] = self._map(node, node.shape, operands[0] in self.batched)
            case "update":
                return self._update(node, self._whole(operands[0]), has_turns=True)
            case "elementwise" | "contract":
                new = [self._aligned(operand, node.ndim + attrs.get("reduced", 0)) for operand in operands]
            case _:
                new = list(map(self._whole, operands))
                attrs |= {"axis": node["axis"] + 1} if "axis" in attrs else {"axes": tuple(a + 1 for a in node["axes"])}
        return graph.add(node.kind, new, shape, node.dtype, node.op, **attrs)

    def _update(self, node: Node, base: Node, has_turns: bool) -> Node:
        region, value = node["region"], self._aligned(node.operands[1], len(node["region"]))
        attrs = node.attrs | {"map": self._map(node, region, has_turns), "region": (self.turns, *region)}
        return self.graph.add("update", [base, value], base.shape, node.dtype, node.op, **attrs)

    def add(self, node: Node, is_carried: bool) -> None:
        self.graph.source = node.source
        if node.kind == "parameter":
            self.now[node] = self.operands[node["position"]]
        elif is_carried:
            self.now[node] = self._update(node, self.now[node.operands[0]], has_turns=False)
        elif node in self.batched:
            self.now[node] = self._batched(node)
        else:
            self.now[node] = self.graph.copy_of(node, [self.now[operand] for operand in node.operands])


def _at_once(graph: Graph, repeat: Node, operands: list[Node]) -> Results | None:
    body, counter = repeat["body"], repeat["counter"]
    extents = tuple((*node.shape, *node.attrs.get("region", ())) for node in body)
    if any(node.kind not in _KINDS for node in body) or counter in symbols.symbols_in(extents):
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
    return rewrite_repeats(graph, _at_once)
