"""Cuts a long scatter that combines into chunks for the threads. Each fills a table of its own, merged in order.

The number of chunks follows from the sizes alone, so the number of threads changes no bit of a sum.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import CACHE_LINE
from jitfuse.codegen.folds import identity
from jitfuse.codegen.loops import Buffer
from jitfuse.ir import layout
from jitfuse.ir.node import Node, Scatter
from jitfuse.ir.strides import Layouts
from jitfuse.lower.sinks import Chunked, Sink, changed
from jitfuse.lower.terms import BOOL, Terms, reachable
from jitfuse.partition.group import Group
from jitfuse.target import costs

Sizes: TypeAlias = Mapping[Buffer, ix.Extent]  # the number of items in each table

# For each number of chunks, the values that each chunk must have for one item of its table.
_VALUES_AN_ITEM = {2: 2, 4: 4, 8: 8, 16: 16, 32: 32, 64: 64}
_LARGE_TABLE = 1 << 15  # items
_FAR_BYTES = 1 << 20  # of a table that does not stay in a core's own caches
_FEW_INSTRUCTIONS = 12
_INSTRUCTIONS_A_VALUE = 2  # to combine it with an item, which vectors do not help
_LANES = 4  # that share each other instruction


def _may_regroup(node: Scatter, layouts: Layouts) -> bool:
    """Return whether a scatter fills memory with no gaps, and gives the same in any grouping, but for rounding."""
    if node.op == "copy" or node.by_turns or (node.op == "multiply" and node.dtype.kind == "f"):
        return False
    dense = layout.dense_strides(node.shape, layouts.order(node))
    return all(ix.same_form(n, 1) or ix.same_form(a, b) for n, a, b in zip(node.shape, layouts.strides[node], dense))


def table_sizes(group: Group, layouts: Layouts, buffers: Mapping[Node, Buffer]) -> Sizes:
    """Return the tables of a group's scatters, or none unless all of those may be cut into chunks."""
    nodes = [root.node for root in group.roots if isinstance(root.node, Scatter)]
    if not all(_may_regroup(node, layouts) for node in nodes):
        return {}
    return {buffers[layouts.memory[node]]: node.size for node in nodes}


def chunk_count(sinks: Sequence[Sink], outer: ix.Var, tables: Sizes) -> ix.Extent:
    """Return the number of chunks, which is a power of two, as an expression of the sizes.

    It may come to 0, if the sizes may make a table so large that even one copy of it is too dear.
    """
    scattered = [sink for sink in sinks if sink.is_scattered]
    if not tables or ix.most(outer.extent) < 2 or any(sink.loops[:1] != (outer,) for sink in sinks):
        return 1
    values: ix.Index = sum(math.prod(var.extent for var in sink.loops) for sink in scattered)
    items: ix.Index = sum(tables.values())
    shared = sum(term.instructions for term in reachable(need for sink in sinks for need in sink.needs))
    each_ns = (_INSTRUCTIONS_A_VALUE + shared / _LANES / len(scattered)) * costs.INSTRUCTION_NS
    least_values = math.ceil(costs.REDUCTION_CHUNK_NS / each_ns)
    if ix.estimate(values) < 2 * least_values:
        return 1
    choices = (
        count * ix.clamp(values + 1 - count * ix.maximum(share * items, least_values), 2)
        for count, share in _VALUES_AN_ITEM.items()
        if count <= ix.most(outer.extent)
    )
    count = functools.reduce(ix.maximum, choices)
    if all(symbol.slot is not None for symbol in ix.symbols(items)) and ix.estimate(count) == 0:
        return 1
    may_do_without = len(scattered) == len(sinks) and ix.most(items) >= _LARGE_TABLE
    return count if may_do_without else ix.maximum(count, 1)


def without_chunks(terms: Terms, sinks: Sequence[Sink], outer: ix.Var, count: ix.Extent) -> list[Sink]:
    """Return the sinks that do the whole scatter in its own table, on one thread, where there are no chunks."""
    if ix.bounds(count)[0] > 0:
        return []
    whole = ix.Var(f"{outer}w", outer.extent * (1 - ix.minimum(count, 1)))
    direct = changed(terms, sinks, {outer: whole.index}, {outer: [whole]})
    return [replace(sink, loops=(ix.Var("once", 1), *sink.loops)) for sink in direct]


def without_vectors_if_far(sink: Sink) -> Sink:
    """Make a plain loop of a scatter that only waits for memory, since vectors keep fewer of its loads in flight."""
    low, high = ix.bounds(sink.address)
    if not sink.is_scattered or (high - low) * sink.buffer.dtype.itemsize < _FAR_BYTES:
        return sink
    is_light = sum(term.instructions for term in reachable(sink.needs)) <= _FEW_INSTRUCTIONS
    return replace(sink, is_scattered=not is_light or any(isinstance(var, Chunked) for var in sink.loops))


def privatised(
    terms: Terms,
    sinks: Sequence[Sink],
    buffer: Buffer,
    size: ix.Extent,
    chunk: ix.Var,
    temporary: Callable[[np.dtype, int], Buffer],
) -> tuple[Sink, list[Sink], Sink]:
    """Give each chunk a table in place of a buffer. Return what clears those, the new sinks, and what merges them."""
    own, dtype = [sink for sink in sinks if sink.buffer == buffer], buffer.dtype
    line = 2 * CACHE_LINE // dtype.itemsize  # neighbouring lines are fetched together, so threads must share no pair
    row = (size + line - 1) // line * line
    values = sum(math.prod(ix.most(var.extent) for var in sink.loops) for sink in sinks if sink.is_scattered)
    most_chunks, most_items = ix.most(chunk.extent), ix.most(size)
    room = max(values // min(_VALUES_AN_ITEM.values()), most_items * min(ix.bounds(chunk.extent)[0], 1))
    partial = temporary(dtype, min(room, most_chunks * most_items) + most_chunks * line)
    item = ix.Var(f"item_{size}", size * ix.minimum(chunk.extent, 1))
    op, start = own[0].op, chunk.index * row
    nothing = terms.constant(identity(op, dtype), dtype)
    clear = Sink(partial, start + item.index, nothing, (chunk, item))
    moved = [replace(s, buffer=partial, address=start + s.address) if s.buffer == buffer else s for s in sinks]

    total = terms.load(partial, clear.address)
    bits = np.dtype(f"u{dtype.itemsize}")
    compared = [terms.compute("bitcast", bits, term) if dtype.kind == "f" else term for term in (total, nothing)]
    is_hit = terms.compute("not_equal", BOOL, *compared)  # another thread of the caller's may own the other items
    return clear, moved, Sink(buffer, item.index, total, (item, chunk), op, frozenset([chunk]), mask=is_hit)
