"""Finds the variables that may still be read, before and after each statement in normal form."""

from __future__ import annotations

import ast
from typing import Any, NamedTuple

from jitfuse.frontend.syntax import normal_form, trees

Names = frozenset[str]


class _Targets(NamedTuple):
    """What is live where each jump goes."""

    on_break: Names
    on_continue: Names
    on_return: Names
    on_error: Names


def _overwritten(node: ast.stmt) -> set[str]:
    node = getattr(node, "call", node)
    targets: Any = node.targets if isinstance(node, ast.Assign) else ()
    names = (name for target in targets for name in trees.walk(target) if isinstance(name, ast.Name))
    return {node.name} if isinstance(node, ast.FunctionDef) else {n.id for n in names if isinstance(n.ctx, ast.Store)}


def reads(node: ast.AST) -> set[str]:
    """Return the names that a statement, or for a compound one its head, may read."""
    match node:
        case normal_form.Enter():
            return reads(node.call)
        case ast.If(test=head) | ast.While(test=head) | ast.For(iter=head) | ast.With(items=[ast.withitem(head)]):
            return trees.mentioned(head)
        case ast.Try():
            return set()
        case ast.Assign():
            stores = [target for root in node.targets for target in trees.walk(root)]
            loads = {n.id for n in stores if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
            return trees.mentioned(node.value) | loads
        case ast.FunctionDef():
            return trees.mentioned(node.args, *node.decorator_list)
    return trees.mentioned(node)


def position_of(loop: trees.Loop) -> str:
    """Return the hidden variable that holds how many turns a loop has begun."""
    return trees.hidden("turns", loop)


class Liveness:
    def __init__(self, body: list[ast.stmt], at_end: Names, on_error: Names = frozenset()) -> None:
        self.before: dict[ast.stmt, Names] = {}
        self.after: dict[ast.stmt, Names] = {}  # for a jump, where it goes
        self._reads: dict[ast.stmt, Names] = {}
        self._block(body, at_end, _Targets(at_end, at_end, at_end, on_error))

    def _block(self, body: list[ast.stmt], live: Names, targets: _Targets) -> Names:
        for node in reversed(body):
            live = self.before[node] = self._statement(node, live, targets) | targets.on_error
        return live

    def _statement(self, node: ast.stmt, live: Names, targets: _Targets) -> Names:
        jumps = {ast.Break: targets.on_break, ast.Continue: targets.on_continue, ast.Return: targets.on_return}
        live = self.after[node] = jumps.get(type(node), live) | targets.on_error
        if node not in self._reads:
            self._reads[node] = frozenset(reads(node))
        own = self._reads[node]
        match node:
            case ast.If():
                return own | self._block(node.body, live, targets) | self._block(node.orelse, live, targets)
            case ast.For() | ast.While():
                return self._loop(node, live, targets) - {position_of(node)}
            case ast.With():  # which may swallow an exception
                manager = trees.mentioned(node.items[0].context_expr)
                return self._block(node.body, live, targets._replace(on_error=targets.on_error | manager | live)) | own
            case ast.Try():
                return self._try(node, live, targets)
        return own.union(live - _overwritten(node))

    def _loop(self, node: trees.Loop, live: Names, targets: _Targets) -> Names:
        kept = self._reads[node] if isinstance(node, ast.For) else frozenset()
        head = self._reads[node] | self._block(node.orelse, live, targets) | {position_of(node)}
        item = trees.assigned(node.target) if isinstance(node, ast.For) else set()
        while True:
            inner = targets._replace(on_break=live, on_continue=head, on_error=targets.on_error | kept)
            if head >= (needed := self._block(node.body, head, inner) - item):
                return head
            head |= needed

    def _try(self, node: ast.Try, live: Names, targets: _Targets) -> Names:
        """A handler may start anywhere in the body, and go on to anything that can follow the statement."""
        on_error = live.union(*targets, trees.mentioned(*node.handlers, *node.finalbody))
        inner = targets._replace(on_error=on_error)
        for handler in node.handlers:
            self._block(handler.body, on_error, inner)
        return self._block([*node.body, *node.orelse], self._block(node.finalbody, on_error, targets), inner)
