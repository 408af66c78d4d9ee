"""A graph as text, one node a line, with bodies indented."""

import numpy as np

from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Elementwise, Iota, Node
from jitfuse.ir.regions import Region


def _field(value: object) -> str:
    if isinstance(value, np.ndarray):
        return str(value) if value.ndim == 0 else "..."
    return getattr(value, "__name__", None) or repr(value)


def _title(node: Node) -> str:
    kind = type(node).__name__.lower()
    return node.op if isinstance(node, Elementwise | Iota) or node.op == kind else f"{kind}.{node.op}"


def show(graph: Graph) -> str:
    names = {node: f"%{number}" for number, node in enumerate(graph)}
    lines = []
    for node, name in names.items():
        args = [names[operand] for operand in node.operands]
        args += [f"{key}={_field(value)}" for key, value in node.own_fields() if key not in ("op", "body")]
        lines.append(f"{name}: {node.dtype}{list(node.shape)} = {_title(node)}({', '.join(args)})")
        if isinstance(node, Region):
            lines += ["    " + line for line in show(node.body).splitlines()]
    return "\n".join([*lines, f"return {', '.join(names[node] for node, _ in graph.outputs)}".rstrip()])
