"""What a step makes on its own stack: whole tables before its loops, and rows of others as it goes."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from jitfuse.codegen import index as ix
from jitfuse.codegen import vectorise
from jitfuse.codegen.cpu import CACHE_LINE, Cpu
from jitfuse.codegen.loops import PART, PARTS, Body, Buffer, Loop, Prefetch, Store
from jitfuse.ir.node import Node
from jitfuse.ir.strides import Layouts
from jitfuse.lower import sinks as nests
from jitfuse.lower.expressions import Expressions, part_dtype
from jitfuse.lower.schedule import schedule
from jitfuse.lower.sinks import Sink
from jitfuse.lower.terms import I64, Pick, Substitution, Terms, picked, reachable
from jitfuse.partition.group import Group
from jitfuse.target import costs

_MOST_ADDRESSES = 4096  # that are worked out beforehand
_FAR_BYTES = 256 << 10  # of an array whose rows are unlikely to be near when they are picked
_ROWS_AHEAD = 2
_ONCE = ix.Var("once", 1)


class _TableExpressions(Expressions):
    """The terms of a group with tables, each in a private buffer. All rows of one made by rows have the same place."""

    def __init__(self, group: Group, tables: Tables) -> None:
        super().__init__(group, tables.layouts, tables.loaded, tables.terms)
        self.private, self.buffers = tables.private, tables.buffers

    def place(self, node: Node, index: tuple[ix.Index, ...], part: int) -> tuple[Buffer, ix.Index]:
        if node not in self.private:
            return super().place(node, index, part)
        buffer, by_rows = self.private[node]
        address = ix.dot((0, *index[1:]) if by_rows else index, self.layouts.strides[node])
        return buffer, address * (node.dtype.itemsize // buffer.dtype.itemsize) + part


class _SameForEachRow(Substitution):
    """Looks up the parts of addresses that are picked along `var` alone, so as not to work them out for each row."""

    def __init__(self, tables: Tables, var: ix.Var) -> None:
        super().__init__(tables.terms, {var: var.index})
        self.tables, self.var = tables, var

    def index(self, index: ix.Index) -> ix.Index:
        own = ix.weighted_sum((atom.index, c) for atom, c in ix.terms_of(index) if self._is_same(atom) and c > 0)
        known = self.tables.addresses
        if own == 0 or (
            own not in known and sum(s.buffer.private for s in known.values()) + self.var.extent > _MOST_ADDRESSES
        ):
            return index
        buffer = Buffer(f"addresses{len(known)}", I64, private=self.var.extent)
        sink = known.setdefault(own, Sink(buffer, self.var.index, self.terms.position(own), (self.var,)))
        return index - own + Pick(self.terms.load(sink.buffer, sink.address), ix.bounds(own)[1]).index

    def _is_same(self, atom: ix.Atom) -> bool:
        picks, rows = picked(atom.index), [buffer for buffer, by_rows in self.tables.private.values() if by_rows]
        reads_a_row = any(term.op == "load" and term.data in rows for term in reachable(picks))
        return bool(picks) and atom.variables == {self.var} and atom.low >= 0 and not reads_a_row


def _as_hints(body: Body) -> Body:
    return tuple(
        replace(s, body=_as_hints(s.body))
        if isinstance(s, Loop)
        else Prefetch(s.buffer, s.address)
        if isinstance(s, Store)
        else s
        for s in body
    )


class Tables:
    def __init__(self, group: Group, layouts: Layouts, loaded: Container[Node], terms: Terms, cpu: Cpu) -> None:
        self.group, self.layouts, self.loaded, self.terms, self.cpu = group, layouts, loaded, terms, cpu
        self.row = ix.Var("row", group.row.extent if group.row else 1)
        self.buffers: dict[Node, Buffer] = {}
        self.private: dict[Node, tuple[Buffer, bool]] = {}
        self.addresses: dict[ix.Index, Sink] = {}
        for number, (maker, by_rows) in enumerate(group.tables):
            node = maker.roots[0].node
            dtype, items = part_dtype(node.dtype), node.size // (node.shape[0] if by_rows else 1)
            parts = node.dtype.itemsize // dtype.itemsize
            self.private[node] = Buffer(f"table{number}", dtype, private=items * parts), by_rows

    def expressions(self, group: Group) -> Expressions:
        return _TableExpressions(group, self)

    def _sinks(self, group: Group, outer: ix.Atom | None = None) -> list[Sink]:
        terms, expressions = self.terms, self.expressions(group)
        sinks = [sink for root in reversed(group.roots) for sink in expressions.sinks(root)]
        if isinstance(outer, ix.Var):
            sinks = nests.changed(terms, sinks, {outer: self.row.index}, {outer: []})
        sinks = nests.unroll_short_loops(terms, nests.merge_loops(terms, nests.divide_loops(terms, sinks)))
        return nests.EdgeSplitter(terms, sinks).split(sinks)

    def _in_turn(self, parts: list[list[Sink]]) -> tuple[Body, float]:
        """Return the parts in order, and their time. Each has its own scope, and may read what earlier ones store."""
        done = [vectorise.vectorise(schedule(sinks, frozenset([self.row])), self.cpu) for sinks in parts if sinks]
        return tuple(Loop(_ONCE, body) for body, _ in done), sum(count for _, count in done) * costs.INSTRUCTION_NS

    def _fetching_ahead(self, sinks: list[Sink]) -> Body:
        """Prefetch the embeddings of a later row. The processor cannot guess them, and would wait for each row's."""
        terms, row = self.terms, self.row
        far = {buffer for node, buffer in self.buffers.items() if node.most_items * node.dtype.itemsize >= _FAR_BYTES}
        lines: list[Sink] = []
        for sink in (sink for sink in sinks if sink.loops):
            inner = sink.loops[-1]
            for load in (term for term in reachable([sink.term]) if term.op == "load" and term.data in far):
                by_data = any(row in pick.free for pick in picked(load.index))
                if by_data and load.free <= {row, *sink.loops} and ix.stride(load.index, inner) == 1:
                    items = CACHE_LINE // load.dtype.itemsize
                    line = ix.Var(f"{inner}l", -(-inner.extent // items))
                    later = {row: ix.minimum(row.index + _ROWS_AHEAD, row.extent - 1), inner: line.index * items}
                    touch = Sink(load.data, load.index, terms.constant(0, load.dtype), sink.loops)
                    lines += nests.changed(terms, [touch], later, {inner: [line]})
        return (Loop(_ONCE, _as_hints(schedule(lines, frozenset([row])))),) if lines else ()

    def by_rows(self) -> tuple[Body, float]:
        """Return the loop that makes a row of each table and then one of the group's own, and its time."""
        makers = [maker for maker, by_rows in self.group.tables if by_rows]
        parts = [self._sinks(maker, ix.lone_atom(maker.roots[0].site.index[0])) for maker in makers]
        own = self._sinks(self.group, self.group.row)
        for var in dict.fromkeys(var for sink in own for var in sink.loops if isinstance(var.extent, int)):
            looked_up = _SameForEachRow(self, var)
            own = [replace(sink, term=looked_up(sink.term)) if var in sink.loops else sink for sink in own]
        body, row_ns = self._in_turn([*parts, own])
        body = self._fetching_ahead([sink for part in parts for sink in part]) + body
        time_ns = row_ns * self.row.extent
        share = (PART.index, PARTS.index) if time_ns >= costs.THREADS_NS else None
        return (Loop(self.row, body, share=share),), time_ns

    def prologue(self) -> tuple[Body, float]:
        """Return what every thread makes for itself first, and its time. Call this after the other methods."""
        whole = [self._sinks(maker) for maker, by_rows in self.group.tables if not by_rows]
        return self._in_turn([*whole, list(self.addresses.values())])
