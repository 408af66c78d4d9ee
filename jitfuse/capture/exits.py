"""The way out. Code outside gets real objects, never a tracer or a proxy.

A list, dict or closure that traced code made must stay the same object, so its contents are replaced where they are.
Traced code then holds real arrays, and could change them unseen: from there on nothing is deferred.
"""

from __future__ import annotations

import collections
import functools
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jitfuse._runtime import MISSING
from jitfuse.capture import containers, frames, values
from jitfuse.capture.cells import contents
from jitfuse.capture.number import Number
from jitfuse.capture.proxy import PROXIES, Handler, handler_of
from jitfuse.capture.tracer import Tracer, is_pending

if TYPE_CHECKING:
    from jitfuse.capture.trace import Trace

_MOST_WATCHED_ITEMS = 2_000
_TRACED = frozenset({Tracer, Number, list, tuple, dict, *PROXIES})


def _is_harmless(value: Any) -> bool:
    return values.is_inert(value) or issubclass(type(value), np.generic)


def _rewrite(container: Any, convert: Callable[[Any], Any]) -> None:
    """Replaces the contents of a list, dict or set, in place, if any of them converts to another object."""
    is_dict = type(container) is dict
    old = [part for pair in container.items() for part in pair] if is_dict else list(container)
    new = [item if type(item) in values.ATOMS else convert(item) for item in old]
    if any(a is not b for a, b in zip(old, new)):
        container.clear()
        (container.extend if type(container) is list else container.update)(
            zip(new[::2], new[1::2]) if is_dict else new
        )


class Exits:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.escaped: dict[int, Any] = {}  # containers made by traced code that the outside may have kept
        self._functions: dict[types.FunctionType, types.FunctionType] = {}
        self._visiting: set[int] = set()
        self._escaping: collections.deque[Handler] = collections.deque()

    def tracers_in(self, value: Any) -> Iterator[Tracer]:
        if type(value) is Tracer:
            yield value
        elif type(value) in (list, tuple):
            for item in value:
                yield from self.tracers_in(item)

    def _real(self, value: Any) -> Any:
        if type(value) is Tracer:
            if is_pending(value):
                value._trace.flush()
            if type(value._real) is np.ndarray and not self.trace.finished:
                self.trace.membrane.remember(value._real, value)
        return value._real

    def copy_out(self, value: Any) -> Any:
        """For code that only reads: containers are copied, so nothing escapes."""
        kind = type(value)
        if kind is Tracer or kind is Number:
            return self._real(value)
        if kind in (list, dict) and id(value) not in self._visiting and id(value) not in self.escaped:
            self._visiting.add(id(value))
            _rewrite(result := value.copy(), self.copy_out)
            self._visiting.remove(id(value))
            return result
        return self._rebuilt(value, self.copy_out) if kind in (tuple, slice) else self.unwrap(value)

    def _rebuilt(self, value: Any, convert: Callable[[Any], Any]) -> Any:
        if type(value) is slice:
            return slice(*map(convert, (value.start, value.stop, value.step)))
        items = [convert(item) for item in value]
        return value if all(a is b for a, b in zip(items, value)) else tuple.__new__(type(value), items)

    def unwrap(self, value: Any) -> Any:
        kind = type(value)
        if kind in values.ATOMS:
            return value
        if kind is Tracer or kind is Number:
            return self._real(value)
        if kind in PROXIES:
            return self._escaped(handler_of(value))
        if issubclass(kind, tuple) or kind is slice:
            return self._rebuilt(value, self.unwrap)
        if kind in (list, dict, set):
            if id(value) not in self.escaped:
                self.escaped[id(value)] = value
                self.trace.membrane.remember(value, value)
                _rewrite(value, self.unwrap)
            return value
        if kind is types.MethodType:
            return types.MethodType(self.unwrap(value.__func__), self.unwrap(value.__self__))
        if kind in containers.VIEWS:
            return getattr(self.unwrap(value._mapping), containers.VIEWS[kind])()
        if issubclass(kind, BaseException):
            return self._exception(value)
        if (
            _is_harmless(value)
            or issubclass(kind, type | np.ndarray)
            or (kind is types.BuiltinFunctionType and not isinstance(value.__self__, list | dict | set))
        ):
            return value
        self.trace.go_eager(f"a {kind.__name__} made inside the function is handed out")
        return self._made_inside(value)

    def _escaped(self, handler: Handler) -> Any:
        """One after another, since a chain of objects may be longer than the stack is deep."""
        is_outermost = not self._escaping
        self._escaping.append(handler)
        while is_outermost and self._escaping:
            try:
                self._escaping[0].escape()
            finally:
                self._escaping.popleft()
        return handler.real

    def _exception(self, error: BaseException) -> BaseException:
        if id(error) not in self.escaped:
            self.escaped[id(error)] = vars(error)
            error.args = self.unwrap(error.args)
            _rewrite(vars(error), self.unwrap)
            self.unwrap((error.__cause__, error.__context__))
        return error

    def _made_inside(self, value: Any) -> Any:
        kind = type(value)
        if kind is types.FunctionType and type(value.__globals__) is frames.Scope:
            return self._function(value, value.__globals__.real)
        if kind is functools.partial:
            return functools.partial(self.unwrap(value.func), *self.unwrap(value.args), **self.copy_out(value.keywords))
        if kind is types.GeneratorType:
            if value.gi_frame and type(value.gi_frame.f_globals) is frames.Scope:
                return self._relay(value)
        elif isinstance(value, Iterator) and kind.__module__ in ("builtins", "itertools"):
            return map(self.unwrap, value)
        elif kind.__name__ in ("dict_keys", "dict_values", "dict_items"):
            return getattr(self.copy_out(dict(value.mapping)), kind.__name__[5:])()
        elif not values.is_library_class(kind) and hasattr(value, "__dict__"):
            self.unwrap(vars(value))
        return value

    def _relay(self, generator: Any) -> Any:
        """The same generator, giving real values."""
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

    def _function(self, clone: types.FunctionType, real_globals: dict[str, Any]) -> types.FunctionType:
        if clone not in self._functions:
            original = self.trace.membrane.cells.original
            cells = tuple(original(cell) or cell for cell in clone.__closure__ or ())
            function = self._functions[clone] = types.FunctionType(
                clone.__code__, real_globals, clone.__name__, None, cells
            )
            function.__qualname__, function.__defaults__ = clone.__qualname__, self.unwrap(clone.__defaults__)
            function.__kwdefaults__ = self.unwrap(clone.__kwdefaults__)
            function.__dict__.update(self.copy_out(vars(clone)))
            self.escaped.update((id(cell), cell) for cell in clone.__closure__ or () if not original(cell))
            self.sweep()
        return self._functions[clone]

    def sweep(self) -> None:
        """Traced code may have put tracers into what escaped earlier, or onto a class."""
        for cls in list(self.trace.membrane.handed_out):
            for name, value in list(vars(cls).items()):
                if (
                    type(value) in _TRACED
                    and not name.startswith("__")
                    and name != "_field_defaults"
                    and (real := self.unwrap(value)) is not value
                ):
                    setattr(cls, name, real)
        for holder in list(self.escaped.values()):
            if type(holder) is not types.CellType:
                _rewrite(holder, self.unwrap)
            elif (value := contents(holder)) is not MISSING:
                holder.cell_contents = self.unwrap(value)

    def _watch_escaped(self) -> None:
        items = [
            item for holder in self.escaped.values() for item in (holder.values() if type(holder) is dict else holder)
        ]
        if len(items) > _MOST_WATCHED_ITEMS or not all(
            _is_harmless(item) or id(item) in self.escaped for item in items
        ):
            self.trace.go_eager("a list or dict of arrays is shared with code outside", "pass or store a tuple instead")

    def call_outside(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], keeps: bool, fresh: bool = False
    ) -> Any:
        """A `fresh` result holds only new lists and Python numbers."""
        convert = self.unwrap if keeps else self.copy_out
        real_args = [convert(arg) for arg in args]
        real_kwargs = {name: convert(value) for name, value in kwargs.items()}
        if not self.trace.eager:
            self.trace.ledger.crossings += len(self.escaped)
            self.sweep()
        try:
            result = frames.call_from_traced_line(function, real_args, real_kwargs)
        finally:
            if self.escaped and not self.trace.eager:
                self._watch_escaped()
            self.trace.membrane.cells.refresh()
        return result if fresh else self.trace.membrane.wrap(result)

    def _released(self, value: Any) -> Any:
        kind = type(value)
        if kind is Tracer or kind is Number:
            return self._real(value)
        if kind in (list, dict) and id(value) not in self._visiting:
            self._visiting.add(id(value))
            _rewrite(value, self._released)
        return self._rebuilt(value, self._released) if kind is tuple else value

    def release_frames(self) -> None:
        """Gives the running frames real arrays, so that they go on at NumPy's own speed."""
        visiting, self._visiting = self._visiting, set()
        for frame in frames.traced():
            if frame.f_globals.membrane is self.trace.membrane:  # type: ignore[attr-defined]
                frames.replace_locals(frame, self._released)
        self._visiting = visiting

    def release_frame(self, frame: types.FrameType) -> None:
        """For a frame of code that is not traced, and that was called with tracers."""
        frames.replace_locals(frame, self.unwrap)
