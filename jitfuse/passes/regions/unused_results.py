"""Removes dead code through all regions at once: what they carry for nothing, and the operands that they never read."""

from __future__ import annotations

from dataclasses import replace

from jitfuse.ir import symbols
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import After, Item, Node, Parameter
from jitfuse.ir.regions import Branch, Region, Repeat
from jitfuse.passes.regions.rewriting import carrying


class _LiveNodes:
    """The live nodes of one graph. For a body, `outer` is the same for the graph around its region."""

    def __init__(self, graph: Graph, region: Region | None = None, outer: _LiveNodes | None = None) -> None:
        self.graph, self.region, self.outer = graph, region, outer
        self.defined = symbols.definitions(graph)
        self.live: set[Node] = set()
        self.positions: set[int] = set()  # of the region's operands
        self.bodies: dict[Node, _LiveNodes] = {}

    def roots(self) -> list[tuple[_LiveNodes, Node]]:
        return [(self, node) for node in self.graph if node.is_effect or isinstance(node, After)]

    def _keep_position(self, position: int) -> list[tuple[_LiveNodes, Node]]:
        assert self.region and self.outer
        self.positions.add(position)
        outputs = [(self, node) for node, _ in self.graph.outputs[position : position + 1]]
        return [(self.outer, self.region.operands[position]), *outputs]

    def _body(self, region: Region) -> _LiveNodes:
        if region not in self.bodies:
            self.bodies[region] = _LiveNodes(region.body, region, self)
        return self.bodies[region]

    def needs(self, node: Node) -> list[tuple[_LiveNodes, Node]]:
        """Return what must be live because this node is."""
        if isinstance(node, Parameter) and self.region:
            return self._keep_position(node.position)
        needed = symbols.prerequisites(node, self.defined)
        if isinstance(node, Region):
            body, own = self._body(node), list(node.memories)
            own += [node.test] if isinstance(node, Repeat) and node.test is not None else []
            outside = needed[len(node.operands) - isinstance(node, Branch) :]  # the condition and the definitions
            kept = [pair for position in own for pair in body._keep_position(position)]
            return [*body.roots(), *kept, *((self, other) for other in outside)]
        found = [(self, other) for other in needed]
        if isinstance(node, Item) and isinstance(region := node.operands[0], Region):
            found += self._body(region)._keep_position(node.position)
        return found

    def is_whole(self) -> bool:
        positions = len(self.region.operands) - isinstance(self.region, Branch) if self.region else 0
        is_used = len(self.live) == len(self.graph) and self.positions.issuperset(range(positions))
        return is_used and all(body.is_whole() for body in self.bodies.values())

    def pruned(self) -> Graph:
        kept, graph, now = sorted(self.positions), Graph(), dict[Node, Node]()
        for node in self.graph:
            if node not in self.live:
                continue
            if isinstance(node, Parameter) and self.region:
                now[node] = graph.insert(replace(node, position=kept.index(node.position)))
            elif isinstance(node, Region):
                body = self.bodies[node]
                positions = sorted(body.positions)
                operands = [node.operands[position] for position in positions]
                operands += [node.condition] if isinstance(node, Branch) else []
                smaller = replace(carrying(node, positions), operands=[now[o] for o in operands], body=body.pruned())
                now[node] = graph.insert(smaller)
            elif isinstance(node, Item) and (step := node.operands[0]) in self.bodies:
                position = sorted(self.bodies[step].positions).index(node.position)
                now[node] = graph.insert(replace(node, operands=[now[step]], position=position))
            else:
                graph.source = node.source
                now[node] = graph.copy_of(node, [now[operand] for operand in node.operands])
        outputs = (output for k, output in enumerate(self.graph.outputs) if not self.region or k in self.positions)
        graph.outputs = [output._replace(node=now[output.node]) for output in outputs]
        return graph


def remove_unused_results(graph: Graph) -> Graph:
    top = _LiveNodes(graph)
    stack = [*top.roots(), *((top, node) for node, _ in graph.outputs)]
    while stack:
        scope, node = stack.pop()
        if node not in scope.live:
            scope.live.add(node)
            stack += scope.needs(node)
    return graph if top.is_whole() else top.pruned()
