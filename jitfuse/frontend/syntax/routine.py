"""A function's statements in normal form, with what the interpreter needs to know about each."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from jitfuse.codegen.properties import cached_property
from jitfuse.frontend.inspection import frame_readers
from jitfuse.frontend.syntax import inlining, normal_form, trees, unseen_reads
from jitfuse.frontend.syntax.liveness import Liveness, Names, position_of, reads
from jitfuse.frontend.syntax.source import Definition, definition_of

_BLOCKS = ("body", "orelse", "finalbody")


class Location(NamedTuple):
    """Where a statement lies."""

    parent: ast.stmt | None
    field: str  # of the parent
    block: list[ast.stmt]


def _captured(body: list[ast.stmt]) -> set[str]:
    """Return the names that an inner function or generator may read at any later time."""
    nodes = [node for root in body for node in trees.walk(root, lambda node: not isinstance(node, trees.FUNCTIONS))]
    used_at_once = {node.args[0] for node in nodes if isinstance(node, ast.Call) and inlining.folds_a_generator(node)}
    lasting = (node for node in nodes if isinstance(node, (*trees.FUNCTIONS, ast.GeneratorExp)))
    return {name for node in lasting if node not in used_at_once for name in _free_names(node)}


def _free_names(node: Any) -> set[str]:
    if isinstance(node, ast.GeneratorExp):
        return trees.mentioned(node)
    body = node.body if isinstance(node.body, list) else [node.body]
    shared = {name for root in body for n in trees.in_scope(root) if isinstance(n, ast.Nonlocal) for name in n.names}
    return trees.mentioned(*body) - ((trees.assigned(*body) | _parameter_names(node)) - shared)


def _parameter_names(node: ast.FunctionDef | ast.Lambda) -> set[str]:
    return {each.arg for each in ast.iter_child_nodes(node.args) if isinstance(each, ast.arg)}


def _handles(node: ast.stmt) -> bool:
    """Return whether a statement is a `try` that an error of a plan could matter to. No plan raises `StopIteration`."""
    if not isinstance(node, ast.Try):
        return False
    return bool(node.finalbody) or any(getattr(each.type, "id", "") != "StopIteration" for each in node.handlers)


class Routine:
    """The body of a function, of an inlined expression, or of a loop that is compiled by itself."""

    def __init__(
        self, definition: Definition, body: list[ast.stmt], own: set[str], outer: Names, results: Names = frozenset()
    ) -> None:
        """`own` and `outer` are its variables and those that it shares. `results` are read once it has ended."""
        self.definition, self.body = definition, body
        self.is_function = False  # or else a part of one
        self.is_generator = bool(definition.code.co_flags & inspect.CO_GENERATOR)
        self.builtin = ""  # a name that must mean the builtin
        self.extends = ""  # a variable that must hold a list
        self.parameters: list[str] = []  # of a generator expression: the parts of its first `for`
        self.own = frozenset(own | {name for name in trees.assigned(*body) if name[0] == "." and name not in outer})
        self.locations: dict[ast.stmt, Location] = {}
        self._locate(None, "body", body)
        self.loops = {(n.lineno, n.col_offset): n for n in self.locations if isinstance(n, trees.Loop)}
        self.own |= set(map(position_of, self.loops.values()))
        self.variables = self.own | outer
        self.captured = self.own.intersection(_captured(body))  # by functions and generators that it makes
        self.globals = definition.declared_globals - self.variables  # that it may assign
        self.results = results
        self.root_loop: trees.Loop | None = None  # of a routine that is a loop of another
        self.is_guarded = False  # whether that other has a handler around the loop
        self.reads, self.generator = functools.cache(self._reads), functools.cache(self._generator)
        self._inlined: dict[ast.AST, Routine | None] = {}

    def _locate(self, parent: ast.stmt | None, field: str, block: list[ast.stmt]) -> None:
        for node in block:
            self.locations[node] = Location(parent, field, block)
            for name in _BLOCKS if isinstance(node, ast.If | trees.Loop | ast.With | ast.Try) else ():
                self._locate(node, name, getattr(node, name, []))
            for handler in getattr(node, "handlers", ()):
                self._locate(node, "handlers", handler.body)

    @cached_property
    def liveness(self) -> Liveness:
        return Liveness(self.body, self.results, self.captured | self.results if self.is_guarded else self.captured)

    def _reads(self, node: ast.stmt) -> list[str]:
        return sorted(self.variables.intersection(reads(node)))

    def enclosing(self, node: ast.stmt) -> Iterator[tuple[ast.stmt, str]]:
        """Yield the statements around one, innermost first, each with the field that leads to it."""
        while (location := self.locations[node]).parent:
            yield (node := location.parent), location.field

    def has_handler(self, node: ast.stmt) -> bool:
        """Return whether an exception at a statement would meet an `except` or a `finally` of this routine."""
        around = self.enclosing(node)
        return self.is_guarded or any(_handles(parent) and field != "finalbody" for parent, field in around)

    def inlined(self, node: ast.AST, is_test: bool) -> Routine | None:
        """Return the routine that gives the value of an expression, if that branches or loops."""
        if node not in self._inlined:
            found = inlining.inlined(node, is_test)
            self._inlined[node] = None
            if found and found.builtin not in self.variables and found.extends in self.variables | {""}:
                outer = self.variables - found.variables
                routine = Routine(self.definition, normal_form.block(found.body), found.variables, outer)
                self._inlined[node], routine.builtin, routine.extends = routine, found.builtin, found.extends
        return self._inlined[node]

    def _generator(self, node: ast.GeneratorExp) -> Routine | None:
        """Return the routine of a generator expression."""
        if not (found := inlining.generator(node)):
            return None
        routine = Routine(
            self.definition, normal_form.block(found.body), found.variables, self.variables - found.variables
        )
        routine.is_generator, routine.parameters = True, list(inlining.head_of(node)[0])
        return routine


def _with_explicit_super(node: Any, first: str) -> Any:
    """Return a tree in which `super()` has its arguments, since a statement that runs by itself has no parameters."""
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "super" and not node.args:
        return trees.changed(node, args=[trees.expression("V", node, V=name) for name in ("__class__", first)])
    is_function = isinstance(node, trees.FUNCTIONS)
    return node if is_function else trees.mapped(node, lambda child: _with_explicit_super(child, first))


@functools.lru_cache(maxsize=1024)
def _routine(definition: Definition, readers: frozenset[str]) -> Routine | None:
    node, code = definition.node, definition.code
    body = trees.statements("return V", node.body, V=node.body) if isinstance(node, ast.Lambda) else node.body
    names = trees.mentioned(*body) | _parameter_names(node)
    if definition.class_name and any(name.startswith("__") and not name.endswith("__") for name in names):
        return None  # the tree and the code spell a private variable differently
    if "__class__" in code.co_freevars and code.co_argcount:
        body = [_with_explicit_super(each, code.co_varnames[0]) for each in body]
    handlers = [n.name for each in body for n in trees.in_scope(each) if isinstance(n, ast.ExceptHandler) and n.name]
    own = {*trees.assigned(*body), *_parameter_names(node), *handlers} & {*code.co_varnames, *code.co_cellvars}
    if readers:
        readers = unseen_reads.with_aliases(body, readers)
        body = [unseen_reads.marked(each, readers, frozenset({*own, *code.co_freevars})) for each in body]
    routine = Routine(definition, normal_form.block(body), own, frozenset(code.co_freevars))
    routine.is_function = True
    return routine


def routine_of(code: CodeType, module: dict[str, Any]) -> Routine | None:
    """Return None if the function cannot be run a statement at a time."""
    definition = definition_of(code, module)
    return _routine(definition, frame_readers.names_in(definition.code, module)) if definition else None


def generator_routine_of(code: CodeType, module: dict[str, Any]) -> Routine | None:
    """Return None unless it is a generator function in which each `yield` is a statement."""
    definition = definition_of(code, module, is_generator=True)
    if not definition or not (routine := _routine(definition, frame_readers.names_in(definition.code, module))):
        return None
    nodes = [node for root in routine.body for node in trees.in_scope(root)]
    statements = {node.value for node in nodes if isinstance(node, ast.Expr)}
    return routine if statements.issuperset(n for n in nodes if isinstance(n, ast.Yield | ast.YieldFrom)) else None
