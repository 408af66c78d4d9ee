"""One loop, translated for the types that it has met, and a run of it."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable, Sequence
from types import CodeType, MethodType
from typing import Any, NamedTuple

from jitfuse import _runtime
from jitfuse._runtime import MISSING
from jitfuse.base.errors import Reason, Source, Unsupported
from jitfuse.codegen.builder import OPTIMISED, Module
from jitfuse.lower.machine_code import machine_code
from jitfuse.target import machine
from jitfuse.translate import boxes, generators, kinds, statements, worth
from jitfuse.translate.flow import BACKED_OUT, Flow, Learned
from jitfuse.translate.frame import RESULT, Frame, names_assigned
from jitfuse.translate.outside import Outside, Scope

_MOST_PASSES = 24
_A_RUN, _A_PATH, _A_GENERATOR = 8_000, 400, 15_000  # nanoseconds


class Outcome(NamedTuple):
    gain: float  # nanoseconds, over leaving the loop to Python
    variables: dict[str, Any] | None = None  # that it assigned, unless it backed out
    reason: Reason | None = None  # why it did that
    interruption: BaseException | None = None
    result: Any = MISSING  # of a `return` in it


def _leave(frame: Frame, wanted: Sequence[str]) -> tuple[list[str], int]:
    """Gives the variables that go out, and the most words that they take."""
    flow, names, words = frame.flow, list[str](), 0
    if flow.go_on_at(flow.exit):
        outputs, used = flow.words("outputs"), flow.index(1)
        outputs.store(worth.net_gain(flow))
        for name in wanted:
            if (type_ := frame.type_of(name)) != kinds.NOTHING:
                used += boxes.write(flow, type_, flow.load(name, type_), outputs.at(used))
                names, words = [*names, name], words + boxes.width(type_)
        flow.finish(flow.slot(worth.STATUS).load())
    return names, words


def _is_same(old: Any, new: Any) -> bool:
    """Tuples and methods may be made afresh each time that they are read."""
    if type(old) is type(new) is tuple:
        return len(old) == len(new) and all(map(_is_same, old, new))
    if type(old) is type(new) and type(old) in (MethodType, type([].append)):
        return old == new
    return old is new


class Translation:
    def __init__(self, loop: ast.For | ast.While, code: CodeType, needed: set[str], scope: Scope) -> None:
        """`needed` holds the variables that may be read after the loop."""
        learned, assigned = Learned(Outside(scope)), names_assigned(loop)
        for _ in range(_MOST_PASSES):
            learned.has_grown = False
            module = Module(machine.cpu())
            module.functions.append(flow := Flow(module, learned))
            frame = Frame(flow, code, "", assigned & {*code.co_varnames, *code.co_cellvars, *code.co_freevars})
            statements.run(frame, [loop])
            if not learned.has_grown:
                break
        self._outputs, words = _leave(frame, [*sorted(frame.assigned & needed), RESULT])
        self.paths, self.looks_at_data = learned.outside.paths, flow.looks_at_data
        self.refusal = _refusal(flow, Source(code.co_filename, loop.lineno))
        self.text = "" if self.refusal else f"{OPTIMISED}\n{module}"
        self._reasons, self._addresses = flow.reasons, flow.addresses
        given = [(number, number in flow.written) for number in flow.given]
        self._layout = given, len(self._outputs), words, boxes.width(learned.item)
        self.overhead = _A_RUN + _A_PATH * len(self.paths) + _A_GENERATOR * bool(flow.addresses)
        learned.outside.objects.clear()  # now, and not when the flow's cycles are collected

    @functools.cached_property
    def _native(self) -> tuple[_runtime.TranslatedLoop, object]:
        """And what keeps its code loaded."""
        library = machine_code(self.text, machine.cpu(), 1, lambda: self.text)
        return _runtime.TranslatedLoop(library.addresses[0], *self._layout), library

    def load(self) -> None:
        self._native  # noqa: B018

    def run(self, objects: list[Any], scope_now: Callable[[], Scope]) -> Outcome:
        def still_holds() -> bool:
            starts = [scope_now(), *objects[1:]]
            return all(_is_same(old, p.step(starts[p.start], p.key)) for old, p in zip(objects[1:], self.paths))

        loan = generators.Loan(self._addresses, objects) if self._addresses else None
        with loan.locked() if loan else contextlib.nullcontext():
            found = self._native[0].run(objects, loan.addresses if loan else (), still_holds)
        status, gain, cost, outputs, interruption = found
        if loan:
            loan.undo() if status >= BACKED_OUT else loan.keep()
        if status >= BACKED_OUT:
            return Outcome(-cost - self.overhead, reason=self._reasons[status - BACKED_OUT])
        variables = {name: value for name, value in zip(self._outputs, outputs) if value is not MISSING}
        result = variables.pop(RESULT, MISSING)
        return Outcome(gain - cost - self.overhead, variables, None, interruption, result)


def _refusal(flow: Flow, source: Source) -> Reason | None:
    if flow.objections:
        objection: Unsupported = flow.objections[0]
        return Reason(str(objection), vars(objection)["source"])
    if flow.learned.has_grown or flow.is_too_long():
        return Reason("it is too long, or its types keep changing", source)
    return Reason(worth.TOO_LARGE, source) if flow.works_on_large_arrays and flow.loops == 1 else None
