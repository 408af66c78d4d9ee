"""One loop of a compiled function: its translations, and whether they pay. That is judged by counts."""

from __future__ import annotations

import ast
import copy
import functools
from collections.abc import Callable
from types import CodeType
from typing import TYPE_CHECKING, Any

from jitfuse.base import limits
from jitfuse.base.errors import Reason, Source
from jitfuse.base.loading import LOADING, preload
from jitfuse.translate import lifting, outside
from jitfuse.translate.outside import Scope

if TYPE_CHECKING:
    from jitfuse.translate.translation import Outcome, Translation

_A_REFUSAL, _MOST_DEBT, _MOST_CREDIT = 20_000, 100_000, 2_000_000  # nanoseconds
_SHORTEST_PAUSE, _LONGEST_PAUSE = 64, 1 << 20  # starts of the loop
_MAY_LOOK = (ast.If, ast.IfExp, ast.While, ast.BoolOp, ast.Assert, ast.Call, ast.comprehension, ast.For)


def _names_read(node: ast.AST, without: ast.AST | None) -> set[str]:
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Store) else {node.id}
    found = {node.target.id} if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name) else set()
    return found.union(*(_names_read(child, without) for child in ast.iter_child_nodes(node) if child is not without))


class Site:
    def __init__(self, loop: ast.For | ast.While, function: ast.FunctionDef, file: str, is_inner: bool) -> None:
        self.loop, self._function, self._is_inner = loop, function, is_inner
        self.source = Source(file, loop.lineno)
        self.runs = 0  # to the end
        self.reason: Reason | None = None  # why Python last ran it
        self._translations: list[Translation] = []
        self._balance, self._pause = 0.0, _SHORTEST_PAUSE

    @functools.cached_property
    def may_look_at_data(self) -> bool:
        """As far as its text tells."""
        iterable = {id(node) for node in ast.walk(self.loop.iter)} if isinstance(self.loop, ast.For) else set()
        for node in ast.walk(self.loop):
            is_numpys = isinstance(node, ast.Call) and ast.unparse(node.func).startswith(("np.", "numpy."))
            is_own_head = id(node) in iterable or (node is self.loop and isinstance(node, ast.For))
            if isinstance(node, _MAY_LOOK) and not is_numpys and not is_own_head:
                return True
        return False

    def _as_lifted(self) -> ast.For | ast.While:
        loop = copy.copy(self.loop)
        if isinstance(loop, ast.For):
            loop.iter = lifting.split_head(loop.iter, lambda name: ast.Name(name, ast.Load()))[1]
        return loop

    @property
    def has_lost(self) -> bool:
        return self._balance < 0 or self._pause > _SHORTEST_PAUSE

    def translation(self, code: CodeType, scope: Scope) -> tuple[Translation, list[Any]] | None:
        """And the objects that it reads. None if the loop is left to Python."""
        for found in self._translations:
            if (objects := outside.objects_at(found.paths, scope)) is not None:
                break
        else:
            if len(self._translations) >= limits.TRANSLATIONS:
                self.reason = Reason("the types that it meets keep changing", self.source)
                return None
            preload("jitfuse.translate.translation")
            with LOADING:
                from jitfuse.translate.translation import Translation
            needed = _names_read(self._function, None if self._is_inner else self.loop)
            found = Translation(self._as_lifted(), code, {*needed, *code.co_cellvars, *code.co_freevars}, scope)
            self._translations.insert(0, found)
            objects = outside.objects_at(found.paths, scope)
        self.reason = found.refusal or self.reason
        return None if found.refusal or objects is None else (found, objects)

    def run(self, found: tuple[Translation, list[Any]], scope_now: Callable[[], Scope]) -> Outcome:
        outcome = found[0].run(found[1], scope_now)
        self.runs += outcome.variables is not None
        self.reason = outcome.reason or self.reason
        return outcome

    def account(self, outcome: Outcome | None) -> int:
        """Gives how many starts of the loop to leave to Python."""
        gain = outcome.gain if outcome else -_A_REFUSAL
        self._balance = min(self._balance + gain - _A_REFUSAL * bool(outcome and outcome.reason), _MOST_CREDIT)
        if self._balance >= _MOST_CREDIT:
            self._pause = _SHORTEST_PAUSE
        if self._balance > -_MOST_DEBT:
            return 0
        self._balance, self._pause = 0, min(4 * self._pause, _LONGEST_PAUSE)
        return self._pause
