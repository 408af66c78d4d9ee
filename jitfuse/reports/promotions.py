"""Finds where narrow floats become float64 without anyone having asked."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterator

from jitfuse.base.errors import Reason
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Node

_ASKS_FOR_IT = re.compile(r"astype|dtype|asarray")


def _is_narrow(node: Node) -> bool:
    return node.dtype.name in ("float32", "float16", "bfloat16")


def _widens(node: Node) -> bool:
    return node.op == "cast" and node.dtype == "float64" and _is_narrow(node.operands[0]) and node.size > 1


def promotions(graph: Graph) -> Iterator[Reason]:
    # Some definitions work in float64 for accuracy, and narrow their result again.
    narrowing = {n.source for n in graph if n.op == "cast" and _is_narrow(n) and n.operands[0].dtype == "float64"}
    for node in graph:
        operands = [operand.viewed for operand in node.operands if operand.dtype == "float64"]
        cast = next(filter(_widens, operands), None)
        other = next((operand for operand in operands if not _widens(operand)), None)
        if cast is None or other is None or cast.source in narrowing:
            continue
        if not (cast.source and _ASKS_FOR_IT.search(linecache.getline(*cast.source))):
            kind = "array" if other.shape else "scalar"
            what = f"{cast.operands[0].dtype} becomes float64 where it meets a float64 {kind}"
            yield Reason(what, cast.source)
