"""Lets threads share a long scan whose result does not depend on how its items are grouped.

In the first phase, the caller scans its own blocks while the other threads find the totals of theirs. In the second,
all share the blocks that are left. So one thread alone makes a single pass, as it would without the blocks.
"""

from __future__ import annotations

import math
from dataclasses import replace

from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.folds import identity
from jitfuse.codegen.loops import PART, Body, Compute, If, Immediate, Load, Loop, Position, Store
from jitfuse.codegen.vectorise import vectorise
from jitfuse.lower.blocks import Blocks, Temporary, folds_only_within
from jitfuse.lower.schedule import schedule
from jitfuse.lower.sinks import Sink
from jitfuse.lower.terms import BOOL, I64, Terms

_FEWEST_ITEMS = 1 << 17
_SHORTEST_BLOCK, _MOST_BLOCKS = 4096, 128
_ROWS_FOR_THREADS = 32


def has_blocks(sink: Sink) -> bool:
    """Return whether a sink is an exact scan along a few long rows. Float sums and products keep NumPy's order."""
    if sink.term.op != "running" or not all(isinstance(var.extent, int) for var in sink.loops):
        return False
    (op, var), rows = sink.term.data, math.prod(each.extent for each in sink.loops[:-1])
    is_exact = sink.term.dtype.kind != "f" or op in ("maximum", "minimum")
    is_long = rows * var.extent >= _FEWEST_ITEMS and var.extent >= 2 * _SHORTEST_BLOCK * rows
    return is_exact and is_long and rows < _ROWS_FOR_THREADS and folds_only_within([sink], var)


def _folding_in_order(body: Body) -> Body:
    """Keep the folds out of vectors, which would change which of two zeros, or of two NaNs, is the extreme."""
    return tuple(
        replace(s, body=_folding_in_order(s.body), ordered=s.ordered or bool(s.folds)) if isinstance(s, Loop) else s
        for s in body
    )


def in_blocks(terms: Terms, sink: Sink, temporary: Temporary, cpu: Cpu) -> list[Body]:
    """Return the two phases."""
    (op, var), dtype, rows = sink.term.data, sink.term.dtype, sink.loops[:-1]
    count = min(_MOST_BLOCKS, 1 << (var.extent // _SHORTEST_BLOCK).bit_length() - 1)
    blocks = Blocks(var, -(-var.extent // count))
    block, items = blocks.number, blocks.within(terms, replace(sink, term=sink.term.args[0]))
    row: ix.Index = 0
    for each in rows:
        row = row * each.extent + each.index
    totals = temporary(dtype, math.prod(each.extent for each in rows) * count)
    is_done = temporary(BOOL, count)

    other, nothing = ix.Var("other", count), terms.constant(identity(op, dtype), dtype)
    total, own = terms.load(totals, row * count + other.index), row * count + block.index
    before = terms.fold(op, other, terms.choice(other.index - block.index, lambda: total, lambda: nothing))
    scanned = replace(items, term=terms.compute(op, dtype, terms.running(op, blocks.item, items.term), before))
    # The last item of a block that the caller has scanned stands for the totals of all blocks so far.
    last = terms.load(items.buffer, ix.substitute(items.address, {blocks.item: blocks.item.extent - 1}))
    carrying = [
        Sink(totals, row * count + ix.maximum(block.index - 1, 0), nothing, rows),
        Sink(totals, own, last, rows),
    ]

    def scheduled(sink: Sink) -> Body:
        body = schedule([sink], blocks.bound)
        return vectorise(_folding_in_order(body) if dtype.kind == "f" else body, cpu)[0]

    scan = scheduled(scanned)
    totalling = scheduled(Sink(totals, own, terms.fold(op, blocks.item, items.term), rows))
    first = (
        Position("own_part", PART.index),
        Immediate("zero", I64, I64.type(0)),
        Compute("scans", BOOL, "equal", ("own_part", "zero")),
        Compute("totals", BOOL, "invert", ("scans",)),
        Store(is_done, block.index, "scans"),
        If("scans", (*scan, *schedule(carrying, blocks.bound))),
        If("totals", totalling),
    )
    second = Load("done", is_done, block.index), Compute("left", BOOL, "invert", ("done",)), If("left", scan)
    return [(blocks.around(first),), (blocks.around(second, 8),)]
