"""Recognises a recurrence whose rows are independent, and chooses the arrays that it works on in transposed tiles."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from jitfuse.codegen import index as ix
from jitfuse.codegen.aligned import vector_lanes
from jitfuse.codegen.blocking.frame import Signature
from jitfuse.codegen.blocking.sweep import COLUMN, Sweep, Tile
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.loops import Body, Buffer, Load, Loop, Position, Statement, Store, sizes_in, walk
from jitfuse.lower.blocking.iteration import Iteration, accesses, with_accesses
from jitfuse.plan.memory import nbytes_of
from jitfuse.target import costs

_FEWEST_ROWS = 32  # with fewer, latency is what counts, and a nest keeps the state in registers
_FEWEST_LANES = 4
_VECTORS_IN_FLIGHT = 4  # hide the latency of the recurrence
_CONTIGUOUS_BYTES = 4096  # of a block's rows, if they lie side by side. With less, threads prefetch one another's
_COLUMN_CHOICES, _TILE_BYTES, _MOST_TILE_BYTES = (64, 32, 16), 32 << 10, 192 << 10
_WIDEST_HALO = 32
_LARGEST_NUMBER_BYTES = 64

Access = Load | Store


def _nest(stage: Body) -> tuple[list[ix.Var], list[Body]] | None:
    """Return the loops of a stage, and the other statements at each depth, if it stores only in its one innermost."""
    loops, levels = [], []
    while isinstance(loop := stage[-1], Loop):
        if loop.ordered or loop.folds or loop.share or not isinstance(loop.extent, int):
            return None
        loops.append(loop.var)
        levels.append(stage[:-1])
        stage = loop.body
    outer = [each for level in levels for each in level]
    is_perfect = not any(isinstance(s, Loop | Store) for s in outer) and not any(isinstance(s, Loop) for s in stage)
    return (loops, [*levels, stage]) if is_perfect else None


def _over(rows: Sequence[ix.Var], loops: Sequence[ix.Var], levels: Sequence[Body]) -> Body | None:
    """Return a nest as a loop over the last of `rows`, if each of its loops spans some of those."""
    values, left = dict[ix.Var, ix.Index](), list(rows)
    for var in reversed(loops):
        values[var], span = 0, 1
        while left and span < var.extent:
            values[var], span = values[var] + left[-1].index * span, span * left.pop().extent
        if span != var.extent:
            return None

    def moved(each: Statement) -> Statement:
        if isinstance(each, Load | Store):
            return replace(each, address=ix.substitute(each.address, values))
        return replace(each, index=ix.substitute(each.index, values)) if isinstance(each, Position) else each

    *outer, innermost = ([moved(each) for each in level] for level in levels)
    return None if left else (*itertools.chain(*outer), Loop(rows[-1], tuple(innermost)))


def _stay_in_their_rows(own: Sequence[Access], rows: Sequence[ix.Var]) -> bool:
    """Return whether two rows never meet at an item of a buffer, as they are different digits of all its addresses."""
    strides = {tuple(ix.stride(access.address, var) for var in rows) for access in own}
    if len(strides) > 1 or not all(isinstance(stride, int) for stride in next(iter(strides))):
        return False
    rests = [ix.substitute(access.address, dict.fromkeys(rows, 0)) for access in own]
    steps = [c for rest in rests for _, c in ix.terms_of(rest)] + [ix.offset_of(rest - rests[0]) for rest in rests]
    ends = [end for rest in rests for end in ix.bounds(rest)]
    digits = [(abs(ix.offset_of(stride or 0)), var.extent - 1) for stride, var in zip(strides.pop(), rows)]
    digits += [(step, (max(ends) - min(ends)) // step)] if (step := math.gcd(*steps)) else []
    reach = 0
    for stride, last in sorted(digits):
        if stride <= reach:
            return False
        reach += stride * last
    return True


def _families(own: Sequence[Access], rows: Sequence[ix.Var], counter: ix.Symbol) -> Iterator[list[Access]]:
    """Yield the sets of accesses that move along their rows with the counter, and stay near one another."""
    by_terms: dict[object, list[Access]] = {}
    for access in own:
        pitch, direction = (ix.stride(access.address, var) for var in (rows[-1], counter))
        is_plain = all(atom in (*rows, counter) for atom in ix.atoms_in(access.address))
        if is_plain and direction in (1, -1) and pitch not in (0, 1, -1):
            by_terms.setdefault(ix.terms_of(access.address), []).append(access)
    for alike in by_terms.values():
        while alike:
            start = min(ix.offset_of(access.address) for access in alike)
            pitch = abs(ix.offset_of(ix.stride(alike[0].address, rows[-1]) or 0))
            yield (near := [a for a in alike if ix.offset_of(a.address) - start <= min(_WIDEST_HALO, pitch // 2)])
            alike = [access for access in alike if access not in near]


def _tile(family: list[Access], number: int, counter: ix.Symbol) -> tuple[Tile, dict[Access, int]]:
    """Return the tile for some accesses, which are in program order, and the column of each."""
    direction, array = ix.offset_of(ix.stride(family[0].address, counter) or 0), family[0].buffer
    first = min(family, key=lambda access: direction * ix.offset_of(access.address)).address
    columns = {access: direction * ix.offset_of(access.address - first) for access in family}
    halo = max(columns.values())
    is_loaded = isinstance(next(access for access in family if columns[access] == halo), Load)
    stored = tuple(sorted({columns[access] for access in family if isinstance(access, Store)}))
    return Tile(Buffer(f"tile{number}", array.dtype), array, first, direction, halo, is_loaded, stored), columns


def _numbers(iteration: Iteration, stages: Sequence[Body], by_rows: set[Buffer]) -> dict[Buffer, int] | None:
    """Return what the stages that have no rows store, with its items, if each block can compute that for itself."""
    own = [access for stage in stages for access in accesses(stage)]
    stored = {access.buffer: nbytes_of(iteration.memories[access.buffer]) for access in own if type(access) is Store}
    if any(access.buffer in by_rows for access in own) or not iteration.carried.isdisjoint(stored):
        return None
    if max(stored.values(), default=0) > _LARGEST_NUMBER_BYTES:
        return None
    return {buffer: nbytes // buffer.dtype.itemsize for buffer, nbytes in stored.items()}


def _in_rows(iteration: Iteration) -> tuple[tuple[ix.Var, ...], list[Body]] | None:
    """Return the rows, and the stages with one loop over them, if all stages but those of numbers have the same."""
    nests = [_nest(stage) for stage in iteration.stages]
    if None in nests:
        return None
    shapes = [[var.extent for var in nest[0] if var.extent > 1] for nest in nests if nest]
    finest = max(shapes, key=len)
    rows = tuple(ix.Var(f"r{axis}", extent) for axis, extent in enumerate(finest))
    if math.prod(finest) < _FEWEST_ROWS or rows[-1].extent < _FEWEST_LANES:
        return None
    stages = [
        _over(rows, *nest) if nest and own else stage for stage, nest, own in zip(iteration.stages, nests, shapes)
    ]
    return None if None in stages else (rows, [stage for stage in stages if stage])


def _are_interleaved(every: Sequence[Access], rows: Sequence[ix.Var], counter: ix.Symbol) -> bool:
    """Return whether each iteration works on one stretch of some array, so that a block would take only bits of it."""
    steps = ([abs(ix.estimate(ix.stride(a.address, var) or 0)) for var in (rows[0], counter)] for a in every)
    return any(0 < row < iteration for row, iteration in steps)


def sweep(iteration: Iteration, iteration_ns: float, fastmath: bool, cpu: Cpu) -> Sweep | None:
    """Return the kernel, if the loop moves along rows that never meet."""
    if not (found := _in_rows(iteration)):
        return None
    (rows, stages), counter = found, iteration.repeat.counter
    rowless = [stage for stage in stages if getattr(stage[-1], "var", None) != rows[-1]]
    by_buffer: dict[Buffer, list[Access]] = {}
    for access in (access for stage in stages if stage not in rowless for access in accesses(stage)):
        by_buffer.setdefault(access.buffer, []).append(access)
    written = {buffer for buffer, own in by_buffer.items() if any(type(access) is Store for access in own)}
    written = written.union(*iteration.cycles)
    meeting = [*iteration.cycles, *((buffer,) for buffer in written)]
    uses = ([access for buffer in buffers for access in by_buffer.get(buffer, ())] for buffers in meeting)
    every = [access for own in by_buffer.values() for access in own]
    if (
        (numbers := _numbers(iteration, rowless, written)) is None
        or not all(_stay_in_their_rows(own, rows) for own in uses if own)
        or not any({counter, rows[-1]} <= ix.variables(access.address) for access in every)
        or any(isinstance(each, Load | Store) and each.buffer.scratch for stage in stages for each in walk(stage))
    ):
        return None

    tiles, places = list[Tile](), dict[Access, tuple[Tile, int]]()
    for buffer, own in by_buffer.items():
        is_awkward = any(type(access) is Store and (access.mask or access.op) for access in own)
        for family in () if is_awkward or any(buffer in c for c in iteration.cycles) else _families(own, rows, counter):
            if buffer not in written or len(family) == len(own):
                tile, columns = _tile(family, len(tiles), counter)
                tiles.append(tile)
                places |= {access: (tile, column) for access, column in columns.items()}

    loops = tuple(stage[-1] for stage in stages if stage not in rowless)
    lanes = min(vector_lanes(loops, cpu), 1 << rows[-1].extent.bit_length() - 1)
    itemsize = cpu.vector_bytes // vector_lanes(loops, cpu)
    if all(ix.stride(access.address, rows[-1]) in (0, 1, -1) for access in every):
        unit = height = _CONTIGUOUS_BYTES // itemsize
        if rows[-1].extent < 2 * unit and (len(rows) == 1 or _are_interleaved(every, rows, counter)):
            return None
    else:
        unit, height = lanes, _VECTORS_IN_FLIGHT * lanes
    column_bytes = height * sum(tile.buffer.dtype.itemsize for tile in tiles)
    count = next((n for n in _COLUMN_CHOICES if n * column_bytes <= _TILE_BYTES), _COLUMN_CHOICES[-1])
    if (count + max((tile.halo for tile in tiles), default=0)) * column_bytes > _MOST_TILE_BYTES:
        return None

    def tiled(access: Access) -> list[Statement]:
        if access not in places:
            return [access]
        tile, column = places[access]
        return [replace(access, buffer=tile.buffer, address=(COLUMN.index + column) * height + rows[-1].index)]

    sizes = tuple(symbol for symbol in sizes_in(*stages) if symbol != counter)
    iterations = max(int(costs.LONGEST_BLOCK_NS / iteration_ns), count if tiles else 1)
    signature = Signature(tuple(iteration.memories), sizes, counter, iteration.cycles, iterations, fastmath)
    stages = [with_accesses(stage, tiled) for stage in stages]
    return Sweep(signature, rows, tuple(stages), tuple(tiles), tuple(numbers.items()), lanes, height, count, unit)
