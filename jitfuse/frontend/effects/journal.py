"""The stores to outside objects that a call has made while it is planned. They wait here, and later reads see them.

A plan makes them once its steps have run. Before anything that can raise, they are sealed: their arrays are written
out, and a mark in the plan tells a call that fails later which stores to make.
"""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import numpy as np

from jitfuse._runtime import MISSING, Commit, accumulate, commit
from jitfuse.base import limits
from jitfuse.base.errors import Reason, Unsupported
from jitfuse.frontend.effects.choices import Builder
from jitfuse.frontend.effects.results import Description, ExitStub, Guarded, Store
from jitfuse.frontend.effects.sharing import Place, Sharing, is_number
from jitfuse.frontend.guards.script import Script
from jitfuse.frontend.inspection import bytecode, frames, kinds
from jitfuse.frontend.phase import EAGER, Phase
from jitfuse.frontend.stand_ins.number import Number
from jitfuse.frontend.stand_ins.proxy import PROXIES, handler_of
from jitfuse.frontend.stand_ins.tracer import Tracer, is_pending
from jitfuse.frontend.tape.recorder import Recorder
from jitfuse.ir.node import Exit, Mark, Node
from jitfuse.ops.core.array import Array, Recipe

_MOST_FLAG_READS = 100
APPENDED = object()  # the key under which a list has a tuple of its new items


def _raise(error: BaseException) -> None:
    raise error


def _is_accumulating(phase: Phase) -> bool:
    """Return whether traced code is storing a `+=` or `-=`. In an eager trace, a call in it could store unseen."""
    frame = next(frames.traced(), None)
    return frame is not None and bytecode.is_accumulating(frame.f_code, frame.f_lasti, with_calls=phase is not EAGER)


def _parts(value: Any, depth: int = 0) -> Iterator[Any]:
    """Yield a value and all that it holds. Raise `Unsupported` unless a plan could make the same."""
    kind = type(value)
    yield value
    if depth > limits.NESTING // 2:
        raise Unsupported("too deep")
    if kind in PROXIES and handler_of(value).local:
        yield from _parts(handler_of(value).fields, depth + 1)
    elif kind in (tuple, list, dict) or kinds.is_namedtuple(kind):
        for item in (*value, *value.values()) if kind is dict else value:
            yield from _parts(item, depth + 1)
    elif kind in PROXIES:
        if handler_of(value).slot is None and not handler_of(value).planned:
            raise Unsupported("an object that a later call could not find again")
    elif not (kind in (Tracer, Number) or kinds.is_inert(value) or issubclass(kind, np.generic | type)):
        raise Unsupported(f"a {kind.__name__}")


def _can_be_made(value: Any) -> bool:
    try:
        list(_parts(value))
    except Unsupported:
        return False
    return True


class JournalOwner(Protocol):
    """A trace, which decides whether a store can wait."""

    phase: Phase

    def still_planning(self) -> bool: ...

    def give_up_plan(self, what: str) -> None: ...

    def effect(self, what: str, function: Any, args: tuple[Any, ...]) -> Any: ...

    def recorder(self) -> Recorder: ...


class Undecided:
    """A value of which the data decide the kind, or whether it is there at all. Traced code must never see it."""


class Journal:
    def __init__(
        self, trace: JournalOwner, guards: Script, sharing: Sharing, read: Callable[[Any, int, Any], Any]
    ) -> None:
        """Start with no stores. `read(owner, slot, key)` gives what traced code would find in an outside object."""
        self._trace, self._guards, self._sharing, self._read = trace, guards, sharing, read
        self.exit_stubs: list[ExitStub] = []  # for the plan's exits, by their numbers
        self._origins: dict[int, tuple[Any, int, Any]] = {}  # by the id of a tuple or a view, as traced
        self.stores: dict[tuple[int, Any], Store] = {}  # by the id of the owner, and the key
        self.failures: list[Builder] = []  # for each seal
        self._sealed: list[Any] = []  # the parts of the stores, as the last seal found them
        self._changes = 0  # of the program, by then
        self._flag_reads = 0  # of the bools that wait here, which no other thread can clear meanwhile
        self.count = 0  # of the stores so far, on all paths
        self._latest: dict[Place, Store] = {}  # on any path
        self._originals: dict[Place, Any] = {}  # of the places that some paths leave as they are
        self.on_change: Callable[[], None] = lambda: None  # is told when another path's stores take the place of these
        self.arrays_read: dict[int, np.ndarray] = {}  # by slot: those that an earlier pass met after a callback
        self.committed: Guarded | None = None  # a dict of each call's own, in which `commit` notes what it has stored

    def note_origin(self, traced: Any, slot: int, real: Any) -> None:
        """Note that a tuple or a view stands for the object in a slot, so that a plan hands on that very object."""
        self._origins.setdefault(id(traced), (traced, slot, real))

    def resolver(self, recorder: Recorder) -> Callable[[Any], Any]:
        """Return the function with which a `Description` resolves what traced code holds."""

        def outside_view(value: Any) -> Any:
            """Return the view from outside, if any, that a value stands for. Merged paths hold no tracer for it."""
            for traced, slot, real in self._origins.values() if type(value) is Array and value.is_view else ():
                if type(traced) is Tracer and is_pending(traced) and recorder.values[traced._index] is value:
                    return Guarded(slot, real)
            return value

        def resolve(value: Any) -> Any:
            kind = type(value)
            if known := self._origins.get(id(value)):
                return Guarded(known[1], known[2])
            if kind is Tracer and is_pending(value):
                return outside_view(recorder.values[value._index])
            if kind is Tracer or kind is Number:
                return Guarded(value._slot, value._real)
            if kind not in PROXIES:
                return outside_view(value)
            if (handler := handler_of(value)).planned or handler.local:
                return handler.planned or handler
            return handler.real if handler.slot is None else Guarded(handler.slot, handler.real)

        return resolve

    def find(self, owner: Any, key: Any) -> Any:
        """Return what waits to be stored there, or MISSING if the real object is to be read."""
        if not self.stores or (place := (id(owner), key)) not in self.stores:
            if self._trace.phase is not EAGER:  # where it could wait for a lock unseen
                self._sharing.before_read(owner, key)
            return MISSING
        if place in self._sharing.reads:
            self._sharing.reads[place].uses += 1
        value = self._readable(self.stores[place].value)
        if type(value) is bool and not self._trace.recorder().program.control:
            self._flag_reads += 1
            if self._flag_reads > _MOST_FLAG_READS:
                self._trace.give_up_plan("a loop waits for a flag that the function has set")
        return value

    def _readable(self, value: Any) -> Any:
        if issubclass(type(value), Undecided):
            self._trace.give_up_plan("an attribute or an item whose kind of value depends on the data")
        return value

    # Paths

    def waiting(self) -> dict[Place, Any]:
        self._latest |= self.stores
        return {place: store.value for place, store in self.stores.items()}

    def replace_waiting(self, waiting: dict[Place, Any]) -> None:
        self._latest |= self.stores
        self.stores = {place: self._latest[place]._replace(value=value) for place, value in waiting.items()}
        self.on_change()

    def undecided(self) -> list[Place]:
        return [place for place, store in self.stores.items() if issubclass(type(store.value), Undecided)]

    def is_new(self, place: Place) -> bool:
        """Return whether a store to a place adds a key to a dict."""
        owner = (self.stores.get(place) or self._latest[place]).owner.real
        return isinstance(owner, dict) and place[1] not in owner

    def _keep_order_of_keys(self, place: Place) -> None:
        """Prepare for a store that adds its key after all the others, if it is not there on this path."""
        others = [other for other in self.stores if other[0] == place[0] and other != place and self.is_new(other)]
        if others and self._readable(self.stores[place].value) is MISSING:
            del self.stores[place]

    def original(self, place: Place) -> Any:
        """Return what a path has at a place to which it has not stored, though another path has."""
        if place not in self._originals:
            owner, key = self._latest[place].owner, place[1]
            stores, self.stores = self.stores, {}
            try:
                self._originals[place] = () if key is APPENDED else self._read(owner.real, owner.slot, key)
            finally:
                self.stores = stores
        return self._originals[place]

    def commits(self, after_poll: bool = False) -> list[Store]:
        """Return the stores in a form that a call can make more than once: at each poll, and at its end."""
        found = []
        for place, (function, owner, key, value) in self.stores.items():
            self.committed = self.committed or Guarded(self._guards.make("dict", (), None), None)
            if function is accumulate:
                kind, old = Commit.add, key[1]
            elif place[1] is APPENDED:
                kind, old = Commit.extend, MISSING
            else:
                kind, old = Commit.defer if after_poll else Commit.assign, self._originals.get(place, MISSING)
            where = None if place[1] is APPENDED else Guarded(self._guards.constant(place[1]), place[1])
            found.append(Store(commit, owner, (self.committed, int(kind), where, old), value))
        return found

    def add_exit(
        self,
        condition: Node,
        reason: Reason | None,
        resolve: Callable[[Any], Any],
        going_on: Recipe | None = None,
        later: Iterable[Store] = (),
    ) -> None:
        """Add an exit, or with no reason a poll, that makes the stores and then calls what `going_on` gives.

        A poll with nothing to go on with can only raise what a signal's handler raised.
        """
        description = Description(self._trace.recorder().program, resolve, is_lent=True)
        commit = None if reason else description.of(None, self.commits())
        leave = description.of(going_on or Recipe(lambda: _raise, ()), self.commits(after_poll=not reason), later)
        stub = ExitStub(reason, len(description.storages), leave, commit, going_on is not None)
        self.add_described_exit(condition, description, stub)

    def add_described_exit(self, condition: Node, description: Description, stub: ExitStub) -> None:
        program, stubs = self._trace.recorder().program, self.exit_stubs
        with program.active():
            program.check_alarm()
            program.commit()
        for storage in description.storages:
            program.enter(storage)
        values = [storage.value for storage in description.storages]
        program.graph.add(Exit([condition, *values], (), bool, number=len(stubs), is_poll=not stub.reason))
        stubs.append(stub)

    def all_stores(self) -> list[Store]:
        """Return the latest store to each place, on any path."""
        return list((self._latest | self.stores).values())

    @property
    def final(self) -> Iterable[Store]:
        """The stores for the end of the call, or for its failure."""
        return self.commits() if self.committed or self._originals else self.stores.values()

    def accumulated(self) -> set[int | None]:
        """Return the slots of the guards with whose contents the call does nothing but add to them."""
        reads = map(self._sharing.reads.get, self._latest | self.stores)
        return {read.slot for read in reads if read and not read.needs_claim}

    def claimed(self) -> list[int]:
        """Return the slots of the objects that a plan of this call must claim."""
        reads = ((self._sharing.reads.get(place), store) for place, store in (self._latest | self.stores).items())
        return [store.owner.slot for read, store in reads if read and read.needs_claim]

    def keys_of(self, owner: Any) -> list[Any]:
        stores = [(key, store) for (place, key), store in self.stores.items() if place == id(owner)]
        for _, store in stores:
            self._readable(store.value)
        return [key for key, store in stores if store.value is not MISSING]

    def store(self, owner: Any, slot: int | None, key: Any, value: Any, read: tuple[str, str] | None = None) -> bool:
        """Return whether the store is seen to. The key is that of an item, a slot's descriptor, or `APPENDED`.

        `read` is how the guards would read the item. Putting back the array that is there, as `+=` does, is no store.
        """
        trace, guards, place = self._trace, self._guards, (id(owner), key)
        earlier = self._sharing.reads.get(place)
        kind = value.__class__ if type(value) in (Tracer, Number) else type(value)
        are_numbers = earlier is not None and is_number(type(earlier.value)) and is_number(kind)
        adds = are_numbers and _is_accumulating(trace.phase)
        if not _can_be_made(value) or slot is None or not trace.still_planning():
            self._sharing.is_storing = True
            if earlier and adds and place not in self.stores:
                update = functools.partial(accumulate, owner, key, earlier.value)
                trace.effect(f"an assignment to {read[1] if read else key.__name__}", update, (value,))
                return True
            return False
        is_outside = type(value) is Tracer and not is_pending(value) and place not in self.stores
        if read and is_outside and guards.read(read[0], [slot], key, guards.names[slot] + read[1]) == value._slot:
            return True
        if place in self.stores and self.is_new(place):
            self._keep_order_of_keys(place)
        self.count += 1
        if type(value) is bool and read and read[0] == "item":  # so that polls read it again, as it may be a flag
            guards.read("item", [slot], key, guards.names[slot] + read[1])
        elif type(value) is bool and type(key) is types.MemberDescriptorType and hasattr(owner, key.__name__):
            guards.read("call", [slot], key.__get__, f"{guards.names[slot]}.{key.__name__}")
        if earlier:
            earlier.uses -= adds
            earlier.only_accumulates &= adds
        if earlier and earlier.only_accumulates and earlier.slot is not None:
            where, old = Guarded(guards.constant(key), key), Guarded(earlier.slot, earlier.value)
            self.stores[place] = Store(accumulate, Guarded(slot, owner), (where, old), value)
        elif key is APPENDED:
            self.stores[place] = Store(list.extend, Guarded(slot, owner), (), value)
        elif kinds.is_descriptor(key):
            self.stores[place] = Store(key.__set__, Guarded(slot, owner), (), value)
        else:
            self.stores[place] = Store(operator.setitem, Guarded(slot, owner), (key,), value)
        return True

    def append(self, owner: list[Any], slot: int | None, items: tuple[Any, ...]) -> bool:
        """Append items as `store` would, but check only the new ones. Return whether the append is seen to."""
        earlier = self.find(owner, APPENDED)
        if (can_wait := self.store(owner, slot, APPENDED, items)) and earlier is not MISSING:
            self.replace((id(owner), APPENDED), earlier + items)
        return can_wait

    def replace(self, place: tuple[int, Any], value: Any) -> None:
        self.stores[place] = self.stores[place]._replace(value=value)
        self.on_change()

    def roots(self) -> Iterator[tuple[Any, Any, Callable[[Any], None]]]:
        """Yield the place, the value and the setter of each waiting store, which a loop treats like a variable."""
        return ((place, s.value, functools.partial(self.replace, place)) for place, s in list(self.stores.items()))

    def _all_parts(self) -> list[Any]:
        return [part for store in self.stores.values() for part in _parts(store.value)]

    @property
    def is_sealed(self) -> bool:
        parts = self._all_parts()
        return len(parts) == len(self._sealed) and all(map(operator.is_, parts, self._sealed))

    def is_behind(self, recorder: Recorder) -> bool:
        """Return whether a write or a draw may have come after a store that a failure would not make."""
        return not self.is_sealed and recorder.program.changes > self._changes

    def seal(self, recorder: Recorder) -> None:
        program, resolve = recorder.program, self.resolver(recorder)
        self._changes = program.changes
        if self.is_sealed:
            return
        recorder.abandon_candidates()
        (unwritten := Description(program, resolve)).of(None, self.stores.values())
        with program.active():
            for storage in unwritten.storages:
                recorder.write_out(storage)
            program.commit()
            program.graph.add(Mark((), (), bool))
        self.failures.append((description := Description(program, resolve)).of(None, self.final))
        recorder.given |= description.given
        self._sealed = self._all_parts()

    def take(self) -> list[Store]:
        stores, self.stores, self._sealed = list(self.stores.values()), {}, []
        self._sharing.reads.clear()
        self._latest.clear()
        self._originals.clear()
        self.committed = None
        return stores

    def forget(self) -> None:
        self.take()
        self.failures.clear()
        self.exit_stubs, self.on_change = [], lambda: None
        self._origins.clear()
