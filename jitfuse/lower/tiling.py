"""Changes the order of a nest's turns, so that what it loads is used again while it is near."""

from __future__ import annotations

from dataclasses import replace

from jitfuse.codegen import index as ix
from jitfuse.lower import sinks as nests
from jitfuse.lower.sinks import Chunked, Sink
from jitfuse.lower.terms import Terms, reachable, time_ns
from jitfuse.partition.sites import Short
from jitfuse.target import costs

_LEAST_SIDE = 16
_TILE_BYTES = 1024  # of a side: long enough for the prefetchers, short enough for the second cache
_ROWS_AT_ONCE = 8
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
    if any(row in sink.ordered and sink.loops[-1] not in sink.ordered for sink in sinks):
        return sinks[0].loops[-1].high >= _LEAST_SIDE - 1
    folds = [term for term in nests.terms_with(sinks, row) if term.op == "fold" and term.data[1].high >= _LONG_FOLD]
    shared = (
        term for fold in folds for term in reachable(fold.args) if term.op == "load" and term.free == {fold.data[1]}
    )
    return sinks[0].loops[-1] == row and any(True for _ in shared)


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


def jam_rows(terms: Terms, sinks: list[Sink]) -> list[Sink]:
    """Do light work on several rows at once, so that what they share is loaded or stored once for all of them."""
    loops = sinks[0].loops
    if any(sink.loops != loops or sink.previous is not None or sink.op.startswith("arg") for sink in sinks):
        return sinks
    every_term = list(reachable(need for sink in sinks for need in sink.needs))
    per_item = [term for term in every_term if len(term.free) > 1]
    if any(isinstance(var, Short) for var in loops):
        return sinks
    is_light = time_ns(per_item) <= costs.TRANSPOSED_ITEM_NS
    for row in loops[-2:]:
        rows = next((n for n in (4, 5, 3, 2) if isinstance(row.extent, int) and row.extent % n == 0), 0)
        is_long = rows and row.extent >= _LEAST_SIDE * rows
        if is_long and ((is_light and _shares_across_rows(sinks, row)) or _is_tall_stencil(sinks, row)):
            block, within = ix.Var(f"{row}b", row.extent // rows), Short(f"{row}w", rows)
            sinks = nests.changed(terms, sinks, {row: block.index * rows + within.index}, {row: [block, within]})
            return [replace(sink, loops=(*(var for var in sink.loops if var != within), within)) for sink in sinks]
    return sinks
