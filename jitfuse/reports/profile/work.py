"""The bytes that a step must move and the arithmetic that it must do, counted from the graph."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping

from jitfuse.codegen import index as ix
from jitfuse.ir.contraction import size
from jitfuse.ir.convolve import Convolve
from jitfuse.ir.graph import broadcast_shapes
from jitfuse.ir.node import (
    Constant,
    Contract,
    Elementwise,
    Gather,
    GpuProduct,
    Input,
    Node,
    OneDnn,
    Reduce,
    Reindex,
    Scan,
    SmallProduct,
    Write,
)
from jitfuse.ir.regions import Repeat
from jitfuse.plan.steps import RegionBody, Step
from jitfuse.reports.steps import shown_steps

_NO_ARITHMETIC = frozenset({"copy", "where", "cast", "bitcast", "real", "imag", "complex"})


def _items_written(node: Node) -> int:
    return ix.estimate(math.prod(node.region if isinstance(node, Write) else node.shape))


def _items(node: Node) -> int:
    return ix.estimate(node.size)


def _over_turns(body: RegionBody, count: Callable[[Step], int]) -> int:
    """Count a branch, and a loop that ends on a test, as one turn, since how many they take is not known."""
    region = body.region
    turns = ix.estimate(region.count) if isinstance(region, Repeat) and region.test is None else 1
    return turns * sum(map(count, shown_steps([body.turn])))


def bytes_moved(step: Step) -> int:
    """Return the bytes that a step reads and writes. Each item counts once, however often it is read."""
    if step.body:
        return _over_turns(step.body, bytes_moved)
    if layouts := [window.layout for window in step.windows if window.layout]:
        return sum(
            dtype.itemsize * ix.estimate(math.prod(n for n, s in zip(shape, strides) if s))
            for dtype, shape, strides in layouts
        )
    read: Counter[Node] = Counter()
    for node in step.group.nodes:
        for operand in node.operands[isinstance(node, Write) :]:
            if operand not in step.group.nodes or isinstance(operand, Input | Constant):
                read[operand.viewed] += _items(node if isinstance(node, Reindex | Gather) else operand)
    written = sum(_items_written(root.node) * root.node.dtype.itemsize for root in step.group.roots)
    return written + sum(min(items, _items(node)) * node.dtype.itemsize for node, items in read.items() if node.shape)


def _flops(node: Node) -> int:
    if isinstance(node, OneDnn):
        call = node.call
        if not call.weights or call.kind == "reorder":
            return 0
        depth = math.prod(call.weights.dims) // call.result.dims[1] if call.slides else call.source.dims[-1]
        return math.prod(call.result.dims) * (2 * depth + len(call.post_ops))
    if isinstance(node, Convolve):  # as the direct sum has them, though a method may do fewer
        epilogues = (
            math.prod(x.geometry.result_shape) * sum(not own.constant for own in x.epilogue) for x in node.layers
        )
        return 2 * sum(layer.geometry.multiply_adds for layer in node.layers) + sum(epilogues)
    if isinstance(node, GpuProduct):
        return node.multiply_adds * (8 if node.dtype.kind == "c" else 2)
    if node.dtype.kind not in "fc":
        return 0
    if isinstance(node, Contract):
        nest = node.nest
        items = math.prod(map(size, nest[:4]) if nest else broadcast_shapes(*(x.shape for x in node.operands)))
        return ix.estimate(items) * (8 if node.dtype.kind == "c" else 2)
    if isinstance(node, SmallProduct):
        return node.size * node.operands[0].shape[1] * (8 if node.dtype.kind == "c" else 2)
    if isinstance(node, Reduce | Scan):
        return _items(node.operands[0])
    return _items(node) if isinstance(node, Elementwise) and node.op not in _NO_ARITHMETIC else 0


def flops(step: Step, weights: Mapping[str, int] | None = None) -> int:
    """Return the arithmetic operations of a step. A NumPy step has none.

    An elementwise function such as `exp` counts as one, unless `weights` has another number for it.
    """
    if step.body:
        return _over_turns(step.body, lambda inner: flops(inner, weights))
    if step.block:
        return ix.estimate(step.details["kernel"].blocks) * sum(flops(inner, weights) for inner in step.block.steps)
    return sum(
        _flops(node) * (weights.get(node.op, 1) if weights and isinstance(node, Elementwise) else 1)
        for node in step.group.nodes
    )


def is_float64(step: Step) -> bool:
    if step.block:
        return is_float64(max(step.block.steps, key=flops))
    if step.body and step.body.turn.steps:
        return is_float64(max(step.body.turn.steps, key=flops))
    return max(step.group.nodes, key=_flops).dtype.name in ("float64", "complex128")
