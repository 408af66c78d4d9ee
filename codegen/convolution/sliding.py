"""Tiles that hold a row of taps in registers, and load each pixel once for all of those.

They suit depthwise filters, and blocks so narrow that loads would bound the tiles of a matrix product. A tile that is a
whole row knows which of its terms lie in the padding.
"""

from __future__ import annotations

from collections.abc import Sequence

from jitfuse.codegen.builder import F32, F64, Mutable, Pointer, Vec, fma, type_of
from jitfuse.codegen.convolution.band import Block
from jitfuse.codegen.convolution.boxes import advanced
from jitfuse.codegen.convolution.counters import hot
from jitfuse.codegen.convolution.kernel import Term, sliding_terms
from jitfuse.codegen.tasks import only_if, times


def _repeated(first: Pointer, items: int, count: int) -> Vec:
    """Load a vector of some items, repeated. LLVM broadcasts a pair straight from memory only if it is one number."""
    if (items, first.dtype) != (2, F32):
        return first.load(items).shuffle([*range(items)] * count)
    pairs = Pointer(first.fn, first.ref, F64).load().spread(count)
    return first.fn.value(f"bitcast {pairs} to {type_of(F32, 2 * count)}", F32, 2 * count)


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
            at = source.at(pixel * ring.pixel)
            pixels[pixel] = at.load(lanes) if method.name == "depthwise" else _repeated(at, method.fold, method.lanes)
        for vector, total in zip(taps[tap], totals[position]):
            total.set(fma(pixels[pixel], vector, total.value))


def _halved(totals: list[Vec]) -> list[Vec]:
    """Add neighbouring lanes. Two vectors at a time stay at full width, where x86 can use all of its registers."""
    lanes, halves = totals[0].lanes, []
    for a, b in zip(totals[::2], [*totals[1::2], totals[0]]):
        both = a.shuffle(range(0, 2 * lanes, 2), b) + a.shuffle(range(1, 2 * lanes, 2), b)
        halves += [both.shuffle(range(start, start + lanes // 2)) for start in (0, lanes // 2)]
    return halves[: len(totals)]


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
            with hot(fn):
                add(inside, source := advanced(corner, slot, ring.row), first)
            if padding and band.are_finite is not None:
                with fn.when(~band.are_finite, rare=True):
                    add(padding, source, first)
    sums = [total.value for vectors in totals for total in vectors]
    while sums[0].lanes > method.lanes:
        sums = _halved(sums)
    if method.skips_zeros and geometry.across.is_padded:
        # A zero term may change the sign of a sum that has underflowed, and the schedule decides whether it is skipped.
        sums = [total + 0 for total in sums]
    return [sums[start : start + method.vectors] for start in range(0, len(sums), method.vectors)]
