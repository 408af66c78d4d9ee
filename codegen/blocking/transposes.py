"""Moves a rectangle of an array to a tile in which each column is contiguous, or back."""

from __future__ import annotations

import numpy as np

from jitfuse.codegen.blocking.frame import address_of, least
from jitfuse.codegen.builder import I64, Function, Module, Pointer, Vec
from jitfuse.codegen.cpu import Cpu

_LONGEST_SIDE = 16


def side_of(itemsize: int, rows: int, cpu: Cpu) -> int:
    """Return the side of the squares that are transposed in registers."""
    return min(cpu.vector_bytes // itemsize, _LONGEST_SIDE, 1 << rows.bit_length() - 1)


def _transposed(vectors: list[Vec]) -> list[Vec]:
    """Transpose a square. Each round swaps the two blocks off the diagonal of smaller squares."""
    side, vectors = len(vectors), list(vectors)
    for block in (1 << bit for bit in range(side.bit_length() - 1)):
        low = [side + lane - block if lane & block else lane for lane in range(side)]
        for at in (at for at in range(side) if not at & block):
            a, b = vectors[at], vectors[at + block]
            vectors[at], vectors[at + block] = a.shuffle(low, b), a.shuffle([pick + block for pick in low], b)
    return vectors


class Transposer:
    """Calls one function for each size of item, since many tiles need the same code.

    It copies `to[j * to_pitch + i] = source[i * pitch + j]`, and prefetches at a distance from each of the two.
    """

    def __init__(self, fn: Function, rows: int) -> None:
        self._fn, self._rows, self._names = fn, rows, dict[tuple[int, bool], str]()
        self._arguments = fn.allocate(I64, 7)

    def __call__(
        self, array: tuple[Pointer, int], tile: tuple[Pointer, int], shape: tuple[Vec, Vec], ahead: Vec, is_load: bool
    ) -> None:
        """Copy rows and columns. Each side has its pitch. The items `ahead` of those of the array are prefetched."""
        fn, key = self._fn, (array[0].dtype.itemsize, is_load)
        if key not in self._names:
            self._names[key] = _define(fn.module, key[0], side_of(key[0], self._rows, fn.cpu), is_load)
        values: list[Vec | int] = [address_of(array[0]), array[1], address_of(tile[0]), tile[1], *shape, ahead]
        for at, value in enumerate(values):
            self._arguments.at(at).store(fn.index(value))
        fn.emit(f"call i32 @{self._names[key]}(ptr {self._arguments.ref}, i64 0, i64 0)")


def _define(module: Module, itemsize: int, side: int, is_load: bool) -> str:
    module.functions.append(fn := Function(module, f"{'load' if is_load else 'store'}_tile{itemsize}"))
    dtype = np.dtype(f"f{itemsize}" if itemsize >= 4 else f"u{itemsize}")
    array, tile = fn.argument(0, dtype), fn.argument(2, dtype)
    pitch, tile_pitch, rows, columns, ahead = (Pointer(fn, "%args", I64).at(at).load() for at in (1, 3, 4, 5, 6))

    def each(step: int) -> None:
        """Copy squares. The last of each direction may overlap the one before."""
        row = fn.variable(fn.index(0))
        with fn.do_while() as more_rows:
            top, column = least(row.value, rows - step), fn.variable(fn.index(0))
            with fn.do_while() as more_columns:
                left = least(column.value, columns - step)
                in_array, in_tile = [array.at(top * pitch + left)], [tile.at(left * tile_pitch + top)]
                for _ in range(step - 1):
                    in_array.append(in_array[-1].at(pitch))
                    in_tile.append(in_tile[-1].at(tile_pitch))
                for place in in_array if step > 1 else ():
                    place.at(ahead).prefetch()
                sources, targets = (in_array, in_tile) if is_load else (in_tile, in_array)
                for target, vector in zip(targets, _transposed([source.load(step) for source in sources])):
                    target.store(vector)
                column.set(column.value + step)
                more_columns(column.value < columns)
            row.set(row.value + step)
            more_rows(row.value < rows)

    with fn.when(least(rows, columns) < side):
        each(1)
        fn.leave(0)
    each(side)
    return fn.name
