"""Finds a function's syntax tree. A tree counts only if it compiles to the very code that is running."""

from __future__ import annotations
import __future__

import ast
import functools
import inspect
import io
import linecache
import pickle
import zlib
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType
from typing import Any

from jitfuse.base.copies import PackedTree, received_for
from jitfuse.base.filters import ignoring_warnings
from jitfuse.codegen.properties import cached_property
from jitfuse.codegen.records import record, structure
from jitfuse.frontend.syntax import trees

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

Function = ast.FunctionDef | ast.Lambda
Scopes = tuple[ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda, ...]


@record
class Original:
    """The last constant of code that was made from other code."""

    code: CodeType


def original(code: CodeType) -> CodeType:
    return code.co_consts[-1].code if code.co_consts and isinstance(code.co_consts[-1], Original) else code


def _inner(code: CodeType) -> Iterator[CodeType]:
    return (constant for constant in code.co_consts if isinstance(constant, CodeType))


def parameters(names: Iterable[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def function(name: str, arguments: ast.arguments, body: Sequence[ast.stmt], origin: ast.AST) -> ast.FunctionDef:
    """Return a `def` statement that is placed at `origin`."""
    for argument in ast.iter_child_nodes(arguments):
        trees.placed(argument, origin)
    (template,) = trees.statements("def _(): pass", origin)
    return trees.changed(template, name=name, args=arguments, body=list(body))


@structure
class Definition:
    """A function's code, its tree, and as much of its surroundings as decides how the tree compiles."""

    code: CodeType
    node: Function
    is_nested: bool  # in another function
    class_name: str  # of the class that it lies in, at any depth, which private names are mangled with
    imported: tuple[str, ...]  # Python compiles a call of a method of these names in another way

    @cached_property
    def declared_globals(self) -> frozenset[str]:
        body = self.node.body if isinstance(self.node, ast.FunctionDef) else []
        found = (node for root in body for node in trees.in_scope(root) if isinstance(node, ast.Global))
        return frozenset(name for node in found for name in node.names)

    @cached_property
    def assigns_outside(self) -> bool:
        body = self.node.body if isinstance(self.node, ast.FunctionDef) else []
        return any(isinstance(node, ast.Global | ast.Nonlocal) for root in body for node in trees.in_scope(root))

    def compiled(self, node: Function, free: Iterable[str]) -> CodeType:
        """Return the code of a function that stands in this one's place, and can see these variables."""
        statement: Any = node if isinstance(node, ast.FunctionDef) else trees.placed(ast.Expr(node), node)
        depth, free = 1, list(free)
        if self.is_nested or set(free) - {"__class__"}:
            is_global = isinstance(node, ast.FunctionDef) and node.name not in free  # for a call of itself
            body = [trees.placed(ast.Global([statement.name]), node), statement] if is_global else [statement]
            statement, depth, free = function("_", parameters(free), body, node), 2, []
        if self.class_name:
            (template,) = trees.statements(f"class {self.class_name}: pass", node)
            statement, depth = trees.changed(template, body=[statement]), depth + 1
        names = sorted(trees.mentioned(node).intersection(self.imported))
        imports = [trees.placed(ast.Import([trees.placed(ast.alias(name), node)]), node) for name in names]
        flags = self.code.co_flags & __future__.annotations.compiler_flag
        with ignoring_warnings():  # the user has had them once
            code = compile(ast.Module([*imports, statement], []), self.code.co_filename, "exec", flags, True)
        for _ in range(depth):
            *_, code = _inner(code)  # any earlier ones belong to decorators and defaults
        return code.replace(co_qualname=self.code.co_qualname)

    def with_inner_originals(self, code: CodeType) -> CodeType:
        """Return compiled code in which the inner functions are this function's own code objects."""
        own = {inner: inner for inner in _inner(self.code)}
        return code.replace(co_consts=tuple(own.get(c, c) if isinstance(c, CodeType) else c for c in code.co_consts))


def _first_line(node: Any) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _functions_at(line: int, node: ast.AST, scopes: Scopes = ()) -> Iterator[tuple[Function, Scopes]]:
    """Yield the functions inside a node that start on a line, each with the scopes around it."""
    for child in ast.iter_child_nodes(node):
        if not hasattr(child, "lineno") or _first_line(child) <= line <= child.end_lineno:  # type: ignore[attr-defined]
            if isinstance(child, Function) and _first_line(child) == line:
                yield child, scopes
            is_scope = isinstance(child, (*trees.FUNCTIONS, ast.ClassDef))
            yield from _functions_at(line, child, (*scopes, child) if is_scope else scopes)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=16)
def _parsed(text: str) -> tuple[ast.Module, tuple[str, ...]]:
    """Return a module's tree, and the names that it imports."""
    with ignoring_warnings():
        module = ast.parse(text)
    top = trees.walk(module, lambda node: not isinstance(node, (*trees.SCOPES, ast.expr)))
    return module, tuple(trees.mentioned(*(node for node in top if isinstance(node, ast.alias))) - {"*"})


@functools.lru_cache(maxsize=1024)
def _verified(code: CodeType, file: str, text: str) -> Definition | None:
    module, imported = _parsed(text)
    for node, scopes in _functions_at(code.co_firstlineno, module):
        classes = [scope.name for scope in scopes if isinstance(scope, ast.ClassDef)]
        is_nested = bool(code.co_flags & inspect.CO_NESTED)
        for names in (imported, ()):  # a notebook compiles each statement by itself
            definition = Definition(code, node, is_nested, classes[-1] if classes else "", names)
            if definition.compiled(node, code.co_freevars) == code:
                return definition
    return None


@functools.lru_cache(maxsize=256)
def packed(definition: Definition) -> PackedTree:
    """Return what another process needs for a definition, if it has the code and not the file."""
    code, node = definition.code, definition.node
    imported = tuple(sorted(trees.mentioned(node).intersection(definition.imported)))
    pickler = pickle.Pickler(data := io.BytesIO())
    pickler.dispatch_table = dict.fromkeys(trees.SHARED, lambda shared: (type(shared), ()))
    pickler.dump((node, definition.is_nested, definition.class_name, imported))
    return PackedTree(code.co_name, code.co_firstlineno, zlib.compress(data.getvalue()))


@functools.lru_cache(maxsize=1024)
def _unpacked(code: CodeType, file: str, tree: PackedTree) -> Definition | None:
    definition = Definition(code, *pickle.loads(zlib.decompress(tree.data)))
    return definition if definition.compiled(definition.node, code.co_freevars) == code else None


def definition_of(code: CodeType, module: dict[str, Any], is_generator: bool = False) -> Definition | None:
    """Return None for code that is not of this kind, and for code whose source is missing or has been edited."""
    code = original(code)
    if code.co_flags & _SUSPENDS != (inspect.CO_GENERATOR if is_generator else 0):
        return None
    try:
        if found := _verified(code, code.co_filename, "".join(linecache.getlines(code.co_filename, module))):
            return found
        return next(filter(None, (_unpacked(code, code.co_filename, tree) for tree in received_for(code))), None)
    except (SyntaxError, ValueError, RecursionError):
        return None
