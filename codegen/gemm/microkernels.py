"""The code for one tile: rows of A times columns of B, which replace some sums or are added to them.

A tile that is given fewer rows than it has does its last row several times.
"""

from __future__ import annotations

from jitfuse.codegen.builder import Pointer, Vec, fma, intrinsic
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.gemm.tile import Number, Stream, Strip, Sums, Tile, first_lanes

_STEPS_AHEAD = 8
_UNROLLED, _FEW_ROWS = 2, 3


def _rows(count: int, height: Number) -> list[Number]:
    if isinstance(height, int):
        return list(range(count))
    last = height - 1
    return [0, *(intrinsic("smin", last, row) for row in range(1, count))]


def steps_together(tile: Tile, cpu: Cpu) -> int:
    """Return how many steps in depth make one iteration. Only the full tile of 16 registers repays a longer loop."""
    return _UNROLLED if cpu.registers == 16 and tile.rows * tile.parts * len(tile.vectors) >= 12 else 1


def outer_products(
    rows: int, columns: int, parts: int, height: Number, depth: Number, adds: Number,
    a: Pointer, across: Number, part: Number, along: Number, b: Pointer, down: Number, sums: Pointer, pitch: Number,
    ahead: int, later: Pointer | int = 0, pace: Number = 0,
    source: Pointer | int = 0, step: Number = 0, fresh: Number = 0,
) -> None:  # fmt: skip
    """Multiply with vectors along the columns, and one item of A at a time.

    The items of A are `across` and `along` apart, and the rows of B are `down` apart. A shallow tile prefetches B this
    many items `ahead`. A deep one is given memory that is needed `later`. If its strip of B is `fresh`, it reads
    that from a `source` whose rows are a `step` apart, and packs it for the tiles below as it goes.
    """
    fn = a.fn
    tile, numbers = Tile(rows, columns, parts, fn.cpu.vector_bytes // a.dtype.itemsize), _rows(rows, height)
    left = Strip(a, tuple(row * across + k * part for row in numbers for k in range(parts)), along)
    totals = Sums(tile, left, Strip(b, (), down), sums, [row * pitch for row in numbers])
    if isinstance(later, Pointer):
        together, stream, done = steps_together(tile, fn.cpu), Stream(later, fn.index(pace)), fn.index(0)
        totals.prefetch()
        if isinstance(source, Pointer):
            packed, totals.b, done = totals.b, Strip(source, (), step), fn.index(fresh) * depth
            totals.multiply(0, done, 1, step * _STEPS_AHEAD, stream, packed)
            totals.b = packed
        whole = done + (depth - done & -together)
        is_foreseen = fn.cpu.name.startswith("znver") and rows * parts > _FEW_ROWS  # where prefetching B only costs
        totals.multiply(done, whole, together, 0 if is_foreseen else down * _STEPS_AHEAD, stream)
        if together > 1:
            totals.multiply(whole, depth)
    else:
        totals.multiply(0, depth, ahead=ahead)
    if parts == 2:
        totals.combine_parts()
    elif isinstance(later, Pointer):
        for total in (total for row in totals.totals for total in row):
            total.set(total.value + 0)  # a sum that has underflowed gets the same zero if zero terms are left out
    if isinstance(adds, Vec):
        with fn.when(adds > 0):
            totals.add_stored()
    totals.store()


def _added_across(vectors: list[Vec]) -> list[Vec]:
    """Return vectors whose lanes, end to end, are the sums of the lanes of each of these. All are added alike."""
    lanes = vectors[0].lanes
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]])
        vectors = [x.shuffle(range(0, 2 * lanes, 2), y) + x.shuffle(range(1, 2 * lanes, 2), y) for x, y in pairs]
    return vectors


def dot_products(
    rows: int, columns: int, height: Number, depth: Number, adds: Number,
    a: Pointer, across: Number, b: Pointer, apart: Number, sums: Pointer, pitch: Number, ahead: Number,
) -> None:  # fmt: skip
    """Multiply with vectors along the depth, for a result that is too narrow to fill them. A is prefetched."""
    fn, numbers = a.fn, _rows(rows, height)
    lanes = fn.cpu.vector_bytes // a.dtype.itemsize
    lefts, rights = [a.at(row * across) for row in numbers], [b.at(column * apart) for column in range(columns)]
    totals = [[fn.variable(fn.const(0, a.dtype, lanes)) for _ in rights] for _ in lefts]

    def multiply(step: Vec, mask: Vec | None) -> None:
        def load(first: Pointer) -> Vec:
            return first.at(step).load(lanes) if mask is None else first.at(step).load_where(mask)

        vectors = [load(right) for right in rights]
        for left, row in zip(map(load, lefts), totals):
            for vector, total in zip(vectors, row):
                total.set(fma(left, vector, total.value))

    whole = fn.index(depth) & -lanes
    with fn.loop(0, whole, lanes) as step:
        for left in lefts:
            left.at(ahead).at(step).prefetch()
        multiply(step, None)
    with fn.when(whole < depth):
        multiply(whole, first_lanes(depth - whole, lanes))

    added = _added_across([total.value for row in totals for total in row])
    places, results = [sums.at(row * pitch) for row in numbers], []
    for number, first in (divmod(row * columns, lanes) for row in range(rows)):
        following = added[min(number + 1, len(added) - 1)]
        results.append(fn.variable(added[number].shuffle(range(first, first + columns), following)))
    if isinstance(adds, Vec):
        with fn.when(adds > 0):
            for place, result in zip(places, results):
                result.set(result.value + place.load(columns))
    for place, result in zip(places, results):
        place.store(result.value)
