"""Numbers the turns of several loops in one sequence, so that threads can take any of them.

A number past the end stands for the last turn again. Its loads are then safe, and a mask drops what it would add or
store, so no thread ever leaves its team.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.codegen.folds import identity
from jitfuse.codegen.gpu.kernel import VECTOR_BYTES, Argument
from jitfuse.codegen.loops import Buffer
from jitfuse.lower import sinks as nests
from jitfuse.lower.sinks import Sink
from jitfuse.lower.terms import BOOL, I64, Substitution, Term, Terms, reachable

_IDEMPOTENT = frozenset({"maximum", "minimum", "bitwise_and", "bitwise_or"})
_MOST_INSTRUCTIONS = 320  # that the items of one vector may take together
_NEVER = 2**63 - 1  # a position

Arguments = Mapping[Buffer, Argument]


class Point(NamedTuple):
    """One turn, with the test that it is not past the end, unless that is sure."""

    values: dict[ix.Var, ix.Index]
    mask: Term | None


def ceiling(count: ix.Index, divisor: int) -> ix.Index:
    return (count + divisor - 1) // divisor


def size_of(loops: Iterable[ix.Var]) -> ix.Index:
    return math.prod(var.extent for var in loops)


def both(terms: Terms, a: Term | None, b: Term | None) -> Term | None:
    return terms.compute("bitwise_and", BOOL, a, b) if a and b else a or b


def is_below(terms: Terms, index: ix.Index, limit: ix.Index) -> Term | None:
    """Return the test, or None if it always holds."""
    if ix.bounds(index - limit)[1] < 0:
        return None
    return terms.compute("less", BOOL, terms.position(index), terms.position(limit))


class Space:
    """The turns of some loops in C order, in vectors of `width` neighbours along the last."""

    def __init__(self, loops: Sequence[ix.Var], width: int = 1) -> None:
        self.loops, self.width = tuple(loops), width
        self._extents = [*(var.extent for var in loops[:-1]), *(var.extent // width for var in loops[-1:])]
        self.vectors: ix.Index = math.prod(self._extents)

    def clamped(self, number: ix.Index) -> ix.Index:
        return ix.minimum(number, ix.maximum(self.vectors - 1, 0))

    def at(self, number: ix.Index, mask: Term | None) -> list[Point]:
        """Return the turns of a vector that is not past the end."""
        values = {}
        for depth, var in enumerate(self.loops):
            place = number // math.prod(self._extents[depth + 1 :])
            values[var] = place % self._extents[depth] if depth else place
        last = self.loops[-1:]
        return [Point(values | {var: values[var] * self.width + k for var in last}, mask) for k in range(self.width)]

    def points(self, terms: Terms, numbers: Iterable[ix.Index]) -> list[Point]:
        return [p for n in numbers for p in self.at(self.clamped(n), is_below(terms, n, self.vectors))]


def stores_at(terms: Terms, sinks: Sequence[Sink], points: Iterable[Point], loops: Sequence[ix.Var]) -> list[Sink]:
    """Return a copy of the sinks for each point, with `loops` in front of those of its own that remain."""
    copies = []
    for values, mask in points:
        for sink in nests.changed(terms, sinks, values, dict.fromkeys(values, ())):
            copies.append(replace(sink, loops=(*loops, *sink.loops), mask=both(terms, mask, sink.mask)))
    return copies


def items_at(terms: Terms, op: str, term: Term, points: Iterable[Point]) -> Iterator[Term]:
    """Yield what each point gives to a fold."""
    nothing = terms.constant(identity(op, term.dtype), term.dtype)
    for values, mask in points:
        item = Substitution(terms, values)(term)
        yield item if mask is None or op in _IDEMPOTENT else terms.compute("where", item.dtype, mask, item, nothing)


def combined(terms: Terms, op: str, items: Iterable[Term]) -> Term:
    return functools.reduce(lambda total, item: terms.compute(op, item.dtype, total, item), items)


def extreme_of(op: str) -> str:
    return "maximum" if op == "argmax" else "minimum"


def position_if_extreme(terms: Terms, item: Term, extreme: Term, position: Term) -> Term:
    """Return a term whose least value is the position of the first extreme, or of the first NaN."""
    wins = terms.compute("equal", BOOL, item, extreme)
    if item.dtype.kind == "f":
        wins = terms.compute("bitwise_or", BOOL, wins, terms.compute("not_equal", BOOL, item, item))
    return terms.compute("where", I64, wins, position, terms.constant(_NEVER, I64))


def instructions(needs: Iterable[Term], loops: Sequence[ix.Var]) -> int:
    """Count the instructions that each further copy of a turn of these loops adds."""
    varying = reachable(needs, lambda term: not term.free.isdisjoint(loops))
    return 1 + sum(term.instructions for term in varying if not term.free.isdisjoint(loops))


def vector_width(sinks: Sequence[Sink], others: Sequence[Term], var: ix.Var, arguments: Arguments) -> int:
    """Return how many neighbouring turns a thread takes, so that its stores and most of its loads are whole vectors."""
    needs = [*others, *(need for sink in sinks for need in sink.needs)]
    loads = [(term.data, term.index) for term in reachable(needs) if term.op == "load"]
    stores = [(sink.buffer, sink.address) for sink in sinks]
    loads, stores = ([(b, at) for b, at in each if ix.same_form(ix.stride(at, var), 1)] for each in (loads, stores))
    if not (loads or stores):
        return 1
    width, cost = VECTOR_BYTES // max(buffer.dtype.itemsize for buffer, _ in loads + stores), instructions(needs, [var])

    def is_whole(buffer: Buffer, address: ix.Index) -> bool:
        return arguments[buffer].alignment(address - var.index) >= width * buffer.dtype.itemsize

    while width > 1:
        fits = ix.same_form(var.extent % width, 0) and width * cost <= _MOST_INSTRUCTIONS
        if fits and all(is_whole(*s) for s in stores) and 2 * sum(is_whole(*s) for s in loads) >= len(loads):
            break
        width //= 2
    return width
