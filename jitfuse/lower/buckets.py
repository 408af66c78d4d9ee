"""Lets many threads share a scatter into a large table, with each item's updates in their own order.

The table's items belong to buckets. The first phase sorts each block of updates by bucket, and in the second a thread
makes all the updates of its own buckets. That is about five times the work of a plain loop, so it needs many threads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.loops import Body, Buffer, Compute, Fold, Immediate, Load, Loop, Store, walk
from jitfuse.codegen.vectorise import vectorise
from jitfuse.lower import sinks as nests
from jitfuse.lower.blocks import EVERYONE, Blocks, Temporary, folds_only_within
from jitfuse.lower.schedule import schedule
from jitfuse.lower.sinks import Chunked, Sink
from jitfuse.lower.terms import I64, Terms, picked

Parts: TypeAlias = list[list[Sink]]

_BUCKETS, _BLOCK = 128, 4096
_RUN = 256  # neighbouring items that share a bucket. The buckets take such runs in turn, which evens out their loads
_FEWEST_UPDATES = 1 << 16
_FEWEST_THREADS, _THREADS_A_CHUNK = 16, 8  # with fewer, a plain loop or the chunks by themselves are about as quick
_MOST_SINKS = 8


def _is_update(sink: Sink) -> bool:
    return bool(sink.ordered and picked(sink.address))


def _grouped(sinks: Sequence[Sink], key: Callable[[Sink], Hashable]) -> Parts:
    return [[sink for sink in sinks if key(sink) == each] for each in dict.fromkeys(map(key, sinks))]


def _without_chunks(terms: Terms, updates: list[Sink], body: Body) -> list[Sink]:
    """Return the updates as one loop. Each goes to the table of the chunk that has it in this vectorised body."""
    if not isinstance(stretch := updates[0].loops[-1], Chunked):
        return updates
    (lanes,) = (loop.lanes for loop in walk(body) if isinstance(loop, Loop) and loop.var == stretch)
    whole, chunk = ix.Var(f"{stretch}w", stretch.extent), stretch.chunk
    number = ((whole.index // lanes + 1) * chunk.extent - 1) // -(-stretch.extent // lanes)
    return nests.changed(terms, updates, {stretch: whole.index, chunk: number}, {stretch: [whole], chunk: []})


def split(terms: Terms, sinks: Sequence[Sink], body: Body, threads: int) -> tuple[Parts, Parts] | None:
    """Return the sinks that can go first, by their loops, and the updates of each table.

    Return None unless buckets pay and change no bit.
    """
    updates, others = [s for s in sinks if _is_update(s)], [s for s in sinks if not _is_update(s)]
    if not updates or any(sink.loops != updates[0].loops or ix.symbols(sink.address) for sink in updates):
        return None
    *chunks, var = updates[0].loops
    if chunks != ([var.chunk] if isinstance(var, Chunked) else []) or len(updates) > _MOST_SINKS:
        return None
    count = math.prod(chunk.extent for chunk in chunks)
    if not isinstance(count * var.extent, int) or var.extent < _FEWEST_UPDATES:
        return None
    if threads < max(_FEWEST_THREADS, _THREADS_A_CHUNK * count):
        return None
    is_large = all(high - low >= _BUCKETS * _RUN // 2 for low, high in (ix.bounds(sink.address) for sink in updates))
    are_exact = all(sink.term.op == "constant" or sink.term.dtype.kind != "f" for sink in others)  # in any lanes
    if not (is_large and are_exact and folds_only_within(updates, var)):
        return None
    updates = _without_chunks(terms, updates, body)
    return _grouped(others, lambda sink: sink.loops), _grouped(updates, lambda sink: sink.buffer)


def in_buckets(terms: Terms, sinks: Sequence[Sink], temporary: Temporary, cpu: Cpu) -> list[Body]:
    """Return the two phases for the updates of one table. No two of the sinks store to the same item."""
    (var,), sink, dtype = sinks[0].loops, sinks[0], sinks[0].term.dtype
    low, high = (end(ix.bounds(each.address)[at] for each in sinks) for at, end in enumerate((min, max)))
    blocks, room = Blocks(var, _BLOCK // len(sinks)), _BLOCK // len(sinks) * len(sinks)
    block, item = blocks.number, ix.Var("listed", blocks.item.extent * len(sinks))
    dtypes = {"bucket": I64, "place": I64, "value": dtype}
    own, listing = {name: Buffer(f"{name}s", each, private=room) for name, each in dtypes.items()}, list[Sink]()
    for number, update in enumerate(blocks.within(terms, each) for each in sinks):
        bucket = terms.position((update.address - low) // _RUN % _BUCKETS)
        if update.mask:  # one more bucket has the updates that are not made
            bucket = terms.compute("where", I64, update.mask, bucket, terms.constant(_BUCKETS, I64))
        columns = zip(own.values(), (bucket, terms.position(update.address - low), update.term))
        at = number * blocks.item.extent + blocks.item.index
        listing += (Sink(buffer, at, term, (blocks.item,)) for buffer, term in columns)
    listed = vectorise(schedule(listing, blocks.bound), cpu)[0]

    places, values = (temporary(each, var.extent * len(sinks)) for each in (I64, dtype))
    starts = temporary(I64, block.extent * (_BUCKETS + 1))
    cursors, each = Buffer("cursors", I64, private=_BUCKETS + 1), ix.Var("each", _BUCKETS + 1)
    first_of_block, its_cursor = block.index * (_BUCKETS + 1), ix.Var("bucket", _BUCKETS + 1).index
    ranks = Buffer("ranks", I64, private=room)  # of each update among those of its bucket
    counting = (
        Load("bucket", own["bucket"], item.index),
        Load("cursor", cursors, its_cursor),
        Compute("next", I64, "add", ("cursor", "one")),
        Store(cursors, its_cursor, "next"),
        Store(ranks, item.index, "cursor"),
    )
    placing = (
        Load("size", cursors, each.index),
        Fold("end", I64, "add", "size"),
        Compute("start", I64, "subtract", ("end", "size")),
        Store(cursors, each.index, "start"),
        Store(starts, first_of_block + each.index, "start"),
    )
    sorted_at = block.index * room + ix.Var("cursor", _BLOCK).index + ix.Var("rank", _BLOCK).index
    moving = (
        Load("bucket", own["bucket"], item.index),
        Load("cursor", cursors, its_cursor),
        Load("rank", ranks, item.index),
        Load("place", own["place"], item.index),
        Load("value", own["value"], item.index),
        Store(places, sorted_at, "place"),
        Store(values, sorted_at, "value"),
    )
    sorting = (
        *listed,
        Immediate("zero", I64, I64.type(0)),
        Immediate("one", I64, I64.type(1)),
        Loop(each, (Store(cursors, each.index, "zero"),)),
        Loop(item, counting, ordered=True),
        Loop(each, placing, ordered=True),
        Loop(item, moving),
    )

    owned, size = ix.Var("owned", _BUCKETS), ix.Symbol("size", _BLOCK + 1, usual=_BLOCK // _BUCKETS)
    entry = ix.Var("entry", size.index)
    found_at = block.index * room + ix.Var("start", _BLOCK).index + entry.index
    updating = (
        Load("place", places, found_at),
        Load("value", values, found_at),
        Store(sink.buffer, ix.Var("place", high - low + 1).index + low, "value", op=sink.op),
    )
    of_block = (
        Load("start", starts, first_of_block + owned.index),
        Load("end", starts, first_of_block + owned.index + 1),
        Compute(size.text, I64, "subtract", ("end", "start")),
        Loop(entry, updating, ordered=True),
    )
    second = Loop(owned, (Loop(block, of_block, ordered=True),), share=EVERYONE)
    return [(blocks.around(sorting),), (second,)]
