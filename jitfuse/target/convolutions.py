"""Chooses the method of a generated convolution, by estimates of its time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jitfuse.codegen.convolution.kernel import Schedule, best_tile, open_sums, task_count, tile_cycles, widest_tile
from jitfuse.codegen.convolution.layer import Geometry, Layer, Method
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.instructions import instructions_of
from jitfuse.target import costs

_MOST_TERMS = 256  # that are added in a row, as in BLAS
_PASS_BYTES = 28 << 10  # of weights, which stay in the first cache
_DENSITY = 0.55  # the share of a relu's results that are taken not to be zero
_SPARSE_MARGIN = 1.4
_LATENCY = 4  # cycles of a multiply-add
_MASK_BITS = 64
_TASKS = 64  # that a layer offers, if it has the work
_NARROWEST_STRIP = 2
_MOST_VECTORS, _NARROWEST_TILE = 4, 4


class Circumstances(NamedTuple):
    """What the choice of a route and a method depends on, beyond the sizes."""

    dtype: np.dtype
    cpu: Cpu
    has_frozen_weights: bool
    may_skip_zeros: bool
    has_many_zeros: bool  # in its source
    allows_winograd: bool
    follows_generated: bool  # whether its source is the result of a generated convolution
    reads_planes: bool  # whether the source has its channels first
    writes_planes: bool
    onednn: Callable[[], object] | None  # if it may be used: loads it, and gives None if it is absent


def _even_chunk(inputs: int, most: int) -> int:
    return -(-inputs // -(-inputs // max(most, 1)))


def _tiled_methods(geometry: Geometry, given: Circumstances, lanes: int, fold: int) -> Iterator[Method]:
    (_, _, inputs, outputs, down, across), itemsize = geometry, given.dtype.itemsize
    skips = given.may_skip_zeros and given.has_frozen_weights and (down.is_padded or across.is_padded)
    is_three_by_three = all((axis.taps, axis.stride, axis.dilation) == (3, 1, 1) for axis in (down, across))
    for vectors in range(1, min(-(-outputs // lanes), _MOST_VECTORS) + 1):
        terms = min(_MOST_TERMS, _PASS_BYTES // (vectors * lanes * itemsize))
        if given.allows_winograd and is_three_by_three and fold == 1:
            yield Method("winograd", lanes, vectors, _even_chunk(inputs, terms), 3)
        if across.taps * fold > terms:
            continue
        chunk, rows = _even_chunk(inputs // fold, terms // across.taps // fold) * fold, 1
        chunk, rows = (inputs, down.taps) if geometry.depth <= terms else (chunk, rows)
        if fold == 1:
            yield Method("dense", lanes, vectors, chunk, rows, skips and down.is_padded)
        sliding = Method("sliding", lanes, vectors, chunk, rows, skips, fold)
        if across.taps * fold > 1 and widest_tile(Layer(geometry, sliding), given.cpu.registers) >= _NARROWEST_TILE:
            yield sliding


def _sparse_methods(geometry: Geometry, given: Circumstances, lanes: int) -> Iterator[Method]:
    across = geometry.across
    most = min(-(-geometry.outputs // lanes), (given.cpu.registers - 2) // -(-across.taps // across.stride))
    for vectors in range(1, most + 1):
        terms = min(_MOST_TERMS, _PASS_BYTES // (vectors * lanes * given.dtype.itemsize))
        sizes = range(lanes, min(_MASK_BITS, terms // across.taps) + 1, lanes)
        if chunks := [chunk for chunk in sizes if geometry.inputs % chunk == 0]:
            yield Method("sparse", lanes, vectors, chunks[-1], 1, True)


def _methods(geometry: Geometry, given: Circumstances) -> Iterator[Method]:
    cpu, run = given.cpu, geometry.groups if geometry.is_depthwise else geometry.outputs
    full = cpu.vector_bytes // given.dtype.itemsize
    lanes = min(full, max(1 << (run - 1).bit_length(), 2))
    if geometry.is_depthwise:
        method = Method("depthwise", lanes, 1, 1, geometry.down.taps)
        if geometry.depth <= _MOST_TERMS and widest_tile(Layer(geometry, method), cpu.registers) >= _NARROWEST_TILE:
            yield method
        return
    yield from _tiled_methods(geometry, given, lanes, 1)
    for fold in (2, 4):
        if run % full and geometry.inputs % fold == 0 and fold * given.dtype.itemsize <= 16 and full // fold > 1:
            yield from _tiled_methods(geometry, given, full // fold, fold)
    # Each multiply-add loads its weights, which other processors cannot do at full speed.
    if given.may_skip_zeros and given.has_many_zeros and cpu.is_x86 and cpu.has_fma and geometry.across.dilation == 1:
        yield from _sparse_methods(geometry, given, lanes)


def _row_cycles(layer: Layer, columns: int, cpu: Cpu) -> float:
    """Estimate the cycles to sum one block in one row."""
    (_, _, inputs, _, down, across), method = layer.geometry, layer.method
    if method.name == "sparse":
        sums = [len(range(phase, across.taps, across.stride)) * method.vectors for phase in range(across.stride)]
        step = sum(_DENSITY * method.chunk * max(_LATENCY + 0.3, 0.55 * (n + 1)) + 4 for n in sums if n)
        return layer.passes * (columns * step + (columns + open_sums(layer) - 1) * (method.vectors + 4))
    if method.name == "winograd":
        squares = -(-columns // 2)
        tile = best_tile(layer, 4 * squares, cpu.registers)
        products = 16 * (inputs * tile_cycles(layer, tile) + layer.chunks * (tile * method.vectors + 10)) / tile
        transforms = 40 * (method.vectors + inputs / method.lanes / layer.blocks_in_run)
        return squares * (products + transforms) / 2
    tile = best_tile(layer, columns, cpu.registers)
    loops = layer.chunks * down.taps * (across.taps if method.name == "dense" else 1)
    ends = layer.passes * (tile * method.vectors * (2 * method.fold - 1) + 6) / 2
    cycles = layer.geometry.depth * tile_cycles(layer, tile) + 2 * loops + ends
    return -(-columns // tile) * cycles


def row_ns(layer: Layer, columns: int, cpu: Cpu) -> float:
    """Estimate the time to compute one block in one row of this many columns, with its epilogue."""
    instructions = sum(instructions_of(op, dtype) for op, dtype, _, constant in layer.epilogue if not constant)
    finishing = columns * layer.method.vectors / layer.method.fold * (1.5 + instructions / 2)
    return (_row_cycles(layer, columns, cpu) + finishing) * costs.INSTRUCTION_NS


def layer_ns(layer: Layer, cpu: Cpu) -> float:
    """Estimate the time of a layer's arithmetic on one thread."""
    images, rows, columns, _ = layer.geometry.result_shape
    return images * rows * layer.blocks * row_ns(layer, columns, cpu)


def strip_width(layer: Layer, strips: int) -> int:
    """Return the width of about this many strips. Those that overlap must agree on where Winograd's squares start."""
    columns = layer.geometry.across.positions
    strip = min(max(-(-columns // strips), _NARROWEST_STRIP), columns)
    return strip if layer.method.name != "winograd" else columns if columns % 2 else strip + strip % 2


@functools.lru_cache(maxsize=256)
def best_method(geometry: Geometry, given: Circumstances) -> Method | None:
    """Return the quickest method that many threads can share. Their number has no say, as methods round differently."""

    def rank(method: Method) -> tuple[int, float]:
        layer = Layer(geometry, method)
        ns, tasks = layer_ns(layer, given.cpu), task_count(layer, Schedule(strip_width(layer, _TASKS), layer.blocks, 1))
        fetching_ns = math.prod(layer.weights_shape) * given.dtype.itemsize * costs.STREAMED_BYTE_NS
        return max(_TASKS - tasks, 0) if ns >= _TASKS * costs.THREADS_NS else 0, ns + fetching_ns

    methods = list(_methods(geometry, given))
    best = min(methods, key=rank, default=None)
    if (
        best and best.name == "winograd"
    ):  # trained networks have more zeros than is assumed, and it gains nothing by them
        sparse = [own for own in methods if own.name == "sparse" and rank(own)[1] < _SPARSE_MARGIN * rank(best)[1]]
        return min(sparse, key=rank, default=best)
    return best
