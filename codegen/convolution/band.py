"""What the methods of a layer share while they sum one band: where its arrays are, and what becomes of its sums."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from jitfuse.codegen.builder import Function, Pointer, Vec, intrinsic, where
from jitfuse.codegen.convolution.boxes import Box, View, advanced, finished, map_box
from jitfuse.codegen.convolution.kernel import Stage
from jitfuse.codegen.convolution.layer import Axis
from jitfuse.codegen.cpu import CACHE_LINE
from jitfuse.codegen.instructions import instructions_of
from jitfuse.codegen.tasks import divide, times

_MOST_INLINE_INSTRUCTIONS = 8  # of an epilogue that is written out for each register of a tile
_LONGEST_INLINE_DEPTH = 128  # with more terms, a pass over the stored sums costs next to nothing
_CACHED_WEIGHT_BYTES = 256 << 10


class Band(NamedTuple):
    """Rows `top` to `bottom` of a layer's result, in one strip. Each view starts at the strip's first column."""

    stage: Stage
    top: Vec
    bottom: Vec
    ring: Pointer
    first_channel: Vec  # that the ring holds
    weights: Pointer
    are_finite: Vec | None  # whether the weights are, if the method asks
    sums: Pointer  # for one block
    scratch: Pointer  # of the method
    result: View
    operands: list[View]  # of the epilogue

    @property
    def fn(self) -> Function:
        return self.ring.fn

    def slot(self, row: Vec, tap: Vec | int) -> Vec:
        """Return the slot of the ring that a row of taps reads for a row of the result."""
        down: Axis = self.stage.layer.geometry.down
        source, slots = row * down.stride + tap * down.dilation - down.before, self.stage.ring.slots
        slot = source if slots == down.pixels else divide(source, slots)[1]
        is_padded = down.is_padded or self.stage.layer.method.name == "winograd"
        return where((source >= 0) & (source < down.pixels), slot, slots) if is_padded else slot

    def has_terms(self, slot: Vec) -> Vec | None:
        """Return whether a slot's row adds anything to a sum, or None if every row is taken to."""
        is_padded = self.stage.layer.geometry.down.is_padded
        return slot.ne(self.stage.ring.slots) | ~self.are_finite if is_padded and self.are_finite is not None else None

    def sums_in_row(self, row: Vec) -> Pointer:
        return advanced(self.sums, row - self.top, self.stage.pitch * self.stage.layer.method.width)


class Block:
    """One block of a band's output channels."""

    def __init__(self, band: Band, number: Vec) -> None:
        layer, self.band = band.stage.layer, band
        run, within = divide(number, layer.blocks_in_run) if layer.runs > 1 else (band.fn.index(0), number)
        start = within * layer.method.width
        if layer.run % layer.method.width:
            start = intrinsic("smin", start, layer.run - layer.block_channels)
        channel = run * layer.run + start
        # The first input channel, counted in the ring.
        self.input = (channel if layer.geometry.is_depthwise else run * layer.geometry.inputs) - band.first_channel
        self.weights = advanced(band.weights, number, math.prod(layer.weights_shape[2:]))
        self.result, *self.operands = (view.shifted(channels=channel) for view in (band.result, *band.operands))

    def start_of_pass(self, number: Vec, column: Vec) -> tuple[Pointer, Vec, Vec, Pointer]:
        """Return a tile's first pixel in slot 0, and the pass's number of channels, first row of taps and weights."""
        ring, layer = self.band.stage.ring, self.band.stage.layer
        geometry, method, *_ = layer
        chunk, first_tap = divide(number, geometry.down.taps // method.chunk_rows)
        channels = self.band.fn.index(method.chunk)
        if geometry.inputs % method.chunk:
            channels = intrinsic("smin", geometry.inputs - chunk * method.chunk, channels)
        corner = advanced(self.band.ring, self.input + chunk * method.chunk, ring.channel)
        corner = advanced(corner, column, geometry.across.stride * ring.pixel)
        return corner, channels, first_tap, advanced(self.weights, number, layer.weights_in_pass)

    def prefetch(self, weights: Pointer, row: Vec, column: Vec, step: Vec, steps: int) -> None:
        """Let each of a tile's steps fetch its share of the next pass's weights."""
        stage = self.band.stage
        tiles = -(-stage.strip // stage.tile)
        share = ((row - self.band.top) * tiles + divide(column + (stage.tile - 1), stage.tile)[0]) * steps + step
        prefetch_share(stage, weights, stage.layer.weights_in_pass, share, stage.band * tiles * steps)

    @property
    def finishes_in_registers(self) -> bool:
        layer = self.band.stage.layer
        instructions = sum(instructions_of(op, dtype) for op, dtype, _, constant in layer.epilogue if not constant)
        is_short = layer.geometry.depth <= _LONGEST_INLINE_DEPTH and instructions <= _MOST_INLINE_INSTRUCTIONS
        is_aligned = self.result.channel == 1 and all(view.channel in (0, 1) for view in self.operands)
        is_tiled = layer.method.name not in ("sparse", "winograd") and layer.passes == 1
        return is_short and is_aligned and is_tiled and layer.block_channels == layer.method.width

    def finish_tile(self, totals: list[list[Vec]], row: Vec, column: Vec) -> None:
        """Store the epilogue of a tile's registers, which are listed by column."""
        layer, lanes = self.band.stage.layer, totals[0][0].lanes
        result, *operands = (view.in_row(row).shifted(column) for view in (self.result, *self.operands))

        @functools.cache
        def load(number: int, offset: int) -> Vec:
            return operands[number].first.at(offset).load(lanes if operands[number].channel else 1)

        for pixel, vectors in enumerate(totals):
            for channel, total in zip(range(0, layer.method.width, lanes), vectors):
                values = (load(k, pixel * view.pixel + channel * view.channel) for k, view in enumerate(operands))
                result.first.at(pixel * result.pixel + channel).store(finished(layer, total, *values).spread(lanes))

    def finish_sums(self, first_column: int = 0) -> None:
        """Store the epilogue of the band's sums, whose rows start at this column."""
        band, stage = self.band, self.band.stage
        width = stage.layer.method.width

        def in_row(first: Pointer, row: Vec) -> Pointer:
            return advanced(first, row - band.top, stage.pitch * width)

        sums = View(band.sums.at(first_column * width), in_row, width, 1)
        box = Box(band.top, band.bottom, band.fn.index(stage.strip), stage.strip, stage.layer.block_channels)
        function = functools.partial(finished, stage.layer)
        map_box(box, self.result, [sums, *self.operands], function, is_planar=self.result.channel != 1)


def prefetch_share(stage: Stage, weights: Pointer, items: int, share: Vec, shares: int) -> None:
    """Fetch one of some shares of the `items` weights that follow those in use, if they may be in main memory."""
    itemsize = weights.dtype.itemsize
    if math.prod(stage.layer.weights_shape) * itemsize > _CACHED_WEIGHT_BYTES:
        line = CACHE_LINE // itemsize
        lines = -(-items // (line * shares))
        first = advanced(weights.at(items), share, lines * line)
        together = lines if lines <= 8 else 4
        with times(weights.fn, -(-lines // together)) as number:
            start = advanced(first, number, together * line)
            for offset in range(0, together * line, line):
                start.at(offset).prefetch()
