"""Describes what a call leaves behind, its result and its stores, as steps of a script that runs after the plan."""

from __future__ import annotations

import collections
import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np

from jitfuse._runtime import MISSING
from jitfuse.base import limits
from jitfuse.base.errors import Reason, Unsupported
from jitfuse.base.flags import warn_on_write
from jitfuse.codegen import index as ix
from jitfuse.codegen.records import record, structure
from jitfuse.frontend.effects.choices import Builder, Choice, Use
from jitfuse.frontend.guards.script import Script
from jitfuse.frontend.inspection import kinds
from jitfuse.frontend.inspection.frames import Scope
from jitfuse.frontend.inspection.instances import fill
from jitfuse.frontend.stand_ins.proxy import Handler, WrapperProxy
from jitfuse.ir import layout, symbols
from jitfuse.ir.native import SLICED
from jitfuse.ir.node import Native
from jitfuse.ops.core import convert
from jitfuse.ops.core.array import Array, Recipe, as_python, new, ordered_like
from jitfuse.ops.core.program import CallersStorage, Program, Storage

_LEAST_TRIM = 8  # times fewer items


@record
class Guarded:
    """An object that the guards have read."""

    slot: int
    real: Any = field(compare=False)


def real_globals(scope: Any) -> Guarded:
    """Return what gives a script the globals that those of a clone stand for."""
    assert type(scope) is Scope
    if (slot := scope.membrane.namespace_slot(scope.real)) is None:
        raise Unsupported("globals that a later call could not find again")
    return Guarded(slot, None)


class Store(NamedTuple):
    """A store that waits to be made, as `function(owner, *key, value)`."""

    function: Callable[..., Any]
    owner: Any
    key: tuple[Any, ...]
    value: Any

    def on_real_objects(self) -> Callable[[Any], Any]:
        """Return the function that stores its argument now."""
        parts = (part.real if type(part) is Guarded else part for part in (self.owner, *self.key))
        return functools.partial(self.function, *parts)


@structure
class ExitStub:
    """What the entry does at one exit."""

    reason: Reason | None  # none for a poll
    values: int  # how many the exit hands over
    leave: Builder  # makes the stores, and gives what goes on in Python
    commit: Builder | None = None  # at a poll, makes the stores
    can_resume: bool = True  # if not, Python can only raise
    follows_a_callback: bool = False


def new_instance(cls: type, attributes: dict[str, Any]) -> Any:
    return fill(object.__new__(cls), attributes)


def _has_identity(value: Any) -> bool:
    if type(value) is Array:
        return not value.is_scalar
    return not (
        issubclass(type(value), Guarded | Storage | np.generic | type) or value is MISSING or kinds.is_inert(value)
    )


class Description:
    """Describes traced values as instructions of a script, and collects the storages that the plan must give for them.

    `resolve` turns each traced part into an `Array`, a `Guarded`, or the handler of an instance that traced code made.
    """

    def __init__(
        self, program: Program, resolve: Callable[[Any], Any] = lambda value: value, is_lent: bool = False
    ) -> None:
        """Start an empty description. If the plan's values are only lent, as at an exit, the script copies them."""
        self._program, self._resolve, self._is_lent = program, resolve, is_lent
        self._sizes: dict[ix.Symbol, Builder] = {}  # of the symbols that only the plan knows
        self._buffers: dict[Storage, Builder] = {}
        self._are_swapped: dict[Storage, bool] = {}  # the plan gives native bytes, and the script then swaps them
        self._simplified = program.sizes.simplified if program.sizes else lambda size: size
        self.storages: dict[Storage, int] = {}  # that the plan must give as results
        self.given: dict[int, Any] = {}  # what the slots that it uses hold in this call
        self._described: dict[int, tuple[Any, Builder]] = {}
        self._uses: dict[int, Use] = collections.defaultdict(Use)  # by the same ids
        self._holder = Use()  # of the value that is being described
        self._shown: dict[Storage, list[Array | None]] = {}  # the uses of each storage, with None for one of it whole
        self._trimmed: dict[int, Builder] = {}  # by the number of the storage

    def of(self, result: Any, stores: Iterable[Store] = (), later: Iterable[Store] = ()) -> Builder:
        """Return the builder of a result and its stores. Those in `later` are read once all else has been described."""

        def described(some: Iterable[Store]) -> list[tuple[Callable[..., Any], list[Builder]]]:
            return [(s.function, [self._value(part) for part in (s.owner, *s.key, s.value)]) for s in some]

        with self._program.active():
            calls, returned = described(stores), self._value(result)
            calls += described(later)

        def build(script: Script, first: int) -> int:
            arguments = [[part(script, first) for part in parts] for _, parts in calls]
            slot = returned(script, first)
            for (function, _), slots in zip(calls, arguments):
                script.build("call", slots, function)
            return slot

        return build

    def trim_sorts(self) -> None:
        """Give a short slice that is all that is left of a sort an array of its own, which selection can fill."""
        for storage, (array, *others) in list(self._shown.items()):
            node = storage.value.viewed
            is_sort = isinstance(node, Native) and node.op in SLICED and ix.same_form(storage.value.size, node.size)
            if others or array is None or not (is_sort and array.writeable):
                continue
            with self._program.active():
                value = self._program.sizes.value if self._program.sizes else int
                if array.is_view and 0 < _LEAST_TRIM * value(array.size) <= value(node.size):
                    own = ordered_like(array, new(array.node, array.order_for("K"), array.is_scalar))
                    self.storages = {own.storage if old is storage else old: at for old, at in self.storages.items()}
                    self._trimmed[storage.number] = self._array(own)

    def made(self) -> list[tuple[Any, Builder]]:
        """Return each value so far that a script makes and that `is` could tell from a copy. A storage is its array."""
        if any(use.options() for use in self._uses.values()):
            raise Unsupported("a container of arrays that only some paths make")
        return [*self._buffers.items(), *(pair for pair in self._described.values() if _has_identity(pair[0]))]

    def reuse(self, made: Iterable[tuple[Any, Builder]]) -> None:
        """Take these builders for values that another description has made."""
        for value, build in made:
            if isinstance(value, Storage):
                self._buffers[value] = build
            else:
                self._described[id(value)] = value, build

    def _value(self, value: Any, depth: int = 0) -> Builder:
        value = self._resolve(value)
        if depth > limits.NESTING:
            raise Unsupported(f"a result nested more than {limits.NESTING} deep")
        (use := self._uses[id(value)]).holders.append(self._holder)
        if id(value) not in self._described:
            with self._inside(use):
                self._described[id(value)] = value, functools.cache(self._new(value, depth))
        self._holder.has_container |= use.has_container
        return self._described[id(value)][1]

    @contextlib.contextmanager
    def _inside(self, use: Use) -> Iterator[None]:
        outer, self._holder = self._holder, use
        try:
            yield
        finally:
            self._holder = outer

    def _call(self, function: Callable[..., Any], operands: Iterable[Any], depth: int) -> Builder:
        parts = [self._value(operand, depth) for operand in operands]
        return functools.partial(self._holder.call, function, parts)

    def _choice(self, choice: Choice, depth: int) -> Builder:
        pick, options = self._value(Recipe(tuple.index, ((*choice.flags, True), True)), depth), []
        for position, option in enumerate(choice.options):
            with self._inside(Use((pick, position))):
                options.append(self._value(option, depth + 1))

        def build(script: Script, first: int) -> int:
            made = script.build("tuple", [option(script, first) for option in options])
            return script.build("call", [made, pick(script, first)], operator.getitem)

        return build

    def _new(self, value: Any, depth: int) -> Builder:
        kind = type(value)
        if kind is Guarded:
            self.given[value.slot] = value.real
            return lambda script, first: value.slot
        if kind is Array:
            return self._array(value)
        if kind is Storage:  # as the plan has it, for a recipe that only reads it
            self._shown.setdefault(value, []).append(None)
            position = self.storages.setdefault(value, len(self.storages))
            return lambda script, first: first + position
        if kind is Recipe:
            return self._call(value.function, value.args, depth)
        if kind is Choice:
            return self._choice(value, depth)
        if issubclass(kind, Handler) and value.proxy_type is WrapperProxy:
            self._holder.has_container = True
            return self._call((recipe := value.recipe()).function, recipe.args, depth)
        if hasattr(kind, "recipe") and kind.__module__.startswith("jitfuse."):
            return self._value(value.recipe(), depth)
        if issubclass(kind, Handler):
            return self._call(new_instance, (type(value.real), value.fields), depth)
        if kind in (tuple, list, dict):
            items = [self._value(item, depth + 1) for item in (sum(value.items(), ()) if kind is dict else value)]
            return lambda script, first: script.build(kind.__name__, [item(script, first) for item in items])
        if kinds.is_namedtuple(kind):
            return self._call(tuple.__new__, (kind, tuple(value)), depth)
        if value is MISSING or kinds.is_inert(value) or issubclass(kind, np.generic | type):
            return lambda script, first: script.constant(value)
        raise Unsupported(f"the function returns a {kind.__name__} that it made")

    def _late_sizes(self, sizes: tuple[Any, ...]) -> Callable[[Script, int], None]:
        """Return what tells a script where it finds the symbols in some sizes that the guards do not hold."""
        late = [symbol for symbol in symbols.symbols_in(sizes) if symbol.slot is None]
        for symbol in late:
            self._sizes[symbol] = self._sizes.get(symbol) or self._value(as_python(convert.asarray(symbol.index)))
        builders = {symbol: self._sizes[symbol] for symbol in late}
        return lambda script, first: script.late.update({s: build(script, first) for s, build in builders.items()})

    def _buffer(self, array: Array) -> Builder:
        storage, is_scalar, is_swapped = array.storage, array.is_scalar, not array.dtype.isnative
        if isinstance(storage, CallersStorage):
            slot = storage.slot
            return lambda script, first: slot
        if not is_scalar and self._are_swapped.setdefault(storage, is_swapped) != is_swapped:
            raise Unsupported("an array whose byte order depends on the data")
        if storage in self._buffers and not (is_scalar and not storage.value.ndim):
            return self._buffers[storage]
        position = self.storages.setdefault(storage, len(self.storages))
        if not (self._is_lent or is_swapped) or (is_scalar and not storage.value.ndim):
            return lambda script, first: first + position
        dtype, shape = storage.value.dtype, tuple(map(self._simplified, storage.value.shape))
        dtype = dtype.newbyteorder() if is_swapped else dtype
        with ix.using_shape_env(None):  # asking whether an extent is zero would add an exit to this exit
            strides = layout.dense_strides(shape, storage.order, dtype.itemsize)
        bind = self._late_sizes(shape)

        def copy(script: Script, first: int) -> int:
            bind(script, first)
            slot = script.build("empty", (), script.layout(dtype, shape, strides))
            script.build("call", [slot, script.constant(...), first + position], operator.setitem)
            return slot

        self._buffers[storage] = functools.cache(copy)
        return self._buffers[storage]

    def _array(self, array: Array) -> Builder:
        storage, buffer = array.storage, self._buffer(array)
        shape, strides = (tuple(map(self._simplified, sizes)) for sizes in (array.shape, array.strides))
        offset = self._simplified(array.offset)
        bind = self._late_sizes((shape, strides, offset) if array.is_view else ())
        is_callers_scalar = isinstance(storage, CallersStorage) and storage.is_scalar
        dtype, is_view, writeable, warns = array.dtype, array.is_view, array.writeable, array.warns_on_write
        is_scalar, python_type = array.is_scalar, array.scalar_type if array.is_python else None

        self._shown.setdefault(storage, []).append(array)
        trimmed, number = self._trimmed, storage.number  # a builder outlives the call, and must keep no array of it

        def build(script: Script, first: int) -> int:
            if number in trimmed:
                return trimmed[number](script, first)
            slot = buffer(script, first)
            if is_view:
                bind(script, first)
                late = [script.size(offset - ix.offset_of(offset))] if isinstance(offset, ix.Expr) else []
                view = script.layout(dtype, shape, strides), writeable, ix.offset_of(offset)
                slot = script.build("view", [slot, *late], view)
                if writeable and warns:
                    script.build("call", [slot], warn_on_write)
            if is_scalar and (is_view or not is_callers_scalar):
                slot = script.build("scalar", [slot])
            return script.build("call", [slot], python_type) if python_type else slot

        return build
