"""What a kernel stores, and the changes to its loops that need nothing but substitution."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from jitfuse.codegen import index as ix
from jitfuse.codegen.loops import Buffer
from jitfuse.codegen.records import record
from jitfuse.lower.terms import Pick, Substitution, Term, Terms, picked, reachable
from jitfuse.partition.sites import Short

_ALWAYS_UNROLLED = 4
_MOST_PIECES = 80
_SPLIT_BUDGET = 400  # instructions that splitting may add to a kernel, beyond doubling it


@record
class Sink:
    """A store in each turn of `loops`: `buffer[address] = term`, or with an `op`, `op(buffer[previous], term)`."""

    buffer: Buffer
    address: ix.Index
    term: Term
    loops: tuple[ix.Var, ...]
    op: str = ""
    ordered: frozenset[ix.Var] = frozenset()  # the loops whose turns may store to one address, or read the last one's
    previous: ix.Index | None = None
    mask: Term | None = None  # where this is false, nothing is stored
    is_scattered: bool = False  # whether it is a scatter's whose terms may be computed ahead of its stores
    is_atomic: bool = False  # whether other threads of a GPU may combine their terms with the same item

    @property
    def needs(self) -> list[Term]:
        return [self.term, *picked(self.address), *([self.mask] if self.mask else [])]


class Chunked(ix.Var):
    """A loop that runs only over the stretch that belongs to the current turn of `chunk`."""

    def __init__(self, name: str, extent: ix.Extent, chunk: ix.Var, may_split: bool = True) -> None:
        super().__init__(name, extent)
        self.chunk, self.may_split = chunk, may_split
        self.variables |= {chunk}


def changed(
    terms: Terms, sinks: Sequence[Sink], values: Mapping[ix.Var, ix.Index], loops: Mapping[ix.Var, Sequence[ix.Var]]
) -> list[Sink]:
    """Return the sinks with `values` for some variables, and with `loops` in place of the loops over those."""
    new = Substitution(terms, values)

    def expand(old: Sequence[ix.Var] | frozenset[ix.Var]) -> Iterator[ix.Var]:
        return itertools.chain.from_iterable(loops.get(var, [var]) for var in old)

    return [
        replace(
            sink,
            address=new.index(sink.address),
            term=new(sink.term),
            loops=tuple(expand(sink.loops)),
            ordered=frozenset(expand(sink.ordered)),
            previous=None if sink.previous is None else new.index(sink.previous),
            mask=sink.mask and new(sink.mask),
        )
        for sink in sinks
    ]


def terms_with(sinks: Sequence[Sink], var: ix.Var) -> list[Term]:
    needs = [need for sink in sinks for need in sink.needs]
    return [term for term in reachable(needs, lambda term: var in term.free) if var in term.free]


def _indices(sinks: Sequence[Sink], var: ix.Var) -> list[ix.Index]:
    found = [term.index for term in terms_with(sinks, var)] + [sink.address for sink in sinks]
    return [index for index in found if var in ix.variables(index)]


def _deepest(sinks: Sequence[Sink]) -> tuple[ix.Var, ...]:
    return max((sink.loops for sink in sinks), key=len)


def _is_fixed(sinks: Sequence[Sink], var: ix.Var) -> bool:
    """Return whether a loop must stay as it is, as for a scan or a search for a position."""
    if isinstance(var, Chunked) and not var.may_split:
        return True
    return any(
        var in sink.ordered and (sink.previous is not None or sink.op.startswith("arg") or sink.term.op == "running")
        for sink in sinks
    )


def divide_loops(terms: Terms, sinks: list[Sink]) -> list[Sink]:
    """Divide a loop that runs over several axes of an array, as after a reshape, so that it needs no division."""
    for var in _deepest(sinks):
        divisors = {
            atom.right
            for index in _indices(sinks, var)
            for atom in ix.atoms_in(index)
            if isinstance(atom, ix.Compound) and atom.name in ("div", "mod") and isinstance(atom.right, int)
            if ix.stride(atom.left, var) == 1 and 1 < atom.right < var.high and var.extent % atom.right == 0
        }
        if divisors and not isinstance(var, Short) and not _is_fixed(sinks, var):
            size = min(divisors)
            last = all(sink.loops[-1] == var for sink in sinks if var in sink.loops)
            outer = ix.Var(f"{var}o{size}", var.extent // size)
            inner = (Short if last and size <= _ALWAYS_UNROLLED else ix.Var)(f"{var}i{size}", size)
            return divide_loops(
                terms, changed(terms, sinks, {var: outer.index * size + inner.index}, {var: [outer, inner]})
            )
    return sinks


def merge_loops(terms: Terms, sinks: list[Sink]) -> list[Sink]:
    """Merge two loops wherever every array is as evenly spaced across them as along the inner one."""
    for outer, inner in reversed(list(itertools.pairwise(_deepest(sinks)))):
        if any((outer in s.loops, outer in s.ordered) != (inner in s.loops, inner in s.ordered) for s in sinks):
            continue
        indices = _indices(sinks, outer) + _indices(sinks, inner)
        if _is_fixed(sinks, inner) or not all(_is_continuous(index, outer, inner) for index in indices):
            continue
        folds = [term for var in (outer, inner) for term in terms_with(sinks, var) if term.op == "fold"]
        if folds and isinstance(outer, Short):  # only unrolling lifts those folds out of the longer loops
            continue
        if all(outer in fold.free and inner in fold.free for fold in folds):
            extent = outer.extent * inner.extent
            both = (Short if isinstance(outer, Short) and extent <= _ALWAYS_UNROLLED else ix.Var)(
                f"{outer}{inner}", extent
            )
            values = {outer: both.index // inner.extent, inner: both.index % inner.extent}
            return merge_loops(terms, changed(terms, sinks, values, {outer: [both], inner: []}))
    return sinks


def _is_continuous(index: ix.Index, outer: ix.Var, inner: ix.Var) -> bool:
    direct = ix.weighted_sum((atom.index, c) for atom, c in ix.terms_of(index) if not isinstance(atom, Pick))
    step = ix.stride(direct, inner)
    return step is not None and ix.stride(direct, outer) == step * inner.extent


def unroll_short_loops(terms: Terms, sinks: list[Sink]) -> list[Sink]:
    """Unroll short loops, except those that a reduction folds and those of elementwise work that fill a vector."""
    for var in dict.fromkeys(var for sink in sinks for var in reversed(sink.loops) if isinstance(var, Short)):
        inside = [sink for sink in sinks if var in sink.loops and var not in sink.ordered]
        all_terms = list(reachable(need for sink in inside for need in sink.needs))
        plain = not any(sink.op for sink in inside) and not any(term.op in ("fold", "choice") for term in all_terms)
        alone = all(isinstance(other, Short) for sink in inside for other in sink.loops)
        if plain and (var.extent > _ALWAYS_UNROLLED or alone):
            continue
        copies = [changed(terms, inside, {var: turn}, {var: []}) for turn in range(var.extent)]
        by_sink = dict(zip(map(id, inside), zip(*copies)))
        sinks = [copy for sink in sinks for copy in by_sink.get(id(sink), [sink])]
    return sinks


def edges(sinks: Sequence[Sink], var: ix.Var) -> list[ix.Extent]:
    """Return the turns at which a choice starts or stops depending on `var`, with the loop's own ends."""
    found: set[ix.Index] = set()
    for term in terms_with(sinks, var):
        step = ix.stride(term.index, var) if term.op == "choice" else None
        if isinstance(step, int) and step:
            rest = term.index - step * var.index
            for end in filter(ix.is_size, ix.span(rest)) if ix.symbols(rest) else ix.bounds(rest):
                found.add(-(end // step) if step > 0 else end // -step + 1)
    cuts: list[ix.Index] = [0]
    for edge in sorted(found, key=lambda edge: (ix.estimate(edge), str(edge))):
        if ix.bounds(edge - cuts[-1])[0] > 0 and ix.bounds(var.extent - edge)[0] > 0:  # no stretch is ever empty
            cuts.append(edge)
    return [*cuts, var.extent]


def piece_of(terms: Terms, sinks: Sequence[Sink], var: ix.Var, start: ix.Index, stop: ix.Index) -> list[Sink]:
    name = f"{var}f{start}t{stop}"
    piece = Chunked(name, stop - start, var.chunk) if isinstance(var, Chunked) else ix.Var(name, stop - start)
    return changed(terms, sinks, {var: piece.index + start}, {var: [piece]})


def _size(sinks: Sequence[Sink]) -> int:
    return sum(term.instructions for term in reachable(need for sink in sinks for need in sink.needs))


class EdgeSplitter:
    """Splits loops at the edges of concatenations, so that inside each stretch there is nothing to choose."""

    def __init__(self, terms: Terms, sinks: Sequence[Sink]) -> None:
        self.terms, self.budget = terms, _SPLIT_BUDGET + _size(sinks)

    def split(self, sinks: list[Sink], depth: int = 0) -> list[Sink]:
        result = [sink for sink in sinks if len(sink.loops) <= depth]
        for var in dict.fromkeys(sink.loops[depth] for sink in sinks if len(sink.loops) > depth):
            pieces = self.pieces([sink for sink in sinks if sink.loops[depth : depth + 1] == (var,)], var)
            for number in sorted(range(len(pieces)), key=lambda n: -pieces[n][0].loops[depth].high):
                pieces[number] = self.split(pieces[number], depth + 1)
            result += itertools.chain.from_iterable(pieces)
        return result

    def pieces(self, sinks: list[Sink], var: ix.Var) -> list[list[Sink]]:
        cuts = edges(sinks, var) if not _is_fixed(sinks, var) else []
        if len(cuts) <= 2:
            return [sinks]
        interior = max(itertools.pairwise(cuts), key=lambda ends: ix.estimate(ends[1] - ends[0]))
        for choice in ([cuts] if len(cuts) <= _MOST_PIECES else []) + [list(dict.fromkeys([0, *interior, var.extent]))]:
            pieces = [piece_of(self.terms, sinks, var, start, stop) for start, stop in itertools.pairwise(choice)]
            growth = _size([sink for piece in pieces for sink in piece]) - _size(sinks)
            if growth <= self.budget or (choice is not cuts and self.budget > -_SPLIT_BUDGET):
                self.budget -= growth
                if choice is not cuts:
                    return pieces
                # The edges of a concatenation inside another show only once the outer ones are gone.
                depth = sinks[0].loops.index(var)
                return [part for piece in pieces for part in self.pieces(piece, piece[0].loops[depth])]
        return [sinks]
