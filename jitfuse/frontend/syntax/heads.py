"""Takes the head of a `for` statement apart, so that its items can be found by position."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterable
from typing import Any, TypeGuard

import numpy as np

from jitfuse.frontend.syntax import trees

# What the head may be built from, by the last part of the name that it calls.
ITERATORS: dict[str, Any] = {
    "range": range, "enumerate": enumerate, "zip": zip, "reversed": reversed, "ndindex": np.ndindex,
    "product": itertools.product, "ndenumerate": np.ndenumerate, "count": itertools.count,
}  # fmt: skip
MODULES = {"ndindex": np, "ndenumerate": np, "product": itertools, "count": itertools}  # of those that are not builtins


def iterator_name(call: ast.Call) -> str:
    is_dotted = isinstance(call.func, ast.Attribute) and isinstance(call.func.value, ast.Name)
    name = call.func.attr if is_dotted and call.func.attr in MODULES else getattr(call.func, "id", "")  # type: ignore[attr-defined]
    if name == "count" and not is_dotted:  # many programs have a function of that name
        return ""
    are_ranges = all(isinstance(arg, ast.Call) and iterator_name(arg) == "range" for arg in call.args)
    return "" if name == "product" and not are_ranges else name  # it would take copies of anything else


def is_iterator(node: ast.AST) -> TypeGuard[ast.Call]:
    if not isinstance(node, ast.Call) or iterator_name(node) not in ITERATORS:
        return False
    return not any(isinstance(arg, ast.Starred) for arg in node.args) and all(each.arg for each in node.keywords)


def split(head: ast.expr, use: Callable[[str, ast.expr], ast.expr]) -> tuple[dict[str, ast.expr], ast.expr]:
    """Return the parts of a head by their hidden names, in the order of evaluation, and a pattern that uses them.

    The pattern is made of calls of `ITERATORS`, constants, and `use(name, part)` for each part.
    """
    parts: dict[str, ast.expr] = {}

    def pattern(node: Any) -> Any:
        if is_iterator(node):
            return trees.changed(node, args=list(map(pattern, node.args)), keywords=list(map(pattern, node.keywords)))
        if isinstance(node, ast.keyword):
            return trees.changed(node, value=pattern(node.value))
        if isinstance(node, ast.Constant):
            return node
        parts[name := trees.hidden("part", node)] = node
        return use(name, node)

    return parts, pattern(head)


def is_part(name: str) -> bool:
    return name.startswith(".part ")


def remaining(items: Iterable[Any], done: int) -> Iterable[Any]:
    """Return the items that are left after this many turns."""
    is_sliced = type(items) is range or (type(items) is np.ndarray and items.ndim)
    return items[done:] if is_sliced else itertools.islice(items, done, None)  # type: ignore[index]
