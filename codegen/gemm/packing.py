"""Copies a block of a plain matrix into the strips that tiles read. Nothing is read outside the block."""

from __future__ import annotations

from jitfuse.codegen import access
from jitfuse.codegen.builder import Pointer, Vec, intrinsic
from jitfuse.codegen.gemm.tile import LINE, first_lanes
from jitfuse.codegen.tasks import divide

_ROWS_AHEAD = 8
_SHUFFLE_BYTES = 16


def copied_items(width: int, lanes: int) -> int:
    """Return how many items `copy_strips` writes for each row of a strip, as it moves whole registers."""
    return 1 << (width - 1).bit_length() if width < lanes else -(-width // lanes) * lanes


def copy_strips(
    width: int, rows: Vec, items: Vec, source: Pointer, step: Vec, destination: Pointer, pitch: Vec, strip: Vec
) -> None:
    """Copy rows of consecutive items, which are `step` apart, to rows that are `pitch` apart in each of the strips."""
    fn, itemsize = source.fn, source.dtype.itemsize
    room = copied_items(width, fn.cpu.vector_bytes // itemsize)
    lanes = min(room, fn.cpu.vector_bytes // itemsize)
    whole = divide(intrinsic("smax", items + (width - room), 0), width)[0]
    with fn.loop(0, rows) as row, fn.loop(0, whole) as number:
        first, last = source.at(row * step + number * width), destination.at(row * pitch + number * strip)
        for start in range(0, room, LINE // itemsize):
            first.at(step * _ROWS_AHEAD + start).prefetch()
        for start in range(0, room, lanes):
            last.at(start).store(first.at(start).load(lanes))
    with fn.loop(whole, divide(items + (width - 1), width)[0]) as number:
        masks = {start: first_lanes(items - number * width - start, lanes) for start in range(0, room, lanes)}
        with fn.loop(0, rows) as row:
            first, last = source.at(row * step + number * width), destination.at(row * pitch + number * strip)
            for start, mask in masks.items():
                last.at(start).store(first.at(start).load_where(mask))


def rows_together(itemsize: int) -> int:
    """Return how many rows `transpose_strips` transposes at once. A strip's rows need room for whole groups."""
    return _SHUFFLE_BYTES // itemsize


def transpose_strips(
    width: int, pitch: int, rows: Vec, items: Vec, source: Pointer, step: Vec, destination: Pointer, strip: Vec
) -> None:
    """Copy rows of consecutive items to the columns of strips, which have room for whole vectors of those items."""
    fn, together = source.fn, rows_together(source.dtype.itemsize)
    lanes = fn.cpu.vector_bytes // source.dtype.itemsize
    whole, last = items & -lanes, rows - 1
    with fn.loop(0, divide(rows + (width - 1), width)[0]) as number, fn.loop(0, width, together) as column:
        sources = [source.at(intrinsic("smin", number * width + column + k, last) * step) for k in range(together)]
        corner = destination.at(number * strip + column)
        with fn.loop(0, whole, lanes) as item:
            for row in sources:
                row.at(step * _ROWS_AHEAD).at(item).prefetch()
            access.store_neighbours(corner.at(item * pitch), pitch, [row.at(item).load(lanes) for row in sources])
        with fn.when(whole < items):
            mask = first_lanes(items - whole, lanes)
            vectors = [row.at(whole).load_where(mask) for row in sources]
            access.store_neighbours(corner.at(whole * pitch), pitch, vectors)
