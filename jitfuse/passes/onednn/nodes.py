"""Builds the `onednn` node of a form and a chain of post-ops, with a view of each operand in its tensor's format."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir import layout
from jitfuse.ir.contraction import Factor, joined, seen_through, size, unjoined
from jitfuse.ir.graph import Graph, broadcast_index
from jitfuse.ir.node import Concatenate, Node, OneDnn, OneDnnReport, Order, Reduce
from jitfuse.ir.onednn import Call, PostOp, Tensor
from jitfuse.passes.chains import Link, Stage
from jitfuse.passes.onednn.forms import Dims, OneDnnForm
from jitfuse.target import onednn, post_ops

_AFFINE = frozenset({"add", "subtract", "multiply", "divide", "linear"})


class Placed(NamedTuple):
    """A stage, with where its operand is read and which of the result's dimensions it is given."""

    stage: Stage
    factor: Factor | None = None
    dims: Dims = ()


class Fusion(NamedTuple):
    form: OneDnnForm
    call: Call
    links: Sequence[Link]
    folded: Sequence[Placed]  # the stages that go into the weights and the bias
    applied: Sequence[Placed]  # the post-ops


def _placed(form: OneDnnForm, link: Link, stage: Stage) -> Placed | None:
    """Place a stage's operand as every fast kernel takes it: one number, one for each channel, or like the result."""
    if stage.operand is None:
        return Placed(stage)
    factor = Factor(stage.operand, broadcast_index(link.at, stage.operand.shape))
    used = seen_through(*factor).loops
    varying = {dim for dim, loops in enumerate(form.result) if used.intersection(loops)}
    is_column = form.call.kind == "matmul" and varying == {1} and not form.result[0]
    if varying <= {form.channel_dim} or is_column:
        return Placed(stage, factor, [loops if dim in varying else () for dim, loops in enumerate(form.result)])
    is_whole = all(used.issuperset(loops) for loops in form.result)
    # Spreading an operand out costs about as much as a loop that applies it.
    return Placed(stage, factor, form.result) if is_whole or used == set(form.product.rows) else None


def _tensor(form: OneDnnForm, placed: Placed) -> Tensor | None:
    if placed.factor is None:
        return None
    dims = tuple(map(size, placed.dims))
    return form.call.result if dims == form.call.result.dims else Tensor.plain(dims)


def _foldable(form: OneDnnForm, stages: Sequence[Placed], unchanging: Container[Node], fastmath: bool) -> int:
    """Return how many of the first stages the bias, and under `fastmath` frozen weights, can take over."""
    weights = form.product.b.source
    scales = fastmath and form.call.kind == "convolution" and weights in unchanging and weights.dtype == np.float32
    for count, (stage, factor, dims) in enumerate(stages):
        by_channel = not any(loops for dim, loops in enumerate(dims) if dim != form.channel_dim)
        is_bias = count == 0 and stage.name == "add" and by_channel and dims[form.channel_dim]
        is_fixed = factor is None or factor.source in unchanging
        if not (is_bias or (scales and by_channel and is_fixed and stage.name in _AFFINE)):
            return count
    return len(stages)


def _false_alarm(form: OneDnnForm, stages: Sequence[Placed], lanes: int) -> bool:
    """Return whether the idle lanes of a last vector would divide zero by zero, which looks like a lost NaN."""
    divides = any(stage.name == "divide" and any(dims) for stage, _, dims in stages)
    ragged = form.call.result.shape[-1] % lanes
    return bool(divides and ragged) and any(placed.stage.name in post_ops.LOSE_NAN for placed in stages)


def longest_fusion(
    form: OneDnnForm, links: Sequence[Link], unchanging: Container[Node], fastmath: bool, lanes: int
) -> Fusion | None:
    """Fuse a product with as much of its chain as oneDNN can run fast."""
    stages = [[_placed(form, link, stage) for stage in link.stages] for link in links]
    usable = next((count for count, own in enumerate(stages) if None in own), len(links))
    for count in range(usable, 0, -1):
        chain = [placed for own in stages[:count] for placed in own if placed]
        cut = _foldable(form, chain, unchanging, fastmath)
        channels = size(form.result[form.channel_dim])
        bias = Tensor.plain([channels] if form.call.kind == "convolution" else [1, 1, channels]) if cut else None
        applied = tuple(PostOp(*placed.stage[:3], _tensor(form, placed)) for placed in chain[cut:])
        call = onednn.accepted(form.call._replace(bias=bias, post_ops=applied))
        if call and not _false_alarm(form, chain[cut:], lanes) and onednn.without_post_ops(call):
            return Fusion(form, onednn.cut_into_tasks(call), links[:count], chain[:cut], chain[cut:])
    return None


def _logical(graph: Graph, factor: Factor, dims: Dims) -> Node:
    shape = tuple(map(size, dims))
    return graph.reindex(factor.source, shape, factor.substituted(unjoined(dims, ix.axes(shape))).map)


def _formatted(graph: Graph, node: Node, tensor: Tensor) -> Node:
    """Return a node that has the tensor's dimensions, with the axes that the tensor has in memory."""
    for dim, extent in enumerate(tensor.padded_dims):
        if extent > node.shape[dim]:
            more, whole = ((*node.shape[:dim], n, *node.shape[dim + 1 :]) for n in (extent - node.shape[dim], extent))
            zeros = graph.broadcast(graph.constant(0, node.dtype), more)
            node = graph.add(Concatenate([node, zeros], whole, node.dtype, axis=dim))
    return graph.reindex(node, tensor.shape, tensor.logical_index)


def _view(graph: Graph, factor: Factor, dims: Dims, tensor: Tensor) -> Node:
    view = factor.substituted(unjoined(dims, tensor.logical_index))
    source, index = seen_through(*view)
    return graph.reindex(source, tensor.shape, index)


def _weights_and_bias(graph: Graph, fusion: Fusion, now: Callable[[Factor], Factor]) -> tuple[Node, Node | None]:
    form, bias = fusion.form, None
    weights, channels = _logical(graph, form.product.b, form.weights), form.result[form.channel_dim]

    def apply(op: str, operand: Factor) -> None:
        nonlocal weights, bias
        vector = _logical(graph, operand, [channels])
        if op in ("multiply", "divide"):
            across = [loops if set(loops) <= set(channels) else () for loops in form.weights]
            weights = graph.elementwise(op, weights, _logical(graph, operand, across))
        elif bias is None:
            bias = vector if op == "add" else graph.elementwise("negative", vector)
            return
        bias = bias and graph.elementwise(op, bias, vector)

    for stage, factor, _ in fusion.folded:
        if factor:
            apply(stage.name, now(factor))
        else:
            apply("multiply", Factor(graph.constant(stage.alpha, np.float32), ()))
            apply("add", Factor(graph.constant(stage.beta, np.float32), ()))
    if fusion.folded and bias is None:
        bias = graph.broadcast(graph.constant(0, np.float32), (size(channels),))
    return weights, bias


def _taps(graph: Graph, packed: Node, weights: Tensor, tensor: Tensor) -> Node:
    inputs = len(weights.dims) - len(tensor.dims)
    axes = tuple(axis for axis, (dim, _) in enumerate(weights.blocks) if dim == inputs)
    packed = packed if packed.dtype == np.float32 else graph.elementwise("cast", packed, dtype=np.float32)
    zeros = graph.elementwise("multiply", packed, graph.constant(0, np.float32))
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(packed.shape))
    sums = graph.add(Reduce([zeros], shape, np.float32, op="add", axes=axes))
    *taps, channel = ix.axes(tensor.shape)
    outputs = [channel // weights.dims[1], channel % weights.dims[1]] if inputs == 2 else [channel]
    return graph.reindex(sums, tensor.shape, weights.index_in_memory([*outputs, 0, *taps]))


def _dense_order(shape: tuple[int, ...], address: ix.Index, wanted: Order | None) -> Order | None:
    """Return the order in which an array of this shape has its items at these addresses."""
    strides = [ix.stride(address, var) for var in ix.axis_vars(shape)]
    long = iter(layout.order_of(tuple(stride or 0 for stride in strides)))
    found = tuple(axis if extent == 1 else next(long) for axis, extent in enumerate(shape))
    orders = filter(None, (wanted, found))
    return next((o for o in orders if address == ix.dot(ix.axes(shape), layout.dense_strides(shape, o))), None)


def add_node(
    graph: Graph, fusion: Fusion, now: Callable[[Factor], Factor], wanted: Order | None, report: OneDnnReport
) -> Node:
    """Add a fusion, and return what stands for the end of its chain. `now` moves an operand into this graph."""
    form, call, (end, _, origin, _, _) = fusion.form, fusion.call, fusion.links[-1]
    assert call.weights
    weights, bias = _weights_and_bias(graph, fusion, now)
    operands = [_view(graph, form.product.a, form.source, call.source), _formatted(graph, weights, call.weights)]
    if bias and call.bias:
        operands.append(graph.broadcast(bias, call.bias.shape))
    for (_, factor, dims), post_op in zip(fusion.applied, call.post_ops):
        if factor and post_op.operand:
            operands.append(_view(graph, now(factor), dims, post_op.operand))
    if call.taps:
        operands[1] = graph.elementwise("copy", operands[1], order=layout.c_order(operands[1].ndim), packs=True)
        operands.append(_taps(graph, operands[1], call.weights, call.taps))

    loops, shape = unjoined(form.product.parts, origin), call.result.shape
    index = call.result.index_in_memory([ix.substitute(joined(dim), loops) for dim in form.result])
    in_memory = layout.c_order(len(shape))
    order = _dense_order(end.shape, ix.dot(index, layout.dense_strides(shape, in_memory)), wanted)
    if order is not None:
        return graph.add(OneDnn(operands, end.shape, end.dtype, op=call.kind, call=call, order=order, report=report))
    node = graph.add(OneDnn(operands, shape, end.dtype, op=call.kind, call=call, order=in_memory, report=report))
    view = graph.reindex(node, end.shape, index)
    # Other products read through this copy. Generated loops would be slow on the blocks.
    return graph.elementwise("copy", view, order=wanted or layout.c_order(end.ndim)) if call.result.is_blocked else view
