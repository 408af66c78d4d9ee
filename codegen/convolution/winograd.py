"""Winograd's F(2x2, 3x3), which multiplies 16 times for a square of 2 x 2 positions, where the direct sum does 36.

The 4 x 4 pixels of each square and the filters are transformed, multiplied item by item and summed over the channels,
and the 4 x 4 sums are transformed back. The filters are transformed beforehand, by `FILTER_TRANSFORM` along each axis.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from jitfuse.codegen.builder import Pointer, Vec, intrinsic
from jitfuse.codegen.convolution.band import Band, Block, prefetch_share
from jitfuse.codegen.convolution.boxes import advanced, covering
from jitfuse.codegen.convolution.counters import hot
from jitfuse.codegen.convolution.kernel import Stage
from jitfuse.codegen.gemm.tile import Strip, Sums, Tile
from jitfuse.codegen.tasks import divide, times

FILTER_TRANSFORM = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))


def _forwards(d: Sequence[Vec]) -> list[Vec]:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]


def _backwards(m: Sequence[Vec]) -> list[Vec]:
    return [m[0] + m[1] + m[2], m[1] - m[2] - m[3]]


def _along_both_axes(transform: Callable[[Sequence[Vec]], list[Vec]], rows: list[list[Vec]]) -> list[list[Vec]]:
    return [transform(row) for row in zip(*map(transform, zip(*rows)))]


def _plane(stage: Stage, pitch: int) -> int:
    """Return the distance between two of the 16 matrices. It is an odd number of cache lines."""
    return (-(-stage.squares * pitch // stage.ring.line) | 1) * stage.ring.line


def scratch_items(stage: Stage) -> int:
    """Return the size of a band's transformed pixels, and of the products of one block, which follow them."""
    return 16 * (_plane(stage, stage.ring.pixel) + _plane(stage, stage.layer.method.width))


def _squares_by_row(band: Band) -> Iterator[tuple[Vec, Vec]]:
    """Open a loop over a band's rows of squares. Yield the first row of the result, and the first square's number."""
    with band.fn.loop(band.top, band.bottom, 2) as row:
        yield row, ((row - band.top) >> 1) * (band.stage.pitch // 2)


def transform_source(band: Band) -> None:
    fn, stage, ring = band.fn, band.stage, band.stage.ring
    lanes, plane = min(stage.layer.method.lanes, 1 << ring.channels.bit_length() - 1), _plane(stage, ring.pixel)
    for row, first in _squares_by_row(band):
        rows = [advanced(band.ring, band.slot(row, tap), ring.row) for tap in range(4)]
        with fn.loop(0, stage.pitch // 2) as square, covering(fn, ring.channels, lanes) as channel:
            corners = [own.at(square * (2 * ring.pixel) + channel) for own in rows]
            pixels = [[corner.at(column * ring.pixel).load(lanes) for column in range(4)] for corner in corners]
            target = band.scratch.at((first + square) * ring.pixel + channel)
            for number, value in enumerate(v for values in _along_both_axes(_forwards, pixels) for v in values):
                target.at(number * plane).store(value)


def _multiply(block: Block, products: Pointer) -> None:
    band, fn, stage = block.band, block.band.fn, block.band.stage
    (geometry, method, *_), chunks, pixel = stage.layer, stage.layer.chunks, stage.ring.pixel
    squares, width = ((band.bottom - band.top + 1) >> 1) * (stage.pitch // 2), method.width
    with fn.loop(0, 16 * chunks) as number:
        matrix, chunk = divide(number, chunks)
        channels = intrinsic("smin", geometry.inputs - chunk * method.chunk, method.chunk)
        source = advanced(band.scratch, matrix, _plane(stage, pixel)).at(block.input + chunk * method.chunk)
        b = Strip(advanced(block.weights, number, method.chunk * width), tuple(range(width)), width)
        with fn.loop(0, squares, stage.tile) as square:
            share = divide(square, stage.tile)[0]
            prefetch_share(stage, b.first, method.chunk * width, share, stage.squares // stage.tile)
            a = Strip(advanced(source, square, pixel), tuple(range(0, stage.tile * pixel, pixel)), 1)
            destination = advanced(advanced(products, matrix, _plane(stage, width)), square, width)
            sums = Sums(Tile(stage.tile, width, 1, method.lanes), a, b, destination, width)
            with hot(fn):
                sums.multiply(0, channels)
            if chunks > 1:
                with fn.when(chunk > 0):
                    sums.add_stored()
            sums.store()


def sum_block(block: Block) -> None:
    band, fn, stage = block.band, block.band.fn, block.band.stage
    method, products = stage.layer.method, band.scratch.at(16 * _plane(stage, stage.ring.pixel))
    plane, width = _plane(stage, method.width), method.width
    _multiply(block, products)
    for row, first in _squares_by_row(band):
        sums = band.sums_in_row(row)
        with fn.loop(0, stage.pitch // 2) as square, times(fn, method.vectors) as vector:
            corner = products.at((first + square) * width + vector * method.lanes)
            items = [[corner.at((4 * i + j) * plane).load(method.lanes) for j in range(4)] for i in range(4)]
            target = sums.at(square * (2 * width) + vector * method.lanes)
            for i, values in enumerate(_along_both_axes(_backwards, items)):
                for j, value in enumerate(values):
                    target.at((i * stage.pitch + j) * width).store(value)
    block.finish_sums()
