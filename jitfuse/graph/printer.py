from typing import Any

import numpy as np

from jitfuse.graph.graph import Graph


def _attribute(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return str(value) if value.ndim == 0 else "..."
    return getattr(value, "__name__", None) or repr(value)


def show(graph: Graph) -> str:
    names = {node: f"%{number}" for number, node in enumerate(graph)}
    lines = []
    for node, name in names.items():
        title = node.op if node.kind in (node.op, "elementwise") else f"{node.kind}.{node.op}"
        attrs = dict(node.attrs)
        body = attrs.pop("body", None)
        args = [names[operand] for operand in node.operands] + [f"{k}={_attribute(v)}" for k, v in attrs.items()]
        lines.append(f"{name}: {node.dtype}{list(node.shape)} = {title}({', '.join(args)})")
        lines += ["    " + line for line in show(body).splitlines()] if body else []
    return "\n".join([*lines, f"return {', '.join(names[node] for node, _ in graph.outputs)}"])
