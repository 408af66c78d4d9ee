"""Compiles one simple statement, or one expression, as a function whose variables are all cells.

A snippet runs in a real frame with the function's name and line numbers, so the membrane treats it as any traced code.
It tells the object in its parameter about what the interpreter must know:

- `keep(number, value)`: a call has ended, or an operand waits for one, so Python must not evaluate it again;
- `callee(number, function)`: a function is about to be called;
- `inline(number)`: the value of an expression that branches or loops is wanted;
- `generated(number, make, *parts)`: in place of a generator expression, which `make(*parts)` gives;
- `identical(a, b, is_same)` and `contains(item, items, is_in)`: in place of `is` and `in`;
- `container(value, may_vary)` and `compared(value)`: before a subscript, and on the left of a comparison;
- `made(place, value)`: an expression has made what may be a new list, dict or set;
- `repeated(place, item, count)`: in place of `[item] * count`;
- `displayed(place, items, is_dict)`: in place of a dict or a set in braces, whose keys may not be known.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence
from types import CodeType
from typing import Any

from jitfuse.frontend.inspection.cells import may_be_rebound
from jitfuse.frontend.syntax import heads, inlining, source, trees
from jitfuse.frontend.syntax.normal_form import has_call
from jitfuse.frontend.syntax.routine import Routine

_OBSERVER = ".observer"
_CONSUMERS = {"sum", "prod", "min", "max", "next", "reduce", "list", "set", "sorted", "fromiter", "map", "filter"}
_FORMATTING = frozenset(["str", "repr", "format", "round", "int", "float", "len", "range", "enumerate", "zip", "items"])
_NOT_VALUES = (ast.Starred, ast.FormattedValue)


def with_cells(routine: Routine, body: list[ast.stmt], parameters: Sequence[str], origin: ast.AST) -> CodeType:
    """Return the code of a function that runs these statements on the cells of a routine's variables."""
    free = sorted(routine.variables & trees.mentioned(*body))
    declared: list[ast.stmt] = [trees.placed(ast.Nonlocal(free), origin)] if free else []
    if routine.globals:
        declared.append(trees.placed(ast.Global(sorted(routine.globals)), origin))
    definition = routine.definition
    node = source.function(definition.code.co_name, source.parameters(parameters), declared + body, origin)
    return definition.with_inner_originals(definition.compiled(node, free))


class Snippet:
    def __init__(self, routine: Routine, node: ast.stmt | ast.expr, is_test: bool) -> None:
        self._routine, self._test = routine, node if is_test else None
        self.nodes: list[ast.expr] = []  # by their numbers, each before those inside it
        self.ends: dict[int, int] = {}  # for each number, the first later one that is not inside it
        self.routines: dict[int, Routine] = {}
        self.may_vary, self.consumed = _may_vary(node), _consumed(node)
        self._lasts = node.value if isinstance(node, ast.Assign) else None
        new = self._rewritten(node, waits=False)
        body = trees.statements("return V", node, V=new) if isinstance(node, ast.expr) else [new]
        self.code = with_cells(routine, body, [_OBSERVER], node)
        # The code of its generator expressions, if Python can start them again though tracing has begun to run them.
        is_harmless = all(map(_only_formats, (x for x in ast.walk(node) if isinstance(x, ast.GeneratorExp))))
        self.formatting_generators = [
            code for code in self.code.co_consts if is_harmless and getattr(code, "co_name", "") == "<genexpr>"
        ]

    def _told(self, method: str, origin: ast.AST, *args: Any) -> ast.expr:
        call: Any = trees.expression(f"O.{method}()", origin, O=_OBSERVER)
        return trees.changed(
            call, args=[trees.placed(ast.Constant(a), origin) if isinstance(a, int) else a for a in args]
        )

    def _is_plain(self, node: ast.AST) -> bool:
        """Return whether evaluating a node again, after a call, is sure to give the same."""
        if isinstance(node, ast.Name):
            return not may_be_rebound(self._routine.definition.code, node.id)
        return isinstance(node, ast.Constant | ast.Lambda)

    def _rewritten(self, node: Any, waits: bool) -> Any:
        """If the node `waits`, a call may run between its evaluation and the use of its value."""
        is_value = isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        routine = self._routine.inlined(node, node is self._test) if is_value else None
        if isinstance(node, ast.GeneratorExp) and (node in self.consumed or node is self._lasts):
            routine = self._routine.generator(node)
        is_kept = routine or isinstance(node, ast.Call) or _is_comparison(node, ast.In, ast.NotIn)
        is_kept = is_kept or (waits and not self._is_plain(node))
        if not is_value or not is_kept or isinstance(node, _NOT_VALUES):
            return self._parts(node, -1, (waits and not is_value) or isinstance(node, _NOT_VALUES))
        self.nodes.append(node)
        number = len(self.nodes) - 1
        if routine:
            self.routines[number] = routine
        if routine and isinstance(node, ast.GeneratorExp):
            new = self._generated(node, number)
        else:
            new = self._told("inline", node, number) if routine else self._parts(node, number, False)
        self.ends[number] = len(self.nodes)
        return self._told("keep", node, number, new)

    def _generated(self, node: ast.GeneratorExp, number: int) -> ast.expr:
        parts, clauses = inlining.head_of(node)
        make = ast.Lambda(source.parameters(parts), trees.changed(node, generators=clauses))
        for argument in make.args.args:
            trees.placed(argument, node)
        values = [self._rewritten(part, len(parts) > 1) for part in parts.values()]
        return self._told("generated", node, number, trees.placed(make, node), *values)

    def _parts(self, node: Any, number: int, waits: bool) -> Any:
        if isinstance(node, trees.SCOPES) or not isinstance(node, ast.expr | ast.stmt | ast.keyword):
            return node
        children = list(ast.iter_child_nodes(node))
        calling = [child for child in children if has_call(child)]

        def part(child: Any) -> Any:
            child_waits = waits or any(other is not child for other in calling)
            if not (isinstance(node, ast.Call) and child is node.func):
                is_text = isinstance(node, ast.FormattedValue) and child is node.format_spec
                return self._parts(child, -1, child_waits) if is_text else self._rewritten(child, child_waits)
            is_method = isinstance(child, ast.Attribute)
            callee = self._parts(child, -1, child_waits) if is_method else None
            return self._told("callee", child, number, callee or self._rewritten(child, child_waits))

        match node:
            case ast.BinOp(ast.List([item]), ast.Mult(), count) if not isinstance(item, ast.Starred):
                operands = (
                    self._rewritten(item, waits or has_call(count)),
                    self._rewritten(count, waits or has_call(item)),
                )
                return self._told("repeated", node, hash((node.end_lineno, node.end_col_offset)), *operands)
        return self._observed(node, trees.mapped(node, part))

    def _observed(self, node: Any, new: Any) -> Any:
        """Return a node whose parts have been rewritten, with what the observer must know of the node itself."""
        place = hash((new.end_lineno, new.end_col_offset))
        if (items := _displayed(node, new)) is not None:
            is_dict = isinstance(node, ast.Dict)
            return self._told("displayed", node, place, trees.placed(ast.Tuple(items, ast.Load()), node), is_dict)
        if _makes_a_container(node):
            return self._told("made", node, place, new)
        if isinstance(new, ast.Subscript):
            return trees.changed(new, value=self._told("container", new.value, new.value, node in self.may_vary))
        for method, holds, fails in (("identical", ast.Is, ast.IsNot), ("contains", ast.In, ast.NotIn)):
            if _is_comparison(new, holds, fails):
                return self._told(method, new, new.left, new.comparators[0], isinstance(new.ops[0], holds))
        if isinstance(new, ast.Compare) and not isinstance(new.comparators[0], ast.Constant):
            return trees.changed(new, left=self._told("compared", new.left, new.left))
        return new


def _is_comparison(node: ast.AST, *kinds: type) -> bool:
    return isinstance(node, ast.Compare) and len(node.ops) == 1 and isinstance(node.ops[0], kinds)


def _may_vary(node: ast.AST) -> set[ast.AST]:
    """Return the expressions whose value may be of several kinds, as it goes to a variable or is tested for None."""
    tests: Any = (part for part in trees.in_scope(node) if _is_comparison(part, ast.Is, ast.IsNot))
    found = {test.left for test in tests if getattr(test.comparators[0], "value", 0) is None}
    return found | {node.value} if isinstance(node, ast.Assign) and type(node.targets[0]) is ast.Name else found


def _consumed(node: ast.AST) -> set[ast.AST]:
    """Return the expressions whose value goes only to a `for` statement, or to a function that goes over its items."""
    calls: Any = (part for part in trees.in_scope(node) if isinstance(part, ast.Call))
    found = {
        x for call in calls if getattr(call.func, "id", getattr(call.func, "attr", "")) in _CONSUMERS for x in call.args
    }
    is_part = isinstance(node, ast.Assign) and heads.is_part(getattr(node.targets[0], "id", ""))
    return found | {node.value} if is_part else found  # type: ignore[attr-defined]


def _only_formats(generator: ast.GeneratorExp) -> bool:
    parts = list(ast.walk(generator))
    names = (getattr(x.func, "id", getattr(x.func, "attr", "")) for x in parts if isinstance(x, ast.Call))
    return _FORMATTING.issuperset(names) and not any(isinstance(part, ast.NamedExpr) for part in parts)


def _displayed(node: ast.AST, new: Any) -> list[ast.expr] | None:
    """Return the keys and values of a dict, or the items of a set, if Python adds them one by one as it runs."""
    if isinstance(node, ast.Dict) and all(node.keys) and not all(isinstance(key, ast.Constant) for key in node.keys):
        return [part for pair in zip(new.keys, new.values) for part in pair]
    if isinstance(node, ast.Set) and not any(isinstance(item, ast.Starred) for item in node.elts):
        return new.elts if len(node.elts) <= 2 or trees.mentioned(node) else None
    return None


def _makes_a_container(node: ast.AST) -> bool:
    if isinstance(node, ast.Set):
        return ast.unparse(node) == "{*()}"
    return isinstance(node, ast.Dict) or _makes_a_list(node)


def _makes_a_list(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp):
        return _makes_a_list(node.left) or _makes_a_list(node.right)
    return isinstance(node, ast.List) and isinstance(node.ctx, ast.Load)


@functools.lru_cache(maxsize=8192)
def snippet_of(routine: Routine, node: ast.stmt | ast.expr, is_test: bool = False) -> Snippet:
    return Snippet(routine, node, is_test)


@functools.lru_cache(maxsize=1024)
def binder_of(routine: Routine) -> tuple[CodeType, list[str]]:
    """Return the code of a function with a routine's parameters, which gives their values, and their names."""
    definition = routine.definition
    node, arguments = definition.node, definition.node.args
    bare = trees.mapped(arguments, lambda each: ast.arg(each.arg) if isinstance(each, ast.arg) else [])
    bare.kw_defaults = [None] * len(bare.kwonlyargs)
    names = [each.arg for each in ast.iter_child_nodes(bare) if isinstance(each, ast.arg)]
    body = trees.statements(f"return [{', '.join(names)}]", node)
    return definition.compiled(source.function(definition.code.co_name, bare, body, node), ()), names
