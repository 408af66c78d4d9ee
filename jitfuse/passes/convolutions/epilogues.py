"""Finds the elementwise work after a convolution that its kernel can do, and writes that down as operations."""

from __future__ import annotations

import heapq
from collections.abc import Container, Mapping
from typing import NamedTuple

from jitfuse.codegen.convolution.layer import Operation
from jitfuse.ir.contraction import Factor, Product, is_copy, seen_through
from jitfuse.ir.graph import Graph, broadcast_index
from jitfuse.ir.node import Contract, Elementwise, Node, Reindex
from jitfuse.passes.chains import Link, computed, first_link, viewed

_MOST_NODES = 64


class Epilogue(NamedTuple):
    links: list[Link]  # in the graph's order, from the convolution to the value that is stored
    operands: list[Factor]  # in terms of the product's loops
    operations: tuple[Operation, ...]

    @property
    def end(self) -> Link:
        return self.links[-1]

    @property
    def results(self) -> list[Link]:
        """The last link that computes, and the views and copies of it. Other products read through those."""
        moves = [isinstance(link.end, Reindex) or is_copy(link.end) for link in self.links]
        return self.links[max(number for number, only_moves in enumerate(moves) if not only_moves) :]


def _link(node: Node, links: Mapping[Node, Link], computes: bool) -> Link | None:
    """Return the link of a node that uses some of the linked values, if it has one item for each of theirs."""
    inside = [links[operand] for operand in node.operands if operand in links]
    if node.size != inside[0].end.size:
        return None
    if isinstance(node, Reindex):
        return viewed(inside[0], node)
    is_complex = any(value.dtype.kind == "c" for value in (node, *node.operands))
    if not isinstance(node, Elementwise) or is_complex or not (computes or is_copy(node)):
        return None
    link, *others = (computed(own, node, frozenset(), ()) for own in inside)
    return link if all(other.at == link.at for other in others) else None


def _is_a_later_branch(operand: Node, user: Node, convolution: Node, positions: Mapping[Node, int]) -> bool:
    """Return whether an operand may be the epilogue of a later product, which is then left to take its user too."""
    while operand.size == user.size and positions[operand] > positions[convolution]:
        if not isinstance(operand, Elementwise | Reindex):
            return isinstance(operand, Contract)
        operand = max(operand.operands, key=lambda x: (x.viewed.size, positions[x]))
    return False


def _links(
    graph: Graph, first: Link, positions: Mapping[Node, int], taken: Container[Node], computes: bool
) -> list[Link]:
    """Return the longest run of links of whose values only the last is needed elsewhere."""
    links, outputs, count = {first.end: first}, {node for node, _ in graph.outputs}, 1
    waiting: list[tuple[int, Node]] = []
    node = first.end
    while node not in outputs and len(links) < _MOST_NODES:
        for user in graph.users(node):
            if (positions[user], user) not in waiting:
                heapq.heappush(waiting, (positions[user], user))
        if not waiting or (node := heapq.heappop(waiting)[1]) in taken or not (link := _link(node, links, computes)):
            break
        if any(_is_a_later_branch(x, node, first.end, positions) for x in node.operands if x not in links):
            break
        links[node] = link
        if not waiting and node.dtype == first.end.dtype:
            count = len(links)
    return list(links.values())[:count]


def epilogue_of(
    graph: Graph, node: Node, product: Product, positions: Mapping[Node, int], taken: Container[Node], computes: bool
) -> Epilogue:
    """Return the epilogue of a `contract` node. It has no node that is `taken`, and only views unless it `computes`."""
    links = _links(graph, first_link(node, product), positions, taken, computes)
    inside = {link.end for link in links}

    def outside(link: Link, operand: Node) -> Factor:
        return seen_through(operand, broadcast_index(link.at, operand.shape))

    factors = (outside(link, x) for link in links[1:] for x in link.end.operands if x not in inside)
    operands = [factor for factor in dict.fromkeys(factors) if factor.source.literal is None]
    numbers: dict[Node | Factor, int] = {node: 0} | {factor: number for number, factor in enumerate(operands, 1)}
    operations: list[Operation] = []

    def add(operation: Operation) -> int:
        operations.append(operation)
        return len(operands) + len(operations)

    def number_of(link: Link, operand: Node) -> int:
        value = operand if operand in inside else outside(link, operand)
        if isinstance(value, Factor) and value not in numbers:
            numbers[value] = add(Operation("constant", operand.dtype, (), value.source.literal.tobytes()))
        return numbers[value]

    for link in links[1:]:
        step, args = link.end, tuple(number_of(link, operand) for operand in link.end.operands)
        if isinstance(step, Elementwise) and not is_copy(step):
            numbers[step] = add(Operation(f"libm_{step.op}" if step.libm else step.op, step.dtype, args))
        else:
            numbers[step] = args[0]
    return Epilogue(links, operands, tuple(operations))
