"""Transposes a square block of sums, for a symmetric product of which only one triangle is multiplied."""

from jitfuse.codegen.builder import Pointer, Vec, where

SIDE = 4  # of the squares that are transposed in registers


def mirror(sums: Pointer, pitch: int, extent: Vec, only_upper: Vec) -> None:
    """Transpose the block in place. With `only_upper`, copy what lies above the diagonal to below it instead."""
    with sums.fn.loop(0, extent, SIDE) as i, sums.fn.loop(i, extent, SIDE) as j:
        upper, lower = sums.at(i * pitch + j), sums.at(j * pitch + i)
        above, below = ([square.at(row * pitch).load(SIDE) for row in range(SIDE)] for square in (upper, lower))
        for row, (down, up) in enumerate(zip(_transposed(above), _transposed(below))):
            upper.at(row * pitch).store(where(only_upper, above[row], up))
            kept = down.shuffle([lane + SIDE * (lane >= row) for lane in range(SIDE)], above[row])
            lower.at(row * pitch).store(where(only_upper & i.eq(j), kept, down))


def _transposed(rows: list[Vec]) -> list[Vec]:
    a, b, c, d = rows
    pairs = [[x.shuffle([odd, 4 + odd, 2 + odd, 6 + odd], y) for x, y in ((a, b), (c, d))] for odd in (0, 1)]
    return [top.shuffle([half, half + 1, half + 4, half + 5], bottom) for half in (0, 2) for top, bottom in pairs]
