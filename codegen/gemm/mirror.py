"""Transposes a square block of sums, for a symmetric product of which only one triangle is multiplied."""

from collections.abc import Iterable

from jitfuse.codegen.builder import Pointer, Vec, where

SIDE = 4  # of the squares that are transposed in registers


def mirror(sums: Pointer, pitch: int, extent: Vec, parts: int, only_upper: Vec) -> None:
    """Transpose the block in place. With `only_upper`, copy what lies above the diagonal to below it instead."""
    with sums.fn.loop(0, extent, SIDE) as i, sums.fn.loop(i, extent, SIDE) as j:
        upper, lower = sums.at(i * pitch + j * parts), sums.at(j * pitch + i * parts)
        above, below = ([square.at(row * pitch).load(SIDE * parts) for row in range(SIDE)] for square in (upper, lower))
        for row, (down, up) in enumerate(zip(_transposed(above), _transposed(below))):
            upper.at(row * pitch).store(where(only_upper, above[row], up))
            kept = _picked(down, above[row], (item + SIDE * (item >= row) for item in range(SIDE)))
            lower.at(row * pitch).store(where(only_upper & i.eq(j), kept, down))


def _picked(first: Vec, second: Vec, items: Iterable[int]) -> Vec:
    parts = first.lanes // SIDE
    return first.shuffle([item * parts + part for item in items for part in range(parts)], second)


def _transposed(rows: list[Vec]) -> list[Vec]:
    a, b, c, d = rows
    pairs = [[_picked(x, y, [odd, 4 + odd, 2 + odd, 6 + odd]) for x, y in ((a, b), (c, d))] for odd in (0, 1)]
    return [_picked(top, bottom, [half, half + 1, half + 4, half + 5]) for half in (0, 2) for top, bottom in pairs]
