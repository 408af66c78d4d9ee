"""What the passes over regions share: replacing a region, inlining a body, and building a new one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from jitfuse.codegen import index as ix
from jitfuse.ir import symbols
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import Constant, Define, Empty, Iota, Item, Node, Parameter, Pure, Reindex
from jitfuse.ir.regions import Branch, Region, Repeat, is_poll
from jitfuse.passes.dead_code import remove_dead_code

Results = dict[int, Node]  # what stands for each of a region's items
_Kind = TypeVar("_Kind", bound=Region)


def rewrite_regions(
    graph: Graph,
    kind: type[_Kind],
    rewrite: Callable[[Graph, _Kind, list[Node]], Results | None],
    into: Graph | None = None,
) -> Graph:
    """Replace the regions of one kind.

    `rewrite(new graph, region, new operands)` adds what stands for such a region, or gives None to keep it.
    """
    results: dict[Node, Results] = {}

    def visit(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if isinstance(node, Item) and node.operands[0] in results:
            return results[node.operands[0]][node.position]
        if not isinstance(node, kind) or (found := rewrite(new, node, operands)) is None:
            return None
        results[node] = found
        return node  # only its items used it

    if not graph.has(kind):
        return graph
    rewritten = graph.rewritten(visit, into)
    return remove_dead_code(rewritten) if results else graph


def rewrite_bodies(graph: Graph, rewrite: Callable[[Graph], Graph]) -> Graph:
    def visit(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        return (
            new.insert(replace(node, operands=operands, body=rewrite(node.body))) if isinstance(node, Region) else None
        )

    return graph.rewritten(visit) if graph.has(Region) else graph


def add_region(graph: Graph, region: Region) -> Results:
    """Add a region to the graph, with an item for each value that it carries."""
    graph.source = region.source
    graph.insert(region)
    return {
        position: graph.add(
            Item([region], node.shape, node.dtype, position=position, visible=position in region.memories)
        )
        for position, node in enumerate(region.carried)
    }


def inlined(
    graph: Graph, body: Graph, operands: Sequence[Node], values: symbols.Values | None = None, keep_polls: bool = False
) -> Results:
    """Add one run of a body to the graph, with `values` for some symbols."""
    now: dict[Node, Node] = {}
    values = dict(values or {})
    for node in body:
        graph.source, args = node.source, [now[operand] for operand in node.operands]
        if isinstance(node, Parameter):
            now[node] = operands[node.position]
        elif isinstance(node, Define):  # the graph may define a symbol of that name itself
            symbol = ix.Symbol(f"{node.symbol.text}_{len(graph)}", node.symbol.extent, node.symbol.low)
            values[node.symbol] = symbol.index
            graph.add(replace(node, operands=args, symbol=symbol))
        elif keep_polls or not is_poll(node):
            # A node with no operands would otherwise be one object in each run, and so one effect or one buffer.
            fresh = node if node.operands or isinstance(node, Pure | Constant) else node.with_operands(())
            now[node] = symbols.bind_node(graph, fresh, args, values)
    return {position: now[node] for position, (node, _) in enumerate(body.outputs)}


def without_polls(body: Graph) -> Graph:
    """Return the body without its own poll. Those of the loops inside it stay."""
    return remove_dead_code(Graph.of((node for node in body if not is_poll(node)), body.outputs))


def carried_parameters(body: Graph) -> list[Parameter]:
    return [node for node in body if isinstance(node, Parameter) and node.position < len(body.outputs)]


def versions(node: Node) -> list[Node]:
    """Return the versions of a buffer that lead to this one, latest first."""
    chain = [node]
    while earlier := chain[-1].replaced:
        chain.append(earlier)
    return chain


def is_in_place(body: Graph, position: int) -> bool:
    """Return whether a body's output is its own parameter, changed by nothing but writes and regions."""
    first = versions(body.outputs[position].node)[-1]
    return isinstance(first, Parameter) and first.position == position


class BodyBuilder:
    """Builds the body of a region from nodes of its own and values of the graph around it."""

    def __init__(self, like: Region, carried: Iterable[Node], around: Graph | None = None) -> None:
        """Start a body. `around` has the nodes that come before the region."""
        self.like, self.operands, self._around = like, list(carried), around
        self.graph = Graph()
        self._carried = set(self.operands)
        self._parameters: dict[int, Node] = {}
        self._inside: dict[Node, Node] = {}
        self.recomputed: set[Node] = set()  # values from outside that the body is to compute for itself

    def parameter(self, position: int) -> Node:
        if position not in self._parameters:
            operand = self.operands[position]
            self._parameters[position] = self.graph.add(Parameter((), operand.shape, operand.dtype, position=position))
        return self._parameters[position]

    def outer(self, node: Node) -> Node:
        """Return what stands in the body for a value of the graph around it."""
        if node not in self._inside:
            self._inside[node] = self._enter(node)
        return self._inside[node]

    def _enter(self, node: Node) -> Node:
        runs_once = isinstance(self.like, Branch)
        # A view of what is overwritten stays outside, where copying it spares a copy of the whole buffer.
        is_view = isinstance(node, Reindex) and (runs_once or node.viewed not in self._carried)
        is_view = is_view and not self._is_overwritten(node.viewed)
        if isinstance(node, Empty):
            return self.graph.add(node.with_operands(()))
        if is_view or isinstance(node, Constant | Iota) or node in self.recomputed:
            return self.graph.copy_of(node, [self.outer(operand) for operand in node.operands])
        if runs_once and node in self._carried:
            return self.parameter(self.operands.index(node))
        self.operands.append(node)
        return self.parameter(len(self.operands) - 1)

    def _is_overwritten(self, version: Node) -> bool:
        users = self._around.users(version) if self._around and version in self._around else ()
        return any(version is user.replaced or version in user.carried for user in users)

    def region(self, outputs: Iterable[Output], condition: Node | None = None) -> Region:
        """Return a region like the given one, on this body."""
        self.graph.outputs = list(outputs)
        operands = [*self.operands, condition] if condition else self.operands
        return replace(self.like, operands=operands, body=remove_dead_code(self.graph))


def carrying(region: _Kind, positions: Sequence[int]) -> _Kind:
    """Return the region with its fields renumbered, for a body that carries only these positions."""
    memories = tuple(positions.index(position) for position in region.memories if position in positions)
    if isinstance(region, Repeat):
        test = positions.index(region.test) if region.test in positions else None
        return replace(region, memories=memories, test=test)
    return replace(region, memories=memories)
