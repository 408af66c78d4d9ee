from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Check, Node


def delay_checks(graph: Graph) -> Graph:
    """Moves each check down to the next effect. What it tests can then be found in the loop that uses the indices.

    That loop is safe before the check, because every index is clamped. A late guard stays, to spare a miss the work.
    """
    if not graph.has(Check):
        return graph
    result = Graph()
    waiting: list[Node] = []
    for node in [*graph, None]:
        if node and isinstance(node, Check) and node.error:
            waiting.append(node)
            continue
        while waiting and (node is None or node.is_effect):
            result.insert(waiting.pop(0))
        if node:
            result.insert(node)
    result.outputs = graph.outputs
    return result
