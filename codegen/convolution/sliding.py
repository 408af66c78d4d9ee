"""Tiles that hold a row of taps in registers, and load each pixel once for all of those.

They suit depthwise filters, and blocks so narrow that loads would bound the tiles of a matrix product. A tile that is a
whole row knows which of its terms lie in the padding.
"""

from __future__ import annotations

from collections.abc import Sequence

from jitfuse.codegen.builder import Mutable, Pointer, Vec, fma
from jitfuse.codegen.convolution.band import Block
from jitfuse.codegen.convolution.boxes import advanced
from jitfuse.codegen.convolution.kernel import Term, sliding_terms
from jitfuse.codegen.tasks import only_if, times


def _add_terms(
    block: Block, source: Pointer, weights: Pointer, terms: Sequence[Term], totals: list[list[Mutable]]
) -> None:
    """Add the terms of one step along the input channels."""
    ring, method = block.band.stage.ring, block.band.stage.layer.method
    lanes = method.lanes * method.fold
    taps = {
        tap: [weights.at((tap * method.vectors + vector) * lanes).load(lanes) for vector in range(method.vectors)]
        for tap in sorted({term.tap for term in terms})
    }
    pixels: dict[int, Vec] = {}
    for pixel, position, tap in terms:
        if pixel not in pixels:
            items = source.at(pixel * ring.pixel).load(lanes if method.name == "depthwise" else method.fold)
            pixels[pixel] = items if items.lanes == lanes else items.shuffle([*range(method.fold)] * method.lanes)
        for vector, total in zip(taps[tap], totals[position]):
            total.set(fma(pixels[pixel], vector, total.value))


def _unfolded(total: Vec, lanes: int) -> Vec:
    while total.lanes > lanes:
        total = total.shuffle(range(0, total.lanes, 2)) + total.shuffle(range(1, total.lanes, 2))
    return total


def sum_tile(block: Block, row: Vec, column: Vec, number: Vec) -> list[list[Vec]]:
    """Return the sums of pass `number` for one tile, by column."""
    band, fn, stage = block.band, block.band.fn, block.band.stage
    ring, (geometry, method, *_) = stage.ring, stage.layer
    inside, padding = sliding_terms(stage.layer, stage.tile)
    corner, channels, first_tap, weights = block.start_of_pass(number, column)
    zero, pitch = fn.const(0, corner.dtype, method.lanes * method.fold), geometry.across.taps * method.width
    totals = [[fn.variable(zero) for _ in range(method.vectors)] for _ in range(stage.tile)]

    def add(terms: Sequence[Term], source: Pointer, first: Pointer) -> None:
        with times(fn, 1) if method.chunk == 1 else fn.loop(0, channels, method.fold) as channel:
            _add_terms(block, advanced(source, channel, ring.channel), advanced(first, channel, pitch), terms, totals)

    with times(fn, method.chunk_rows) as tap_row:
        slot, first = band.slot(row, first_tap + tap_row), advanced(weights, tap_row, method.chunk * pitch)
        with only_if(band.has_terms(slot)):
            block.prefetch(weights, row, column, tap_row, method.chunk_rows)
            add(inside, source := advanced(corner, slot, ring.row), first)
            if padding and band.are_finite is not None:
                with fn.when(~band.are_finite, rare=True):
                    add(padding, source, first)
    sums = [[_unfolded(total.value, method.lanes) for total in vectors] for vectors in totals]
    # A zero term may change the sign of a sum that has underflowed, and the schedule decides whether it is skipped.
    return [[total + 0 for total in own] for own in sums] if method.skips_zeros and geometry.across.is_padded else sums
