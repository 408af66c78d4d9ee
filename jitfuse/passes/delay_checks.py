"""Moves each check down to the next effect, so that what it tests can be found in the loop that uses the indices.

That loop is safe before the check, because every index is clamped. A late guard stays, to spare a miss the work.
An exit moves too, but only past work on single numbers: one kernel can then work out the conditions of several.
"""

from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Check, Constant, Define, Empty, Exit, Gather, Input, Node, Pure, Reindex
from jitfuse.ir.regions import is_poll


def _is_light(node: Node) -> bool:
    if isinstance(node, Reindex | Input | Constant | Empty | Define):
        return True
    return isinstance(node, Pure) and all(
        value.most_items == 1 for value in (node, *node.operands[isinstance(node, Gather) :])
    )


def delay_checks(graph: Graph) -> Graph:
    order: list[Node] = []
    waiting: list[Node] = []
    until_last_exit = 0  # how many of those come no later than an exit
    for node in graph:
        if (isinstance(node, Check) and node.error) or (isinstance(node, Exit) and not is_poll(node)):
            waiting.append(node)
            until_last_exit = len(waiting) if isinstance(node, Exit) else until_last_exit
            continue
        if waiting and (node.is_effect or (until_last_exit and not _is_light(node))):
            due = len(waiting) if node.is_effect else until_last_exit
            order += waiting[:due]
            waiting, until_last_exit = waiting[due:], 0
        order.append(node)
    return Graph.of([*order, *waiting], graph.outputs)
