"""Lets many threads share a scatter into a large table, with each item's updates in their own order.

The table's items belong to buckets. The first phase sorts each block of updates by bucket, and in the second a thread
makes all the updates of its own buckets. That is about three times the work of a plain loop, so it needs many threads.
"""

from __future__ import annotations

from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.loops import Body, Buffer, Compute, Fold, Immediate, Load, Loop, Store
from jitfuse.codegen.vectorise import vectorise
from jitfuse.lower import scatters
from jitfuse.lower.blocks import EVERYONE, Blocks, Temporary, folds_only_within
from jitfuse.lower.schedule import schedule
from jitfuse.lower.sinks import Sink
from jitfuse.lower.terms import I64, Terms

FEWEST_THREADS = 8
_BUCKETS, _BLOCK = 128, 4096
_RUN = 256  # neighbouring items that share a bucket. The buckets take such runs in turn, which evens out their loads
_FEWEST_UPDATES = 1 << 17
_ENOUGH_CHUNKS = 16
_INSTRUCTIONS_AN_UPDATE = 16


def has_buckets(sink: Sink, tables: scatters.Sizes) -> bool:
    """Return whether a scatter is large, and buckets give the bits that it has with few threads."""
    if not (sink.is_scattered and len(sink.loops) == 1 and sink.ordered) or ix.symbols(sink.address):
        return False
    (var,), (low, high) = sink.loops, ix.bounds(sink.address)
    if not isinstance(var.extent, int) or var.extent < _FEWEST_UPDATES or high - low < _BUCKETS * _RUN // 2:
        return False
    most_chunks = 1 if sink.buffer.dtype.kind == "f" else _ENOUGH_CHUNKS - 1
    return ix.most(scatters.chunk_count([sink], var, tables)) <= most_chunks and folds_only_within([sink], var)


def in_buckets(terms: Terms, sink: Sink, temporary: Temporary, cpu: Cpu) -> tuple[list[Body], float]:
    """Return the two phases, and the instructions that one thread takes."""
    (var,), (low, high), dtype = sink.loops, ix.bounds(sink.address), sink.term.dtype
    blocks = Blocks(var, _BLOCK)
    block, item, update = blocks.number, blocks.item, blocks.within(terms, sink)
    bucket = terms.position((update.address - low) // _RUN % _BUCKETS)
    if update.mask:  # one more bucket has the updates that are not made
        bucket = terms.compute("where", I64, update.mask, bucket, terms.constant(_BUCKETS, I64))
    columns = {"bucket": bucket, "place": terms.position(update.address - low), "value": update.term}
    own = {name: Buffer(f"{name}s", term.dtype, private=_BLOCK) for name, term in columns.items()}
    listing = [Sink(own[name], item.index, term, (item,)) for name, term in columns.items()]
    listed, instructions = vectorise(schedule(listing, blocks.bound), cpu)

    places, values = temporary(I64, var.extent), temporary(dtype, var.extent)
    starts = temporary(I64, block.extent * (_BUCKETS + 1))
    cursors, each = Buffer("cursors", I64, private=_BUCKETS + 1), ix.Var("each", _BUCKETS + 1)
    first_of_block, its_cursor = block.index * (_BUCKETS + 1), ix.Var("bucket", _BUCKETS + 1).index
    advancing = (
        Load("bucket", own["bucket"], item.index),
        Load("cursor", cursors, its_cursor),
        Compute("next", I64, "add", ("cursor", "one")),
        Store(cursors, its_cursor, "next"),
    )
    placing = (
        Load("size", cursors, each.index),
        Fold("end", I64, "add", "size"),
        Compute("start", I64, "subtract", ("end", "size")),
        Store(cursors, each.index, "start"),
        Store(starts, first_of_block + each.index, "start"),
    )
    sorted_at = block.index * _BLOCK + ix.Var("cursor", _BLOCK).index
    moving = (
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
        Loop(item, advancing, ordered=True),
        Loop(each, placing, ordered=True),
        Loop(item, (*advancing, *moving), ordered=True),
    )

    owned, size = ix.Var("owned", _BUCKETS), ix.Symbol("size", _BLOCK + 1, usual=_BLOCK // _BUCKETS)
    entry = ix.Var("entry", size.index)
    found_at = block.index * _BLOCK + ix.Var("start", _BLOCK).index + entry.index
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
    return [(blocks.around(sorting),), (second,)], instructions * block.extent + _INSTRUCTIONS_AN_UPDATE * var.extent
