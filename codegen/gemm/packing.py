"""Copies a block of a plain matrix into the strips that tiles read. Nothing is read outside the block."""

from __future__ import annotations

from jitfuse.codegen import access
from jitfuse.codegen.builder import F64, Pointer, Vec, intrinsic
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


def _store_transposed(corner: Pointer, pitch: int, parts: int, rows: list[Vec]) -> None:
    """Store the items of some vectors as columns, in rows that are `pitch` apart."""
    if len(rows) == 1:
        for first in range(0, rows[0].lanes, parts):
            corner.at(first // parts * pitch).store(rows[0].shuffle(range(first, first + parts)))
        return
    if parts == 2:  # then a complex item moves as one float64
        fn, lanes = corner.fn, rows[0].lanes // 2
        corner, rows = (
            Pointer(fn, corner.ref, F64),
            [fn.value(f"bitcast {x} to <{lanes} x double>", F64, lanes) for x in rows],
        )
    access.store_neighbours(corner, pitch // parts, rows)


def transpose_strips(
    width: int,
    parts: int,
    pitch: int,
    rows: Vec,
    items: Vec,
    source: Pointer,
    step: Vec,
    destination: Pointer,
    strip: Vec,
) -> None:
    """Copy rows of consecutive items to the columns of strips, which have room for whole vectors of those items."""
    fn, together = source.fn, rows_together(source.dtype.itemsize * parts)
    lanes = fn.cpu.vector_bytes // source.dtype.itemsize
    whole, last = items & -(lanes // parts), rows - 1
    with fn.loop(0, divide(rows + (width - 1), width)[0]) as number, fn.loop(0, width, together) as column:
        sources = [source.at(intrinsic("smin", number * width + column + k, last) * step) for k in range(together)]
        corner = destination.at(number * strip + column * parts)
        with fn.loop(0, whole, lanes // parts) as item:
            for row in sources:
                row.at(step * _ROWS_AHEAD).at(item * parts).prefetch()
            _store_transposed(corner.at(item * pitch), pitch, parts, [x.at(item * parts).load(lanes) for x in sources])
        with fn.when(whole < items):
            mask = first_lanes((items - whole) * parts, lanes)
            _store_transposed(
                corner.at(whole * pitch), pitch, parts, [x.at(whole * parts).load_where(mask) for x in sources]
            )
