"""Maps the loops of some stores to a grid of threads.

The loops outside the first long fold are the *rows*. Each row goes to a team of threads, which shares the folds and
the loops inside it. A thread's turns are written out where they are few, so that a softmax or a norm keeps its row in
registers. With no such fold every turn is a row, and a team is one thread.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.codegen.gpu.kernel import BLOCK, TEAM, THREAD, VECTOR_BYTES, WARP
from jitfuse.codegen.loops import Body, Compute, If, Immediate, Load, Loop, Position, Statement, Store
from jitfuse.lower import sinks as nests
from jitfuse.lower.gpu import spaces
from jitfuse.lower.gpu.spaces import Arguments, Point, Space
from jitfuse.lower.schedule import schedule
from jitfuse.lower.sinks import Sink
from jitfuse.lower.terms import I64, Pick, Term, Terms, reachable

FULL_GRID = 1 << 17  # threads that keep a large GPU busy
_BLOCK_THREADS, _MOST_THREADS = 128, 1024
_SHORT_FOLD = 16  # turns, which each thread that needs the result can well repeat
_ITEMS_A_MEMBER = 16
_UNROLLED_INSTRUCTIONS = 1200
_TURN_INSTRUCTIONS = 240  # up to which a thread does several turns at once, so that more loads are in flight
_MOST_COPIES = 4
_NEAR = 4  # items between the loads of neighbouring threads


class Grid(NamedTuple):
    body: Body
    blocks: ix.Index
    threads: int
    team: int
    own_symbols: tuple[ix.Symbol, ...] = ()  # those that its statements give values to


def _power_of_two(least: int) -> int:
    return 1 << (max(least, 1) - 1).bit_length()


def _needs(sinks: Sequence[Sink]) -> list[Term]:
    return [need for sink in sinks for need in sink.needs]


def _unfolded(fold: Term) -> tuple[str, list[ix.Var], Term]:
    """Return the operation, the loops and the item of a fold, with those directly inside it."""
    (op, var), item = fold.data, fold.args[0]
    loops = [var]
    while item.op == "fold" and item.data[0] == op and not op.startswith("arg") and loops[-1] in item.free:
        loops.append(item.data[1])
        item = item.args[0]
    return op, loops, item


def _long_folds(sinks: Sequence[Sink]) -> list[Term]:
    folds = (term for term in reachable(_needs(sinks)) if term.op == "fold")
    return [fold for fold in folds if ix.estimate(spaces.size_of(_unfolded(fold)[1])) > _SHORT_FOLD]


def _depth(term: Term, loops: Sequence[ix.Var]) -> int:
    """Return how many of the loops must surround a term."""
    if not term.free.issubset(loops):
        return len(loops)
    return max((depth + 1 for depth, var in enumerate(loops) if var in term.free), default=0)


def _step(address: ix.Index, var: ix.Var) -> int:
    """Return about how far an address moves with a loop."""
    known = ix.map_leaves(address, lambda atom: 0 if isinstance(atom, Pick) else atom.index)
    origin = dict.fromkeys(ix.loop_variables(known), 0)
    return abs(ix.estimate(ix.substitute(known, origin | {var: 1}) - ix.substitute(known, origin)))


def _reads_rows(fold: Term, rows: Sequence[ix.Var]) -> bool:
    """Return whether a fold goes along memory that is its row's own, which one thread would read slowly."""
    _, loops, item = _unfolded(fold)
    loads = (term for term in reachable([item]) if term.op == "load" and not term.free.isdisjoint(rows[-1:]))
    return any(
        0 < _step(load.index, loops[-1]) <= _NEAR and not 0 < _step(load.index, rows[-1]) <= _NEAR for load in loads
    )


def _team_size(rows: Sequence[ix.Var], folds: Sequence[Term], inner: Sequence[Sequence[ix.Var]]) -> int:
    span = max(ix.estimate(spaces.size_of(loops)) for loops in [(), *inner, *(_unfolded(fold)[1] for fold in folds)])
    count = max(ix.estimate(spaces.size_of(rows)), 1)
    filling = _power_of_two(min(FULL_GRID // count, span // 4))
    if not inner and not any(_reads_rows(fold, rows) for fold in folds):
        return min(filling, _MOST_THREADS)
    team = max(_power_of_two(-(-span // _ITEMS_A_MEMBER)), min(_power_of_two(span // 8), WARP))
    return min(max(team if team <= _MOST_THREADS else 2 * _BLOCK_THREADS, filling), _MOST_THREADS)


class _Team:
    """Rewrites the work of one row as that of one member of its team."""

    def __init__(self, terms: Terms, sinks: Sequence[Sink], size: int, arguments: Arguments) -> None:
        self._terms, self._sinks, self._arguments = terms, sinks, arguments
        self.member = ix.Var("member", size)
        self._shares: dict[tuple[ix.Var, ...], tuple[tuple[ix.Var, ...], list[Point]]] = {}
        self._done: dict[Term, Term] = {}

    def _share(self, loops: tuple[ix.Var, ...]) -> tuple[tuple[ix.Var, ...], list[Point]]:
        """Return a member's loop, if it needs one, and the points of each turn. They are the same for all work."""
        if loops not in self._shares:
            needs, size = _needs(self._sinks), self.member.extent
            inside = [sink for sink in self._sinks if loops[-1] in sink.loops]
            space = Space(loops, spaces.vector_width(inside, needs, loops[-1], self._arguments))
            items = (fold.args[0] for fold in reachable(needs) if fold.op == "fold")
            cost, turns = (
                space.width * spaces.instructions([*needs, *items], loops),
                spaces.ceiling(space.vectors, size),
            )
            own: tuple[ix.Var, ...] = ()
            if isinstance(turns, int) and turns * cost <= _UNROLLED_INSTRUCTIONS and turns * space.width <= 32:
                numbers: list[ix.Index] = list(range(turns))
            else:
                copies = min(max(_TURN_INSTRUCTIONS // cost, 1), _MOST_COPIES)
                own = (ix.Var(f"turn{len(self._shares)}", spaces.ceiling(turns, copies)),)
                numbers = [own[0].index * copies + copy for copy in range(copies)]
            self._shares[loops] = own, space.points(self._terms, (n * size + self.member.index for n in numbers))
        return self._shares[loops]

    def _folded(self, op: str, loops: Sequence[ix.Var], item: Term) -> Term:
        terms, (own, points) = self._terms, self._share(tuple(loops))
        total = spaces.combined(terms, op, spaces.items_at(terms, op, item, points))
        return terms.compute(TEAM + op, item.dtype, terms.fold(op, own[0], total) if own else total)

    def _shared_fold(self, fold: Term) -> Term:
        terms, (op, loops, item) = self._terms, _unfolded(fold)
        item = self._term(item)
        if op == "count":
            return self._folded("add", loops, terms.compute("cast", I64, item))
        if not op.startswith("arg"):
            return self._folded(op, loops, item)
        extreme = self._folded(spaces.extreme_of(op), loops, item)
        position = spaces.position_if_extreme(terms, item, extreme, terms.position(loops[0].index))
        return self._folded("minimum", loops, position)

    def _index(self, index: ix.Index) -> ix.Index:
        return ix.map_leaves(
            index, lambda a: Pick(self._term(a.term), a.high).index if isinstance(a, Pick) else a.index
        )

    def _term(self, term: Term) -> Term:
        if term not in self._done:
            rebuilt = self._terms.rebuilt
            is_shared = term in self.folds
            self._done[term] = self._shared_fold(term) if is_shared else rebuilt(term, self._term, self._index)
        return self._done[term]

    def share(self, folds: Sequence[Term], depth: int) -> list[Sink]:
        """Return a member's sinks, given the row's folds and the number of loops that are the row's."""
        terms, self.folds = self._terms, set(folds)
        by_loops: dict[tuple[ix.Var, ...], list[Sink]] = {}
        for sink in self._sinks:
            mask = sink.mask and self._term(sink.mask)
            new = replace(sink, address=self._index(sink.address), term=self._term(sink.term), mask=mask)
            by_loops.setdefault(sink.loops[depth:], []).append(replace(new, loops=sink.loops[depth:]))
        shared = []
        for loops, sinks in by_loops.items():
            own, points = (
                self._share(loops) if loops else ((), [Point({}, spaces.is_below(terms, self.member.index, 1))])
            )
            shared += spaces.stores_at(terms, sinks, points, own)
        return shared


_Value = Immediate | Position | Load | Compute


def _loads_first(run: list[_Value]) -> list[_Value]:
    made = {statement.name for statement in run}
    first = [s for s in run if isinstance(s, Load) and made.isdisjoint(var.text for var in ix.variables(s.address))]
    moved = {load.name for load in first}
    return [*first, *(statement for statement in run if statement.name not in moved)]


def _in_issue_order(body: Body) -> Body:
    """Move loads up where their addresses allow, and join stores that have one mask, so that vectors can form."""
    statements: list[Statement] = []
    runs: Iterable[tuple[str | bool, Iterable[Any]]]
    runs = itertools.groupby(body, lambda s: s.mask if isinstance(s, Store) else isinstance(s, _Value))
    for kind, run in runs:
        if kind is True:
            statements += _loads_first(list(run))
        elif kind:
            statements.append(If(kind, tuple(replace(store, mask="") for store in run)))
        else:
            statements += [replace(s, body=_in_issue_order(s.body)) if isinstance(s, Loop) else s for s in run]
    return tuple(statements)


def _grid(
    terms: Terms, sinks: list[Sink], rows: tuple[ix.Var, ...], folds: Sequence[Term], size: int, arguments: Arguments
) -> Grid:
    """Return the kernel in which a team of this size takes each row, and shares these folds."""
    threads, width, copies = size if size > WARP else _BLOCK_THREADS, 1, 1
    if size > 1:
        sinks = _Team(terms, sinks, size, arguments).share(folds, len(rows))
    elif rows:
        width = spaces.vector_width(sinks, (), rows[-1], arguments)
        cost = width * spaces.instructions(_needs(sinks), rows)
        wanted = 2 * VECTOR_BYTES // (width * max(sink.buffer.dtype.itemsize for sink in sinks))
        plenty = ix.estimate(spaces.size_of(rows)) // (width * 2 * FULL_GRID)
        copies = max(min(wanted, _TURN_INSTRUCTIONS // cost, plenty, _MOST_COPIES), 1)
    space, teams = Space(rows, width), threads // size
    blocks = spaces.ceiling(space.vectors, teams * copies)
    block, thread = ix.Var(BLOCK, blocks), ix.Var(THREAD, threads)
    prologue: list[Statement] = [Position("member", thread.index % size)]
    bound, points = {block, thread, ix.Var("member", size)}, []
    for copy in range(copies):
        number, row = (block.index * copies + copy) * teams + thread.index // size, ix.Var(f"row{copy}", space.vectors)
        prologue.append(Position(row.text, space.clamped(number)))
        bound.add(row)
        points += space.at(row.index, spaces.is_below(terms, number, space.vectors))
    body = schedule(spaces.stores_at(terms, sinks, points, ()), frozenset(bound), keeps_rows=False)
    return Grid((*prologue, *_in_issue_order(body)), blocks, threads, size)


def grids(terms: Terms, sinks: list[Sink], arguments: Arguments, is_alone: bool = False) -> list[Grid]:
    """Return the kernels for some stores, whose ordered loops come last. With `is_alone`, a team is one thread.

    A store that lies outside the rows gets a kernel of its own, which runs first. It must not be one in place.
    """
    sinks = nests.unroll_short_loops(terms, nests.merge_loops(terms, nests.divide_loops(terms, sinks)))
    loops = tuple(var for var in max((s.loops for s in sinks), key=len) if not any(var in s.ordered for s in sinks))
    is_ordered = any(sink.ordered for sink in sinks)
    rows = loops if is_ordered else loops[: min((_depth(f, loops) for f in _long_folds(sinks)), default=len(loops))]
    inside = [sink for sink in sinks if sink.loops[: len(rows)] == rows]
    outside = [sink for sink in sinks if sink.loops[: len(rows)] != rows]
    first = grids(terms, outside, arguments, is_alone) if outside else []
    folds = [fold for fold in _long_folds(inside) if fold.free.issubset(rows)]
    inner = [sink.loops[len(rows) :] for sink in inside if len(sink.loops) > len(rows)]
    size = 1 if is_alone or is_ordered else _team_size(rows, folds, inner)
    return [*first, _grid(terms, inside, rows, folds, size, arguments)]


def folds_of_turn(sinks: Sequence[Sink], chunk: ix.Var, turn: ix.Var) -> list[Term]:
    """Return the long folds that have one value in each turn of a chunk."""
    return [fold for fold in _long_folds(sinks) if turn in fold.free and fold.free <= {chunk, turn}]


def grid_by_turns(terms: Terms, sinks: list[Sink], chunk: ix.Var, turn: ix.Var, arguments: Arguments) -> Grid:
    """Return a kernel in which a team takes a chunk a turn at a time, and each member adds to its own totals.

    The team is at most a warp, since a larger one could not fold in every turn.
    """
    span = ix.estimate(spaces.size_of(sinks[0].loops[1:]))
    size = min(max(_power_of_two(span // 8), 2), WARP)
    return _grid(terms, sinks, (chunk,), folds_of_turn(sinks, chunk, turn), size, arguments)
