"""Builds and rewrites syntax trees. A tree that came from a file is shared, so nothing here changes one in place."""

from __future__ import annotations

import ast
import functools
import textwrap
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Tree = TypeVar("Tree", bound=ast.AST)
Loop = ast.For | ast.While

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
SCOPES = (*FUNCTIONS, *COMPREHENSIONS, ast.ClassDef)
# All trees of a process share one node of each of these kinds, and IPython's tracebacks give that a `parent`.
SHARED = frozenset(
    kind
    for base in (ast.expr_context, ast.operator, ast.boolop, ast.unaryop, ast.cmpop)
    for kind in base.__subclasses__()
)
_LEAVES = SHARED | {ast.Name}
_POSITION = ("lineno", "col_offset", "end_lineno", "end_col_offset")


def changed(node: Tree, **fields: Any) -> Tree:
    """Return a shallow copy of a node with some fields replaced."""
    copy = type(node).__new__(type(node))
    vars(copy).update(vars(node), **fields)
    return copy


def mapped(node: Tree, rewrite: Callable[[Any], Any]) -> Tree:
    """Return a copy of a node with each child rewritten. A statement may be rewritten to a list of them."""
    fields: dict[str, Any] = {}
    for name, child in ast.iter_fields(node):
        if isinstance(child, ast.AST) and name not in ("ctx", "op"):
            fields[name] = rewrite(child)
        elif isinstance(child, list):
            items = [rewrite(item) if isinstance(item, ast.AST) else item for item in child]
            fields[name] = [part for item in items for part in (item if isinstance(item, list) else [item])]
    return changed(node, **fields)


def placed(node: Tree, origin: ast.AST) -> Tree:
    """Give a new node the position in the source that another has."""
    vars(node).update({name: getattr(origin, name) for name in _POSITION})
    return node


def hidden(purpose: str, node: ast.AST) -> str:
    """Return a variable's name that belongs to this node, and that no user can spell."""
    return f".{purpose} " + " ".join(str(getattr(node, name)) for name in _POSITION)


@functools.cache
def _parsed(text: str) -> list[ast.stmt]:
    return ast.parse(textwrap.dedent(text)).body


def statements(template: str, origin: ast.AST, **parts: Any) -> list[Any]:
    """Return the template's statements, placed at `origin`, with parts in place of its names.

    A part is a variable's name, an expression, or, for a name that stands alone, a list of statements.
    """

    def filled(node: ast.AST) -> Any:
        named = node.value if isinstance(node, ast.Expr) else node
        part = parts.get(named.id) if isinstance(named, ast.Name) else None
        if isinstance(part, list) or (isinstance(part, ast.AST) and named is node):
            return part
        new = changed(node, id=part) if isinstance(part, str) and named is node else mapped(node, filled)
        return placed(new, origin) if hasattr(new, "lineno") else new

    return mapped(ast.Module(_parsed(template), []), filled).body


def expression(template: str, origin: ast.AST, **parts: Any) -> ast.expr:
    return statements(f"_ = {template}", origin, **parts)[0].value


def walk(node: ast.AST, descend: Callable[[ast.AST], bool] = lambda node: True) -> Iterator[ast.AST]:
    """Yield a node and its descendants, but for those inside a node that `descend` refuses."""
    stack = [node]
    while stack:
        yield (node := stack.pop())
        if type(node) not in _LEAVES and descend(node):
            for child in vars(node).values():  # which is thrice as fast as `ast.iter_child_nodes`
                if type(child) is list:
                    stack += [item for item in child if isinstance(item, ast.AST)]
                elif isinstance(child, ast.AST):
                    stack.append(child)


def in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Yield a node and its descendants, without entering functions, classes and comprehensions."""
    return walk(node, lambda node: not isinstance(node, SCOPES))


def mentioned(*nodes: ast.AST) -> set[str]:
    """Return every name that these nodes read, assign or declare, at any depth."""
    found = set[str]()
    for node in (node for root in nodes for node in walk(root)):
        if isinstance(node, ast.Name):
            found.add(node.id)
        elif isinstance(node, ast.FunctionDef):
            found.add(node.name)
        elif isinstance(node, ast.alias):
            found.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Nonlocal):
            found.update(node.names)
        elif isinstance(node, ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name:
            found.add(node.name)
        elif isinstance(node, ast.MatchMapping) and node.rest:
            found.add(node.rest)
    return found


def assigned(*nodes: ast.AST) -> set[str]:
    """Return the variables of their own scope that these nodes may assign or delete."""
    found = set[str]()
    for node in (node for root in nodes for node in in_scope(root)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found.add(node.id)
        elif isinstance(node, ast.FunctionDef):
            found.add(node.name)
        elif isinstance(node, ast.alias | ast.pattern):
            found |= mentioned(node)
        elif isinstance(node, COMPREHENSIONS):
            found |= {part.target.id for part in walk(node) if isinstance(part, ast.NamedExpr)}
    return found


def keys_in(node: ast.stmt) -> set[object]:
    """Return the attributes that a statement reads, and its constants. Of a compound statement only the head counts."""
    parts = walk(node, lambda part: part is node or not isinstance(part, ast.stmt))
    stored = node.targets if isinstance(node, ast.Assign) else []
    return {
        part.attr if isinstance(part, ast.Attribute) else part.value
        for part in parts
        if isinstance(part, ast.Attribute | ast.Constant) and part not in stored
    }
