"""Chooses between a generated convolution and the other routes. bench/convolutions.py times them all."""

from __future__ import annotations

import math

from jitfuse.codegen.convolution.layer import Axis, Geometry, Layer
from jitfuse.target import costs
from jitfuse.target.convolution_tasks import best_schedule
from jitfuse.target.convolutions import Circumstances

_LEAST_WORK = 4096  # multiply-adds: less is better left to loops, which fuse with their neighbours
_LEAST_FILTERS = 4  # with fewer, only vectors along the image are full
_ONEDNN_SLOWNESS, _GEMM_SLOWNESS = 1.02, 1.15  # against the peak
_ONEDNN_NARROW_SLOWNESS = 1.25  # with groups, and again with only one vector of outputs in each
_ONEDNN_TAP_CHANNELS = 0.7  # starting on a tap costs it as much as this many more input channels
_ONEDNN_BYTE_NS = 0.012  # each byte of its source, its weights and its result
_ONEDNN_PASS_BYTE_NS = 0.1  # each byte of a reorder, or of a result for which it has no post-op
_POST_OPS = frozenset("constant add subtract multiply divide negative absolute maximum minimum greater where".split())  # noqa: SIM905


def _share_inside(axis: Axis) -> float:
    """Return the share of the terms along an axis that do not fall into the padding."""
    starts = (tap * axis.dilation - axis.before for tap in range(axis.taps))
    spans = ((max(-(start // axis.stride), 0), -((start - axis.pixels) // axis.stride)) for start in starts)
    return sum(max(min(stop, axis.positions) - first, 0) for first, stop in spans) / (axis.taps * axis.positions)


def _peak_ns(geometry: Geometry, lanes: int) -> float:
    return geometry.multiply_adds / (2 * lanes) * costs.INSTRUCTION_NS


def _onednn_ns(layer: Layer, given: Circumstances, lanes: int) -> float:
    geometry = layer.geometry
    source, result = (math.prod(shape) * 4 for shape in (geometry.source_shape, geometry.result_shape))
    terms = _share_inside(geometry.down) * -(-layer.run // lanes) * lanes / layer.run
    terms *= 1 + _ONEDNN_TAP_CHANNELS / geometry.inputs
    terms *= _ONEDNN_NARROW_SLOWNESS ** ((geometry.groups > 1) + (geometry.outputs <= lanes))
    has_post_ops = all(operation.op in _POST_OPS for operation in layer.epilogue)
    passes = source * given.reads_planes + result * (given.writes_planes or not has_post_ops)
    weights = geometry.groups * geometry.outputs * geometry.depth * 4
    moving = (source + weights + result) * _ONEDNN_BYTE_NS + passes * _ONEDNN_PASS_BYTE_NS
    return costs.TASK_NS + _peak_ns(geometry, lanes) * terms * _ONEDNN_SLOWNESS + moving


def _gemm_ns(geometry: Geometry, given: Circumstances, lanes: int) -> float:
    """Estimate the time of the GEMM, which packs each window, or for depthwise filters of a loop."""
    in_vectors = geometry.is_depthwise or (given.reads_planes and geometry.across.stride == 1)
    packing = geometry.multiply_adds / geometry.outputs * (3 / lanes if in_vectors else 1) * costs.INSTRUCTION_NS
    moving = (math.prod(geometry.source_shape) + math.prod(geometry.result_shape)) * given.dtype.itemsize
    return _peak_ns(geometry, lanes) * _GEMM_SLOWNESS + packing + moving * _ONEDNN_BYTE_NS


def is_worth_generating(layer: Layer, given: Circumstances) -> bool:
    """Return whether a generated convolution is likely to be quicker than the route that it would otherwise take.

    The times are those on one thread, since the routes round differently.
    """
    geometry, lanes = layer.geometry, given.cpu.vector_bytes // given.dtype.itemsize
    if geometry.multiply_adds < _LEAST_WORK or geometry.groups * geometry.inputs * geometry.outputs < _LEAST_FILTERS:
        return False
    ns = best_schedule((layer,), given.dtype.itemsize, given.cpu, 1)[1]
    # The layers that memory bounds are likely to be chained, which oneDNN cannot do.
    is_light = geometry.down.taps == geometry.across.taps == 1 or (geometry.is_depthwise and given.follows_generated)
    if given.onednn and (is_light or ns < _onednn_ns(layer, given, lanes)):
        return True
    return ns < _gemm_ns(geometry, given, lanes) and not (given.onednn and given.onednn())
