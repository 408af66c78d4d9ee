"""Rewrites that change no bit of any result. `x + 0`, `x * 0` and `x - x` are not among them."""

import math

import numpy as np

from jitfuse.graph.evaluate import evaluate_node
from jitfuse.graph.graph import Graph
from jitfuse.graph.node import PURE, Node
from jitfuse.graph.symbols import is_concrete

_COMPUTED = PURE - {"reindex"}
_LARGEST_FOLDED = 256


def _folded(graph: Graph, node: Node, operands: list[Node]) -> Node | None:
    if not operands or node.kind not in _COMPUTED or "order" in node.attrs:
        return None
    if node.kind == "elementwise" and all(operand.literal is not None for operand in operands):
        scalar = Node(node.kind, node.op, node.operands, (), node.dtype, node.attrs, node.source)
        value = evaluate_node(scalar, [np.asarray(operand.literal) for operand in operands])
        return graph.broadcast(graph.constant(value), node.shape)
    is_known = all(operand.viewed.kind == "constant" for operand in operands) and is_concrete(node, *operands)
    if is_known and node.size <= _LARGEST_FOLDED:
        values = [o["value"] if o.kind == "constant" else evaluate_node(o, [o.viewed["value"]]) for o in operands]
        return graph.constant(evaluate_node(node, values))
    return None


def _cheaper(graph: Graph, node: Node, operands: list[Node]) -> Node | None:
    if node.kind != "elementwise":
        return None
    if node.op == "copy" and "order" not in node.attrs and operands[0].viewed.kind in _COMPUTED | {"constant"}:
        return operands[0]
    if node.op in ("real", "imag") and operands[0].op == "complex":
        return graph.broadcast(operands[0].operands[node.op == "imag"], node.shape)
    if node.op == "divide" and (divisor := operands[1].literal) is not None:
        fraction, exponent = math.frexp(divisor)
        if abs(fraction) == 0.5 and abs(exponent) < 100:
            product = graph.elementwise("multiply", operands[0], graph.constant(1 / divisor, node.dtype))
            return graph.broadcast(product, node.shape)
    return None


def simplify(graph: Graph) -> Graph:
    return graph.rewritten(lambda new, node, operands: _folded(new, node, operands) or _cheaper(new, node, operands))
