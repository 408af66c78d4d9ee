"""Turns sinks into loop IR. Each term is computed in the outermost loop that binds all its variables.

A fold becomes a loop at that same place, and folds that do not wait for one another share theirs.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import field
from typing import Any

from jitfuse.codegen import index as ix
from jitfuse.codegen.loops import Body, Buffer, Compute, Fold, Immediate, Load, Loop, Position, Statement, Store
from jitfuse.codegen.records import structure
from jitfuse.lower.sinks import Chunked, Sink
from jitfuse.lower.terms import BOOL, I64, Pick, Term, reachable, time_ns
from jitfuse.target import costs

_MOST_SCRATCH_BYTES = 128 << 10


@structure
class _Nest:
    """A loop that is still to be written."""

    var: ix.Var
    sinks: list[Sink] = field(default_factory=list)
    folds: list[Term] = field(default_factory=list)
    keeps: dict[Term, Buffer] = field(default_factory=dict)  # rows that it stores for a later loop
    takes: dict[Term, Buffer] = field(default_factory=dict)

    @property
    def needs(self) -> list[Term]:
        return [*(need for sink in self.sinks for need in sink.needs), *(fold.args[0] for fold in self.folds)]


class _Scheduler:
    def __init__(self, sizes: frozenset[ix.Var], keeps_rows: bool) -> None:
        self.sizes, self.keeps_rows = sizes, keeps_rows
        self.numbers = itertools.count()
        self.scratch_bytes = 0

    def _name(self) -> str:
        return f"v{next(self.numbers)}"

    def body(self, nest: _Nest, loops: tuple[ix.Var, ...], names: dict[Term, str]) -> Body:
        bound, statements = self.sizes.union(loops), list[Statement]()
        for term, row in nest.takes.items():
            names[term] = self._name()
            statements.append(Load(names[term], row, nest.var.index))
        needed = [term for term in reachable(nest.needs, lambda term: term not in names) if term not in names]
        local = sorted((term for term in needed if term.free <= bound), key=lambda term: term.number)

        # A term's stage is the number of loops, one after another, that it must wait for.
        stages: dict[Term, int] = {}
        for term in sorted(needed, key=lambda term: term.number):
            waits = term.op == "fold" and term.free <= bound
            stages[term] = waits + max((stages.get(need, 0) for need in term.needs), default=0)
        inner: dict[tuple[int, ix.Var], _Nest] = {}
        for term in local:
            if term.op == "fold":
                inner.setdefault((stages[term], term.data[1]), _Nest(term.data[1])).folds.append(term)
        # Stores come last, since they may overwrite what a fold reads.
        deeper = [sink for sink in nest.sinks if len(sink.loops) > len(loops)]
        last = max(
            [stage for stage, _ in inner] + [stages.get(need, 0) + 1 for sink in deeper for need in sink.needs],
            default=0,
        )
        for sink in deeper:
            key = (last, sink.loops[len(loops)])
            if key not in inner or not inner[key].sinks:
                inner[key] = inner.pop(key, _Nest(key[1]))
            inner[key].sinks.append(sink)
        ordered = sorted(inner, key=lambda key: key[0])
        if self.keeps_rows:
            self._share_rows([inner[key] for key in ordered], bound, names)

        for stage in range(last + 1):
            statements += [self._loop(inner[key], loops, names) for key in ordered if key[0] == stage]
            for term in local:
                if stages[term] == stage and term.op != "fold":
                    statements += self._statements(term, names)
        statements += [Store(row, nest.var.index, names[term]) for term, row in nest.keeps.items()]
        for sink in nest.sinks:
            if len(sink.loops) == len(loops):
                statements += self._store(sink, names)
        return tuple(statements)

    def _loop(self, nest: _Nest, loops: tuple[ix.Var, ...], outer_names: dict[Term, str]) -> Loop:
        var, names = nest.var, dict(outer_names)
        assert var not in loops, f"a loop over {var} inside another would take the outer one's values"
        body = list(self.body(nest, (*loops, var), names))
        for term in nest.folds:
            outer_names[term] = self._name()
            body.append(Fold(outer_names[term], term.args[0].dtype, term.data[0], names[term.args[0]]))
        share = (var.chunk.index, var.chunk.extent) if isinstance(var, Chunked) else None
        return Loop(var, tuple(body), any(var in sink.ordered for sink in nest.sinks), share=share)

    def _share_rows(self, nests: Sequence[_Nest], bound: frozenset[ix.Var], names: dict[Term, str]) -> None:
        """Let the first of two loops over one row store a costly value that both need."""
        computed_by: dict[Term, _Nest] = {}
        for nest in nests:
            var, inside = nest.var, bound | {nest.var}
            if isinstance(var, Chunked):
                continue

            def descend(term: Term, nest: _Nest = nest) -> bool:
                if nest.var not in term.free or term in names:
                    return False
                first = computed_by.get(term)
                if first is None or first is nest or not self._is_worth_keeping(term, nest.var, first):
                    return True
                if term not in first.keeps:
                    first.keeps[term] = Buffer(f"row{next(self.numbers)}", term.dtype, nest.var.high + 1)
                    self.scratch_bytes += (nest.var.high + 1) * term.dtype.itemsize
                nest.takes[term] = first.keeps[term]
                return False

            for term in list(reachable(nest.needs, descend)):
                if var in term.free and term.free <= inside:
                    computed_by.setdefault(term, nest)

    def _is_worth_keeping(self, term: Term, var: ix.Var, first: _Nest) -> bool:
        if term in first.keeps:
            return True
        work = [t for t in reachable([term], lambda t: var in t.free and t not in first.keeps) if var in t.free]
        costly = any(t.op == "fold" for t in work) or time_ns(work) >= costs.KEPT_ITEM_NS
        return costly and self.scratch_bytes + (var.high + 1) * term.dtype.itemsize <= _MOST_SCRATCH_BYTES

    def _address(self, index: ix.Index, names: dict[Term, str]) -> ix.Index:
        def plain(atom: Any) -> ix.Index:
            if isinstance(atom, ix.Symbol):
                return atom.index
            name, extent = (names[atom.term], atom.high + 1) if isinstance(atom, Pick) else (atom.text, atom.extent)
            return ix.Var(name, extent).index

        return ix.map_leaves(index, plain)

    def _statements(self, term: Term, names: dict[Term, str]) -> list[Statement]:
        args, name = tuple(names[arg] for arg in term.args), self._name()
        names[term] = name
        match term.op:
            case "constant":
                return [Immediate(name, term.dtype, term.data)]
            case "position":
                return [Position(name, self._address(term.index, names))]
            case "load":
                return [Load(name, term.data, self._address(term.index, names))]
            case "running":
                return [Fold(name, term.dtype, term.data[0], args[0])]
            case "choice":
                test, zero, negative = self._name(), self._name(), self._name()
                return [
                    Position(test, self._address(term.index, names)),
                    Immediate(zero, I64, I64.type(0)),
                    Compute(negative, BOOL, "less", (test, zero)),
                    Compute(name, term.dtype, "where", (negative, *args)),
                ]
        return [Compute(name, term.dtype, term.op, args)]

    def _store(self, sink: Sink, names: dict[Term, str]) -> list[Statement]:
        address, value = self._address(sink.address, names), names[sink.term]
        mask = names[sink.mask] if sink.mask else ""
        if not sink.op:
            return [Store(sink.buffer, address, value, mask=mask)]
        if sink.is_atomic or (sink.is_scattered and sink.ordered.intersection(sink.loops[-1:])):
            return [Store(sink.buffer, address, value, mask=mask, op=sink.op)]
        old, new = self._name(), self._name()
        return [
            Load(old, sink.buffer, address if sink.previous is None else self._address(sink.previous, names)),
            Compute(new, sink.buffer.dtype, sink.op, (old, value)),
            Store(sink.buffer, address, new, mask=mask),
        ]


def schedule(sinks: list[Sink], sizes: frozenset[ix.Var] = frozenset(), keeps_rows: bool = True) -> Body:
    """Return the body. `sizes` are variables that have their values already."""
    return _Scheduler(sizes, keeps_rows).body(_Nest(ix.Var("top", 1), sinks), (), {})
