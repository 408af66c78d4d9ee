from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import networkx as nx
import numpy as np

from jitfuse.base.errors import Source
from jitfuse.codegen.index import Index, axes, compose, same_form
from jitfuse.ir.node import COMPARISONS, Constant, Elementwise, Item, Node, Order, Reindex, Shape

_Kind = TypeVar("_Kind", bound=Node)


class Output(NamedTuple):
    """A value that the caller gets as a new array."""

    node: Node
    order: Order


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = extent
            elif extent not in (1, result[axis]):
                raise ValueError(f"shapes {' '.join(map(str, shapes))} do not broadcast")
    return tuple(result)


def broadcast_index(index: Sequence[Index], shape: Shape) -> tuple[Index, ...]:
    """Where an operand of this shape is read for the result's item at `index`."""
    return tuple(0 if extent == 1 else i for i, extent in zip(index[len(index) - len(shape) :], shape))


class Graph:
    """A DAG with an edge from each operand to its user. Nodes iterate in program order, which is topological."""

    def __init__(self) -> None:
        self.dag = nx.DiGraph()
        self.outputs: list[Output] = []
        self.source: Source | None = None  # given to the nodes added from here on

    def __iter__(self) -> Iterator[Node]:
        return iter(self.dag)

    def __len__(self) -> int:
        return len(self.dag)

    def users(self, node: Node) -> list[Node]:
        return list(self.dag.successors(node))

    def items(self, step: Node) -> list[Item]:
        """Return the results of a host call or a region that are in the graph."""
        return list(self.dag.successors(step))

    def since(self, start: int) -> list[Node]:
        """The nodes that were added after there were this many."""
        return list(self.dag)[start:]

    def cut(self, start: int) -> list[Node]:
        """Takes those nodes out."""
        self.dag.remove_nodes_from(nodes := self.since(start))
        return nodes

    def insert(self, node: _Kind) -> _Kind:
        self.dag.add_node(node)
        for operand in node.operands:
            self.dag.add_edge(operand, node)
        return node

    def add(self, node: _Kind) -> _Kind:
        """Insert a new node, and give it the current source line."""
        node.source = self.source
        return self.insert(node)

    def constant(self, value: Any, dtype: Any = None) -> Node:
        array = np.array(value, dtype, order="C")
        return self.add(Constant((), array.shape, array.dtype, value=array))

    def elementwise(self, op: str, *operands: Node, dtype: Any = None, **fields: Any) -> Node:
        if dtype is None:
            dtype = bool if op in COMPARISONS else operands[-1].dtype
        shape = broadcast_shapes(*(operand.shape for operand in operands))
        return self.add(Elementwise(operands, shape, dtype, op=op, **fields))

    def reindex(self, source: Node, shape: Shape, mapping: Iterable[Index]) -> Node:
        mapping = tuple(mapping)
        if isinstance(source, Reindex):
            mapping, source = compose(source.map, source.shape, mapping), source.operands[0]
        if same_form(shape, source.shape) and same_form(mapping, axes(shape)):
            return source
        return self.add(Reindex([source], shape, source.dtype, map=mapping))

    def broadcast(self, source: Node, shape: Shape) -> Node:
        return self.reindex(source, shape, broadcast_index(axes(shape), source.shape))

    def copy_of(self, node: Node, operands: Sequence[Node]) -> Node:
        """`node` in this graph, on other operands."""
        operands = tuple(operands)
        if operands == node.operands:
            return self.insert(node)
        if isinstance(node, Reindex):
            return self.reindex(operands[0], node.shape, node.map)
        return self.insert(node.with_operands(operands))

    def rewritten(self, rewrite: Callable[[Graph, Node, list[Node]], Node | None]) -> Graph:
        """A new graph. `rewrite(graph, node, new operands)` adds what stands for the node, or gives None to keep it."""
        graph = Graph()
        replaced: dict[Node, Node] = {}
        for node in self:
            graph.source = node.source
            operands = [replaced[operand] for operand in node.operands]
            replaced[node] = rewrite(graph, node, operands) or graph.copy_of(node, operands)
        graph.outputs = [Output(replaced[node], order) for node, order in self.outputs]
        return graph
