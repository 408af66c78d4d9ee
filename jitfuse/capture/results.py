"""Describes what a call leaves behind, its result and its stores, as steps of a script that runs after the plan."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jitfuse.base import limits
from jitfuse.base.errors import Unsupported
from jitfuse.base.flags import warn_on_write
from jitfuse.capture import values
from jitfuse.capture.proxy import Handler
from jitfuse.capture.script import Script
from jitfuse.codegen import index as ix
from jitfuse.ops.array import Array
from jitfuse.ops.either import Either
from jitfuse.ops.masked import Masked
from jitfuse.ops.program import CallersStorage, Program, Storage

# Given the script and the slot of the plan's first result, adds to the script, and gives a value's slot.
Builder = Callable[[Script, int], int]


@dataclass(frozen=True)
class Slot:
    """An object that the guards have read."""

    number: int
    real: Any = field(compare=False)


class Store(NamedTuple):
    """`function(owner, *key, value)`"""

    function: Callable[..., Any]
    owner: Slot
    key: tuple[Any, ...]
    value: Any


def _instance(cls: type, attributes: dict[str, Any]) -> Any:
    made: Any = object.__new__(cls)
    vars(made).update(attributes)
    return made


class Description:
    """`resolve` turns each part that was traced into an `Array`, a `Slot`, or the handler of an instance it made."""

    def __init__(self, program: Program, resolve: Callable[[Any], Any] = lambda value: value) -> None:
        self._program, self._resolve = program, resolve
        self._settled = program.sizes.settled if program.sizes else lambda size: size
        self.storages: dict[Storage, int] = {}  # that the plan must give as results
        self.given: dict[int, Any] = {}  # what the slots that it uses hold in this call
        self._described: dict[int, tuple[Any, Builder]] = {}

    def of(self, result: Any, stores: Iterable[Store] = ()) -> Builder:
        with self._program.active():
            calls = [(s.function, [self._value(part) for part in (s.owner, *s.key, s.value)]) for s in stores]
            returned = self._value(result)

        def build(script: Script, first: int) -> int:
            arguments = [[part(script, first) for part in parts] for _, parts in calls]
            slot = returned(script, first)
            for (function, _), slots in zip(calls, arguments):
                script.build("call", slots, function)
            return slot

        return build

    def _value(self, value: Any, depth: int = 0) -> Builder:
        value = self._resolve(value)
        if depth > limits.NESTING:
            raise Unsupported(f"a result nested more than {limits.NESTING} deep")
        if id(value) not in self._described:
            self._described[id(value)] = value, functools.cache(self._new(value, depth))
        return self._described[id(value)][1]

    def _call(self, function: Callable[..., Any], operands: Iterable[Any], depth: int) -> Builder:
        parts = [self._value(operand, depth) for operand in operands]
        return lambda script, first: script.build("call", [part(script, first) for part in parts], function)

    def _new(self, value: Any, depth: int) -> Builder:
        kind = type(value)
        if kind is Slot:
            self.given[value.number] = value.real
            return lambda script, first: value.number
        if kind is Array:
            return self._array(value)
        if kind in (Either, Masked):
            function, arrays = value.recipe()
            return self._call(function, arrays, depth)
        if issubclass(kind, Handler):
            return self._call(_instance, (type(value.real), vars(value.real)), depth)
        if kind in (tuple, list, dict):
            items = [self._value(item, depth + 1) for item in (sum(value.items(), ()) if kind is dict else value)]
            return lambda script, first: script.build(kind.__name__, [item(script, first) for item in items])
        if values.is_namedtuple(kind):
            return self._call(tuple.__new__, (kind, tuple(value)), depth)
        if values.is_inert(value) or issubclass(kind, np.generic | type):
            return lambda script, first: script.constant(value)
        raise Unsupported(f"the function returns a {kind.__name__} that it made")

    def _array(self, array: Array) -> Builder:
        storage = array.storage
        is_input = isinstance(storage, CallersStorage)
        position = None if is_input else self.storages.setdefault(storage, len(self.storages))

        def build(script: Script, first: int) -> int:
            slot = storage.slot if position is None else first + position  # type: ignore[attr-defined]
            if array.is_view:
                layout = script.layout(array.dtype, map(self._settled, array.shape), map(self._settled, array.strides))
                offset = self._settled(array.offset)
                late = [script.size(offset - ix.offset_of(offset))] if isinstance(offset, ix.Expr) else []
                slot = script.build("view", [slot, *late], (layout, array.writeable, ix.offset_of(offset)))
                if array.writeable and array.warns_on_write:
                    script.build("call", [slot], warn_on_write)
            if array.is_scalar and (array.is_view or not getattr(storage, "is_scalar", False)):
                slot = script.build("scalar", [slot])
            return script.build("call", [slot], array.scalar_type) if array.is_python else slot

        return build
