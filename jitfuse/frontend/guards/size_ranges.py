"""Gives the symbols of a finished graph the ranges that it is compiled for.

A plan's memory is laid out for the largest sizes that it serves, and its loops are tuned for those in the middle. So a
parameter on which some extent depends is confined to a range around its present value, as wide as memory allows.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.frontend.guards.symbols import Symbols
from jitfuse.ir import symbols as in_graph
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Define, Node, Reindex
from jitfuse.ir.regions import UNBOUNDED, Branch, Region, Repeat

_HUGE = 1 << 32  # as the bound of an extent
_OCTAVES = (4, 2, 1)  # that a range spans
_FREE_BYTES, _MOST_GROWTH = 128 << 20, 8  # of the largest value. Memory that is not touched costs only addresses
_SPARE_RESULTS, _SPARE_ARENA = 512 << 20, 4 << 30  # bytes, for sizes that the data decide


def with_tight_counters(graph: Graph, values: in_graph.Values, limits: in_graph.Values, depth: int = 0) -> Graph:
    """Return the graph with these values bound, and with the tightest ranges for its counters and defined symbols.

    Counters are named by their depth, so that equal loops are equal kernels.
    """
    values = dict(values)

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node:
        if isinstance(node, Define) and (old := node.symbol) in limits:
            high = max(ix.most(in_graph.bound(limits[old], values)), old.low + 1)
            values[old] = (symbol := ix.Symbol(old.text, high + 1, old.low)).index
            return new.add(replace(node, operands=operands, symbol=symbol))
        if isinstance(node, Branch):
            return new.add(replace(node, operands=operands, body=with_tight_counters(node.body, values, limits, depth)))
        if not isinstance(node, Repeat):
            return in_graph.bind_node(new, node, operands, values)
        count = in_graph.bound(node.count, values)
        counter = ix.Symbol(f"t{depth}", min(ix.most(count), node.limit or UNBOUNDED))
        body = with_tight_counters(node.body, {**values, node.counter: counter.index}, limits, depth + 1)
        return new.add(replace(node, operands=operands, body=body, count=count, counter=counter, limit=None))

    return graph.rewritten(rewrite)


def _nodes(graph: Graph) -> Iterator[Node]:
    for node in graph:
        yield from _nodes(node.body) if isinstance(node, Region) else [node]


def _sizing(graph: Graph, limits: in_graph.Values) -> set[str]:
    """Return the names of the symbols on which extents depend."""
    extents = tuple(n for node in _nodes(graph) for n in node.extents)
    found = set(in_graph.symbols_in(extents))
    names = {symbol.text for symbol in found}
    found.update(in_graph.symbols_in(tuple(limit for symbol, limit in limits.items() if symbol.text in names)))
    if any(ix.most(extent) > _HUGE for extent in extents if any(s.slot is None for s in ix.symbols(extent))):
        found |= in_graph.free_symbols(node for node in graph if isinstance(node, Region))  # by way of a count
    return {symbol.text for symbol in found}


def _limits(symbols: Symbols) -> dict[ix.Symbol, ix.Index]:
    """Return the bounds that the call's sizes put on the symbols that the data decide."""
    return {s: symbols.simplified(limit) for s, limit in symbols.of_data.items() if isinstance(limit, ix.Expr)}


def _range(value: int, octaves: int) -> tuple[int, int]:
    power = 1 + max(value.bit_length() - 2, 0) // octaves * octaves
    return (1 << power if power > 1 else 0), (1 << power + octaves) - 1


def _within(symbols: Symbols, graph: Graph, ranges: dict[ix.Symbol, tuple[int, int]]) -> Graph:
    free = {}
    for symbol in symbols.ranges.keys() - symbols.fixed.keys():
        lows, highs = zip(symbols.ranges[symbol], ranges.get(symbol, symbols.ranges[symbol]))
        free[symbol] = ix.Symbol(symbol.text, min(highs) + 1, max(lows), symbol.slot, symbol.usual).index
    fixed = {symbol: ix.substitute(value, free) for symbol, value in symbols.fixed_parameters.items()}
    return with_tight_counters(graph, free | fixed, _limits(symbols))


def _largest(graph: Graph) -> int:
    return max(
        (node.most_items * node.dtype.itemsize for node in _nodes(graph) if not isinstance(node, Reindex)), default=0
    )


def require_modest_room(graph: Graph, arena_bytes: int) -> None:
    """Refuse a plan that reserves far more for sizes from the data than its other arrays take."""

    def nbytes(nodes: Iterable[Node], is_late: bool) -> int:
        late = {node: any(symbol.slot is None for symbol in in_graph.symbols_in(node.shape)) for node in nodes}
        return sum(node.most_items * node.dtype.itemsize for node in late if late[node] == is_late)

    room = 2 * _MOST_GROWTH * nbytes((node for node in _nodes(graph) if not isinstance(node, Reindex)), False)
    if nbytes((node for node, _ in graph.outputs), True) > room + _SPARE_RESULTS or arena_bytes > room + _SPARE_ARENA:
        raise Unsupported("the plan would reserve too much memory for sizes that depend on the data")


def with_size_ranges(symbols: Symbols | None, graph: Graph) -> Graph:
    """Return the graph to compile, and guard the ranges that its parameters are confined to."""
    if not symbols or not symbols.values:
        return graph
    ranged = _within(symbols, graph, {})
    names = _sizing(ranged, _limits(symbols))
    if not (sizing := {s: symbols.values[s] for s in symbols.ranges if s.text in names}):
        return ranged
    room = max(_FREE_BYTES, _MOST_GROWTH * _largest(_within(symbols, graph, {s: (n, n) for s, n in sizing.items()})))
    for octaves in _OCTAVES:
        ranges = {symbol: _range(value, octaves) for symbol, value in sizing.items()}
        if _largest(ranged := _within(symbols, graph, ranges)) <= room:
            for symbol, (low, high) in ranges.items():
                symbols.confine(symbol, low, high)
            return ranged
    for symbol in sizing:
        symbols.pin(symbol.index)
    return _within(symbols, graph, {})
