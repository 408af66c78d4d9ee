"""Finds statements in the user's source files."""

from __future__ import annotations

import ast
import linecache
import warnings
from collections.abc import Sequence


def parse(text: str | bytes) -> ast.Module:
    """Return a file's tree, which is empty if the file no longer parses."""
    with warnings.catch_warnings(action="ignore"):  # the user has had them once
        try:
            return ast.parse(text)
        except (SyntaxError, ValueError):
            return ast.Module([], [])


def tree_of(file: str) -> ast.Module:
    return parse("".join(linecache.getlines(file)))


def definition(tree: ast.Module, name: str, line: int) -> ast.FunctionDef | None:
    """Return the function whose `def` or first decorator is on this line."""
    for node in ast.walk(tree):
        is_named = isinstance(node, ast.FunctionDef) and node.name == name.rpartition(".")[2]
        if is_named and line in (node.lineno, *(decorator.lineno for decorator in node.decorator_list[:1])):  # type: ignore
            return node  # type: ignore
    return None


def statement_at(body: Sequence[ast.stmt], line: int) -> ast.stmt | None:
    """Return the loop or the simple statement that holds a line, outside any other loop."""
    for statement in body:
        if statement.lineno <= line <= (statement.end_lineno or 0):
            if not isinstance(statement, ast.If | ast.With | ast.Try):
                return statement
            inner = [node for node in ast.iter_child_nodes(statement) if isinstance(node, ast.stmt)]
            return statement_at(inner, line) or statement
    return None
