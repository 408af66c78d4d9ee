"""The direct sum without its zero terms, for a source that a relu has made.

A sweep along a row keeps in registers the sums of the few positions that the current pixel adds to. It visits only
that pixel's channels that are not zero, which a mask of bits lists. A zero times a finite weight changes no sum.
"""

from __future__ import annotations

from jitfuse.codegen.builder import BOOL, I64, Mutable, Pointer, Vec, fma, where
from jitfuse.codegen.convolution.band import Band, Block, prefetch_share
from jitfuse.codegen.convolution.boxes import advanced
from jitfuse.codegen.convolution.kernel import Stage, open_sums
from jitfuse.codegen.tasks import divide, only_if, times


def _masks_in_row(stage: Stage) -> int:
    return stage.ring.channels // stage.layer.method.chunk * stage.ring.columns


def scratch_bytes(stage: Stage) -> int:
    """Return the size of the masks, of which there is one for each slot of the ring, chunk and column."""
    return (stage.ring.slots + 1) * _masks_in_row(stage) * I64.itemsize


def _masks(band: Band, slot: Vec, chunk: Vec) -> Pointer:
    masks = Pointer(band.fn, band.scratch.ref, I64)
    return advanced(advanced(masks, slot, _masks_in_row(band.stage)), chunk, band.stage.ring.columns)


def list_channels(band: Band, top: Vec, bottom: Vec) -> None:
    """Make the masks for the rows of the source that have just come into the ring. NaN is not zero."""
    fn, ring, method = band.fn, band.stage.ring, band.stage.layer.method
    with fn.loop(top, bottom) as row:
        slot = divide(row, ring.slots)[1]
        with times(fn, ring.channels // method.chunk) as chunk:
            source, masks = (
                advanced(advanced(band.ring, slot, ring.row), chunk, method.chunk),
                _masks(band, slot, chunk),
            )
            with fn.loop(0, ring.columns) as column:
                pixel, mask = advanced(source, column, ring.pixel), fn.index(0)
                for start in range(0, method.chunk, method.lanes):
                    bits = fn.emit(f"bitcast {pixel.at(start).load(method.lanes).ne(0)} to i{method.lanes}")
                    mask |= fn.value(f"zext i{method.lanes} {bits} to i64", I64, 1) << start
                masks.at(column).store(mask)


def _add_pixel(pixel: Pointer, mask: Vec, weights: Pointer, pitch: int, totals: list[tuple[int, Mutable]]) -> None:
    """Add the listed channels of a pixel to sums, each of which is given with the offset of its weights."""
    fn = pixel.fn
    with fn.when(mask.ne(0)):
        left = fn.variable(mask)
        with fn.do_while() as go_on_if:
            channel = fn.call("llvm.cttz.i64", [left.value, fn.const(True, BOOL)], I64, 1)
            lanes, first = totals[0][1].value.lanes, advanced(weights, channel, pitch)
            item = pixel.at(channel).load().spread(lanes)
            for offset, total in totals:
                total.set(fma(item, first.at(offset).load(lanes), total.value))
            left.set(left.value & (left.value - 1))
            go_on_if(left.value.ne(0))


def _sweep(block: Block, row: Vec, number: Vec, weights: Pointer) -> None:
    """Add the terms of pass `number` to one row of sums."""
    band, fn, stage = block.band, block.band.fn, block.band.stage
    ring, (geometry, method, *_) = stage.ring, stage.layer
    across, starts = geometry.across, range(0, method.width, method.lanes)
    chunk, tap_row = divide(number, geometry.down.taps)
    chunk, slot = chunk + divide(block.input, method.chunk)[0], band.slot(row, tap_row)
    source, masks = advanced(advanced(band.ring, slot, ring.row), chunk, method.chunk), _masks(band, slot, chunk)
    assert band.are_finite is not None
    always = where(band.are_finite, fn.index(0), (1 << method.chunk) - 1)  # zero times infinity is NaN
    sums, zero = band.sums_in_row(row), fn.const(0, source.dtype, method.lanes)
    # `totals[k]` belongs to the position `k` before that of the current step.
    totals = [[fn.variable(zero) for _ in starts] for _ in range(open_sums(stage.layer))]
    pitch, first_share = across.taps * method.width, (row - band.top) * stage.pitch
    with fn.loop(0, stage.pitch) as step:
        prefetch_share(stage, weights, method.chunk * pitch, first_share + step, stage.band * stage.pitch)
        for phase in range(min(across.stride, across.taps)):
            column, taps = step * across.stride + phase, range(phase, across.taps, across.stride)
            targets = [(tap * method.width + at, t) for tap, own in zip(taps, totals) for at, t in zip(starts, own)]
            pixel, mask = advanced(source, column, ring.pixel), masks.at(column).load() | always
            _add_pixel(pixel, mask, weights, pitch, targets)
        done = advanced(sums, step, method.width)
        with only_if(number > 0 if stage.layer.passes > 1 else None):
            for start, total in zip(starts, totals[-1]) if stage.layer.passes > 1 else ():
                total.set(total.value + done.at(start).load(method.lanes))
        for vector, start in enumerate(starts):
            done.at(start).store(totals[-1][vector].value)
            for older, newer in zip(totals[::-1], [*(own[vector].value for own in totals[-2::-1]), zero]):
                older[vector].set(newer)


def sum_block(block: Block) -> None:
    """Compute a block of a band. The weights of a pass stay in the first cache while all its rows use them."""
    band, fn, layer = block.band, block.band.fn, block.band.stage.layer
    with times(fn, layer.passes) as number:
        weights = advanced(block.weights, number, layer.weights_in_pass)
        with fn.loop(band.top, band.bottom) as row:
            _sweep(block, row, number, weights)
    block.finish_sums(first_column=open_sums(layer) - 1)
