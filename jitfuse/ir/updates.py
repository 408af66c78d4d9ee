"""Finds the inputs of which a graph reads a few items and writes them back, as `counts[k] += 1` does.

NumPy keeps the GIL for so little work, so threads that share such an array lose none of their updates.
"""

from __future__ import annotations

import math

from jitfuse.codegen.index import most
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Input, Node, Parameter, Write
from jitfuse.ir.regions import Region

_MOST_ITEMS = 500  # NumPy's own threshold


def _updated(graph: Graph, reads: dict[Node, frozenset[Node]], memory: dict[Node, Input]) -> set[Input]:
    """Return the inputs that one graph updates.

    `reads` gives the inputs that a value comes from, and `memory` the input of which it is a version.
    """
    found = set[Input]()
    for node in graph:
        if isinstance(node, Input):
            reads[node], memory[node] = frozenset([node]), node
        elif not isinstance(node, Parameter):
            reads[node] = frozenset[Node]().union(*(reads[operand] for operand in node.operands))
        if (earlier := node.replaced) and earlier in memory:
            memory[node] = memory[earlier]
        if isinstance(node, Region):
            given = {part: node.operands[part.position] for part in node.body if isinstance(part, Parameter)}
            found |= _updated(
                node.body,
                {part: reads[operand] for part, operand in given.items()},
                {part: memory[operand] for part, operand in given.items() if operand in memory},
            )
        is_small_write = isinstance(node, Write) and node.is_effect and math.prod(map(most, node.region)) <= _MOST_ITEMS
        if is_small_write and (node.op != "copy" or any(memory[node] in reads[value] for value in node.operands[1:])):
            found.add(memory[node])
    return found


def updated_inputs(graph: Graph) -> set[Input]:
    return _updated(graph, {}, {})
