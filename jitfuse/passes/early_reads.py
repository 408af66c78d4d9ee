"""Reads a few items of a buffer before it is overwritten, where reading them later would take a copy of all of it."""

from __future__ import annotations

from collections import defaultdict

from jitfuse.ir.graph import Graph
from jitfuse.ir.node import After, Elementwise, Gather, Node, Reindex, Write
from jitfuse.ir.regions import Region
from jitfuse.passes.motion import Motion

_LARGEST_SHARE = 0.25  # of the buffer's items


def overwriters(graph: Graph) -> dict[Node, Node]:
    """Return the first write or region that takes over each version of a buffer."""
    found: dict[Node, Node] = {}
    for node in graph:
        for version in node.operands[:1] if isinstance(node, Write) else node.carried:
            found.setdefault(version, node)
    return found


def read_before_writing(graph: Graph) -> Graph:
    if not graph.has(Write | Region):
        return graph
    writers, motion = overwriters(graph), Motion(graph)
    late: dict[Node, dict[Node, None]] = defaultdict(dict)  # each version's views and gathers, or else itself

    def note(user: Node | None, operand: Node) -> None:
        writer = writers.get(operand.viewed)
        if writer and (user is None or motion.position[user] > motion.position[writer]):
            is_gathered = isinstance(user, Gather) and operand not in user.operands[1:]
            late[operand.viewed][user if user and is_gathered else operand] = None

    for node in graph:
        for operand in () if isinstance(node, Reindex | After) else node.operands:
            note(node, operand)
    for node, _ in graph.outputs:
        note(None, node)

    copies: dict[Node, Node] = {}
    for version, reads in late.items():
        is_small = sum(read.most_items for read in reads) <= _LARGEST_SHARE * version.most_items
        if is_small and (moved := motion.needed_before(writers[version], reads)) is not None:
            views = [read for read in reads if isinstance(read, Reindex)]
            copies |= {
                view: Elementwise([view], view.shape, view.dtype, op="copy", source=view.source) for view in views
            }
            motion.move(writers[version], [*moved, *(copies[view] for view in views)])
    if not late:
        return graph

    result, now = Graph(), dict[Node, Node]()
    stands_for: dict[Node, Node] = {}  # a view's copy, once the walk has passed it
    made_from = {copy: view for view, copy in copies.items()}
    for node in motion.result():
        result.source = node.source
        operands = [now[o] if isinstance(node, Reindex) else stands_for.get(o) or now[o] for o in node.operands]
        now[node] = result.copy_of(node, operands)
        if node in made_from:
            stands_for[made_from[node]] = now[node]
    result.outputs = [output._replace(node=stands_for.get(output.node) or now[output.node]) for output in graph.outputs]
    return result
