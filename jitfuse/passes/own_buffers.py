"""Makes every write and repeat safe to do in place, and gives every output a buffer of its own, by adding copies.

Afterwards a version of a buffer has at most one write, and all its other readers come before that write.
A copy costs nothing where it fuses into its user.
"""

from collections import Counter, defaultdict

from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import After, Constant, Elementwise, Input, Node, Reindex, Write
from jitfuse.ir.regions import Repeat

_NOT_OURS = After | Constant | Reindex


def _can_own(node: Node) -> bool:
    return node.owned if isinstance(node, Input) else not (isinstance(node, _NOT_OURS) or node.visible)


def _last_reads(graph: Graph) -> dict[Node, int]:
    last: dict[Node, int] = {}
    for position, node in enumerate(graph):
        if not isinstance(node, Reindex | After):
            last.update((operand.viewed, position) for operand in node.operands)
    return last | {node.viewed: len(graph) for node, _ in graph.outputs}


def own_buffers(graph: Graph) -> Graph:
    last_read = _last_reads(graph)
    followers: dict[Node, list[Node]] = defaultdict(list)
    for node in graph:
        if isinstance(node, After):
            followers[node.operands[1]].append(node.operands[0])

    result = Graph()
    now: dict[Node, Node] = {}
    snapshots: dict[Node, Node] = {}  # of the caller's memory, for readers that come after a write to it

    def read(node: Node) -> Node:
        if node.viewed not in snapshots:
            return now[node]
        return (
            result.reindex(snapshots[node.viewed], node.shape, node.map)
            if isinstance(node, Reindex)
            else snapshots[node]
        )

    for position, node in enumerate(graph):
        result.source = node.source
        operands = [now[operand] if isinstance(node, Reindex | After) else read(operand) for operand in node.operands]
        if isinstance(node, Write):
            base = node.operands[0]
            if node.is_effect:
                for version in (base, *followers[node]):
                    if last_read.get(version, 0) > position:
                        snapshots[version] = result.elementwise("copy", now[version])
            elif last_read[base.viewed] > position or not _can_own(operands[0]):
                operands[0] = result.elementwise("copy", operands[0])
            # What is written may show the very memory that it overwrites. As a copy, it can be stored first.
            operands[1:] = [
                o if isinstance(o, Elementwise) and o is not operands[0] else result.elementwise("copy", o)
                for o in operands[1:]
            ]
        shown = Counter(operand.viewed for operand in node.operands) if node.carried else {}
        shared = {base for base in node.carried if last_read[base.viewed] > position or shown[base.viewed] > 1}
        memories = {place: node.operands[place] for place in node.memories} if isinstance(node, Repeat) else {}
        snapshots |= {base: result.elementwise("copy", now[base]) for base in memories.values() if base in shared}
        for place, operand in enumerate(node.operands if isinstance(node, Repeat) else ()):
            operands[place] = now[operand] if place in memories else read(operand)
            is_owned = place < len(node.carried) and place not in memories
            if isinstance(operands[place], Reindex) or (
                is_owned and (operand in shared or not _can_own(operands[place]))
            ):
                operands[place] = result.elementwise("copy", operands[place])
        now[node] = result.copy_of(node, operands)

    taken = set()
    for node, order in graph.outputs:
        value = read(node)
        if value in taken or not _can_own(value) or _fixed_order(value, order) != order:
            value = result.elementwise("copy", value)
        taken.add(value)
        result.outputs.append(Output(value, order))
    return result


def _fixed_order(node: Node, default: tuple[int, ...]) -> tuple[int, ...]:
    while node.replaced:
        node = node.replaced
    return node.order or default
