"""Chooses between a generated convolution and the other routes. bench/convolutions.py times them all."""

from __future__ import annotations

import math

from jitfuse.codegen.convolution.layer import Axis, Geometry, Layer
from jitfuse.target import costs
from jitfuse.target.convolution_tasks import best_schedule
from jitfuse.target.convolutions import Circumstances

_LEAST_WORK = 4096  # multiply-adds: less is better left to loops, which fuse with their neighbours
_LEAST_FILTERS = 4  # with fewer, only vectors along the image are full
_GEMM_SLOWNESS = 1.15  # against the peak
_ONEDNN_NARROW_SLOWNESS = 1.25  # with groups, and again with only one vector of outputs in each
_ONEDNN_TAP_CHANNELS = 0.7  # starting on a tap costs it as much as this many more input channels
_ONEDNN_TILE_TERMS = 16  # and starting on a tile as much as this many more terms
_ONEDNN_BYTE_NS = 0.012  # each byte of its source, its weights and its result
_ONEDNN_PASS_BYTE_NS = 0.1  # each byte of a reorder, or of a result for which it has no post-op
_PACKED_ITEM_NS = 0.5  # each weight that is not frozen
_LOOP_CYCLES, _PADDED_LOOP_CYCLES = (
    1.5,
    3.2,
)  # for a vector of terms; the second if the padding is inside the vector loop
_MARGIN = 1.3  # by which the rough estimates of the GEMM and of loops must beat those of oneDNN
_POST_OPS = frozenset("constant add subtract multiply divide negative absolute maximum minimum greater where".split())  # noqa: SIM905


def _share_inside(axis: Axis) -> float:
    """Return the share of the terms along an axis that do not fall into the padding."""
    starts = (tap * axis.dilation - axis.before for tap in range(axis.taps))
    spans = ((max(-(start // axis.stride), 0), -((start - axis.pixels) // axis.stride)) for start in starts)
    return sum(max(min(stop, axis.positions) - first, 0) for first, stop in spans) / (axis.taps * axis.positions)


def _peak_ns(geometry: Geometry, lanes: int) -> float:
    return geometry.multiply_adds / (2 * lanes) * costs.INSTRUCTION_NS


def _weights(geometry: Geometry) -> int:
    return geometry.groups * geometry.outputs * geometry.depth


def _packing_ns(geometry: Geometry, given: Circumstances) -> float:
    return 0 if given.has_frozen_weights else _weights(geometry) * _PACKED_ITEM_NS


def _onednn_ns(layer: Layer, given: Circumstances, lanes: int) -> float:
    geometry = layer.geometry
    source, result = (math.prod(shape) * 4 for shape in (geometry.source_shape, geometry.result_shape))
    terms = _share_inside(geometry.down) * -(-layer.run // lanes) * lanes / layer.run
    starts = 0 if geometry.is_depthwise else _ONEDNN_TILE_TERMS / geometry.depth
    terms *= 1 + _ONEDNN_TAP_CHANNELS / geometry.inputs + starts
    terms *= _ONEDNN_NARROW_SLOWNESS ** ((geometry.groups > 1) + (geometry.outputs <= lanes))
    has_post_ops = all(operation.op in _POST_OPS for operation in layer.epilogue)
    passes = source * given.reads_planes + result * (given.writes_planes or not has_post_ops)
    moving = (source + result + 4 * _weights(geometry)) * _ONEDNN_BYTE_NS + passes * _ONEDNN_PASS_BYTE_NS
    return costs.TASK_NS + _peak_ns(geometry, lanes) * terms + moving + _packing_ns(geometry, given)


def _product_ns(geometry: Geometry, given: Circumstances, lanes: int) -> float:
    """Estimate the time of the GEMM, which packs each window, or with one filter for each group, that of a loop."""
    moving = (math.prod(geometry.source_shape) + math.prod(geometry.result_shape)) * given.dtype.itemsize
    moving_ns, items = moving * _ONEDNN_BYTE_NS, geometry.multiply_adds / geometry.outputs
    if geometry.outputs > 1:
        packing = items * (3 / lanes if given.reads_planes and geometry.across.stride == 1 else 1)
        return _peak_ns(geometry, lanes) * _GEMM_SLOWNESS + packing * costs.INSTRUCTION_NS + moving_ns
    if given.reads_planes:
        cycles = _LOOP_CYCLES * geometry.across.stride / min(lanes, geometry.across.positions)
    else:
        cycles = _PADDED_LOOP_CYCLES if geometry.down.is_padded or geometry.across.is_padded else _LOOP_CYCLES
        cycles /= min(lanes, geometry.groups * geometry.inputs)
    return items * cycles * costs.INSTRUCTION_NS + moving_ns / 2


def _lanes(given: Circumstances) -> int:
    return given.cpu.vector_bytes // given.dtype.itemsize


def is_poor_in_onednn(layer: Layer, given: Circumstances) -> bool:
    """Return whether the GEMM or a loop is well ahead of oneDNN, as where that would mostly reorder its operands."""
    geometry, lanes = layer.geometry, _lanes(given)
    is_depthwise_in_rows = geometry.is_depthwise and geometry.down.taps == 1  # it has no fast kernel for those
    return is_depthwise_in_rows or _product_ns(geometry, given, lanes) * _MARGIN < _onednn_ns(layer, given, lanes)


def is_worth_generating(layer: Layer, given: Circumstances) -> bool:
    """Return whether a generated convolution is likely to be quicker than the route that it would otherwise take.

    The routes round differently, so the times are those on one thread. oneDNN is loaded only if it might be chosen.
    """
    geometry, lanes = layer.geometry, _lanes(given)
    if geometry.multiply_adds < _LEAST_WORK or geometry.groups * geometry.inputs * geometry.outputs < _LEAST_FILTERS:
        return False
    if geometry.down.taps == geometry.across.taps == 1 or (geometry.is_depthwise and given.follows_generated):
        return True  # memory bounds these layers, and they are likely to be chained
    ns = best_schedule((layer,), given.dtype.itemsize, given.cpu, 1)[1] + _packing_ns(geometry, given)
    beats_product = ns < _product_ns(geometry, given, lanes)
    if not given.onednn or is_poor_in_onednn(layer, given):
        return beats_product
    return ns < _onednn_ns(layer, given, lanes) or (beats_product and not given.onednn())
