"""The direct sum, in tiles of a few columns by a block of channels."""

from __future__ import annotations

from jitfuse.codegen.builder import Vec
from jitfuse.codegen.convolution import sliding
from jitfuse.codegen.convolution.band import Block
from jitfuse.codegen.convolution.boxes import advanced, covering
from jitfuse.codegen.convolution.counters import hot
from jitfuse.codegen.gemm.tile import Strip, Sums, Tile
from jitfuse.codegen.tasks import only_if, times

_UNROLLED_CHANNELS = 4


def _product_tile(block: Block, row: Vec, column: Vec, number: Vec) -> list[list[Vec]]:
    """Return the sums of pass `number` for one tile, by column. For each tap it is a tile of a matrix product."""
    band, fn, stage = block.band, block.band.fn, block.band.stage
    ring, (geometry, method, *_) = stage.ring, stage.layer
    across, width = geometry.across, method.width
    corner, channels, first_tap, weights = block.start_of_pass(number, column)
    a = Strip(corner, tuple(pixel * across.stride * ring.pixel for pixel in range(stage.tile)), ring.channel)
    b = Strip(weights, tuple(range(width)), width)
    sums = Sums(Tile(stage.tile, width, 1, method.lanes), a, b, band.sums, width)
    together = method.chunk if channels.constant is not None and method.chunk <= _UNROLLED_CHANNELS else 1
    with times(fn, method.chunk_rows) as tap_row, only_if(band.has_terms(slot := band.slot(row, first_tap + tap_row))):
        source = advanced(corner, slot, ring.row)
        with times(fn, across.taps) as tap:
            step = tap_row * across.taps + tap
            block.prefetch(weights, row, column, step, method.chunk_rows * across.taps)
            sums.a = a._replace(first=advanced(source, tap, across.dilation * ring.pixel))
            sums.b = b._replace(first=advanced(weights, step, method.chunk * width))
            with hot(fn):
                sums.multiply(0, channels, together)
    return [[total.value for total in vectors] for vectors in sums.totals]


def _store_tile(block: Block, totals: list[list[Vec]], row: Vec, column: Vec, number: Vec) -> None:
    """Store a tile among the band's sums, with those of the earlier passes."""
    fn, layer = block.band.fn, block.band.stage.layer
    first, lanes = advanced(block.band.sums_in_row(row), column, layer.method.width), layer.method.lanes
    sums = [fn.variable(total) for vectors in totals for total in vectors]
    if layer.passes > 1:
        with fn.when(number > 0):
            for position, total in enumerate(sums):
                total.set(total.value + first.at(position * lanes).load(lanes))
    for position, total in enumerate(sums):
        first.at(position * lanes).store(total.value)


def sum_block(block: Block) -> None:
    """Compute a block of a band. The weights of a pass stay in the first cache while all its tiles use them."""
    band, fn, stage = block.band, block.band.fn, block.band.stage
    sum_tile = _product_tile if stage.layer.method.name == "dense" else sliding.sum_tile
    with (
        times(fn, stage.layer.passes) as number,
        fn.loop(band.top, band.bottom) as row,
        covering(fn, stage.pitch, stage.tile) as column,
    ):
        totals = sum_tile(block, row, column, number)
        if block.finishes_in_registers:
            block.finish_tile(totals, row, column)
        else:
            _store_tile(block, totals, row, column, number)
    if not block.finishes_in_registers:
        block.finish_sums()
