"""Translates expressions, in Python's order of evaluation."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from typing import Any

from jitfuse.base.errors import Unsupported
from jitfuse.codegen.builder import Vec
from jitfuse.translate import iteration, operations, values, worth
from jitfuse.translate.choices import Meeting, settled, split
from jitfuse.translate.flow import Label
from jitfuse.translate.frame import Frame, names_assigned
from jitfuse.translate.indexing import Slice
from jitfuse.translate.library.builtins import collected, truth
from jitfuse.translate.values import NONE, Display, Known, Value, python_bool

OPERATORS: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift, ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.Eq: operator.eq, ast.NotEq: operator.ne,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert,
}  # fmt: skip


def _unmangled(name: str) -> str:
    if name.startswith("__") and not name.endswith("__"):
        raise Unsupported(f"the private name {name}")
    return name


class Expressions:
    def __init__(self, frame: Frame, call: Callable[[Expressions, ast.Call], Value]) -> None:
        self.frame, self.flow, self._call = frame, frame.flow, call

    def value(self, node: ast.expr | None) -> Value:
        flow = self.flow
        match node:
            case None:
                return NONE
            case ast.Constant(value=bool() | int() | float() | complex() as number):
                return values.constant(flow, number)
            case ast.Constant(value=other) if not isinstance(other, bytes):
                return Known(flow.outside.constant(other))
            case ast.Name(id=name):
                return self.frame.read(_unmangled(name))
            case ast.Attribute(value=owner, attr=name):
                return self._attribute(self.value(owner), _unmangled(name))
            case ast.Subscript(value=container, slice=key):
                return operations.get_item(flow, self.value(container), self.value(key))
            case ast.Slice(lower=start, upper=stop, step=step):
                return Slice(self.value(start), self.value(stop), self.value(step))
            case ast.Tuple(elts=items):
                return tuple(map(self.value, items))
            case ast.List(elts=items):
                return Display(tuple(map(self.value, items)))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                is_true = self.truth(operand)
                return python_bool(~is_true if is_true.constant is None else is_true.like(not is_true.constant))
            case ast.UnaryOp(op=op, operand=operand):
                return operations.unary(flow, OPERATORS[type(op)], self.value(operand))
            case ast.BinOp(left=left, op=op, right=right):
                return operations.binary(flow, OPERATORS[type(op)], self.value(left), self.value(right))
            case ast.Compare():
                return self._comparison(node)
            case ast.BoolOp(op=op, values=operands):
                steps = [lambda operand=operand: self.value(operand) for operand in operands]
                return self._short_circuit(steps, goes_on_if=isinstance(op, ast.And))
            case ast.IfExp():
                return self._choice(node)
            case ast.Call():
                return self._call(self, node)
            case ast.GeneratorExp():
                return self._generated(node)
            case ast.ListComp():
                return collected(flow, self._generated(node))
        raise Unsupported(f"an expression of the kind {type(node).__name__}")

    def _attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, values.Either) and name not in ("shape", "size", "ndim", "dtype", "T", "real", "imag"):
            return operations.Bound(owner, name)
        return split(self.flow, lambda option: operations.attribute(self.flow, option, name), owner)

    def _looked_at(self, make: Callable[[], Value]) -> tuple[Value, Vec]:
        """And whether it is true."""
        reads = self.flow.data_reads
        value = make()
        value = settled(self.flow, value) if values.is_array(value) else value
        is_true = truth(self.flow, value)
        self.flow.looks_at_data |= self.flow.data_reads > reads
        return value, is_true

    def truth(self, node: ast.expr) -> Vec:
        return self._looked_at(lambda: self.value(node))[1]

    def test(self, node: ast.expr, otherwise: Label) -> bool:
        """Goes on if it is true, and gives whether it can be."""
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
            return all(self.test(operand, otherwise) for operand in node.values)
        return self.flow.go_on_if(self.truth(node), otherwise)

    def _short_circuit(self, steps: Sequence[Callable[[], Value]], goes_on_if: bool) -> Value:
        flow, meeting, failures = self.flow, Meeting(self.flow), list[Unsupported]()
        for position, step in enumerate(steps):
            if flow.types is None:
                break
            with flow.attempt(failures):
                if position == len(steps) - 1:
                    meeting.arrive(step())
                    break
                value, is_true = self._looked_at(step)
                stops, goes_on = flow.label(), flow.label()
                flow.branch(is_true, *((goes_on, stops) if goes_on_if else (stops, goes_on)))
                if flow.go_on_at(stops):
                    meeting.arrive(value)
                flow.go_on_at(goes_on)
        return meeting.value(failures)

    def _compared(self, op: ast.cmpop, left: Value, right: Value, node: ast.expr) -> Value:
        flow = self.flow
        if type(op) in OPERATORS:
            return operations.binary(flow, OPERATORS[type(op)], left, right)
        flow.place = self.frame.place(node)
        if isinstance(op, ast.Is | ast.IsNot):
            found = operations.is_same(flow, left, right)
        else:
            found = operations.contains(flow, right, left)
        wanted = isinstance(op, ast.Is | ast.In)
        return python_bool(found.eq(wanted) if found.constant is None else found.like(found.constant == wanted))

    def _comparison(self, node: ast.Compare) -> Value:
        operands = [self.value(node.left)]
        reads = self.flow.data_reads

        def step(op: ast.cmpop, right: ast.expr) -> Value:
            self.flow.data_reads += self.flow.data_reads > reads
            operands.append(self.value(right))
            return self._compared(op, operands[-2], operands[-1], right)

        steps = [lambda pair=pair: step(*pair) for pair in zip(node.ops, node.comparators)]
        return steps[0]() if len(steps) == 1 else self._short_circuit(steps, goes_on_if=True)

    def _choice(self, node: ast.IfExp) -> Value:
        flow, meeting, failures = self.flow, Meeting(self.flow), list[Unsupported]()
        self.test(node.test, otherwise := flow.label())
        for branch in (node.body, node.orelse):
            if flow.go_on_at(otherwise) if branch is node.orelse else flow.types is not None:
                with worth.conditional(flow), flow.attempt(failures):
                    meeting.arrive(self.value(branch))
        return meeting.value(failures)

    def _generated(self, node: ast.GeneratorExp | ast.ListComp) -> iteration.Generated:
        flow, outer = self.flow, self.frame
        names = set[str]().union(*(names_assigned(clause.target) for clause in node.generators))
        frame = Frame(flow, outer.code, f"{outer.place(node)}.", names, outer.function, outer, outer)
        inner, first = Expressions(frame, self._call), self.value(node.generators[0].iter)

        def feed(take: Callable[[Value], None], depth: int = 0) -> None:
            clause = node.generators[depth]

            def turn(item: Value, exits: iteration.Exits) -> None:
                inner.assign(clause.target, item, flow.data_reads > reads)
                if all(inner.test(condition, exits.next_turn) for condition in clause.ifs):
                    feed(take, depth + 1) if clause is not node.generators[-1] else take(inner.value(node.elt))

            reads = flow.data_reads
            items = iteration.items_of(flow, inner.value(clause.iter) if depth else first)
            flow.go_on_at(iteration.run_over(flow, frame.place(clause), items, turn).exhausted)
            if not depth:
                frame.clear()

        return iteration.Generated(feed)

    def assign(self, target: ast.expr, value: Value, is_from_data: bool) -> None:
        flow = self.flow
        match target:
            case ast.Name(id=name):
                self.frame.assign(_unmangled(name), settled(flow, value), is_from_data)
            case ast.Subscript(value=container, slice=key):
                operations.set_item(flow, self.value(container), self.value(key), value)
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                items = operations.unpacked(flow, value, len(targets))
                for each, item in zip(targets, items):
                    self.assign(each, item, is_from_data)
            case _:
                raise Unsupported(f"an assignment to {ast.unparse(target)}")
