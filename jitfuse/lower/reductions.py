"""Reductions as folds in registers, as sums in memory, and in chunks that threads can share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.folds import identity
from jitfuse.codegen.loops import Buffer
from jitfuse.lower import scatters
from jitfuse.lower import sinks as nests
from jitfuse.lower.blocks import folds_only_within
from jitfuse.lower.sinks import Chunked, Sink
from jitfuse.lower.terms import BOOL, I64, Substitution, Term, Terms, reachable
from jitfuse.partition.sites import Short
from jitfuse.target import costs

# The chunks depend on the shapes alone, so results do not depend on the number of threads.
_MOST_CHUNKS = 64
_SHORTEST_STRETCH = 2048  # items of an inner loop that a chunk reads in a row
_SHORTFALL = 16  # an extent that the data decide may well be this many times less than its usual value
CLEARING = "z"  # ends the name of the copy of a loop that sets totals in memory to the identity
_NOWHERE = Buffer("", BOOL)


def _unrolled(terms: Terms, op: str, items: Sequence[Term]) -> Term:
    total = items[0]
    if not op.startswith("arg"):
        for item in items[1:]:
            total = terms.compute(op, item.dtype, total, item)
        return total
    position = terms.constant(0, I64)
    for turn, item in enumerate(items[1:], 1):
        no_better = terms.compute("less_equal" if op == "argmax" else "greater_equal", BOOL, item, total)
        stays = terms.compute("bitwise_or", BOOL, no_better, terms.compute("not_equal", BOOL, total, total))
        total = terms.compute("where", item.dtype, stays, total, item)
        position = terms.compute("where", I64, stays, position, terms.constant(turn, I64))
    return position


def _fold_one(terms: Terms, op: str, var: ix.Var, term: Term) -> Term:
    if isinstance(var, Short) or (var.extent == 1 and not isinstance(var, Chunked)):
        return _unrolled(terms, op, [Substitution(terms, {var: turn})(term) for turn in range(var.extent)])
    whole = [Sink(_NOWHERE, 0, term, (var,), op, frozenset([var]))]
    pieces = [piece[0] for piece in nests.EdgeSplitter(terms, whole).pieces(whole, var)]
    if len(pieces) == 1:
        return terms.fold(op, var, term)
    return _unrolled(terms, op, [terms.fold(op, piece.loops[0], piece.term) for piece in pieces])


def fold(terms: Terms, op: str, loops: Sequence[ix.Var], term: Term) -> Term:
    """Return the term reduced over these loops. NumPy's sums start from +0.0, so none is -0.0."""
    total = _folded(terms, op, loops, term)
    return (
        terms.compute(op, term.dtype, total, terms.constant(0, term.dtype))
        if op == "add" and term.dtype.kind == "f"
        else total
    )


def _folded(terms: Terms, op: str, loops: Sequence[ix.Var], term: Term) -> Term:
    if not loops:
        return terms.constant(0, I64) if op.startswith("arg") else term
    nest = [Sink(_NOWHERE, 0, term, tuple(loops), op, frozenset(loops))]
    if not any(isinstance(var, Chunked) for var in loops) and not all(isinstance(var, Short) for var in loops):
        nest = nests.merge_loops(terms, nests.divide_loops(terms, nest))
    term = nest[0].term
    for var in reversed(nest[0].loops):
        term = _fold_one(terms, op, var, term)
    return term


def _count(loops: Sequence[ix.Var]) -> int:
    return math.prod(var.high + 1 for var in loops)


def _is_plain_search(sink: Sink) -> bool:
    """Return whether a sink looks for the first of some stored bools, and so may end long before other chunks would."""
    return sink.op.startswith("arg") and sink.term.op == "load" and sink.term.dtype == BOOL and len(sink.loops) == 1


def _chunk_count(sinks: Sequence[Sink], outer: ix.Var) -> ix.Extent:
    if all(map(_is_plain_search, sinks)):
        return 1
    folds = [term for term in reachable(sink.term for sink in sinks) if term.op == "fold"]
    turns = max(_count(sink.loops) for sink in sinks)
    work = turns * sum(term.instructions for term in reachable(sink.term for sink in sinks))
    work += sum(_count([*term.free, term.data[1]]) for term in folds)
    # Enough turns a chunk that its results are small beside its input, and that no chunk of vectors is empty.
    least_turns = 16 if all(len(sink.loops) > 1 for sink in sinks if outer in sink.ordered) else 256
    keeps_row = any(sink.op and not sink.ordered.issuperset(sink.loops) for sink in sinks)
    finds_position = any(sink.op.startswith("arg") for sink in sinks)
    if finds_position:
        least_turns = 256
    elif not keeps_row and least_turns == 16:
        least_turns = 1
    if not keeps_row and isinstance(outer.extent, int):
        longest = max((fold.data[1].high + 1 for fold in folds if outer in fold.free), default=1)
        least_turns = min(least_turns, max(2 * _SHORTEST_STRETCH // longest, 1))
    if outer not in (sink.loops[0] for sink in sinks if sink.loops):
        inside = min(_count(sink.loops[sink.loops.index(outer) + 1 :]) for sink in sinks)
        least_turns = max(least_turns, _SHORTEST_STRETCH // inside)
    full_chunks = work // int(costs.as_instructions(costs.REDUCTION_CHUNK_NS))
    sure_turns = ix.bounds(outer.extent)[0]
    is_known_roughly = any(symbol.usual for symbol in ix.symbols(outer.extent))
    if is_known_roughly and not finds_position:  # an empty chunk has no position
        sure_turns = max(sure_turns, ix.estimate(outer.extent) // _SHORTFALL)
    count = min(_MOST_CHUNKS, full_chunks, sure_turns // least_turns)
    if count < 2 <= full_chunks // _SHORTFALL and not (finds_position or isinstance(outer.extent, int)):
        turns_each = max(least_turns, (outer.high + 1) // full_chunks)  # only the run knows how many such there are
        return ix.minimum(ix.maximum(outer.extent // turns_each, 1), _MOST_CHUNKS)
    return 1 << max(count, 1).bit_length() - 1


def _loop_to_cut(sinks: Sequence[Sink], reducing: Sequence[Sink]) -> tuple[ix.Var | None, ix.Extent]:
    """Return a loop and its number of chunks. It is the outermost, unless one inside that has far more of them."""
    outer = next((sink.loops[0] for sink in reducing if sink.ordered.intersection(sink.loops[:1])), None)
    count = _chunk_count(sinks, outer) if outer and not isinstance(outer, Short) else 1
    for depth, var in enumerate(reducing[0].loops[1:] if reducing else (), 1):
        offered = ix.most(count) if outer else math.prod(ix.estimate(each.extent) for each in reducing[0].loops[:depth])
        is_shared = all(var in sink.loops for sink in sinks) and all(var in sink.ordered for sink in reducing)
        if offered < _MOST_CHUNKS and is_shared and not isinstance(var, Short) and folds_only_within(sinks, var):
            inner_count = _chunk_count(sinks, var)
            if isinstance(inner_count, int) and inner_count >= (4 * offered if outer else 2):
                outer, count = var, inner_count
    return outer, count


class Reducer:
    """Turns sinks that reduce into sinks that store. Chunks leave partial results, which `finish` combines."""

    def __init__(self, terms: Terms, temporary: Callable[[np.dtype, int], Buffer]) -> None:
        self.terms, self.temporary = terms, temporary
        self.finish: list[Sink] = []

    def lower(self, sinks: list[Sink], reducing: Callable[[Sink], bool], tables: scatters.Sizes) -> list[Sink]:
        """Return the sinks of the first phase. `tables` has the buffers whose scatters may be cut into chunks."""
        clears: list[Sink] = []  # first, and outermost first: loops run in the order of the first sink of each
        chunk, stretch = None, None
        count: ix.Extent
        if any(sink.is_scattered for sink in sinks):
            folding = (sink for sink in sinks if reducing(sink) or sink.is_scattered)
            outer = next((sink.loops[0] for sink in folding if sink.ordered.intersection(sink.loops[:1])), None)
            count = scatters.chunk_count(sinks, outer, tables) if outer and not isinstance(outer, Short) else 1
        else:
            outer, count = _loop_to_cut(sinks, list(filter(reducing, sinks)))
        if outer and ix.most(count) > 1:
            chunk = ix.Var("chunk", count)
            self.finish += scatters.without_chunks(self.terms, sinks, outer, count)
            # A piece of a loop has other stretches than the whole, so it would overwrite what other chunks still read.
            summed = reachable(sink.term for sink in sinks if reducing(sink))
            may_split = {term.data for term in summed if term.op == "load"}.isdisjoint(sink.buffer for sink in sinks)
            # For the same reason, it would find a chunk's extreme in another stretch than that extreme's position.
            may_split &= not any(sink.op.startswith("arg") for sink in sinks)
            stretch = Chunked(f"{outer}c", outer.extent, chunk, may_split)
            sinks = nests.changed(self.terms, sinks, {outer: stretch.index}, {outer: [stretch]})
            for buffer, size in tables.items():
                clear, sinks, total = scatters.privatised(self.terms, sinks, buffer, size, chunk, self.temporary)
                clears.append(clear)
                self.finish.append(total)
        result: list[Sink] = []
        for sink in sinks:
            chunked = stretch in sink.loops
            parts = self._partial(sink, chunk) if chunk and reducing(sink) and stretch in sink.ordered else [sink]
            for part in parts:
                plain = self._plain(part) if reducing(sink) else [part]
                plain = [replace(each, loops=(chunk, *each.loops)) if chunk and chunked else each for each in plain]
                clears += plain[:-1]
                result.append(plain[-1])
        shared = {var for sink in result for var in sink.loops}
        return sorted(clears, key=lambda clear: len(shared.intersection(clear.loops))) + result

    def _partial(self, sink: Sink, chunk: ix.Var) -> list[Sink]:
        terms, kept = self.terms, [var for var in sink.loops if var not in sink.ordered]
        position: ix.Index = 0
        for var in kept:
            position = position * var.extent + var.index
        row = -(-_count(kept) // 16) * 16  # so that no two threads write to one cache line
        address = chunk.index * row + position
        partial = self.temporary(sink.buffer.dtype, ix.most(chunk.extent) * row)
        parts = [replace(sink, buffer=partial, address=address)]
        if sink.op.startswith("arg"):
            extremes = self.temporary(sink.term.dtype, chunk.extent * row)
            parts.append(replace(parts[0], buffer=extremes, op="maximum" if sink.op == "argmax" else "minimum"))
            best = terms.pick(terms.fold(sink.op, chunk, terms.load(extremes, address)), chunk.extent)
            total = terms.load(partial, best * row + position)
        else:
            total = terms.fold(sink.op, chunk, terms.load(partial, address))
        self.finish.append(Sink(sink.buffer, sink.address, total, tuple(kept)))
        return parts

    def _plain(self, sink: Sink) -> list[Sink]:
        loops, inner = list(sink.loops), list[ix.Var]()
        while loops and loops[-1] in sink.ordered:
            inner.insert(0, loops.pop())
        if sink.ordered.isdisjoint(loops):
            return [Sink(sink.buffer, sink.address, fold(self.terms, sink.op, inner, sink.term), tuple(loops))]
        term = _folded(self.terms, sink.op, inner, sink.term)
        # Some kept loop lies inside a reduced one, so the totals live in memory, and start there as the identity.
        first = next(depth for depth, var in enumerate(loops) if var in sink.ordered)
        copies = {var: ix.Var(f"{var}{CLEARING}", var.extent) for var in loops[first:] if var not in sink.ordered}
        address = ix.substitute(sink.address, {var: copy.index for var, copy in copies.items()})
        start = self.terms.constant(0 if sink.op == "add" else identity(sink.op, term.dtype), term.dtype)
        clear = Sink(sink.buffer, address, start, (*loops[:first], *copies.values()))
        return [clear, replace(sink, term=term, loops=tuple(loops))]
