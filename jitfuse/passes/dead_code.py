from jitfuse.ir.graph import Graph
from jitfuse.ir.node import After


def remove_dead_code(graph: Graph) -> Graph:
    """Keeps what the outputs and the effects need, and the record of which inputs overlap."""
    live = {node for node, _ in graph.outputs}
    for node in reversed(list(graph)):
        if node.is_effect or isinstance(node, After) or node in live:
            live.update((node, *node.operands))
    result = Graph()
    for node in graph:
        if node in live:
            result.insert(node)
    result.outputs = graph.outputs
    return result
