"""Changes the order of a nest's turns, so that what it loads is used again while it is near."""

from __future__ import annotations

from dataclasses import replace

from jitfuse.codegen import index as ix
from jitfuse.codegen.folds import identity
from jitfuse.lower import sinks as nests
from jitfuse.lower.sinks import Chunked, Sink
from jitfuse.lower.terms import BOOL, I64, Term, Terms, reachable, time_ns
from jitfuse.partition.sites import Short
from jitfuse.target import costs

_LEAST_SIDE = 16
_TILE_BYTES = 1024  # of a side: long enough for the prefetchers, short enough for the second cache
_ROWS_AT_ONCE = 8
_ROWS_APART = 4
_LONG_FOLD = 48
_LEAST_SHARED_ROWS, _MOST_JAMMED_TERMS = 10, 200


def _crossing(sinks: list[Sink]) -> tuple[ix.Var, int] | None:
    """Find an outer loop along which an array that the innermost strides over is contiguous, and its item size."""
    *outer, inner = sinks[0].loops
    for term in nests.terms_with(sinks, inner):
        step = ix.stride(term.index, inner) if term.op == "load" else None
        if isinstance(step, int) and abs(step) >= _LEAST_SIDE:
            for var in outer:
                if ix.stride(term.index, var) in (1, -1) and var.high >= _LEAST_SIDE - 1:
                    return var, term.dtype.itemsize
    return None


def _chunked(terms: Terms, sinks: list[Sink], var: ix.Var, turns: int) -> tuple[list[Sink], ix.Var]:
    chunk = ix.Var(f"{var}s", -(-var.extent // turns))
    stretch = Chunked(f"{var}c", var.extent, chunk)
    return nests.changed(terms, sinks, {var: stretch.index}, {var: [stretch]}), chunk


def tile(terms: Terms, sinks: list[Sink]) -> list[Sink]:
    """Tile a nest that reads across the direction in which it writes, as a transpose does."""
    loops = sinks[0].loops
    every_term = list(reachable(need for sink in sinks for need in sink.needs))
    plain = all(sink.loops == loops and not sink.ordered for sink in sinks) and not any(
        t.op in ("fold", "choice") for t in every_term
    )
    if (
        not plain
        or len(loops) < 2
        or not all(isinstance(var.extent, int) for var in loops)
        or loops[-1].extent < _LEAST_SIDE
    ):
        return sinks
    if not (found := _crossing(sinks)):
        return sinks
    (across, itemsize), inner = found, loops[-1]
    others = [var for var in loops if var not in (across, inner)]

    # Several rows at once let whole vectors be loaded, and transposed in registers.
    rows = max(_ROWS_AT_ONCE, 16 // itemsize) if time_ns(every_term) <= costs.TRANSPOSED_ITEM_NS else 1
    block, whole = ix.Var(f"{across}b", across.extent // rows), across.extent // rows * rows
    blocks = [
        s
        for row in range(rows)
        for s in nests.changed(terms, sinks, {across: block.index * rows + row}, {across: [block]})
    ]
    blocks, down = _chunked(terms, blocks, block, max(_TILE_BYTES // itemsize // rows, 1))
    blocks, along = _chunked(terms, blocks, inner, min(_TILE_BYTES // itemsize, 128))
    tiled = (*others, down, along, blocks[0].loops[loops.index(across)], blocks[0].loops[-1])
    rest = nests.piece_of(terms, sinks, across, whole, across.extent) if whole < across.extent else []
    if loops[0] != across:  # the rest must not share its outer loops with the tiles, which come in another order
        copies = {var: ix.Var(f"{var}r", var.extent) for var in others}
        rest = nests.changed(terms, rest, {v: c.index for v, c in copies.items()}, {v: [c] for v, c in copies.items()})
    return [*(replace(sink, loops=tiled) for sink in blocks), *rest]


def _shares_across_rows(sinks: list[Sink], row: ix.Var) -> bool:
    """Return whether each turn of `row` loads, or adds to, the same long vector as the last."""
    if adding := [sink for sink in sinks if row in sink.ordered and sink.loops[-1] not in sink.ordered]:
        return ix.estimate(adding[0].loops[-1].extent) >= _LEAST_SIDE
    folds = [t for t in nests.terms_with(sinks, row) if t.op == "fold" and ix.estimate(t.data[1].extent) > _LONG_FOLD]
    shared = (
        term for fold in folds for term in reachable(fold.args) if term.op == "load" and term.free == {fold.data[1]}
    )
    return all(sink.loops[-1] == row for sink in sinks) and any(True for _ in shared)


def _is_tall_stencil(sinks: list[Sink], row: ix.Var) -> bool:
    """Return whether each turn of `row` loads again many of the long rows that the turn before has loaded."""
    inner, found = sinks[0].loops[-1], nests.terms_with(sinks, row)
    if inner == row or any(sink.op for sink in sinks) or len(found) > _MOST_JAMMED_TERMS:
        return False
    loads = [term.index for term in found if term.op == "load" and inner in term.free]
    if len(loads) <= _LEAST_SHARED_ROWS or any(term.op == "fold" for term in found):
        return False
    pair = ix.Var(f"{row}p", row.extent // 2).index * 2
    even, odd = ({ix.substitute(index, {row: pair + turn}) for index in loads} for turn in (0, 1))
    return len(even & odd) >= _LEAST_SHARED_ROWS


def _only_if(terms: Terms, sink: Sink, row: ix.Var, condition: Term) -> Sink:
    """Return a sink whose turns of `row` have no effect where the condition is false."""
    if row in sink.ordered:
        nothing = terms.constant(identity(sink.op, sink.term.dtype), sink.term.dtype)
        return replace(sink, term=terms.compute("where", sink.term.dtype, condition, sink.term, nothing))
    return replace(sink, mask=terms.compute("bitwise_and", BOOL, sink.mask, condition) if sink.mask else condition)


def _jammed(terms: Terms, sinks: list[Sink], row: ix.Var, rows: int, are_apart: bool) -> list[Sink]:
    """Return the sinks with several rows in each turn: neighbours, or else one from each of so many equal stretches."""
    count = (row.extent + rows - 1) // rows
    block, within = ix.Var(f"{row}b", count), Short(f"{row}w", rows)
    index = within.index * count + block.index if are_apart else block.index * rows + within.index
    is_ragged = not ix.same_form(count * rows, row.extent)
    if is_ragged:  # the rows that do not exist read the last one
        exists = terms.compute("less", BOOL, terms.position(index - row.extent), terms.constant(0, I64))
        sinks = [_only_if(terms, sink, row, exists) for sink in sinks]
    sinks = nests.changed(
        terms, sinks, {row: ix.minimum(index, row.extent - 1) if is_ragged else index}, {row: [block, within]}
    )
    return [replace(sink, loops=(*(var for var in sink.loops if var != within), within)) for sink in sinks]


def _has_own_rows(sinks: list[Sink], row: ix.Var) -> bool:
    """Return whether the turns of `row` read rows of a matrix that no neighbouring turn reads, as a window's would."""
    found = nests.terms_with(sinks, row)
    steps = [ix.stride(term.index, row) for term in found if term.op == "load" and len(term.free) > 1]
    is_wide = all(step is not None and abs(ix.estimate(step)) >= _LEAST_SIDE for step in steps)
    return bool(steps) and is_wide and not any(term.op == "choice" for term in found)


def _may_be_ragged(sinks: list[Sink], row: ix.Var) -> bool:
    """Return whether a last turn may have rows that do not exist. A reduction along such a row would store it."""
    return _has_own_rows(sinks, row) and all(row in sink.ordered or not sink.ordered for sink in sinks)


def jam_rows(terms: Terms, sinks: list[Sink], in_order: bool = True) -> list[Sink]:
    """Do light work on several rows at once, so that what they share is loaded or stored once for all of them.

    Rows that lie far apart stream from memory twice as fast as neighbours, as each then goes on where its last one
    ended. They are taken unless the rows must be finished `in_order`.
    """
    loops = max((sink.loops for sink in sinks), key=len)
    if any(s.loops != loops[: len(s.loops)] or s.previous is not None or s.op.startswith("arg") for s in sinks):
        return sinks
    if any(isinstance(var, Short) for var in loops):
        return sinks
    every_term = list(reachable(need for sink in sinks for need in sink.needs))
    is_light = time_ns(term for term in every_term if len(term.free) > 1) <= costs.TRANSPOSED_ITEM_NS
    for row in (var for var in loops[-2:] if all(var in sink.loops for sink in sinks)):
        even = next((n for n in (4, 5, 3, 2) if isinstance(row.extent, int) and row.extent % n == 0), 0)
        is_uneven = not in_order and even < 3 and _may_be_ragged(sinks, row)
        rows = _ROWS_APART if is_uneven else even
        if rows and is_light and ix.estimate(row.extent) >= _LEAST_SIDE * rows and _shares_across_rows(sinks, row):
            return _jammed(terms, sinks, row, rows, are_apart=not in_order and _has_own_rows(sinks, row))
        is_stencil = even and all(sink.loops == loops for sink in sinks) and _is_tall_stencil(sinks, row)
        if is_stencil and row.extent >= _LEAST_SIDE * even:
            return _jammed(terms, sinks, row, even, are_apart=False)
    return sinks
