"""The way out. Code outside gets real objects, never a stand-in.

A list, dict or closure that traced code made must stay the same object, so its contents are replaced where they are.
Traced code then holds real arrays, and could change them unseen: from there on nothing is deferred.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import types
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jitfuse._runtime import MISSING
from jitfuse.base.attributes import dict_of
from jitfuse.base.callers import call_as_user
from jitfuse.base.walks import Visit, Walk
from jitfuse.frontend.callbacks import results
from jitfuse.frontend.inspection import frames, kinds
from jitfuse.frontend.inspection.cells import contents
from jitfuse.frontend.membrane.reads import Membrane
from jitfuse.frontend.phase import EAGER
from jitfuse.frontend.stand_ins import holders
from jitfuse.frontend.stand_ins.facades import Cursor, Facade
from jitfuse.frontend.stand_ins.number import Number
from jitfuse.frontend.stand_ins.proxy import PROXIES, handler_of, real_of
from jitfuse.frontend.stand_ins.tracer import Tracer, is_pending
from jitfuse.frontend.timing.stopwatch import PAUSED
from jitfuse.ops.core.registry import Method, resolved

_MOST_WATCHED_ITEMS = 2_000
_TRACED = frozenset({Tracer, Number, list, tuple, dict, *PROXIES})
# Such an operator may end where a call does, and its result is not that call's.
_ARITHMETIC = tuple(getattr(operator, name) for name in "add sub mul truediv matmul pow neg iadd isub imul".split())  # noqa: SIM905
_STATELESS = frozenset({zip, map, filter, operator.itemgetter, operator.methodcaller})  # so a copy does as well


def _is_harmless(value: Any) -> bool:
    return kinds.is_inert(value) or issubclass(type(value), np.generic)


def _looks_up_the_stack(function: Any, args: Sequence[Any]) -> bool:
    """Return whether a call may name the caller of its caller, as a warning with a `stacklevel` does."""
    if function is operator.call:
        return type(args[0]) is not types.BuiltinFunctionType or args[0] is warnings.warn
    return type(function) is Method and frames.is_looked_into(next(frames.traced(), None))


def _likely_form(value: Any) -> results.Form:
    """Return the form of the real value behind one of traced code's, if nothing else holds it."""
    kind = type(value)
    if kind is tuple or kinds.is_namedtuple(kind):
        return results.Items(kind, tuple(map(_likely_form, value)))
    if kind is Tracer or kind is np.ndarray:
        return results.form_like(value) if value.__class__ is np.ndarray else results.Scalar(value.__class__)
    if kind is Number:
        return results.Scalar(value.__class__)
    return results.loosened(results.form_of([real_of(value)], 0))


class Outbound:
    def __init__(self, membrane: Membrane) -> None:
        self._membrane, self._trace = membrane, membrane.trace
        self.escaped: dict[int, Any] = {}  # containers made by traced code that the outside may have kept
        self._functions: dict[types.FunctionType, types.FunctionType] = {}

    def _value_of(self, value: Tracer | Number) -> Any:
        if type(value) is Tracer:
            if is_pending(value):
                value._trace.flush()
            if type(value._real) is np.ndarray and not self._trace.finished:
                self._membrane.remember(value._real, value)
        return value._real

    def copy_out(self, value: Any) -> Any:
        """Return the real value for code that only reads it. Containers are copied, so nothing escapes."""
        kind = type(value)
        if kind is list or kind is tuple or kind is dict or kind is slice:
            return Walk(self._copied)(value)
        return self._value_of(value) if kind is Tracer else self.unwrap(value)

    def _copied(self, value: Any, walk: Walk) -> Visit:
        kind = type(value)
        if kind in (list, dict) and id(value) not in self.escaped:
            return (yield from holders.rewrite(walk.note(value, value.copy())))
        return (yield from holders.rebuild(value)) if kind in (tuple, slice) else self.unwrap(value)

    def unwrap(self, value: Any) -> Any:
        """Return the real value for code that may keep it."""
        kind = type(value)
        if kind in kinds.ATOMS or kind is np.ndarray:
            return value
        if kind is Tracer or kind is Number:
            return self._value_of(value)
        if kind in PROXIES and not (handler := handler_of(value)).holds_stand_ins:
            return handler.real
        return Walk(self._unwrapped)(value)

    def _unwrapped(self, value: Any, walk: Walk) -> Visit:
        kind = type(value)
        if kind is Tracer or kind is Number:
            return self._value_of(value)
        if kind in PROXIES:
            return (yield from handler_of(value).escape())
        if holders.is_immutable(kind):
            return (yield from holders.rebuild(value))
        if kind in (list, dict, set):
            if id(value) not in self.escaped:
                self.escaped[id(value)] = value
                self._membrane.remember(value, value)
                yield from holders.rewrite(value)
            return value
        if issubclass(kind, Facade) and kind is not Cursor:
            return value._of((yield value._owner))
        if issubclass(kind, BaseException):
            return (yield from self._exception(value))
        if _is_harmless(value) or issubclass(kind, type) or kinds.is_array_like(kind):
            return value
        if kind in holders.BOUND_BY_C and type(value.__self__) not in (list, dict, set):
            return value
        self._trace.go_eager(
            f"a {value.__class__.__name__} that is made in the function is passed to code that Python runs"
        )
        return (yield from self._made_inside(value, walk))

    def _exception(self, error: BaseException) -> Visit:
        if id(error) not in self.escaped:
            self.escaped[id(error)] = dict_of(error)
            error.args = yield error.args
            yield from holders.rewrite(dict_of(error))
            for field in (field for base in type(error).__mro__ for field in vars(base).values()):
                with contextlib.suppress(AttributeError):  # an empty field, or one that is read-only
                    if type(field) is types.MemberDescriptorType and (old := field.__get__(error)) is not None:
                        field.__set__(error, (yield old))
            yield error.__cause__, error.__context__
        return error

    def _made_inside(self, value: Any, walk: Walk) -> Visit:
        kind = type(value)
        if kind is Cursor:
            return value._of((yield value._owner))
        if kind is types.FunctionType and type(value.__globals__) is frames.Scope:
            return (yield from self._function(value, value.__globals__.real))
        if kind is types.GeneratorType:
            return self._relay(value) if value.gi_frame and type(value.gi_frame.f_globals) is frames.Scope else value
        if kind is functools.partial:
            yield from holders.rewrite(walk.note(value, value))
        elif kind in holders.DICT_VIEWS or kind in holders.BOUND_BY_C:
            yield from holders.converted(holders.sources(value))
        elif kind is staticmethod or kind is classmethod:
            return kind(*new) if (new := (yield from holders.converted([value.__func__]))) else value
        elif kind is property:
            parts = value.fget, value.fset, value.fdel, value.__doc__
            return kind(*new) if (new := (yield from holders.converted(parts))) else value
        elif kind in _STATELESS:
            make, parts, *state = value.__reduce__()
            if new := (yield from holders.converted((make, *parts))):
                value = new[0](*new[1:])
                for setting in state:
                    value.__setstate__(setting)
        elif holders.is_builtin_iterator(kind):
            if (yield from holders.converted(holders.sources(value))):
                return map(self.unwrap, value)
        elif not kinds.is_library_class(kind) and kind.__dictoffset__:
            yield dict_of(value)
        return value

    def _relay(self, generator: Any) -> Any:
        """Run a generator of traced code, and give its real values."""
        resume, argument = generator.send, None
        while True:
            try:
                item = resume(argument)
            except StopIteration as end:
                return self.unwrap(end.value)
            try:
                resume, argument = generator.send, (yield self.unwrap(item))
            except BaseException as error:
                resume, argument = generator.throw, error

    def _function(self, clone: types.FunctionType, real_globals: dict[str, Any]) -> Visit:
        if clone not in self._functions:
            original = self._membrane.cells.original
            cells = tuple(original(cell) or cell for cell in clone.__closure__ or ())
            function = self._functions[clone] = types.FunctionType(
                clone.__code__, real_globals, clone.__name__, None, cells
            )
            function.__qualname__, function.__doc__ = clone.__qualname__, clone.__doc__
            function.__module__ = clone.__module__
            function.__defaults__, function.__kwdefaults__ = (yield clone.__defaults__), (yield clone.__kwdefaults__)
            function.__dict__ = yield vars(clone)
            for cell in clone.__closure__ or ():
                if not original(cell):
                    self.escaped[id(cell)] = cell
                    yield from holders.rewrite(cell)
        return self._functions[clone]

    def closure_of(self, closure: types.FunctionType) -> types.FunctionType:
        """Return a function that traced code has made, on the real cells or on copies that hold the real values."""

        def real(cell: types.CellType) -> types.CellType:
            if (original := self._membrane.cells.original(cell)) or (value := contents(cell)) is MISSING:
                return original or cell
            if type(value) in (list, dict):
                self._trace.go_eager(f"a compiled loop uses a {type(value).__name__}")
            return cell if (unwrapped := self.unwrap(value)) is value else types.CellType(unwrapped)

        names = closure.__globals__.real  # type: ignore[attr-defined]
        return types.FunctionType(closure.__code__, names, None, None, tuple(map(real, closure.__closure__ or ())))

    def sweep(self) -> None:
        """Replace the stand-ins that traced code has put into what escaped earlier, or onto a class."""
        for cls in list(self._membrane.handed_out):
            for name, value in list(vars(cls).items()):
                if (
                    type(value) in _TRACED
                    and not name.startswith("__")
                    and name != "_field_defaults"
                    and (real := self.unwrap(value)) is not value
                ):
                    setattr(cls, name, real)
        if self.escaped:
            Walk(self._swept)(self.escaped)

    def _swept(self, value: Any, walk: Walk) -> Visit:
        if value is not self.escaped:
            return (yield from self._unwrapped(value, walk))
        for holder in list(self.escaped.values()):
            yield from holders.rewrite(holder)

    def _watch_escaped(self) -> None:
        items = [
            item for holder in self.escaped.values() for item in (holder.values() if type(holder) is dict else holder)
        ]
        if len(items) > _MOST_WATCHED_ITEMS or not all(
            _is_harmless(item) or id(item) in self.escaped for item in items
        ):
            self._trace.go_eager("a list or dict of arrays is passed to code that is not compiled")

    def note_likely_result(self, result: Any) -> None:
        """Keep the form of what a package's function has given, in case a plan has to leave that call to Python."""
        if self._trace.lessons.wants_samples and (place := frames.place_in_source()):
            self._trace.lessons.note_sample(place, _likely_form(result))

    def call_outside(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], keeps: bool, fresh: bool = False
    ) -> Any:
        """Call a function on real values, and wrap its result unless that is `fresh`: only new lists and numbers."""
        convert = self.unwrap if keeps else self.copy_out
        obstacle = None if self._trace.foreign else self._trace.obstacle  # this is only a part of a package's call
        self._trace.obstacle = None
        real_args = [convert(arg) for arg in args]
        real_kwargs = {name: convert(value) for name, value in kwargs.items()}
        if self._trace.phase is not EAGER:
            self._trace.estimate.crossings += len(self.escaped)
            if keeps:
                self._membrane.wrapping.before_effect()
            self.sweep()
        call = call_as_user if _looks_up_the_stack(function, real_args) else frames.call_from_traced_line
        stopwatch = self._trace.bill.stopwatch if self._trace.is_first and not self._trace.finished else None
        if stopwatch:
            activity, before_ns = stopwatch.switch(obstacle), stopwatch.measured_ns
        try:
            result = [call(*resolved(function, real_args), real_kwargs)]
        finally:
            if stopwatch:
                stopwatch.switch(None if self._trace.phase is EAGER and activity is PAUSED else activity)
            if self.escaped and self._trace.phase is not EAGER:
                self._watch_escaped()
            self._membrane.cells.refresh()
            if keeps:
                self._membrane.wrapping.after_effect()
        is_sample = self._trace.lessons.wants_samples and not (self._trace.phase is EAGER and function in _ARITHMETIC)
        if is_sample and (place := frames.place_in_source()):
            self._trace.lessons.note_sample(place, results.form_of(result, 0))
            if stopwatch:
                self._trace.history.callback_sites[place].note_time(stopwatch.measured_ns - before_ns)
        return result[0] if fresh else self._membrane.wrap(result[0])
