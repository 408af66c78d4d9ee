"""Compiles a function again with a hook before each loop, which may run the loop in Python's place.

    if not hook.run():
        for ...

A loop that holds a `return` gets one more branch, for a hook that gives `(value,)`.
"""

from __future__ import annotations

import ast
import copy
import warnings
from collections.abc import Callable, Container
from types import CodeType
from typing import Any

from jitfuse.translate.source import Definition, Original

_OUTCOME = ".outcome"  # no name of the user's is spelt so

HookFor = Callable[[ast.For | ast.While, ast.FunctionDef, bool], object]  # the last: whether it is in another loop


def _is_only_called(inner: ast.FunctionDef, outer: ast.FunctionDef) -> bool:
    """So that it cannot get out, where a user might pickle or inspect it."""
    callees = {id(node.func) for node in ast.walk(outer) if isinstance(node, ast.Call)}
    uses = [node for node in ast.walk(outer) if isinstance(node, ast.Name) and node.id == inner.name]
    suspends = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(inner))
    return not inner.decorator_list and not suspends and all(id(use) in callees for use in uses)


class _Lifter:
    def __init__(self, hook_for: HookFor, relay: object, lines: Container[int]) -> None:
        self.hook_for, self.relay, self.lines = hook_for, relay, lines
        self.constants: dict[str, object] = {}  # by the strings that stand for them

    def _method(self, owner: object, name: str, *args: ast.expr) -> ast.expr:
        self.constants[key := f"\0jitfuse {len(self.constants)}"] = owner
        return ast.Call(ast.Attribute(ast.Constant(key), name, ast.Load()), list(args), [])

    def _hooked(self, loop: ast.stmt, hook: object, returns: bool) -> ast.stmt:
        outcome, orelse = self._method(hook, "run"), []
        if returns:
            outcome = ast.NamedExpr(ast.Name(_OUTCOME, ast.Store()), outcome)
            test = ast.Compare(ast.Name(_OUTCOME, ast.Load()), [ast.IsNot()], [ast.Constant(True)])
            result = ast.Subscript(ast.Name(_OUTCOME, ast.Load()), ast.Constant(0), ast.Load())
            orelse = [ast.If(test, [ast.Return(result)], [])]
        statement = ast.If(ast.UnaryOp(ast.Not(), outcome), [loop], list(orelse))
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
            return self._hooked(new, hook, any(isinstance(part, ast.Return) for part in ast.walk(node)))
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
    with warnings.catch_warnings(action="ignore"):
        code = definition.compiled(node)
    assert code is not None and code.co_freevars == definition.code.co_freevars
    return _with_constants(code, definition.code, lifter.constants)
