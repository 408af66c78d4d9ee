"""The graph of nodes, and the means to build and rewrite one."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import UnionType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from jitfuse.base.errors import Source
from jitfuse.codegen.index import Index, axes, compose, same_form
from jitfuse.ir.node import COMPARISONS, Constant, Elementwise, Iota, Item, Node, Order, Reindex, Shape

if TYPE_CHECKING:
    import networkx as nx
    from numpy.typing import ArrayLike, DTypeLike

_Kind = TypeVar("_Kind", bound=Node)


class Output(NamedTuple):
    """A value that the caller gets as a new array."""

    node: Node
    order: Order


def broadcast_shapes(*shapes: Shape) -> Shape:
    given = [shape for shape in shapes if shape]
    if len(given) < 2 or given.count(given[0]) == len(given):
        return tuple(given[0]) if given else ()
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = extent
            elif extent not in (1, result[axis]):
                raise ValueError(f"shapes {' '.join(map(str, shapes))} do not broadcast")
    return tuple(result)


def broadcast_index(index: Sequence[Index], shape: Shape) -> tuple[Index, ...]:
    """Return where an operand of this shape is read for the result's item at `index`."""
    return tuple([0 if extent == 1 else i for i, extent in zip(index[len(index) - len(shape) :], shape)])


def origin(node: Node, shape: Shape) -> tuple[Node, tuple[Index, ...]]:
    """Return the array behind a node's views and copies, and the map into it from a shape to broadcast to."""
    mapping = broadcast_index(axes(shape), node.shape)
    while isinstance(node, Reindex) or (isinstance(node, Elementwise) and node.op == "copy"):
        mapping = compose(node.map, node.shape, mapping) if isinstance(node, Reindex) else mapping
        node = node.operands[0]
    return node, tuple(mapping)


class Graph:
    """A DAG with an edge from each operand to its user. Nodes iterate in program order, which is topological."""

    def __init__(self) -> None:
        self._nodes: dict[Node, None] = {}
        self._users: dict[Node, list[Node]] | None = None  # not made until someone asks, as most graphs are only walked
        self.outputs: list[Output] = []
        self.source: Source | None = None  # given to the nodes added from here on

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)

    def __contains__(self, node: object) -> bool:
        return node in self._nodes

    @property
    def dag(self) -> nx.DiGraph:
        """The graph for networkx's algorithms. A first call does not ask, since importing them takes longer than it."""
        import networkx as nx

        return nx.DiGraph({node: self.users(node) for node in self._nodes})

    def users(self, node: Node) -> list[Node]:
        if self._users is None:
            self._users = defaultdict(list)
            for user in self._nodes:
                self._add_edges(user, self._users)
        return list(self._users[node])

    @staticmethod
    def _add_edges(user: Node, users: dict[Node, list[Node]]) -> None:
        for operand in dict.fromkeys(user.operands):
            users[operand].append(user)

    def items(self, step: Node) -> list[Item]:
        """Return the results of a host call or a region that are in the graph."""
        return [item for item in self.users(step) if isinstance(item, Item)]

    def has(self, kind: type[Node] | UnionType) -> bool:
        """Return whether it has a node of this kind, outside the bodies of its regions."""
        return any(isinstance(node, kind) for node in self._nodes)

    def since(self, start: int) -> list[Node]:
        """Return the nodes that were added after there were this many."""
        return list(itertools.islice(reversed(self._nodes), max(len(self._nodes) - start, 0)))[::-1]

    def cut(self, start: int) -> list[Node]:
        """Remove and return the nodes that were added after there were this many."""
        self.remove(nodes := self.since(start))
        return nodes

    def remove(self, nodes: Iterable[Node]) -> None:
        self._users = None
        for node in nodes:
            del self._nodes[node]

    def insert(self, node: _Kind) -> _Kind:
        if self._users is not None and node not in self._nodes:
            self._add_edges(node, self._users)
        self._nodes[node] = None
        return node

    def place(self, node: Node) -> Node:
        """Insert the node and return it. A graph that simplifies as it is built may return an equal value instead."""
        return self.insert(node)

    def add(self, node: _Kind) -> _Kind:
        """Insert a new node, and give it the current source line."""
        node.source = self.source
        return self.insert(node)

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Node:
        array = np.array(value, dtype, order="C")
        return self.place(Constant((), array.shape, array.dtype, value=array, source=self.source))

    def elementwise(self, op: str, *operands: Node, dtype: DTypeLike | None = None, **fields: Any) -> Node:
        if dtype is None:
            dtype = bool if op in COMPARISONS else operands[-1].dtype
        shape = broadcast_shapes(*(operand.shape for operand in operands))
        return self.place(Elementwise(operands, shape, dtype, op=op, source=self.source, **fields))

    def iota(self, shape: Shape, expr: Index) -> Node:
        return self.place(Iota((), shape, np.int64, expr=expr, source=self.source))

    def reindex(self, source: Node, shape: Shape, mapping: Iterable[Index]) -> Node:
        if not shape and not source.shape and not isinstance(source, Reindex):
            return source
        mapping = tuple(mapping)
        if isinstance(source, Reindex):
            mapping, source = compose(source.map, source.shape, mapping), source.operands[0]
        if same_form(shape, source.shape) and same_form(mapping, axes(shape)):
            return source
        return self.place(Reindex([source], shape, source.dtype, map=mapping, source=self.source))

    def broadcast(self, source: Node, shape: Shape) -> Node:
        if not isinstance(source, Reindex) and same_form(shape, source.shape):
            return source
        return self.reindex(source, shape, broadcast_index(axes(shape), source.shape))

    def copy_of(self, node: Node, operands: Sequence[Node]) -> Node:
        """Put `node` into this graph, on other operands."""
        operands = tuple(operands)
        if operands == node.operands:
            return self.place(node)
        if isinstance(node, Reindex):
            return self.reindex(operands[0], node.shape, node.map)
        return self.place(node.with_operands(operands))

    def rewritten(self, rewrite: Callable[[Graph, Node, list[Node]], Node | None], into: Graph | None = None) -> Graph:
        """Return a new graph, or `into`, with something in the place of each node.

        `rewrite(graph, node, new operands)` adds what stands for the node, or gives None to keep it.
        """
        graph = Graph() if into is None else into
        replaced: dict[Node, Node] = {}
        for node in self:
            graph.source = node.source
            operands = [replaced[operand] for operand in node.operands]
            replaced[node] = rewrite(graph, node, operands) or graph.copy_of(node, operands)
        graph.outputs = [Output(replaced[node], order) for node, order in self.outputs]
        return graph

    @staticmethod
    def of(nodes: Iterable[Node], outputs: Iterable[Output]) -> Graph:
        """Return a graph of these very nodes, in this order."""
        graph = Graph()
        graph._nodes, graph.outputs = dict.fromkeys(nodes), list(outputs)
        return graph
