"""The routines that a GPU has kernels for: selecting by a mask, and searching a sorted table."""

from __future__ import annotations

from jitfuse.codegen import index as ix
from jitfuse.ir.node import Compact, Native, Node, Reindex, Search
from jitfuse.ir.strides import Layouts
from jitfuse.lower.expressions import Expressions
from jitfuse.lower.gpu.launches import Operands
from jitfuse.lower.gpu.phases import Phases
from jitfuse.lower.sinks import Sink
from jitfuse.lower.terms import BOOL, I64, Term, Terms
from jitfuse.partition.group import Group
from jitfuse.partition.sites import Site
from jitfuse.plan.steps import Step


def has_kernels(node: Node) -> bool:
    is_known = isinstance(node, Compact | Search) or (isinstance(node, Native) and node.op == "compress")
    return is_known and all(each.most_items and each.dtype.kind in "biuf" for each in (node, *node.operands))


class _Routine:
    def __init__(self, node: Node, layouts: Layouts, operands: Operands) -> None:
        views = (each for each in node.operands if isinstance(each, Reindex))
        in_place: dict[Node, None] = dict.fromkeys(
            view for view in views if layouts.window(view) or view in layouts.symbolic_views
        )
        self.terms, self.node = Terms(), node
        self._expressions = Expressions(Group(0, True, in_place), layouts, (), self.terms)
        self.result, _ = self._expressions.place(node, (0,), 0)
        for position in range(len(node.operands)):
            self.item(position, ix.Var("any", node.operands[position].size).index)
        operands.add(self._expressions.buffers, [node])
        self._operands, self.phases = operands, Phases(self.terms, operands.arguments, operands.temporary)

    def item(self, operand: int, index: ix.Index) -> Term:
        return self._expressions.term(self.node.operands[operand], Site((index,), ()))

    def select(self) -> None:
        """Store each selected item, or its position, where a running count of the flags says."""
        terms, node, size = self.terms, self.node, self.node.operands[0].size
        var, counts = ix.Var("item", size), self._operands.temporary(I64, ix.most(size))
        flag = self.item(0, var.index)
        self.phases.scan_of("add", var, Sink(counts, var.index, terms.compute("cast", I64, flag), (var,)))
        count = terms.load(counts, var.index)
        if isinstance(node, Compact):
            total = terms.choice(
                size - 1, lambda: terms.constant(0, I64), lambda: terms.load(counts, ix.maximum(size - 1, 0))
            )
            self.phases.store([Sink(self.result, 0, total, ())])
            value = terms.position(var.index)
        else:
            count, value = terms.compute("subtract", I64, count, terms.constant(1, I64)), self.item(1, var.index)
        self.phases.store([Sink(self.result, terms.pick(count, node.size), value, (var,), mask=flag)])

    def search(self, is_right: bool) -> None:
        """Find each place a bit at a time, from the highest. NaN sorts last."""
        terms, length, var = self.terms, self.node.operands[0].size, ix.Var("item", self.node.size)
        value, place = self.item(1, var.index), terms.constant(0, I64)
        for bit in reversed(range(ix.most(length).bit_length())):
            last = terms.compute("add", I64, place, terms.constant((1 << bit) - 1, I64))
            item = self.item(0, terms.pick(last, length))
            precedes = terms.compute("less_equal" if is_right else "less", BOOL, item, value)
            if value.dtype.kind == "f":
                is_last = terms.compute("not_equal", BOOL, value, value)
                if not is_right:
                    is_last = terms.compute("bitwise_and", BOOL, is_last, terms.compute("equal", BOOL, item, item))
                precedes = terms.compute("bitwise_or", BOOL, precedes, is_last)
            moves = terms.compute(
                "bitwise_and", BOOL, precedes, terms.compute("less", BOOL, last, terms.position(length))
            )
            place = terms.compute("where", I64, moves, terms.compute("add", I64, last, terms.constant(1, I64)), place)
        self.phases.store([Sink(self.result, var.index, place, (var,))])


def lower_routine(group: Group, layouts: Layouts, operands: Operands) -> Step:
    routine = _Routine(node := group.only(Node), layouts, operands)
    routine.search(node.is_right) if isinstance(node, Search) else routine.select()
    return operands.step(group, routine.phases.grids)
