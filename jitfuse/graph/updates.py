"""Finds the inputs of which a graph reads a few items and writes them back, as `counts[k] += 1` does.

NumPy keeps the GIL for so little work, so threads that share such an array lose none of their updates.
"""

from __future__ import annotations

import math

from jitfuse.codegen.index import most
from jitfuse.graph.graph import Graph
from jitfuse.graph.node import WRITES, Node

_MOST_ITEMS = 500  # NumPy's own threshold


def _updated(graph: Graph, reads: dict[Node, frozenset[Node]], memory: dict[Node, Node]) -> set[Node]:
    """`reads` gives the inputs that a value comes from, and `memory` the input of which it is a version."""
    found = set[Node]()
    for node in graph:
        if node.kind == "input":
            reads[node], memory[node] = frozenset([node]), node
        elif node.kind != "parameter":
            reads[node] = frozenset[Node]().union(*(reads[operand] for operand in node.operands))
        if (earlier := node.replaced) in memory:
            memory[node] = memory[earlier]
        if node.kind == "repeat":
            given = {part: node.operands[part["position"]] for part in node["body"] if part.kind == "parameter"}
            found |= _updated(
                node["body"],
                {part: reads[operand] for part, operand in given.items()},
                {part: memory[operand] for part, operand in given.items() if operand in memory},
            )
        is_small_write = node.kind in WRITES and node.is_effect and math.prod(map(most, node["region"])) <= _MOST_ITEMS
        if is_small_write and (node.op != "copy" or any(memory[node] in reads[value] for value in node.operands[1:])):
            found.add(memory[node])
    return found


def updated_inputs(graph: Graph) -> set[Node]:
    return _updated(graph, {}, {})
