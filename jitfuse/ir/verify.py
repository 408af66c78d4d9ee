"""Checks what `ir.node` promises, so that a faulty definition or pass fails here and not in machine code."""

import math
from collections.abc import Iterator

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir import native, symbols
from jitfuse.ir.convolve import Convolve
from jitfuse.ir.graph import Graph, broadcast_shapes
from jitfuse.ir.node import (
    ELEMENTWISE,
    FOLDS,
    LIBM,
    Compact,
    Concatenate,
    Contract,
    Define,
    Elementwise,
    Exit,
    Gather,
    GpuProduct,
    Host,
    Input,
    Item,
    Native,
    Node,
    OneDnn,
    Parameter,
    Reduce,
    Reindex,
    Scan,
    Search,
    Shape,
    SmallProduct,
    Write,
)
from jitfuse.ir.regions import Branch, Region, Repeat, is_poll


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


def _is_flag(node: Node) -> bool:
    return node.shape == () and node.dtype == bool


def _are_alike(a: Node, b: Node) -> bool:
    return a.shape == b.shape and a.dtype == b.dtype


def _fits(node: Node, region: Shape) -> bool:
    return node.ndim <= len(region) and all(n in (1, m) for n, m in zip(node.shape[::-1], region[::-1]))


def _region_faults(node: Region) -> Iterator[str]:
    operands, outputs = node.operands, [output for output, _ in node.body.outputs]
    if len(outputs) > len(operands) - isinstance(node, Branch):
        yield "its body has more outputs than it has operands to carry"
    if not all(map(_are_alike, operands, outputs)):
        yield "what it carries changes its shape or its dtype"
    for part in node.body:
        if isinstance(part, Input):
            yield "its body has an input"
        if isinstance(part, Parameter) and not (
            0 <= part.position < len(operands) and _are_alike(part, operands[part.position])
        ):
            yield f"its parameter {part.position} stands for no such operand"
    for position in node.memories:
        version = outputs[position] if position < len(outputs) else node
        while version.replaced and version.visible:
            version = version.replaced
        if not isinstance(version, Parameter) or version.position != position:
            yield f"it changes the memory at {position} other than by visible writes"
    if isinstance(node, Branch) and not _is_flag(node.condition):
        yield "its condition is not a single bool"
    if isinstance(node, Branch) and any(map(is_poll, node.body)):
        yield "it holds a poll"
    if isinstance(node, Repeat) and node.test is not None:
        if not (0 <= node.test < len(outputs) and _is_flag(operands[node.test])):
            yield "its test is not a single bool that it carries"
        if node.independent:
            yield "its turns cannot be independent, since it has a test"


def _item_faults(node: Item) -> Iterator[str]:
    (step,) = node.operands
    if isinstance(step, Region):
        if not (0 <= node.position < len(step.carried) and _are_alike(node, step.carried[node.position])):
            yield "its region carries no such value"
        if node.visible != (node.position in step.memories):
            yield "it must be visible just if it is the caller's memory"
    elif not isinstance(step, Host):
        yield "its operand has no results"
    elif node.visible != (node.position < len(step.carried)):
        yield "it must be visible just if it is the caller's memory"


def _gpu_product_faults(node: GpuProduct) -> Iterator[str]:
    a, b, *addend = (operand.shape for operand in node.operands)
    if node.slides:
        along = zip(node.slides, a[2:], b[2:], strict=True)
        fits = not a[1] % b[1] and node.shape == (a[0], b[0], *(slide.positions(n, taps) for slide, n, taps in along))
    else:
        fits = a[2] == b[1] and node.shape == (*broadcast_shapes(a[:1], b[:1]), a[1], b[2])
    addends = {"": [], "bias": [(node.shape[1 if node.slides else 2],)], "residual": [node.shape]}
    if not fits or addend != addends.get(node.epilogue):
        yield "the shapes of its operands do not give its own"
    if any(operand.dtype != node.dtype for operand in node.operands):
        yield "its operands do not have its dtype"


def _faults(node: Node) -> Iterator[str]:
    operands = node.operands
    match node:
        case Elementwise():
            if node.op not in ELEMENTWISE:
                yield "its operation is unknown"
            if node.libm and (node.op not in LIBM or node.dtype != np.float64):
                yield "the C library has no such function"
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
            if operands[1].dtype != node.dtype or not _fits(operands[1], node.region):
                yield "its value does not fit its region"
            if node.mask and (node.mask.dtype != bool or not _fits(node.mask, node.region)):
                yield "its mask does not fit its region"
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
        case Compact():
            if [(flags.ndim, flags.dtype) for flags in operands] != [(1, bool)] or node.dtype != np.int64:
                yield "it needs one vector of bools, and gives int64"
            elif not ix.same_form(node.shape, (operands[0].shape[0] + 1,)):
                yield "it is not one item longer than its operand"
        case SmallProduct(operands=(a, b)):
            if (a.shape[1:], node.shape) != (b.shape[:1], (a.shape[0], b.shape[-1])) or a.dtype != b.dtype:
                yield "its operands are not matrices that fit"
        case Search():
            if [(vector.ndim, vector.dtype) for vector in operands] != [(1, operands[0].dtype)] * 2:
                yield "it needs two vectors of one dtype"
        case Native():
            batches = [value.shape[: node.batch] for value in operands]
            if node.op not in native.MEANINGS or (node.batch and node.op in native.UNBATCHED):
                yield "there is no such routine"
            if not all(ix.same_form(batch, node.shape[: node.batch]) for batch in batches):
                yield "its operands do not have its batch"
        case Region():
            yield from _region_faults(node)
        case Item():
            yield from _item_faults(node)
        case Exit():
            if not operands or not _is_flag(operands[0]):
                yield "its condition is not a single bool"
        case Define():
            if [(value.shape, value.dtype) for value in operands] != [((), np.int64)] or node.symbol.slot is not None:
                yield "it needs a single int64, and a symbol with no slot"
        case GpuProduct():
            yield from _gpu_product_faults(node)
        case Convolve():
            yield from node.faults()
        case OneDnn():
            call = node.call
            if [(t.shape, t.dtype) for t in call.operands] != [(v.shape, v.dtype.name) for v in operands]:
                yield "its operands are not those of its call"
            if math.prod(call.result.shape) != node.size or node.dtype != call.result.dtype:
                yield "it is not the result of its call"


def verify(graph: Graph, with_bodies: bool = True) -> None:
    """Raise `InvalidGraph` for the first node that is malformed."""
    seen: set[Node] = set()
    defined = symbols.definitions(graph)
    for node in graph:
        if not seen.issuperset(node.operands):
            raise InvalidGraph(f"{node} comes before an operand")
        if defined and not seen.issuperset(symbols.prerequisites(node, defined)):
            raise InvalidGraph(f"{node} comes before the definition of a symbol")
        if isinstance(node, Define) and defined[node.symbol] is not node:
            raise InvalidGraph(f"{node.symbol} is defined twice")
        for fault in _faults(node):
            raise InvalidGraph(f"{node} of {node.operands}, from {node.source}: {fault}")
        if with_bodies and isinstance(node, Region):
            verify(node.body)
        seen.add(node)
    if not seen.issuperset(node for node, _ in graph.outputs):
        raise InvalidGraph("an output is not in the graph")
