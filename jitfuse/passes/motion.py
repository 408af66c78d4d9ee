"""Moves pure work up in program order, for the passes that need a value earlier than it was written."""

from __future__ import annotations

from collections.abc import Iterable

from jitfuse.ir import symbols
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Constant, Empty, Input, Node, Parameter, Pure

_MOVABLE = Pure | Constant | Empty | Input | Parameter


class Motion:
    """Gathers moves in one graph, and then makes them all at once."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._defined = graph, symbols.definitions(graph)
        self.position = {node: position for position, node in enumerate(graph)}
        self._before: dict[Node, list[Node]] = {}

    def needed_before(self, anchor: Node, nodes: Iterable[Node]) -> list[Node] | None:
        """Return what must move for these nodes to come before the anchor, or None if some of it cannot."""
        found, stack = set[Node](), list(nodes)
        while stack:
            node = stack.pop()
            if node not in found and self.position[node] >= self.position[anchor]:
                if not isinstance(node, _MOVABLE):
                    return None
                found.add(node)
                stack += symbols.prerequisites(node, self._defined)
        return sorted(found, key=self.position.__getitem__)

    def move(self, anchor: Node, nodes: Iterable[Node]) -> None:
        """Put these nodes, which may be new ones, just before the anchor."""
        self._before.setdefault(anchor, []).extend(nodes)

    def result(self) -> Graph:
        order = (moved for node in self.graph for moved in (*self._before.get(node, ()), node))
        return Graph.of(order, self.graph.outputs)
