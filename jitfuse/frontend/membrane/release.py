"""Takes the stand-ins away from a call that has gone eager.

Traced code then holds real objects, whose methods and operators run code that is not ours, and it can pass those
whatever else it holds. So it keeps a proxy only where it does no more than operate on it. That still leads into the
user's helpers, whose loops may be compiled by themselves.

Nothing can replace the operands on the stack of a statement that is under way. So its frame is released once more
when it has moved on, and until then the tripwire converts the arguments of foreign calls.
"""

from __future__ import annotations

import builtins
import functools
import inspect
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jitfuse._runtime import Dispatcher
from jitfuse.base.walks import Visit, Walk
from jitfuse.codegen.records import structure
from jitfuse.frontend.inspection import bytecode, frames, kinds, uses
from jitfuse.frontend.inspection.cells import contents
from jitfuse.frontend.membrane import handlers
from jitfuse.frontend.membrane.default import DefaultHandler
from jitfuse.frontend.membrane.hot_code import HotCode
from jitfuse.frontend.membrane.reads import Membrane
from jitfuse.frontend.stand_ins import holders
from jitfuse.frontend.stand_ins.facades import Facade
from jitfuse.frontend.stand_ins.number import Number
from jitfuse.frontend.stand_ins.proxy import PROXIES, handler_of
from jitfuse.frontend.stand_ins.tracer import Tracer

_WATCHED_TURNS = 16  # of a loop that is under way, whose iterator may hold stand-ins
_HEAP_TYPE = 1 << 9
_CALLED: frozenset[uses.Use] = frozenset({"called"})
_OPERATED_ON: frozenset[uses.Use] = frozenset({"called", "operated on"})
_PASSED_ON: frozenset[uses.Use] = frozenset({"passed on"})
_PLAIN = frozenset({*kinds.ATOMS, np.ndarray})
_CALLABLES = frozenset({types.FunctionType, types.MethodType, functools.partial, Dispatcher})
_STAND_INS = frozenset({Tracer, Number, types.MethodType, *PROXIES})


def _is_foreign(kind: type) -> bool:
    """Return whether an object of this type may lead straight to Python code."""
    return bool(kind.__flags__ & _HEAP_TYPE) or kind in _CALLABLES or kind is types.ModuleType


def _stays_inside(kind: type, how: frozenset[uses.Use]) -> bool:
    """Return whether a stand-in that is used like this gives nothing away. A bound method's attributes would."""
    return how <= (_CALLED if kind is types.MethodType else _OPERATED_ON)


@structure
class _Watch:
    """Where a frame was when it was last released."""

    code: types.CodeType
    offset: int
    turns: int  # for which it is still watched
    is_first: bool = True  # the statement during which the call went eager is still under way
    has_waited: bool = False  # in a loop, so that the same offset once more is another turn
    latest: int = -1  # the offset at which it was last seen


class Release:
    def __init__(self, membrane: Membrane) -> None:
        self._membrane, self._trace = membrane, membrane.trace
        self.watched: dict[int, _Watch] = {}  # by the id of the frame
        self.hot = HotCode(membrane, self._running)
        self._is_released = True  # whether the innermost frame is no longer watched
        self._holds_foreign = False  # whether traced code has had a real object that may run Python code
        # A clone's copy of a cell is brought up to date only after a call through a proxy.
        self._keeps_proxies = False

    def _is_ours(self, frame: types.FrameType | None) -> bool:
        scope = frame.f_globals if frame else None
        return type(scope) is frames.Scope and scope.membrane is self._membrane

    def _running(self) -> Iterator[types.FrameType]:
        return filter(self._is_ours, frames.traced())

    def _in_scope(
        self, how: frozenset[uses.Use], code: types.CodeType, scope: Mapping[str, Any]
    ) -> frozenset[uses.Use]:
        """Count as operations the uses that lead back through the membrane: a return, or a call of a function's proxy.

        A hot function may be given as it is, and a generator's frame may miss the moment when that begins.
        """
        has_proxies = not (self.hot.has_been_suspended or code.co_flags & inspect.CO_GENERATOR)

        def is_seen(use: uses.Use) -> bool:
            if not (has_proxies and isinstance(use, uses.Argument)):
                return use == "returned"
            callee = scope.get(use.callee, getattr(builtins, use.callee, None))
            is_function = type(callee) is types.FunctionType or callee is print
            return is_function and handlers.handler_for(callee).leads_to_users_code

        return how if how <= _OPERATED_ON else frozenset("operated on" if is_seen(use) else use for use in how)

    def begin(self) -> None:
        """Give the running frames real objects."""
        cells, walk = self._membrane.cells, Walk(self._released)
        self._keeps_proxies = cells.may_be_rebound()
        cells.rewrap()
        for instance in self._membrane.local_instances():
            walk(instance)
        for frame in self._running():
            walk(frame)
            is_in_loop = bytecode.is_in_loop(frame.f_code, frame.f_lasti)
            self.watched[id(frame)] = _Watch(frame.f_code, frame.f_lasti, _WATCHED_TURNS if is_in_loop else 0)
        self._is_released = not self.watched

    def _keeps(self, value: Any, how: frozenset[uses.Use]) -> bool:
        kind = type(value)
        owner = value.__self__ if kind is types.MethodType else value._owner if issubclass(kind, Facade) else value
        if type(owner) not in PROXIES:
            return False
        return self._keeps_proxies or (_stays_inside(kind, how) and handler_of(owner).leads_to_users_code)

    def _released(self, value: Any, walk: Walk) -> Visit:
        kind = type(value)
        if kind is Tracer or kind is Number:
            return self._trace.outbound.unwrap(value)
        if self._keeps(value, _PASSED_ON):
            return value
        if kind in PROXIES:
            self._holds_foreign |= _is_foreign(type(handler_of(value).real))
            return (yield from handler_of(value).escape())
        if holders.is_immutable(kind):
            return (yield from holders.rebuild(value))
        if issubclass(kind, Facade):
            return value._of((yield value._owner))
        walk.note(value, value)
        if kind in (list, dict, set, functools.partial):
            yield from holders.rewrite(value)
        elif kind is types.FunctionType and type(value.__globals__) is frames.Scope:
            value.__defaults__, _ = (yield value.__defaults__), (yield value.__kwdefaults__)
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or ()):
                if not self._keeps(contents(cell), uses.of_variable(value.__code__, name)):
                    yield from holders.rewrite(cell)
        elif kind is types.GeneratorType:
            yield value.gi_frame
        elif kind is types.FrameType and self._is_ours(value):
            old = frames.variables(value)
            code, scope = value.f_code, value.f_globals.real
            kept = [n for n in old if self._keeps(old[n], self._in_scope(uses.of_variable(code, n), code, scope))]
            names = [n for n in old if n not in kept or (frames.is_looked_into(value) and not self._keeps_proxies)]
            if new := (yield from holders.converted(old[name] for name in names)):
                frames.assign_all(value, {name: real for name, real in zip(names, new) if real is not old[name]})
        elif kind in holders.DICT_VIEWS or kind in holders.BOUND_BY_C or holders.is_builtin_iterator(kind):
            yield from holders.converted(holders.sources(value))
        return value

    def revisit(self, frame: types.FrameType) -> None:
        """Release the innermost frame again if it has moved on, and set the tripwire for as long as it has not."""
        watch = self.watched.get(id(frame))
        if watch and watch.code is frame.f_code:
            has_turned = frame.f_lasti < watch.offset or (frame.f_lasti == watch.offset and watch.has_waited)
            if watch.turns > 0 and frame.f_lasti <= watch.latest:  # a call may come here many times in one turn
                has_turned |= frame.f_lasti < watch.latest or bytecode.loads_a_global(watch.code, watch.latest)
            watch.has_waited, watch.latest = watch.turns > 0, frame.f_lasti
            if has_turned or uses.ends_a_statement(watch.code, watch.offset, frame.f_lasti):
                Walk(self._released)(frame)
                watch.offset, watch.is_first = frame.f_lasti, False
                watch.turns -= has_turned
                if watch.turns <= 0 or not bytecode.is_in_loop(watch.code, watch.offset):
                    del self.watched[id(frame)]
        self._is_released = id(frame) not in self.watched
        if self._holds_foreign and not self._trace.finished and (self._keeps_proxies or not self._is_released):
            self._membrane.tripwire.watch()
        else:
            self._membrane.tripwire.disarm()

    @property
    def is_over(self) -> bool:
        return not (self.watched or self._keeps_proxies)

    def is_library(self, value: Any) -> bool:
        """Return whether an object is a library's module or class that comes in as it is, as no hook lies behind it."""
        if type(value) is types.ModuleType:
            is_library = kinds.is_library(vars(value).get("__file__") or "<frozen ")
            package = value.__name__.partition(".")[0]
        elif issubclass(type(value), type) and value is not super:  # which takes stand-ins from its caller's frame
            is_library, package = kinds.is_library_class(value), kinds.package_of(value)
        else:
            return False
        return is_library and package not in (self._trace.history.package, "__main__") and self.is_over

    def passes(self, kind: type) -> bool:
        """Return whether an object of this type comes in as it is, though it may hold what would need a proxy."""
        return issubclass(kind, tuple) and not self._keeps_proxies

    def everywhere(self, value: Any) -> Any:
        """Return the value with no stand-in at any depth."""
        return Walk(self._released)(value)

    def _for_use(self, value: Any, how: frozenset[uses.Use]) -> Any:
        kind = type(value)
        if kind in _STAND_INS or issubclass(kind, Facade):
            return value if self._keeps(value, how) else self.everywhere(value)
        self._holds_foreign = self._holds_foreign or _is_foreign(kind)
        return value if self._is_released or kind in _PLAIN else self.everywhere(value)

    def _suspend(self) -> None:
        self.hot.suspend()
        for ended in self.watched.keys() - map(id, self._running()):
            del self.watched[ended]

    def resume(self) -> None:
        """Take note that a statement with a loop in it has ended."""
        self.hot.resume(lambda value, frame, name: self.variable(value, frame.f_code, name, frame.f_globals.real))  # type: ignore[attr-defined]

    def result(self, value: Any, frame: types.FrameType) -> Any:
        """Return what the running instruction of this frame gets for a value that came through the membrane."""
        kind, how = type(value), _PASSED_ON
        if self.hot.charge() and not (self._keeps_proxies or self._trace.finished):
            self._suspend()
        if not self._is_ours(frame):
            return self._for_use(value, how)
        if (kind in _STAND_INS or issubclass(kind, Facade)) and not frames.is_looked_into(frame):
            how = self._in_scope(uses.of_result(frame.f_code, frame.f_lasti), frame.f_code, frame.f_globals.real)  # type: ignore[attr-defined]
        if self.is_over:
            return self._for_use(value, how)
        watch = self.watched.get(id(frame))
        self._is_released = watch is None
        value = self._for_use(value, how)
        # The left operand of an `is` may be a stand-in. Proxies follow the right one to its end, so that it can match.
        share = watch and watch.is_first and uses.in_right_operand(frame.f_code, watch.offset, frame.f_lasti)
        if watch and share == "whole":
            watch.is_first = False
            return self._membrane.stand_in_for(value)
        if share and type(value) not in PROXIES and uses.of_result(frame.f_code, frame.f_lasti) <= _OPERATED_ON:
            return DefaultHandler(self._membrane, value, None).proxy
        self.revisit(frame)
        return value

    def variable(self, value: Any, code: types.CodeType, name: str, scope: Mapping[str, Any] | None = None) -> Any:
        """Return what a cell of this code gets for a value, or a parameter, given the code's globals."""
        if type(value) in _PLAIN:
            return value
        how = uses.of_variable(code, name) if name else _PASSED_ON
        how = how if scope is None else self._in_scope(how, code, scope)
        kind = type(value := self._for_use(value, how))
        if _stays_inside(kind, how) and kind not in PROXIES and not issubclass(kind, type | Facade):
            is_users = not kinds.is_library_class(kind) or kinds.package_of(kind) == self._trace.history.package
            return self._membrane.wrap(value) if is_users or kind in _CALLABLES else value
        return value

    def arguments(
        self, function: types.FunctionType, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the arguments for a clone of this function."""
        code, scope = function.__code__, function.__globals__
        named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        return (
            tuple(
                self.variable(arg, code, named[at] if at < code.co_argcount else "", scope)
                for at, arg in enumerate(args)
            ),
            {name: self.variable(arg, code, name if name in named else "", scope) for name, arg in kwargs.items()},
        )

    def end(self) -> None:
        self.watched.clear()
        self._is_released, self._holds_foreign = True, False
