"""Compiles a function again with a hook before each loop, which may run the loop in Python's place.

    if not hook.run():
        for ...

A loop that holds a `return` gets one more branch, for a hook that gives `(value,)`. Python evaluates any call in
a loop's head before the hook, so that it need not be one that translates.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Container
from types import CodeType
from typing import Any, TypeGuard

from jitfuse.base.filters import ignoring_warnings
from jitfuse.translate.source import Definition, Original

_OUTCOME = ".outcome"  # no name of the user's is spelt so

_ITERATORS = ("range", "enumerate", "zip", "reversed")

HookFor = Callable[[ast.For | ast.While, ast.FunctionDef, bool], object]  # the last: whether it is in another loop


def _is_only_called(inner: ast.FunctionDef, outer: ast.FunctionDef) -> bool:
    """So that it cannot get out, where a user might pickle or inspect it."""
    callees = {id(node.func) for node in ast.walk(outer) if isinstance(node, ast.Call)}
    uses = [node for node in ast.walk(outer) if isinstance(node, ast.Name) and node.id == inner.name]
    suspends = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(inner))
    return not inner.decorator_list and not suspends and all(id(use) in callees for use in uses)


def _is_iterator(node: ast.AST) -> TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") in _ITERATORS


def _calls(node: ast.AST) -> bool:
    callees = (call.func for call in ast.walk(node) if isinstance(call, ast.Call))
    return any(getattr(callee, "id", "") not in (*_ITERATORS, "len") for callee in callees)


def split_head(head: ast.expr, use: Callable[[str], ast.expr]) -> tuple[dict[str, ast.expr], ast.expr]:
    """The parts to evaluate first, in order and by the hidden names that they get; and the head, which uses those."""
    parts: dict[str, ast.expr] = {}

    def named(node: ast.expr) -> ast.expr:
        parts[name := f".head {head.lineno} {head.col_offset} {len(parts)}"] = node
        return ast.copy_location(use(name), node)

    def split(node: ast.expr) -> ast.expr:
        if not _is_iterator(node) or any(isinstance(arg, ast.Starred) for arg in node.args):
            return named(node) if _calls(node) and not isinstance(node, ast.GeneratorExp) else node
        new, last = copy.copy(node), max((at for at, arg in enumerate(node.args) if _calls(arg)), default=0)
        if any(map(_is_iterator, node.args[:last])):  # tracing rolls only one that goes straight to the loop
            return node
        new.args = [named(arg) if at < last else split(arg) for at, arg in enumerate(node.args)]
        return new

    return parts, split(head)


def _cleared(name: str) -> ast.expr:
    return ast.NamedExpr(ast.Name(name, ast.Store()), ast.Constant(None))


def _taken(name: str) -> ast.expr:
    """So that the loop alone holds it."""
    return ast.Subscript(
        ast.Tuple([ast.Name(name, ast.Load()), _cleared(name)], ast.Load()), ast.Constant(0), ast.Load()
    )


class _Lifter:
    def __init__(self, hook_for: HookFor, relay: object, lines: Container[int]) -> None:
        self.hook_for, self.relay, self.lines = hook_for, relay, lines
        self.constants: dict[str, object] = {}  # by the strings that stand for them

    def _method(self, owner: object, name: str, *args: ast.expr) -> ast.expr:
        self.constants[key := f"\0jitfuse {len(self.constants)}"] = owner
        return ast.Call(ast.Attribute(ast.Constant(key), name, ast.Load()), list(args), [])

    def _hooked(self, loop: ast.stmt, hook: object, parts: dict[str, ast.expr], returns: bool) -> ast.stmt:
        outcome = self._method(hook, "run")
        orelse: list[ast.stmt] = [ast.Expr(_cleared(name)) for name in parts]
        if parts:
            first = [ast.NamedExpr(ast.Name(name, ast.Store()), part) for name, part in parts.items()]
            outcome = ast.Subscript(ast.Tuple([*first, outcome], ast.Load()), ast.Constant(-1), ast.Load())
        if returns:
            outcome = ast.NamedExpr(ast.Name(_OUTCOME, ast.Store()), outcome)
            test = ast.Compare(ast.Name(_OUTCOME, ast.Load()), [ast.IsNot()], [ast.Constant(True)])
            result = ast.Subscript(ast.Name(_OUTCOME, ast.Load()), ast.Constant(0), ast.Load())
            orelse += [ast.If(test, [ast.Return(result)], [])]
        statement = ast.If(ast.UnaryOp(ast.Not(), outcome), [loop], orelse)
        statement.lineno = statement.end_lineno = loop.lineno
        statement.col_offset = statement.end_col_offset = loop.col_offset
        return statement

    def lifted(self, node: Any, function: ast.FunctionDef, in_loop: bool) -> Any:
        if isinstance(node, list):
            return [self.lifted(item, function, in_loop) for item in node]
        if not isinstance(node, ast.AST) or (isinstance(node, ast.expr) and not self.lines):
            return node
        if isinstance(node, ast.FunctionDef) and (node is function or _is_only_called(node, function)):
            new: Any = copy.copy(node)
            new.body = self.lifted(node.body, node, False)
            return new
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda):
            return node
        new, is_loop = copy.copy(node), isinstance(node, ast.For | ast.While)
        for name, child in ast.iter_fields(node):
            setattr(new, name, self.lifted(child, function, in_loop or is_loop))
        if isinstance(node, ast.For | ast.While) and (hook := self.hook_for(node, function, in_loop)):
            parts = dict[str, ast.expr]()
            if isinstance(node, ast.For):
                parts, head = split_head(node.iter, _taken)
                new.iter, *values = self.lifted([head, *parts.values()], function, in_loop)
                parts = dict(zip(parts, values))
            return self._hooked(new, hook, parts, any(isinstance(part, ast.Return) for part in ast.walk(node)))
        if isinstance(node, ast.Call) and any(n in self.lines for n in range(node.lineno, (node.end_lineno or 0) + 1)):
            new.func = ast.copy_location(self._method(self.relay, "lift", new.func), node.func)
        return new


def _with_constants(code: CodeType, original: CodeType | None, constants: dict[str, object]) -> CodeType:
    def replaced(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return _with_constants(constant, originals.get((constant.co_name, constant.co_firstlineno)), constants)
        return constants.get(constant, constant) if type(constant) is str else constant

    inner = [constant for constant in (original.co_consts if original else ()) if isinstance(constant, CodeType)]
    originals = {(constant.co_name, constant.co_firstlineno): constant for constant in inner}
    if original is not None and code == original:
        return original
    return code.replace(co_consts=(*map(replaced, code.co_consts), *([Original(original)] if original else [])))


def lifted(definition: Definition, hook_for: HookFor, relay: object = None, lines: Container[int] = ()) -> CodeType:
    """On these lines, a call of `f` becomes one of `relay.lift(f)`."""
    lifter = _Lifter(hook_for, relay, lines)
    node = ast.fix_missing_locations(lifter.lifted(definition.node, definition.node, False))
    with ignoring_warnings():
        code = definition.compiled(node)
    assert code is not None and code.co_freevars == definition.code.co_freevars
    return _with_constants(code, definition.code, lifter.constants)
