"""Checks what `ir.node` promises, so that a faulty definition or pass fails here and not in machine code."""

import math
from collections.abc import Iterator

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph, broadcast_shapes
from jitfuse.ir.node import (
    ELEMENTWISE,
    FOLDS,
    Concatenate,
    Contract,
    Elementwise,
    Gather,
    Node,
    OneDnn,
    Reduce,
    Reindex,
    Scan,
    Shape,
    Write,
)
from jitfuse.ir.regions import Repeat


class InvalidGraph(Exception):
    pass


def _computable(node: Node) -> bool:
    return node.dtype.kind in "biu" or (node.dtype.kind == "f" and node.dtype.itemsize >= 4)


def _map_faults(node: Reindex | Gather | Write, shape: Shape, indices: tuple[Node, ...]) -> Iterator[str]:
    source, picks = node.operands[0], node.picks
    if node.dtype != source.dtype or len(node.map) != source.ndim:
        yield "its map does not fit its source"
    if len(picks) != len(indices) or any(index.dtype != "int64" for index in indices):
        yield "each pick needs an int64 operand"
    if broadcast_shapes(shape, *(index.shape for index in indices)) != shape:
        yield "its indices do not broadcast to it"
    allowed = {*ix.axis_vars(shape), *picks}
    for index, extent in zip(node.map, source.shape):
        if not ix.loop_variables(index) <= allowed:
            yield f"{index} has a stray variable"
        low, high = ix.bounds(index)
        # With symbols, it is the guards and a repeat's count that keep it inside.
        if 0 not in shape and isinstance(extent, int) and not ix.symbols(index) and not 0 <= low <= high < extent:
            yield f"{index} may leave an axis of {extent}"


def _faults(node: Node) -> Iterator[str]:
    operands = node.operands
    match node:
        case Elementwise():
            values = operands[1:] if node.op == "where" else operands
            if node.op == "where" and operands[0].dtype != bool:
                yield "its condition is not bool"
            if any(v.dtype != values[0].dtype or v.dtype.kind not in ELEMENTWISE[node.op] for v in values):
                yield "its operands have the wrong dtypes"
            if node.op not in ("copy", "where", "cast", "bitcast", "real", "imag") and not _computable(values[0]):
                yield "it computes in a storage dtype"
            if node.op in ("cast", "bitcast") and node.dtype.kind == "c":
                yield "it casts to complex"
            if broadcast_shapes(*(operand.shape for operand in operands)) != node.shape:
                yield "its shape is not that of its operands"
        case Reindex() | Gather():
            yield from _map_faults(node, node.shape, operands[1:])
        case Write():
            yield from _map_faults(node, node.region, node.indices)
            if operands[1].dtype != node.dtype or broadcast_shapes(operands[1].shape, node.region) != node.region:
                yield "its value does not fit its region"
            if node.op != "copy" and not (_computable(node) and node.dtype.kind in ELEMENTWISE[node.op]):
                yield "it cannot combine this dtype"
        case Concatenate():
            axis = node.axis
            others = {(p.dtype, p.shape[:axis], p.shape[axis + 1 :]) for p in (node, *operands)}
            if len(others) > 1 or sum(part.shape[axis] for part in operands) != node.shape[axis]:
                yield "its parts do not add up to it"
        case Reduce() | Scan():
            source = operands[0]
            if (
                node.op not in FOLDS
                or not _computable(source)
                or source.dtype.kind not in ELEMENTWISE.get(node.op, "biuf")
            ):
                yield "it cannot fold this dtype"
            if isinstance(node, Reduce) and any(source.shape[axis] == 0 for axis in node.axes):
                yield "it reduces an empty axis"
        case Contract():
            if any(v.ndim != node.ndim + node.reduced or v.dtype != node.dtype for v in operands):
                yield "its operands do not fit it"
            if not (_computable(node) or node.dtype.kind == "c") or node.dtype == bool:
                yield "it cannot multiply this dtype"
        case Repeat():
            for operand, (output, _) in zip(operands, node.body.outputs):
                if (operand.shape, operand.dtype) != (output.shape, output.dtype):
                    yield "what it carries changes its shape or its dtype"
        case OneDnn():
            call = node.call
            if [(t.shape, t.dtype) for t in call.operands] != [(v.shape, v.dtype.name) for v in operands]:
                yield "its operands are not those of its call"
            if math.prod(call.result.shape) != node.size or node.dtype != call.result.dtype:
                yield "it is not the result of its call"


def verify(graph: Graph) -> None:
    seen: set[Node] = set()
    for node in graph:
        if not seen.issuperset(node.operands):
            raise InvalidGraph(f"{node} comes before an operand")
        for fault in _faults(node):
            raise InvalidGraph(f"{node} of {node.operands}, from {node.source}: {fault}")
        seen.add(node)
    if not seen.issuperset(node for node, _ in graph.outputs):
        raise InvalidGraph("an output is not in the graph")
