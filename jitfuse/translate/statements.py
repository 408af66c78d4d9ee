"""Translates statements. One that cannot be, such as a `raise` or a `print`, backs out if the loop comes to it."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from jitfuse.base.errors import Source, Unsupported
from jitfuse.translate import indexing, iteration, operations, values, worth
from jitfuse.translate.calls import Call
from jitfuse.translate.choices import settled
from jitfuse.translate.expressions import OPERATORS, Expressions
from jitfuse.translate.frame import RESULT, Frame
from jitfuse.translate.iteration import Exits
from jitfuse.translate.values import Value


def run(frame: Frame, body: Sequence[ast.stmt]) -> None:
    _Statements(frame).block(body)


class _Statements:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.flow = frame, frame.flow
        self.expressions = Expressions(frame, lambda caller, node: Call(caller, node, run).value())

    def block(self, body: Sequence[ast.stmt]) -> None:
        flow = self.flow
        for statement in body:
            if flow.types is None:
                return
            flow.source = Source(self.frame.code.co_filename, statement.lineno)
            with flow.attempt(flow.objections if flow.likelihood == 1 else []):
                self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        flow, frame, expressions = self.flow, self.frame, self.expressions
        match node:
            case ast.Pass() | ast.Expr(value=ast.Constant()) | ast.AnnAssign(target=ast.Name(), value=None):
                pass
            case ast.Expr(value=expression):
                value = settled(flow, expressions.value(expression))
                values.type_of(value)  # an attribute that is never called may not exist
            case ast.Assign(targets=targets, value=expression):
                self._assign(targets, expression)
            case ast.AnnAssign(target=target, value=ast.expr() as expression):
                self._assign([target], expression)
            case ast.AugAssign():
                self._update(node)
            case ast.Delete(targets=[ast.Subscript(value=container, slice=key)]):
                operations.delete_item(flow, settled(flow, expressions.value(container)), expressions.value(key))
            case ast.If():
                self._if(node)
            case ast.For():
                self._for(node)
            case ast.While():
                with iteration.repeating(flow, frame.place(node)) as exits:
                    if expressions.test(node.test, exits.exhausted):
                        self._turn(node.body, exits)
                self._after(node.orelse, exits)
            case ast.Break() | ast.Continue() if frame.loops:
                flow.jump(frame.loops[-1].broken if isinstance(node, ast.Break) else frame.loops[-1].next_turn)
            case ast.Return(value=expression) if frame.result:
                frame.result.arrive(expressions.value(expression))
            case ast.Return(value=expression):
                flow.assign(RESULT, settled(flow, expressions.value(expression)))
                flow.jump(flow.exit)
            case ast.Assert(test=test):
                if __debug__:
                    flow.back_out_if(~expressions.truth(test))
            case _:
                raise Unsupported(f"a statement of the kind {type(node).__name__}")

    def _assign(self, targets: Sequence[ast.expr], expression: ast.expr) -> None:
        reads = self.flow.data_reads
        value = self.expressions.value(expression)
        value = value if len(targets) == 1 else settled(self.flow, value)
        for target in targets:
            self.expressions.assign(target, value, self.flow.data_reads > reads)

    def _update(self, node: ast.AugAssign) -> None:
        flow, expressions, target, reads = self.flow, self.expressions, node.target, self.flow.data_reads

        def updated(old: Value) -> Value:
            return operations.in_place(
                flow, OPERATORS[type(node.op)], settled(flow, old), expressions.value(node.value)
            )

        if not isinstance(target, ast.Subscript):
            new = updated(expressions.value(target))
            return expressions.assign(target, new, flow.data_reads > reads)
        container, key = settled(flow, expressions.value(target.value)), expressions.value(target.slice)
        key = indexing.fixed(flow, key)
        old = operations.get_item(flow, container, key)
        if (new := updated(old)) is not old or not indexing.gives_a_view(key):
            operations.set_item(flow, container, key, new)

    def _if(self, node: ast.If) -> None:
        flow, otherwise, done = self.flow, self.flow.label(), self.flow.label()
        self.expressions.test(node.test, otherwise)
        is_certain = flow.types is None or otherwise.types is None
        with worth.conditional(flow, not is_certain):
            self.block(node.body)
            flow.jump(done)
            flow.go_on_at(otherwise)
            self.block(node.orelse)
        flow.go_on_at(done)

    def _for(self, node: ast.For) -> None:
        flow, reads = self.flow, self.flow.data_reads

        def turn(item: Value, exits: Exits) -> None:
            self.expressions.assign(node.target, item, flow.data_reads > reads)
            self._turn(node.body, exits)

        items = iteration.items_of(flow, self.expressions.value(node.iter))
        flow.looks_at_data |= flow.data_reads > reads
        self._after(node.orelse, iteration.run_over(flow, self.frame.place(node), items, turn))

    def _turn(self, body: Sequence[ast.stmt], exits: Exits) -> None:
        self.frame.loops.append(exits)
        self.block(body)
        self.frame.loops.pop()

    def _after(self, orelse: Sequence[ast.stmt], exits: Exits) -> None:
        self.flow.go_on_at(exits.exhausted)
        with worth.conditional(self.flow):
            self.block(orelse)
        self.flow.go_on_at(exits.broken)
