"""Rewrites statements so that tracing can stop, and Python can take over, at any operation in them.

In normal form a simple statement has one effect of its own, which comes last. Every `if` and loop has an `else`. A
`for` takes its items from a pattern of hidden variables into one more, and every loop's body ends with a `pass`.
"""

from __future__ import annotations

import ast
import sys
from typing import Any

from jitfuse.frontend.syntax import heads, trees
from jitfuse.frontend.syntax.trees import hidden, statements

_PLACES = (ast.Subscript, ast.Attribute)


class Enter(ast.stmt):
    """The call of `__enter__` for the `with` statement that comes next. Python itself never runs both."""

    _fields = ("call",)
    call: ast.Assign | ast.Expr


def _variable(name: str, origin: ast.AST) -> ast.expr:
    return trees.expression("V", origin, V=name)


def has_call(node: ast.AST) -> bool:
    """Return whether evaluating a node may run statements, as a call, a condition or a comprehension does."""
    kinds = (ast.Call, ast.IfExp, ast.BoolOp, ast.Not, *trees.COMPREHENSIONS)
    parts = trees.in_scope(node)
    return any(isinstance(part, kinds) or (isinstance(part, ast.Compare) and len(part.ops) > 1) for part in parts)


def _assignments(target: Any, value: ast.expr, origin: ast.AST) -> list[ast.stmt]:
    """Return statements of which none stores to an object and to anything else."""
    if not isinstance(target, ast.Tuple | ast.List) or not any(isinstance(n, _PLACES) for n in trees.walk(target)):
        return statements("T = V", origin, T=target, V=value)
    later: list[ast.stmt] = []

    def unpacked(item: Any) -> ast.expr:
        if isinstance(item, ast.Starred):
            return trees.changed(item, value=unpacked(item.value))
        later.extend(_assignments(item, _variable(name := hidden("item", item), item), origin))
        return trees.placed(ast.Name(name, ast.Store()), item)

    return statements("T = V", origin, T=trees.changed(target, elts=list(map(unpacked, target.elts))), V=value) + later


def _assign(node: ast.Assign) -> list[ast.stmt]:
    if len(node.targets) == 1:
        return _assignments(node.targets[0], node.value, node)
    first = statements("T = V", node, T=(name := hidden("value", node)), V=node.value)
    return first + [each for target in node.targets for each in _assignments(target, _variable(name, node), node)]


def _update(node: ast.AugAssign) -> list[ast.stmt]:
    """The old value is read before the calls on the right run, so it needs a variable."""
    target: Any = node.target
    if not isinstance(target, _PLACES) or not has_call(node):
        return [node]
    found, fields = list[ast.stmt](), {}
    for field in ("value", "slice") if isinstance(target, ast.Subscript) else ("value",):
        if not isinstance(part := getattr(target, field), ast.Name | ast.Constant):
            found += statements("T = V", node, T=(name := hidden(field, target)), V=part)
            fields[field] = _variable(name, part)
    place, old = trees.changed(target, **fields), hidden("old", node)
    found += statements("T = V", node, T=old, V=trees.changed(place, ctx=ast.Load()))
    found.append(trees.changed(node, target=trees.placed(ast.Name(old, ast.Store()), target)))
    return found + statements("T = V", node, T=place, V=old)


def _choice(node: ast.If, test: ast.expr, body: list[ast.stmt], orelse: list[ast.stmt]) -> list[ast.stmt]:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _choice(node, test.operand, orelse, body)
    return [trees.changed(node, test=test, body=body, orelse=orelse)]


def _loop(node: trees.Loop) -> list[ast.stmt]:
    body, orelse = block(node.body) + statements("pass", node), block(node.orelse) or statements("pass", node)
    if isinstance(node, ast.While):
        return [trees.changed(node, body=body, orelse=orelse)]
    (parts, pattern), item = heads.split(node.iter, _variable), hidden("item", node)
    body = _assignments(node.target, _variable(item, node.target), node.target) + body
    loop = trees.changed(node, target=trees.placed(ast.Name(item, ast.Store()), node), iter=pattern)
    first = [each for name, part in parts.items() for each in statements("T = V", part, T=name, V=part)]
    return [*first, trees.changed(loop, body=body, orelse=orelse)]


def _with(node: ast.With) -> list[ast.stmt]:
    item, *others = node.items
    body = _with(trees.changed(node, items=others)) if others else block(node.body)
    names = {"M": hidden("manager", item.context_expr), "E": hidden("entered", item.context_expr)}
    if item.optional_vars:
        body = _assignments(item.optional_vars, _variable(names["E"], node), node) + body
    template = (
        "M = V\nE = M.__enter__()\nwith M as E: BODY" if item.optional_vars else "M = V\nM.__enter__()\nwith M: BODY"
    )
    first, call, rest = statements(template, item.context_expr, V=item.context_expr, BODY=body, **names)
    return [first, trees.changed(trees.placed(Enter(), call), call=call), trees.placed(rest, node)]


def _statement(node: ast.stmt) -> list[ast.stmt]:
    match node:
        case ast.Assign():
            return _assign(node)
        case ast.AnnAssign(value=value):
            return _assignments(node.target, value, node) if value else statements("pass", node)
        case ast.AugAssign():
            return _update(node)
        case ast.Assert() if not sys.flags.optimize:
            failure = trees.changed(node, test=trees.expression("False", node.test))
            return _choice(statements("if _: pass", node)[0], node.test, statements("pass", node), [failure])
        case ast.Assert() | ast.Nonlocal() | ast.Global() | ast.Expr(value=ast.Constant()):
            return statements("pass", node)
        case ast.Expr(value=ast.YieldFrom(items)):
            return block(statements("for V in ITEMS: yield V", node, V=hidden("yielded", node), ITEMS=items))
        case ast.If():
            return _choice(node, node.test, block(node.body), block(node.orelse) or statements("pass", node))
        case ast.For() | ast.While():
            return _loop(node)
        case ast.With():
            return _with(node)
        case ast.Try():
            parts = {name: block(getattr(node, name)) for name in ("body", "orelse", "finalbody")}
            handlers = [trees.changed(handler, body=block(handler.body)) for handler in node.handlers]
            return [trees.changed(node, handlers=handlers, **parts)]
    return [node]


def block(nodes: list[ast.stmt]) -> list[ast.stmt]:
    return [each for node in nodes for each in _statement(node)]
