"""Writes the expressions that branch or loop as the statements of a small function, so that only statements do."""

from __future__ import annotations

import ast
from typing import Any, NamedTuple

from jitfuse.frontend.syntax import heads, trees
from jitfuse.frontend.syntax.trees import hidden, statements

# For a collection or a builtin over a generator: what comes before the loop, in it, and after it.
_EXTREME = "V = ITEM\nif R is None: R = V\nelif V {} R: R = V"
_FOLDS: dict[Any, tuple[str, str, str]] = {
    ast.ListComp: ("R = []", "R.append(ITEM)", "return R"),
    ast.SetComp: ("R = {*()}", "R.add(ITEM)", "return R"),
    ast.DictComp: ("R = {}", "V = KEY\nR[V] = ITEM", "return R"),
    "list": ("R = []", "R.append(ITEM)", "return R"),
    "set": ("R = {*()}", "R.add(ITEM)", "return R"),
    "tuple": ("R = []", "R.append(ITEM)", "return tuple(R)"),
    "extend": ("pass", "R.append(ITEM)", "return None"),
    **dict.fromkeys(("sorted", "deque", "Counter"), ("R = []", "R.append(ITEM)", "return CALL")),
    "sum": ("R = 0", "R = R + ITEM", "return R"),
    "any": ("pass", "if ITEM: return True", "return False"),
    "all": ("pass", "if not ITEM: return False", "return True"),
    "min": ("R = None", _EXTREME.format("<"), "if R is None: min(())\nreturn R"),
    "max": ("R = None", _EXTREME.format(">"), "if R is None: max(())\nreturn R"),
}
_STOPPING = "try: BODY\nexcept StopIteration: raise RuntimeError('generator raised StopIteration')"


class Inlined(NamedTuple):
    """The body of a function with no parameters, which gives the value of an expression."""

    body: list[ast.stmt]
    variables: set[str]  # its own; it shares the others with the code around it
    builtin: str = ""  # a name that must mean the builtin, or the class of `collections`
    extends: str = ""  # a variable that must hold a list


def _returning(value: ast.expr, is_test: bool) -> list[ast.stmt]:
    return statements("if V: return True\nreturn False" if is_test else "return V", value, V=value)


def _short_circuit(node: ast.BoolOp, is_test: bool) -> Inlined:
    test, name = "not V" if isinstance(node.op, ast.And) else "V", hidden("operand", node)
    template = f"if {test}: return {isinstance(node.op, ast.Or)}" if is_test else f"V = X\nif {test}: return V"
    body = [s for x in node.values[:-1] for s in statements(template, x, X=x, V=x if is_test else name)]
    return Inlined(body + _returning(node.values[-1], is_test), {name})


def _chain(node: ast.Compare, is_test: bool) -> Inlined:
    operands = [node.left, *node.comparators]
    names = [f"{hidden('operand', node)} {position}" for position in range(len(operands))]
    body, result = statements("V = X", node, V=names[0], X=node.left), hidden("result", node)
    for left, op, right, operand in zip(names, node.ops, names[1:], node.comparators):
        test = trees.changed(trees.expression("A < B", node, A=left, B=right), ops=[op])
        body += statements("V = X", node, V=right, X=operand)
        if operand is operands[-1]:
            body += _returning(test, is_test)
        else:
            body += statements(f"R = T\nif not R: return {False if is_test else 'R'}", node, R=result, T=test)
    return Inlined(body, {*names, result})


def _is_literal(node: ast.expr) -> bool:
    node = node.operand if isinstance(node, ast.UnaryOp) else node
    return isinstance(node, ast.Constant) and type(node.value) in (int, float)


def _membership(node: ast.Compare, options: list[ast.expr]) -> Inlined:
    is_in, name = isinstance(node.ops[0], ast.In), hidden("operand", node)
    tests = [s for x in options for s in statements(f"if V == X: return {is_in}", node, V=name, X=x)]
    return Inlined(statements(f"V = X\nTESTS\nreturn {not is_in}", node, V=name, X=node.left, TESTS=tests), {name})


def _targets(loops: Any) -> set[str]:
    return trees.assigned(*(each.target for each in loops.generators))


def _may_stop(loops: ast.GeneratorExp) -> bool:
    """Return whether a generator calls anything, other than to find the items of its first `for`."""
    parts = [loops.elt, *loops.generators[0].ifs, *loops.generators[1:]]
    return any(isinstance(inner, ast.Call) for part in parts for inner in ast.walk(part))


def _in_loops(clauses: list[ast.comprehension], body: list[ast.stmt]) -> list[ast.stmt]:
    for each in reversed(clauses):
        for test in reversed(each.ifs):
            body = statements("if T: BODY", test, T=test, BODY=body)
        body = statements("for T in ITEMS: BODY", each.iter, T=each.target, ITEMS=each.iter, BODY=body)
    return body


def head_of(node: ast.GeneratorExp) -> tuple[dict[str, ast.expr], list[ast.comprehension]]:
    """Return the parts that Python evaluates as it makes a generator, by hidden names, and clauses that use those."""
    first, *others = node.generators
    parts, pattern = heads.split(first.iter, lambda name, part: trees.expression("V", part, V=name))
    return parts, [trees.changed(first, iter=pattern), *others]


def generator(node: ast.GeneratorExp) -> Inlined | None:
    """Return the body of a generator function that does what the expression does, given the parts of its head."""
    parts, clauses = head_of(node)
    if any(each.is_async for each in clauses) or any(isinstance(part, ast.NamedExpr) for part in ast.walk(node)):
        return None
    return Inlined(_in_loops(clauses, statements("yield V", node.elt, V=node.elt)), {*_targets(node), *parts})


def _fold(node: ast.expr, loops: Any, kind: Any, extends: str = "") -> Inlined | None:
    targets = _targets(loops)
    if any(each.is_async for each in loops.generators) or targets & trees.mentioned(loops.generators[0].iter):
        return None
    item = {"KEY": loops.key, "ITEM": loops.value} if kind is ast.DictComp else {"ITEM": loops.elt}
    names = {"R": hidden("result", node), "V": hidden("operand", node)}
    call = trees.changed(node, args=[trees.expression("R", loops, R=names["R"])])  # with the list for the generator
    used = names | {"R": extends} if extends else names
    before, body, after = (statements(template, node, **used, **item, CALL=call) for template in _FOLDS[kind])
    body = _in_loops(loops.generators, body)
    if isinstance(loops, ast.GeneratorExp) and _may_stop(loops):
        body = statements(_STOPPING, node, BODY=body)
    builtin = kind if isinstance(kind, str) and not extends else ""
    return None if extends in targets else Inlined(before + body + after, {*targets, *names.values()}, builtin, extends)


def folds_a_generator(node: ast.Call) -> bool:
    """Return whether a call looks like `sum(x for x in items)`, or `found.extend(x for x in items)`."""
    has_one = len(node.args) == 1 and isinstance(node.args[0], ast.GeneratorExp) and not node.keywords
    if isinstance(node.func, ast.Attribute):
        return has_one and node.func.attr == "extend" and isinstance(node.func.value, ast.Name)
    return has_one and getattr(node.func, "id", "extend") in _FOLDS.keys() - {"extend"}


def inlined(node: ast.AST, is_test: bool) -> Inlined | None:
    """Return None for an expression that neither branches nor loops. Of one that `is_test`, only the truth counts."""
    match node:
        case ast.IfExp():
            arms = {"A": _returning(node.body, is_test), "B": _returning(node.orelse, is_test)}
            return Inlined(statements("if T: A\nelse: B", node, T=node.test, **arms), set())
        case ast.BoolOp():
            return _short_circuit(node, is_test)
        case ast.UnaryOp(op=ast.Not()):
            return Inlined(statements("if V: return False\nreturn True", node, V=node.operand), set())
        case ast.Compare(ops=[_, _, *_]):
            return _chain(node, is_test)
        case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[ast.Tuple(elts) | ast.List(elts) | ast.Set(elts)]):
            return _membership(node, elts) if all(map(_is_literal, elts)) else None
        case ast.ListComp() | ast.SetComp() | ast.DictComp():
            return _fold(node, node, type(node))
        case ast.Call(func=ast.Name(name)) if folds_a_generator(node):
            return _fold(node, node.args[0], name)
        case ast.Call(func=ast.Attribute(ast.Name(name))) if folds_a_generator(node):
            return _fold(node, node.args[0], "extend", name)
        case ast.Call(func=ast.Name("any" | "all" as name), args=[items], keywords=[]):
            loops = trees.expression("(V for V in ITEMS)", node, V=hidden("each", node), ITEMS=items)
            return None if isinstance(items, ast.Starred) else _fold(node, loops, name)
    return None
