"""Writes reductions, scans and scatters as plain stores, in as many kernels as each needs.

How the work is cut depends on the shapes alone, and no float is added atomically, so every run gives the same bits.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.folds import identity
from jitfuse.codegen.gpu.emit import is_atomic
from jitfuse.codegen.loops import Buffer
from jitfuse.ir.contraction import joined
from jitfuse.lower import reductions
from jitfuse.lower import sinks as nests
from jitfuse.lower.gpu import spaces
from jitfuse.lower.gpu.grids import FULL_GRID, Grid, folds_of_turn, grid_by_turns, grids
from jitfuse.lower.gpu.launches import NotForGpu
from jitfuse.lower.gpu.spaces import Arguments, Space
from jitfuse.lower.sinks import Sink
from jitfuse.lower.terms import BOOL, I64, Term, Terms, reachable
from jitfuse.target import costs

_MOST_TEAMS = 2048  # that leave partial results
_CHUNK_VECTORS = 1024  # a team's chunk is a multiple of this
_LEAST_TURNS = 16  # of a thread that leaves a partial result
_LONGEST_SERIAL_SCAN, _SCANNED_CHUNK = 256, 16
_LONGEST_SERIAL_SCATTER = 512


class Phases:
    """Collects the kernels of one group. `temporary` makes a buffer of so many items."""

    def __init__(self, terms: Terms, arguments: Arguments, temporary: Callable[[np.dtype, int], Buffer]) -> None:
        self._terms, self._arguments, self._temporary = terms, arguments, temporary
        self.grids: list[Grid] = []

    def store(self, sinks: list[Sink], is_alone: bool = False) -> None:
        self.grids += grids(self._terms, sinks, self._arguments, is_alone) if sinks else []

    def _table(self, dtype: np.dtype, loops: Sequence[ix.Var]) -> tuple[Buffer, ix.Index]:
        return self._temporary(dtype, ix.most(spaces.size_of(loops))), joined(loops)

    # Reductions

    def reduce(self, totals: list[Sink], riders: list[Sink]) -> None:
        """Add reductions over the same loops, and with them stores over those loops, which share their pass."""
        terms = self._terms
        sinks = nests.merge_loops(
            terms, nests.divide_loops(terms, [*totals, *riders]) if not riders else [*totals, *riders]
        )
        totals, riders = sinks[: len(totals)], sinks[len(totals) :]
        loops, ordered = totals[0].loops, totals[0].ordered
        kept, reduced = ([var for var in loops if (var in ordered) == wanted] for wanted in (False, True))
        count, length = max(ix.estimate(spaces.size_of(kept)), 1), ix.estimate(spaces.size_of(reduced))
        is_along_memory = bool(reduced) and loops[-1] in ordered
        chunks: ix.Index
        if is_along_memory:
            space = Space(reduced, spaces.vector_width(riders, [s.term for s in totals], loops[-1], self._arguments))
            chunks = max(min(_MOST_TEAMS // count, length // space.width // _CHUNK_VECTORS), 1)
            turns = spaces.ceiling(space.vectors, chunks * _CHUNK_VECTORS) * _CHUNK_VECTORS
            chunks = spaces.ceiling(space.vectors, turns) if isinstance(turns, int) and turns else chunks
        else:
            has_folds = any(term.op == "fold" for term in reachable(sink.term for sink in totals))
            space, chunks = (
                Space(reduced),
                max(min((8 if has_folds else 4) * FULL_GRID // count, length // _LEAST_TURNS), 1),
            )
            turns = spaces.ceiling(space.vectors, chunks)
        if chunks == 1:
            whole = [
                Sink(s.buffer, s.address, reductions.fold(terms, s.op, reduced, s.term), tuple(kept)) for s in totals
            ]
            self.store(whole)
            self.store(riders)
            return
        chunk, turn = ix.Var("chunk", chunks), ix.Var("step", turns)
        rows = (*kept, chunk) if is_along_memory else (chunk, *kept)
        number = chunk.index * turns + turn.index if is_along_memory else turn.index * chunks + chunk.index
        points = space.points(terms, [number])

        def folded(op: str, item: Term) -> Term:
            return terms.fold(op, turn, spaces.combined(terms, op, spaces.items_at(terms, op, item, points)))

        def partial(value: Term) -> Term:
            buffer, address = self._table(value.dtype, rows)
            first.append(Sink(buffer, address, value, rows))
            return terms.load(buffer, address)

        first: list[Sink] = []
        last: list[Sink] = []
        for sink in totals:
            if sink.op.startswith("arg"):
                op, position = spaces.extreme_of(sink.op), terms.position(joined(reduced))
                extremes = partial(extreme := folded(op, sink.term))
                positions = partial(folded("minimum", spaces.position_if_extreme(terms, sink.term, extreme, position)))
                found = spaces.position_if_extreme(terms, extremes, terms.fold(op, chunk, extremes), positions)
                total = terms.fold("minimum", chunk, found)
            else:
                total = reductions.fold(terms, sink.op, [chunk], partial(folded(sink.op, sink.term)))
            last.append(Sink(sink.buffer, sink.address, total, tuple(kept)))
        first += [replace(sink, loops=(*rows, turn)) for sink in spaces.stores_at(terms, riders, points, ())]
        if not (is_along_memory or riders) and folds_of_turn(first, chunk, turn):
            self.grids.append(grid_by_turns(terms, first, chunk, turn, self._arguments))
        else:
            self.store(first, is_alone=not is_along_memory)
        self.store(last)

    # Scans

    def scan(self, sink: Sink) -> None:
        (var,) = sink.ordered
        op, item = (sink.op, sink.term) if sink.op else (sink.term.data[0], sink.term.args[0])
        self.scan_of(op, var, Sink(sink.buffer, sink.address, item, sink.loops))

    def scan_of(self, op: str, var: ix.Var, items: Sink) -> None:
        """Scan each thread's few items, starting from a scan of the totals of those before them."""
        terms, others = self._terms, tuple(loop for loop in items.loops if loop != var)
        is_wide = var != items.loops[-1] and ix.estimate(spaces.size_of(others)) >= FULL_GRID // 8
        if is_wide or ix.estimate(var.extent) <= _LONGEST_SERIAL_SCAN:
            running = terms.running(op, var, items.term)
            return self.store([replace(items, term=running, loops=(*others, var), ordered=frozenset([var]))])
        if op == "multiply" and items.term.dtype.kind == "f":
            raise NotForGpu("the product of a chunk could overflow where a running product does not")
        chunk = ix.Var(f"{var}c", spaces.ceiling(var.extent, _SCANNED_CHUNK))
        loops = tuple(chunk if loop == var else loop for loop in items.loops)
        points = Space([var]).points(terms, (chunk.index * _SCANNED_CHUNK + k for k in range(_SCANNED_CHUNK)))
        own = list(spaces.items_at(terms, op, items.term, points))
        totals, address = self._table(dtype := items.term.dtype, loops)
        self.store([Sink(totals, address, spaces.combined(terms, op, own), loops)], is_alone=True)
        self.scan_of(op, chunk, Sink(totals, address, terms.load(totals, address), loops))
        before = terms.load(totals, ix.substitute(address, {chunk: ix.maximum(chunk.index - 1, 0)}))
        start = terms.choice(chunk.index - 1, lambda: terms.constant(identity(op, dtype), dtype), lambda: before)
        values = itertools.accumulate(own, lambda total, item: terms.compute(op, dtype, total, item), initial=start)
        stores = spaces.stores_at(terms, [items], points, ())
        self.store([replace(s, term=v, loops=loops) for s, v in zip(stores, list(values)[1:])], is_alone=True)

    # Scatters

    def scatter(self, sinks: list[Sink]) -> None:
        """Add the stores of one scatter, whose turns may meet at an item."""
        first, unordered = sinks[0], frozenset[ix.Var]()
        ordered = [var for var in first.loops if var in first.ordered]
        low, high = ix.bounds(first.address)
        copying_ns = 2 * (high - low) * first.buffer.dtype.itemsize * costs.TRANSFERRED_BYTE_NS
        longest = max(_LONGEST_SERIAL_SCATTER, copying_ns / costs.SERIAL_UPDATE_NS if first.op else 0)
        if is_atomic(first.op, first.buffer.dtype):
            self.store([replace(sink, ordered=unordered, is_atomic=True) for sink in sinks])
        elif ix.estimate(spaces.size_of(ordered)) <= longest:
            loops = (*(var for var in first.loops if var not in first.ordered), *ordered)
            self.store([replace(sink, loops=loops, is_scattered=False) for sink in sinks])
        elif first.op:
            raise NotForGpu(f"a GPU cannot scatter {first.buffer.dtype} by {first.op} in a fixed order")
        else:
            self._store_the_last([replace(sink, ordered=unordered, is_scattered=False) for sink in sinks], ordered)

    def _store_the_last(self, sinks: list[Sink], ordered: Sequence[ix.Var]) -> None:
        """Find the last turn that writes to each item, and let only that one store."""
        terms, first = self._terms, sinks[0]
        low, high = ix.bounds(first.address)
        turn = terms.position(joined(ordered))
        cleared = replace(first, buffer=self._temporary(I64, high - low + 1), address=first.address - low)
        self.store([replace(cleared, term=terms.constant(0, I64))])
        self.store([replace(cleared, term=turn, op="maximum", is_atomic=True)])
        is_last = terms.compute("equal", BOOL, terms.load(cleared.buffer, cleared.address), turn)
        self.store([replace(sink, mask=spaces.both(terms, is_last, sink.mask)) for sink in sinks])
