"""Compiles a function again with a hook before each loop, which may run the loop in Python's place.

The hook gives None if Python is to run the loop, True if the turns have run out, False after a `break`, and `(value,)`
after a `return`. It gets a closure of the loop's variables that other functions share.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Container
from types import CodeType
from typing import Any

from jitfuse.frontend.syntax import heads, trees
from jitfuse.frontend.syntax.liveness import position_of, reads
from jitfuse.frontend.syntax.routine import Routine, routine_of
from jitfuse.frontend.syntax.source import Original
from jitfuse.frontend.syntax.trees import statements

# What the routine of a loop returns, unless the loop holds a `return`. After the last, more turns are to come.
EXHAUSTED, BROKEN, AGAIN = "\0exhausted", "\0broken", "\0again"

HookFor = Callable[[Routine, trees.Loop], object]

_HOOKED = """
if (O := H.run(lambda: SHARED)) is None:
    LOOP
else:
    CLEAR
    if O is True:
        ORELSE
    RETURN
"""


def _without_else(loop: trees.Loop) -> trees.Loop:
    return trees.changed(loop, orelse=statements(f"return {EXHAUSTED!r}", loop))


def shared_variables(routine: Routine, loop: trees.Loop) -> list[str]:
    code = routine.definition.code
    return sorted(trees.mentioned(_without_else(loop)) & routine.variables & {*code.co_cellvars, *code.co_freevars})


@functools.lru_cache(maxsize=1024)
def loop_routine(routine: Routine, loop: trees.Loop) -> Routine:
    """Return a routine that is just a loop of another. The variables that it does not assign may stay shared."""
    root = _without_else(loop)
    changed, liveness = trees.assigned(root) & routine.variables, routine.liveness
    outer = frozenset(shared_variables(routine, loop)) - changed
    later = liveness.before[loop.orelse[0]] | liveness.after[loop] | (routine.variables - routine.own)
    made = Routine(
        routine.definition,
        [root, *statements(f"return {BROKEN!r}", loop)],
        (trees.mentioned(root) & routine.variables) - outer,
        outer,
        frozenset(changed & later) | {position_of(loop)},
    )
    is_in_with = any(isinstance(parent, ast.With) for parent, _ in routine.enclosing(loop))  # which may swallow errors
    shared = changed & (routine.captured | (routine.variables - routine.own))  # and so seen after an exception too
    made.root_loop, made.is_guarded = root, is_in_with or bool(shared) or routine.has_handler(loop)
    made.captured |= shared
    return made


def inputs_of(routine: Routine) -> list[str]:
    """Return the own variables of a loop's routine that it may read before it assigns them."""
    assert routine.root_loop
    read = set[str]().union(*map(reads, routine.locations)) | routine.captured
    read |= trees.mentioned(*(each for node in routine.locations for each in getattr(node, "handlers", ())))
    return sorted(routine.liveness.before[routine.root_loop] & routine.own & read)


def hooked(loop: trees.Loop, hook: ast.expr, routine: Routine, normal: trees.Loop) -> list[ast.stmt]:
    """Return a loop behind its hook. `normal` is the same loop in the routine."""
    shared = ast.Tuple([trees.expression("V", loop, V=name) for name in shared_variables(routine, normal)], ast.Load())
    parts = sorted(reads(normal) if isinstance(normal, ast.For) else ())
    returns = any(isinstance(node, ast.Return) for part in normal.body for node in trees.in_scope(part))
    head = trees.changed(loop, end_lineno=loop.lineno, end_col_offset=loop.col_offset)
    return statements(
        _HOOKED,
        head,
        O=".outcome",
        H=hook,
        SHARED=trees.placed(shared, head),
        LOOP=[loop],
        CLEAR=[each for name in parts if name[0] == "." for each in statements("V = None", head, V=name)],
        ORELSE=loop.orelse or statements("pass", head),
        RETURN=statements("if O and O is not True: return O[0]", head, O=".outcome") if returns else [],
    )


def _is_only_called(inner: ast.FunctionDef, outer: ast.AST) -> bool:
    """Return whether an inner function cannot get out, where a user might pickle or inspect it."""
    callees = {node.func for node in ast.walk(outer) if isinstance(node, ast.Call)}
    uses = [node for node in ast.walk(outer) if isinstance(node, ast.Name) and node.id == inner.name]
    return not inner.decorator_list and callees.issuperset(uses)


def _taken(name: str, origin: ast.AST) -> ast.expr:
    """Return an expression that gives a variable's value and clears the variable, so that the loop alone holds it."""
    return trees.expression("(V, V := None)[0]", origin, V=name)


def _loops_by_itself(node: ast.AST) -> bool:
    is_simple = isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr)
    return isinstance(node, trees.Loop) or (
        is_simple and any(isinstance(x, trees.COMPREHENSIONS) for x in trees.walk(node))
    )


class _Lifter:
    def __init__(
        self, module: dict[str, Any], hook_for: HookFor, relay: object, lines: Container[int], is_traced: bool
    ) -> None:
        self.is_traced = is_traced
        self.module, self.hook_for, self.relay, self.lines = module, hook_for, relay, lines
        self.constants: dict[str, object] = {}  # by the strings that stand for them

    def _constant(self, value: object, origin: ast.AST) -> ast.expr:
        self.constants[key := f"\0jitfuse {len(self.constants)}"] = value
        return trees.placed(ast.Constant(key), origin)

    def _inner(self, node: ast.FunctionDef, routine: Routine) -> ast.FunctionDef:
        codes = (code for code in routine.definition.code.co_consts if isinstance(code, CodeType))
        code = next((code for code in codes if (code.co_name, code.co_firstlineno) == (node.name, node.lineno)), None)
        inner = routine_of(code, self.module) if code and _is_only_called(node, routine.definition.node) else None
        return self.function(inner) if inner else node  # type: ignore[return-value]

    def _loop(self, node: trees.Loop, routine: Routine) -> Any:
        normal = routine.loops.get((node.lineno, node.col_offset))
        if not normal or not (hook := self.hook_for(routine, normal)):
            return trees.mapped(node, lambda child: self._lifted(child, routine))
        parts, first = dict[str, ast.expr](), list[ast.stmt]()
        if isinstance(node, ast.For):
            parts, pattern = heads.split(node.iter, _taken)
            node = trees.changed(node, iter=ast.Constant(None))
        loop = trees.mapped(node, lambda child: self._lifted(child, routine))
        for name, part in parts.items():
            first += statements("T = V", part, T=name, V=self._lifted(part, routine))
        loop = trees.changed(loop, iter=pattern) if isinstance(loop, ast.For) else loop
        return first + hooked(loop, self._constant(hook, node), routine, normal)

    def _lifted(self, node: Any, routine: Routine) -> Any:
        if not (self.is_traced and _loops_by_itself(node)):
            return self._with_hooks(node, routine)
        self.is_traced = False  # for the loops inside it
        new, self.is_traced = self._with_hooks(node, routine), True
        head = trees.changed(node, end_lineno=node.lineno, end_col_offset=node.col_offset)
        after = statements("R.after_loops()", head, R=self._constant(self.relay, head))
        return [*new, *after] if isinstance(new, list) else [new, *after]

    def _with_hooks(self, node: Any, routine: Routine) -> Any:
        if isinstance(node, ast.FunctionDef):
            return self._inner(node, routine)
        if isinstance(node, ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda) or (
            isinstance(node, ast.expr) and not self.lines
        ):
            return node
        if isinstance(node, trees.Loop):
            return self._loop(node, routine)
        new = trees.mapped(node, lambda child: self._lifted(child, routine))
        if isinstance(node, ast.Call) and any(n in self.lines for n in range(node.lineno, (node.end_lineno or 0) + 1)):
            new.func = trees.expression("R.lift(F)", node.func, R=self._constant(self.relay, node), F=new.func)
        return new

    def function(self, routine: Routine) -> ast.FunctionDef | ast.Lambda:
        node = routine.definition.node
        if isinstance(node, ast.Lambda):
            return trees.changed(node, body=self._lifted(node.body, routine))
        return trees.changed(
            node, body=trees.mapped(ast.Module(node.body, []), lambda s: self._lifted(s, routine)).body
        )


def _with_constants(code: CodeType, original: CodeType | None, constants: dict[str, object]) -> CodeType:
    def replaced(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            same = originals.get(constant) or named.get((constant.co_name, constant.co_firstlineno))
            return _with_constants(constant, same, constants)
        return constants.get(constant, constant) if type(constant) is str else constant

    originals = {c: c for c in (original.co_consts if original else ()) if isinstance(c, CodeType)}
    named = {(c.co_name, c.co_firstlineno): c for c in originals if c.co_name != "<lambda>"}
    if original is None or code == original:
        return original or code.replace(co_consts=tuple(map(replaced, code.co_consts)))
    return code.replace(
        co_consts=(*map(replaced, code.co_consts), Original(original)), co_qualname=original.co_qualname
    )


def lifted(
    routine: Routine,
    module: dict[str, Any],
    hook_for: HookFor,
    relay: object = None,
    lines: Container[int] = (),
    is_traced: bool = False,
) -> CodeType:
    """Return a function's code with hooks. On these lines, a call of `f` becomes one of `relay.lift(f)`.

    Code that `is_traced` calls `relay.after_loops()` after each outermost loop or statement with a comprehension.
    """
    lifter, definition = _Lifter(module, hook_for, relay, lines, is_traced), routine.definition
    code = definition.compiled(lifter.function(routine), definition.code.co_freevars)
    assert code.co_freevars == definition.code.co_freevars
    return _with_constants(code, definition.code, lifter.constants)
