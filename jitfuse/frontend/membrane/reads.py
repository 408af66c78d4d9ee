"""Reads from outside objects. While the call is planned, each read becomes a guard.

A `slot` is where the guards hold an object. It is None once the call cannot be a plan, and then nothing is guarded.
"""

from __future__ import annotations

import abc
import builtins
import functools
import importlib.util
import operator
import sys
import types
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol

from jitfuse._runtime import MISSING
from jitfuse.base.copies import is_copy
from jitfuse.base.errors import Unsupported
from jitfuse.frontend.base_trace import BaseTrace
from jitfuse.frontend.collaborators import Wrappers
from jitfuse.frontend.effects.journal import Undecided
from jitfuse.frontend.effects.results import Guarded
from jitfuse.frontend.inspection import bytecode, frames
from jitfuse.frontend.inspection.cells import Cells, contents, may_be_rebound
from jitfuse.frontend.membrane.tripwire import Tripwire
from jitfuse.frontend.phase import EAGER, PLANNING
from jitfuse.frontend.stand_ins.proxy import PASSING, PROXIES, Handler, handler_of
from jitfuse.frontend.stand_ins.tracer import Tracer

Role = Callable[[], bytecode.Role]  # asked only for a class, as it reads bytecode

_CONTENTS = vars(types.CellType)["cell_contents"]
_CODE, _GLOBALS, _BUILTINS = map(operator.attrgetter, ("__code__", "__globals__", "__builtins__"))
_LAZY_IMPORT = getattr(types, "LazyImportType", None)  # from Python 3.15


@functools.lru_cache(maxsize=256)
def reader(descriptor: Any) -> Any:
    """Return a descriptor's getter, as the same object each time, so that the guards read a slot once."""
    return descriptor.__get__


@functools.cache
def _cell_at(position: int) -> Callable[[types.FunctionType], types.CellType]:
    return lambda function: function.__closure__[position]  # type: ignore[index]


def other_role() -> bytecode.Role:
    return "other"


def held(traced: Any) -> Any:
    return traced() if type(traced) is weakref.ref else traced


class EagerValues(Protocol):
    """Decides, once the call is eager, where traced code keeps a stand-in and where it gets the real object."""

    @property
    def hot(self) -> frames.HotNames: ...

    @property
    def watched(self) -> Collection[int]: ...

    def everywhere(self, value: Any) -> Any: ...

    def variable(self, value: Any, code: types.CodeType, name: str) -> Any: ...

    def arguments(
        self, function: types.FunctionType, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]: ...


class Membrane(abc.ABC):
    """What the handlers of proxies build on. `Inbound` adds the choice of a stand-in, which depends on them all."""

    release: EagerValues
    wrapping: Wrappers

    def __init__(self, trace: BaseTrace, tripwire: Tripwire) -> None:
        self.trace, self.tripwire, self.cells = trace, tripwire, Cells()
        self._scopes: dict[tuple[int, int], frames.Scope] = {}
        self._namespaces: dict[int, int | None] = {}  # the slot of each dict of globals, by its id
        self.depth = 0  # of calls of clones
        self.handed_out: set[type] = set()
        self.names: set[str] = set()  # that the traced code so far has in it
        self._dicts: dict[int, dict[int, None]] = {}  # the slots of each that was read or stored to, by its id
        self.cell_places: dict[int, tuple[int | None, int]] = {}  # by the id of a copy: a function's slot, a position
        self.compares_identity = self.has_tuple_proxy = False
        # By the id of a real object: what traced code holds for it (weakly, for a tracer outside a plan), its slot,
        # and what else keeps that id taken.
        self._known: dict[int, tuple[Any, int | None, Any]] = {}

    def forget(self) -> None:
        for traced, _, _ in self._known.values():
            if type(traced) in PROXIES:
                handler_of(traced).forget()
        self.cells.release()
        for scope in self._scopes.values():
            scope.share_shown_warnings()
        self._known.clear()
        self._scopes.clear()
        self._namespaces.clear()

    def scope(self, function: Any) -> frames.Scope:
        """Return the globals for a clone of this function."""
        key = id(function.__globals__), id(function.__builtins__)
        if key not in self._scopes:
            self._scopes[key] = frames.Scope(self, function, self.release.hot, self.release.watched)
        return self._scopes[key]

    def local_instances(self) -> list[Any]:
        """Return the attributes of each instance that traced code has made and that has not escaped."""
        handlers = (handler_of(traced) for traced, _, _ in self._known.values() if type(traced) in PROXIES)
        return [handler.fields for handler in handlers if handler.local]

    def remember(self, real: Any, traced: Any, slot: int | None = None) -> None:
        """Have traced code get this same stand-in if the real object comes in again."""
        if type(traced) not in (Tracer, *PASSING) or slot is not None:
            self._known[id(real)] = traced, slot, real
        elif id(real) not in self._known or self._known[id(real)][1] is None:
            self._known[id(real)] = weakref.ref(traced), None, None

    def stand_in_for(self, real: Any) -> Any:
        """Return what traced code was given for this object before the call went eager, or else the object."""
        known = self._known.get(id(real))
        return real if known is None or (traced := held(known[0])) is None else traced

    def real_copy(self, value: Any) -> Any:
        return self.trace.outbound.copy_out(value)

    # Guards

    def read(self, op: str, slot: int | None, constant: Any, suffix: str = "", absolute: bool = False) -> int | None:
        if slot is None or self.trace.phase is not PLANNING:
            return None
        guards = self.trace.guards
        return guards.read(op, [slot], constant, suffix if absolute else guards.names[slot] + suffix)

    def constant(self, value: Any, name: str = "") -> int | None:
        return self.trace.guards.constant(value, name) if self.trace.phase is PLANNING else None

    def test(self, op: str, slot: int | None, constant: Any) -> None:
        if slot is not None and self.trace.phase is PLANNING:
            self.trace.guards.test(op, [slot], constant)

    def _same(self, first: int | None, slot: int | None) -> None:
        if first is not None and slot is not None and first != slot:
            self.trace.guards.test("same", [first, slot])

    def guard_function(self, function: types.FunctionType, slot: int | None) -> None:
        """Guard a function's code and globals. Any other copy of one that was sent by value passes too."""
        if not is_copy(function):
            return self.test("function", slot, (function.__code__, function.__globals__))
        self.test("type", slot, types.FunctionType)
        self.test("is", self.read("call", self.read("call", slot, _CODE), function.__code__.__eq__, "'s code"), True)
        self.guard_globals(function, slot)

    def guard_globals(self, function: types.FunctionType, slot: int | None) -> None:
        """Have the guards find a function's globals. Those of a copy are taken from the function on each call."""
        if (where := self.read("call", slot, _GLOBALS, ".__globals__")) is None:
            return
        if not is_copy(function):
            return self.test("is", where, function.__globals__)
        self.test("is", self.read("call", slot, _BUILTINS, ".__builtins__"), _BUILTINS(function))
        self._same(self._namespaces.setdefault(id(function.__globals__), where), where)

    def namespace_slot(self, namespace: dict[str, Any]) -> int | None:
        """Return the slot of a dict of globals."""
        if self._namespaces.get(id(namespace)) is None:
            self._namespaces[id(namespace)] = self.constant(namespace)
        return self._namespaces[id(namespace)]

    # Reads

    def item(
        self, mapping: dict[Any, Any], slot: int | None, key: Any, suffix: str = "", role: Role = other_role
    ) -> Any:
        self.note_dict(mapping, slot)
        if (value := self.trace.journal.find(mapping, key)) is not MISSING:
            return self.in_role(value, role)
        value = dict.get(mapping, key, MISSING)
        where = self.read("item", slot, key, suffix or f"[{key!r}]") if slot is not None else None
        self.trace.sharing.note_read(mapping, key, value, where)
        if value is MISSING:
            self.test("is", where, MISSING)
            return value
        return self.field(value, where, key, role)

    def field(self, value: Any, slot: int | None, name: Any, role: Role) -> Any:
        """Wrap an attribute or an item. A number that the running code assigns is a parameter from the start."""
        if slot is not None and type(value) in (int, float) and frames.assigns(name):
            self.trace.history.variation.expect_to_vary(self.trace.guards.names[slot])
        return self.wrap(value, slot, role)

    def store_item(self, mapping: dict[Any, Any], slot: int | None, key: Any, value: Any, suffix: str = "") -> bool:
        """Offer a store into a dict to the journal, and return whether the journal took it."""
        self.note_dict(mapping, slot)
        return self.trace.journal.store(mapping, slot, key, value, ("item", suffix or f"[{key!r}]"))

    def note_dict(self, mapping: dict[Any, Any] | types.CellType, slot: int | None) -> None:
        if slot is not None:
            self._dicts.setdefault(id(mapping), {})[slot] = None

    def element(self, sequence: Sequence[Any], slot: int | None, position: int, depth: int = 0) -> Any:
        value, where = sequence[position], self.read("element", slot, position, f"[{position}]")
        if type(sequence) is list:
            self.trace.sharing.note_read(sequence, position % len(sequence), value, where)
        return self.wrap(value, where, depth=depth)

    def stored_at(self, owner: Any, slot: int, key: Any) -> Any:
        """Return the item of a dict or a list, or what an instance has in a slot, which is MISSING if there is none."""
        if isinstance(owner, dict | list):
            return self.item(owner, slot, key) if isinstance(owner, dict) else self.element(owner, slot, key)
        try:
            value = key.__get__(owner)
        except AttributeError:
            raise Unsupported(f"the slot {key.__name__} is empty") from None
        where = self.read("call", slot, reader(key), f".{key.__name__}")
        self.trace.sharing.note_read(owner, key, value, where)
        return self.wrap(value, where)

    def read_global(self, namespace: dict[str, Any], name: str, prefix: str = "") -> Any:
        if type(value := namespace.get(name, MISSING)) is _LAZY_IMPORT:
            value = namespace[name] = value.resolve()
        if self.trace.phase is PLANNING:
            return self.item(namespace, self.namespace_slot(namespace), name, prefix + name, frames.role)
        return value if value is MISSING else self.wrap(value, None, frames.role)

    def import_module(self, name: str, *args: Any) -> Any:
        scope, _, _, level = args
        if level:
            self.read_global(scope, "__package__")
        full = importlib.util.resolve_name("." * level + name, scope.get("__package__")) if level else name
        if self.trace.flow and full not in sys.modules:  # the call may never come this way
            self.trace.give_up_plan(f"the first import of {full}")
        module = builtins.__import__(name, *args)
        return self.item(sys.modules, self.constant(sys.modules), module.__name__, module.__name__)

    def cell(self, function: Any, function_slot: int | None, position: int) -> types.CellType:
        """Return what a clone of a function gets for one of its cells."""
        real, code = function.__closure__[position], function.__code__
        name = code.co_freevars[position]
        owner = None
        if self.trace.flow and may_be_rebound(code, name) and contents(real) is not MISSING:
            owner = self.read("call", function_slot, _cell_at(position), f"the cell of {name}", absolute=True)
            slot = self.read("call", owner, reader(_CONTENTS), name, absolute=True)
            self.note_dict(real, owner)
            self.trace.sharing.note_read(real, _CONTENTS, contents(real), slot)
            if name in bytecode.assigned_names(code):
                self.trace.history.variation.expect_to_vary(name)
        else:
            slot = self.read("cell", function_slot, position, name, absolute=True)
        if contents(real) is MISSING:
            self.test("is", slot, MISSING)
        if self.trace.phase is EAGER and may_be_rebound(code, name):
            return real

        def wrap(value: Any, slot: int | None) -> Any:
            wrapped = self.wrap(value, slot, lambda: bytecode.role_of(code, name))
            return self.release.variable(wrapped, code, name) if self.trace.phase is EAGER else wrapped

        made = self.cells.copy(real, slot, wrap, code, name)
        self.cell_places[id(made)] = function_slot, position
        self.cells.note_slot(made, owner)
        if owner is not None:
            self.show_stored_cells()
        return made

    def store_cell(self, copy: types.CellType, value: Any) -> bool:
        """Offer a store to the original of a copied cell to the journal, and return whether the journal took it."""
        original, slot = self.cells.original(copy), self.cells.slot_of_original(copy)
        is_taken = self.trace.journal.store(original, slot, _CONTENTS, value)
        self.show_stored_cells()
        return is_taken

    def show_stored_cells(self) -> None:
        """Let every copy of a cell show the store that waits for it. One of several kinds of value leaves it empty."""

        def stored(original: types.CellType, otherwise: Any) -> Any:
            store = self.trace.journal.stores.get((id(original), _CONTENTS))
            return otherwise if not store else MISSING if issubclass(type(store.value), Undecided) else store.value

        self.cells.show(stored)

    def slots_of(self, owner: Guarded) -> list[int]:
        """Return all the slots that hold an object which is stored to."""
        return [owner.slot, *self._dicts.get(id(owner.real), ())]

    def arrays(self) -> dict[int, Any]:
        """Return the arrays that have come in so far, by their slots."""
        known = self._known.values()
        return {slot: real for traced, slot, real in known if type(traced) is Tracer and traced._slot == slot}

    # Wrapping

    @abc.abstractmethod
    def wrap(
        self, value: Any, slot: int | None = None, role: Role = other_role, depth: int = 0, argument: bool = False
    ) -> Any:
        """Return what traced code holds for a real object."""

    @abc.abstractmethod
    def in_role(self, value: Any, role: Role) -> Any:
        """Return the real class in place of its proxy, if code uses it in a role that needs the real one."""

    def adopt(self, handler: Handler) -> Any:
        self.remember(handler.real, proxy := handler.proxy, handler.slot)
        return proxy
