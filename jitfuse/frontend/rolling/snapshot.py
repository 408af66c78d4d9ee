"""All that a turn of a loop can reach through its frame, in a form that can be compared with another turn's."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jitfuse._runtime import MISSING
from jitfuse.base import limits
from jitfuse.base.errors import Unsupported
from jitfuse.frontend.base_trace import BaseTrace
from jitfuse.frontend.inspection import frames, kinds
from jitfuse.frontend.inspection.cells import contents
from jitfuse.frontend.stand_ins.number import Number
from jitfuse.frontend.stand_ins.proxy import PROXIES, handler_of
from jitfuse.frontend.stand_ins.ranges import Range
from jitfuse.frontend.stand_ins.tracer import Tracer, is_pending
from jitfuse.ops.core.array import Array
from jitfuse.ops.core.program import Storage
from jitfuse.ops.dynamic.unions import Either
from jitfuse.ops.indexing.masked import Masked

AccessPath = tuple[Any, ...]
Setter = Callable[[Any], None]
_MOST_ITEMS = 2_000


class HoldsSelection(Unsupported):
    """A frame holds `x[mask]`, which a loop can carry only where its control flow is captured."""


class HeldNumber(NamedTuple):
    """A number, and what replaces it in its holder, unless that is a tuple."""

    number: Any
    replace: Setter | None


class Snapshot:
    """The state of a frame. Two with the same `form` differ only in their `numbers` and in their arrays' memory.

    Raises `Unsupported` for an object whose state cannot be read, such as an iterator.
    """

    def __init__(self, trace: BaseTrace, roots: Iterable[tuple[Any, Any, Setter | None]]) -> None:
        """Read all that the roots reach. Each root is a name, its value, and what assigns it."""
        self._trace = trace
        self.form: list[Any] = []
        self.numbers: dict[AccessPath, HeldNumber] = {}
        self.storages: dict[Storage, int] = {}
        self.outside: list[int] = []  # the ids of the tracers of the caller's arrays
        self._seen: dict[int, tuple[int, Any]] = {}  # with the object, which keeps its id taken
        for name, value, replace in roots:
            self._visit(value, (name,), replace)

    def holds(self, value: object) -> bool:
        return id(value) in self._seen

    def _visit(self, value: Any, path: AccessPath, replace: Setter | None) -> None:
        kind, form = type(value), self.form
        if len(form) > _MOST_ITEMS or len(path) > limits.NESTING:
            raise Unsupported("too much state")
        if kind in (int, float, Number) or issubclass(kind, np.generic):
            self.numbers[path] = HeldNumber(value, replace)
            return form.append(value.__class__)
        if value is MISSING or (kind not in (tuple, slice) and kinds.is_inert(value)):
            return form.append((kind, repr(value) if kind is complex else value))
        if kind not in (tuple, slice, types.MethodType):  # whose identity tells nothing
            if id(value) in self._seen:
                return form.append(("again", self._seen[id(value)][0]))
            self._seen[id(value)] = len(self._seen), value
        if kind is Tracer:
            return form.append(self._tracer(value))
        form.append(kind)
        for key, part, replace_part in self._parts(value):
            form.append(key)
            self._visit(part, (*path, key), replace_part)
        form.append("end")

    def _tracer(self, tracer: Tracer) -> Any:
        recorder = self._trace.last_recorder
        if not is_pending(tracer):  # it came from outside, and the turn could get it from there again
            self.outside.append(id(tracer))
            return "outside"
        array = recorder.values[tracer._index] if recorder and tracer._segment is self._trace.segment else None
        if type(array) is Either:
            return array.types, *map(self._array, array.arrays)
        if type(array) is Masked:
            raise HoldsSelection("what a mask selects")
        if type(array) is not Array:
            raise Unsupported("a value whose shape is not known")
        return tracer.__class__, array.bounds, self._array(array)

    def _array(self, array: Array) -> Any:
        storage = array.storage
        place = self.storages.setdefault(storage, len(self.storages))
        view = array.shape, array.map, array.strides, array.offset, array.writeable, array.is_view, array.part
        return place, array.dtype, view, storage.value.shape, storage.value.dtype, storage.order

    def _parts(self, value: Any) -> Iterator[tuple[Any, Any, Setter | None]]:
        kind = type(value)
        if kind in PROXIES and type((handler := handler_of(value)).real) is not super:
            yield ("object", handler.identity), None, None  # nothing outside changes while the call is planned
            if handler.local:
                yield from self._parts(handler.fields)
        elif kind in (list, dict):
            for key, item in enumerate(value) if kind is list else value.items():
                if not kinds.is_inert(key):
                    raise Unsupported("a dict whose keys are objects")
                yield key, item, functools.partial(operator.setitem, value, key)
        elif kind is tuple or kinds.is_namedtuple(kind):
            yield from ((position, item, None) for position, item in enumerate(value))
        elif kind is types.CellType:
            yield "contents", contents(value), functools.partial(setattr, value, "cell_contents")
        elif issubclass(kind, type):  # traced code was given the real class, and may assign to it
            yield (id(value), *vars(value), *map(id, vars(value).values())), None, None
        elif kind is set and len(value) > _MOST_ITEMS:
            raise Unsupported("too much state")
        elif kind is set and kinds.is_inert(members := frozenset(value)):
            yield "members", members, None
        elif value is not self._trace:
            yield from ((name, getattr(value, name), None) for name in self._fields(value))
            if kind is types.FunctionType:
                yield value.__code__, None, None

    def _fields(self, value: Any) -> tuple[str, ...]:
        kind = type(value)
        if kind is types.FunctionType and (
            type(value.__globals__) is frames.Scope or kinds.package_of(value) == "jitfuse"
        ):
            return "__closure__", "__defaults__", "__kwdefaults__", "__dict__"
        if kind is types.BuiltinFunctionType:
            return ("__name__",) if isinstance(value.__self__, types.ModuleType) else ("__name__", "__self__")
        if kind in _FIELDS:
            return _FIELDS[kind]
        raise Unsupported(f"a {kind.__name__}, whose state cannot be read")


_FIELDS: dict[type, tuple[str, ...]] = {
    slice: ("start", "stop", "step"),
    Range: ("_owner",),
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
}
