"""The nodes of a loop group as terms, and its roots as sinks. A complex value is two terms, its `part`s."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from jitfuse.base.floats import real_dtype
from jitfuse.codegen import index as ix
from jitfuse.codegen.loops import Buffer
from jitfuse.ir.node import (
    Concatenate,
    Constant,
    Elementwise,
    Gather,
    Iota,
    Node,
    Reduce,
    Reindex,
    Scan,
    Scatter,
    Write,
)
from jitfuse.ir.strides import Layouts
from jitfuse.lower import reductions
from jitfuse.lower.sinks import Sink
from jitfuse.lower.terms import Term, Terms
from jitfuse.partition import sites
from jitfuse.partition.group import Group, Root
from jitfuse.partition.sites import Site


def part_dtype(dtype: np.dtype) -> np.dtype:
    return real_dtype(dtype) if dtype.kind == "c" else dtype


def _parts(node: Node) -> range:
    return range(2 if node.dtype.kind == "c" else 1)


class Expressions:
    def __init__(self, group: Group, layouts: Layouts, loaded: Container[Node], terms: Terms) -> None:
        """`loaded` has the constants whose values are not to be written into the code."""
        self.group, self.layouts, self.loaded, self.terms = group, layouts, loaded, terms
        self.buffers: dict[Node, Buffer] = {}  # by the first version of each
        self._known: dict[tuple[Node, tuple[ix.Index, ...], int], Term] = {}

    def place(self, node: Node, index: tuple[ix.Index, ...], part: int) -> tuple[Buffer, ix.Index]:
        memory = self.layouts.memory[node]
        dtype, address = part_dtype(node.dtype), ix.dot(index, self.layouts.strides[node])
        buffer = self.buffers.setdefault(memory, Buffer(f"b{len(self.buffers)}", dtype, format=memory.format))
        if memory.format.is_packed:
            return buffer, address + part * dtype.itemsize
        return buffer, address * len(_parts(node)) + part

    def term(self, node: Node, site: Site, part: int = 0) -> Term:
        key = (node, site.index, part)
        if key not in self._known:
            self._known[key] = self._term(node, site, part)
        return self._known[key]

    def _term(self, node: Node, site: Site, part: int) -> Term:
        terms, dtype = self.terms, part_dtype(node.dtype)
        if (
            isinstance(node, Constant)
            and node not in self.loaded
            and all(isinstance(index, int) for index in site.index)
        ):
            value = node.value[site.index]
            return terms.constant((value.real, value.imag)[part] if node.dtype.kind == "c" else value, dtype)
        if node not in self.group.nodes or isinstance(node, Write):
            return terms.load(*self.place(node, site.index, part))
        match node:
            case Iota():
                return terms.position(ix.compose([node.expr], node.shape, site.index)[0])
            case Reindex() | Gather():
                return self.term(node.operands[0], site.at(self._mapped(node, site, node.operands[1:])), part)
            case Concatenate():
                return self._choose(list(sites.pieces(node, site)), site.index[node.axis], part)
            case Reduce():
                loops, inside = sites.reduction_site(node, site, self.layouts)
                return reductions.fold(terms, node.op, loops, self.term(node.operands[0], inside))
        return self._elementwise(node, site, part)

    def _operand(self, operand: Node, site: Site, part: int = 0) -> Term:
        return self.term(operand, sites.broadcast_site(site, operand), part)

    def _elementwise(self, node: Node, site: Site, part: int) -> Term:
        if node.op in ("copy", "real", "imag"):
            return self._operand(node.operands[0], site, part if node.op == "copy" else node.op == "imag")
        if node.op == "complex":
            return self._operand(node.operands[part], site)
        args = [self._operand(operand, site, part * (operand.dtype.kind == "c")) for operand in node.operands]
        op = f"libm_{node.op}" if isinstance(node, Elementwise) and node.libm else node.op
        return self.terms.compute(op, part_dtype(node.dtype), *args)

    def _mapped(self, node: Reindex | Gather | Write, site: Site, indices: tuple[Node, ...]) -> tuple[ix.Index, ...]:
        picks = [self.terms.pick(self._operand(i, site), var.extent) for i, var in zip(indices, node.picks)]
        return sites.mapped(node, node.region if isinstance(node, Write) else node.shape, site, picks)

    def _choose(self, pieces: list[tuple[Node, ix.Index, Site]], along: ix.Index, part: int) -> Term:
        if len(pieces) == 1:
            return self.term(pieces[0][0], pieces[0][2], part)
        first, second = pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :]
        return self.terms.choice(
            along - first[-1][1], lambda: self._choose(first, along, part), lambda: self._choose(second, along, part)
        )

    def sinks(self, root: Root) -> list[Sink]:
        node, site = root.node, root.site
        if root.accumulates:
            assert isinstance(node, Reduce)
            index = tuple(0 if axis in node.axes else at for axis, at in enumerate(site.index))
            reduced = frozenset().union(*(ix.variables(site.index[axis]) for axis in node.axes))
            return [Sink(*self.place(node, index, 0), self.term(node.operands[0], site), site.loops, node.op, reduced)]
        if isinstance(node, Scan):
            return [self._scan(node, site)]
        if not isinstance(node, Write):
            return [
                Sink(*self.place(node, site.index, part), self.term(node, site, part), site.loops)
                for part in _parts(node)
            ]
        index = self._mapped(node, site, node.indices)
        plain = {atom for at in index for atom, _ in ix.terms_of(at) if len(ix.terms_of(at)) == 1}
        may_repeat = isinstance(node, Scatter) and not node.distinct
        repeats = frozenset(site.loops).difference(plain) if may_repeat else frozenset()
        # Two turns may hit one item unless they differ in an axis that no index depends on.
        if may_repeat:
            uneven = (atom for at in index for atom in ix.atoms_in(at) if not isinstance(atom, ix.Var))
            repeats = repeats.union(*(atom.variables for atom in uneven))
        op = "" if node.op == "copy" else node.op
        values = [self._operand(node.operands[1], site, part) for part in _parts(node)]
        mask = self._operand(node.mask, site) if node.mask else None
        return [
            Sink(*self.place(node, index, part), value, site.loops, op, repeats, mask=mask, is_scattered=may_repeat)
            for part, value in enumerate(values)
        ]

    def _scan(self, node: Scan, site: Site) -> Sink:
        (buffer, address), value = self.place(node, site.index, 0), self.term(node.operands[0], site)
        along = ix.loop_variables(site.index[node.axis])
        if not along:
            return Sink(buffer, address, value, site.loops)
        (var,) = along
        if var == site.loops[-1]:
            return Sink(buffer, address, self.terms.running(node.op, var, value), site.loops, ordered=along)
        return Sink(buffer, address, value, site.loops, node.op, along, address - ix.stride(address, var))  # type: ignore[operator]
