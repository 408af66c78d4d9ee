"""A function's syntax tree. It counts only if it compiles to the very code that is running."""

from __future__ import annotations
import __future__

import ast
import functools
import inspect
import linecache
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

from jitfuse.base.filters import ignoring_warnings

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Original:
    """The last constant of code that was made from other code."""

    code: CodeType


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


@dataclass(frozen=True, eq=False)
class Definition:
    code: CodeType
    node: ast.FunctionDef
    scopes: tuple[ast.stmt, ...]  # the classes and functions that it lies in, from the outermost
    imported: tuple[str, ...]  # Python compiles a call of a method of these names in another way

    def compiled(self, node: ast.FunctionDef) -> CodeType | None:
        """The code of a function that stands in this one's place."""
        statement: ast.stmt = node
        for scope in reversed(self.scopes):
            free = ", ".join(name for name in self.code.co_freevars if name != "__class__")
            head = "class {}" if isinstance(scope, ast.ClassDef) else f"def {{}}({free})"
            (outer,) = ast.parse(head.format(scope.name) + ": pass").body  # type: ignore[attr-defined]
            outer.body, statement = [statement], outer  # type: ignore[attr-defined]
        imports = ast.parse(f"import {', '.join(self.imported)}" if self.imported else "").body
        flags = self.code.co_flags & __future__.annotations.compiler_flag
        module = compile(ast.Module([*imports, statement], []), self.code.co_filename, "exec", flags, dont_inherit=True)
        return next((code for code in _nested(module) if code.co_qualname == self.code.co_qualname), None)


def _statements(node: ast.AST, scopes: tuple[ast.stmt, ...] = ()) -> Iterator[tuple[ast.AST, tuple[ast.stmt, ...]]]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child, scopes
            yield from _statements(child, (*scopes, child) if isinstance(child, _SCOPES) else scopes)


@functools.lru_cache(maxsize=16)
def _parsed(text: str) -> tuple[dict[int, tuple[ast.FunctionDef, tuple[ast.stmt, ...]]], frozenset[str]]:
    """The functions by their first lines, and the names that the module imports."""
    functions, imported = {}, set[str]()
    for node, scopes in _statements(ast.parse(text)):
        if isinstance(node, ast.FunctionDef):
            functions[min([node.lineno, *(each.lineno for each in node.decorator_list)])] = node, scopes
        elif isinstance(node, ast.alias) and not scopes:
            imported.add(node.asname or node.name.partition(".")[0])
    return functions, frozenset(imported - {"*"})


def _verified(code: CodeType, text: str) -> Definition | None:
    functions, imported = _parsed(text)
    if code.co_firstlineno not in functions:
        return None
    for names in (sorted(imported), ()):  # a notebook compiles each statement by itself
        definition = Definition(code, *functions[code.co_firstlineno], tuple(names))
        if definition.compiled(definition.node) == code:
            return definition
    return None


def definition_of(code: CodeType, module: dict[str, Any]) -> Definition | None:
    if code.co_consts and isinstance(code.co_consts[-1], Original):
        code = code.co_consts[-1].code
    if code.co_flags & _SUSPENDS:
        return None
    try:
        with ignoring_warnings():  # the user has had them once
            return _verified(code, "".join(linecache.getlines(code.co_filename, module)))
    except (SyntaxError, ValueError, RecursionError):  # the file is no longer what was imported
        return None
