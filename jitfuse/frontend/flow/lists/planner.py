"""Decides which containers are values of the plan.

Every list, dict and set starts as a real one. When a merge, a loop, an index or a key shows that this will not do, the
place where it was made or read is noted, and the trace starts again with a stand-in there. So no holder is ever left
with the real one. If the trace then fails, it is tried once more without the containers that it may not have needed.
"""

from __future__ import annotations

import ast
import collections
import functools
import math
import operator
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitfuse._runtime import MISSING
from jitfuse.base.errors import Reason, Unsupported
from jitfuse.base.log import log
from jitfuse.frontend.effects.results import Builder
from jitfuse.frontend.flow.aborts import Abort
from jitfuse.frontend.flow.frame import Frame
from jitfuse.frontend.flow.lists import usage as knowledge
from jitfuse.frontend.flow.lists.conversion import Converter
from jitfuse.frontend.flow.lists.growth import Growth
from jitfuse.frontend.flow.lists.meter import Meter, losing
from jitfuse.frontend.flow.lists.outside import Buffers
from jitfuse.frontend.flow.lists.stand_in import (
    Planned,
    PlannedDeque,
    PlannedList,
    planned,
    planned_list,
    real_container,
)
from jitfuse.frontend.flow.lists.tables import PlannedDict, PlannedSet, is_factory
from jitfuse.frontend.flow.lists.usage import ListsChanged, Usage, Usages, including
from jitfuse.frontend.flow.state import LengthVaries, State
from jitfuse.frontend.flow.values import Alternatives, Values
from jitfuse.frontend.guards.script import Script
from jitfuse.frontend.inspection import frames
from jitfuse.frontend.stand_ins.number import Number
from jitfuse.frontend.stand_ins.proxy import Handler, handler_of
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.ir.node import Node
from jitfuse.ops.core import conditions
from jitfuse.ops.core.array import Recipe, new
from jitfuse.ops.core.program import Storage
from jitfuse.ops.dynamic import hash_tables, lists
from jitfuse.ops.dynamic import scalar_code as code
from jitfuse.ops.dynamic.list_items import Kind, Nested, Rows, holds
from jitfuse.ops.dynamic.pools import Pool, PooledList

_LONGEST_GUESS = (1 << 25) - 1
_FEW_KEYS, _MOST_KEYS = 2, 32  # that a dict or a set is made with, if each takes code of its own
_ONLY_NUMBERS = "only numbers"  # among the origins, once the doubtful containers have come to nothing
_MAXLEN, _FACTORY = operator.attrgetter("maxlen"), operator.attrgetter("default_factory")


class Side(NamedTuple):
    """What one of two states has at some position."""

    value: Any
    state: State
    condition: Node  # under which that state is the one that counts


def _layout(usage: Usage, cls: type) -> hash_tables.Layout:
    return hash_tables.Layout(usage.key, None if cls is set else usage.item, usage.capacity, usage.removes)


def _made(factory: Any) -> Any:
    """Return a defaultdict's factory, or the recipe of one that traced code has made."""
    if type(factory) is not types.FunctionType:
        return factory
    return Recipe(functools.partial(types.FunctionType, factory.__code__, factory.__globals__.real), ())  # type: ignore[attr-defined]


def _holds_lists(real: Any) -> bool:
    return set(map(type, real.values() if isinstance(real, dict) else real)) == {list}


class Lists:
    """The containers of one pass of a trace."""

    def __init__(self, values: Values, usages: Usages) -> None:
        self.values, self._usages, self.converter = values, usages, Converter(values, self)
        self._origins: dict[int, tuple[Any, Hashable]] = {}  # of the real containers, by their ids
        self._inner: dict[Hashable, Usage] = {}  # what is known of the real lists that are items of containers
        self._entered: set[int] = set()  # the ids of those whose items are being looked at
        self._buffers: list[Buffers] = []
        self._meters: dict[Hashable, tuple[Meter, list[Buffers]]] = {}
        self._pools: dict[Hashable, Pool | None] = {}
        self._of_arrays: set[Storage] = set()  # one for each container of arrays that traced code has made
        self._untraced: list[set[Any]] = []  # the storages that Python gets at each exit to code that was not traced
        self.growth = Growth(values)
        self.family = functools.cache(self._family)
        with values.program.active():
            for origin in [
                origin for origin, usage in usages.items() if usage.pool == origin and type(origin) is not str
            ]:
                self._pools[origin] = self._pools.get(origin) or self._new_pool(origin)

    def forget(self) -> None:
        self._origins.clear()

    # What is known

    def here(self, place: Hashable = None) -> Hashable:
        """Return the origin of what is made at a place in the present statement, or by its running instruction."""
        place = ("at", next(frames.traced()).f_lasti) if place is None else place
        return place, *(frame.statement for frame in self._frame.stack())

    @property
    def _frame(self) -> Frame:
        return self.values.trace.flow.frame  # type: ignore[union-attr]

    @property
    def is_in_loop_head(self) -> bool:
        """Whether the present statement is a call whose value only a `for` statement gets."""
        node: Any = self._frame.statement
        is_hidden = isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "").startswith(".part")
        return (
            is_hidden
            and sum(isinstance(part, ast.Call) for part in ast.walk(node)) == 1
            and isinstance(node.value, ast.Call)
        )

    def is_in(self, function: Any) -> bool:
        return self._frame.routine.definition.code is function.__code__

    def usage(self, origin: Hashable) -> Usage:
        return self._usages[knowledge.leader(self._usages, origin)]

    def _note(self, origin: Hashable, usage: Usage) -> bool:
        if not usage.is_of_numbers and _ONLY_NUMBERS in self._usages:
            raise Unsupported("a container of arrays or of lists, which the data shape")
        return knowledge.note(self._usages, knowledge.leader(self._usages, origin), usage, self._inner)

    def update(self, origin: Hashable, usage: Usage) -> None:
        if self._note(origin, usage):
            raise ListsChanged

    def retreat(self, abort: BaseException) -> bool:
        """Have the next pass do without the doubtful containers, and return whether there were any."""
        if self.values.trace.bill.has_run_out or not any(usage.is_doubtful for usage in self._usages.values()):
            return False
        log.debug("tracing again with fewer containers, because of %s", getattr(abort, "reason", "exits"))
        self._usages.clear()
        self._usages[_ONLY_NUMBERS] = Usage()
        return True

    def _including(self, usage: Usage, items: Iterable[Any], keys: Iterable[Any] = (), length: int = 0) -> Usage | None:
        with self.values.program.active():
            found = including(usage, self.converter.kind_of(items), self.converter.kind_of(keys), length)
        return found if found and (not found.is_doubtful or _ONLY_NUMBERS not in self._usages) else None

    def _with_contents(self, usage: Usage, real: Any, items: Sequence[Any] = (), keys: Sequence[Any] = ()) -> Any:
        """Return a usage that allows for what a real container holds and for some more, or None if there is none."""
        if type(name := self._origins.get(id(real), (None, None))[1]) is str and _holds_lists(real) and not items:
            inner = f"the lists in {name}"
            flat = [item for each in (real.values() if isinstance(real, dict) else real) for item in each]
            known = self._usages.get(inner) or Usage(pool=inner, width=len(flat) // len(real))
            if (
                not (found := self._including(known, flat, (), max(len(flat), len(real))))
                or not found._replace(pool=None).is_of_numbers
            ):
                return None
            self._inner[inner] = found
            nested = including(usage, Nested((inner,)))
            return nested and self._including(nested, (), [*real, *keys] if isinstance(real, dict) else (), len(real))
        if isinstance(real, dict | set):
            values = [*real.values(), *items] if isinstance(real, dict) else ()
            return self._including(usage, values, [*real, *keys], len(real))
        return self._including(usage, [*usage.needed(real), *items], (), len(real) * usage.is_whole)

    def likely_length(self) -> int:
        """Return the number of turns of the loops that are open, or of items in the largest array, within reason."""
        turns = math.prod(turn.extent for turn in self.values.trace.symbols.predicates if turn.extent < 1 << 32)
        sizes = (storage.array.size for storage in self.values.program.inputs.values() if not storage.is_made)
        return min(max([turns, *sizes]), _LONGEST_GUESS)

    def _first_usage(self, **fields: Any) -> Usage:
        return Usage(likely=self.likely_length(), **fields)

    # Lists in containers

    def origin_of(self, value: Any) -> Hashable:
        if handler := planned_list(value):
            return handler.origin if handler.planned and type(handler.real) is list else None
        if type(value) is not list or id(value) not in self._origins or id(value) in self._entered:
            return None
        origin = self._origins[id(value)][1]
        self._entered.add(id(value))
        usage = self._with_contents(self._inner.get(origin) or self._first_usage(width=len(value)), value)
        self._entered.remove(id(value))
        if usage:
            self._inner[origin] = usage
        return usage and origin

    def _pools_in(self, kind: Kind) -> list[Pool]:
        return [self.pool(leaf.origins[0]) for leaf in kind.leaves if isinstance(leaf, Nested)]

    def _new_pool(self, origin: Hashable) -> Pool | None:
        """Return None for lists that would hold lists of their own pool."""
        if origin not in self._pools:
            self._pools[origin], usage = None, self._usages[origin]
            inner = [leaf.origins[0] for leaf in usage.item.leaves if isinstance(leaf, Nested)]
            pools: list[Any] = [self._new_pool(knowledge.leader(self._usages, each)) for each in inner]
            self._pools[origin] = Pool(usage.item, usage.capacity, pools) if all(pools) else None
        return self._pools[origin]

    def pool(self, origin: Hashable) -> Pool:
        if not (pool := self._pools.get(knowledge.leader(self._usages, origin))):
            raise Unsupported("lists that hold lists like themselves")
        return pool

    def _pooled(self, origin: Hashable, handle: Tracer, room: int = 0) -> Any:
        value = PooledList(self.pool(origin), self.values.operand(handle), room)
        handler = PlannedList(self, origin, value, [])
        handler.handle, handler.family = handle, self.family(origin)
        return self._counted(handler).proxy

    def _family(self, origin: Hashable) -> Callable[[Tracer], Any]:
        first = knowledge.leader(self._usages, origin)
        return functools.partial(self._pooled, origin) if first == origin else self.family(first)

    # New containers

    def _holds_arrays(self, kind: Kind) -> bool:
        return holds(kind, Rows) or any(self._holds_arrays(pool.item) for pool in self._pools_in(kind))

    def _counted(self, handler: Any) -> Any:
        if self._holds_arrays(handler.usage.item):
            self._of_arrays.add(handler.value.arrays[0].storage)
        return handler

    def _admit(self, origin: Hashable, usage: Usage) -> Usage:
        """Return the usage of an origin whose containers are always values of the plan, given what it must allow."""
        if origin in self._usages:
            self.update(origin, knowledge.common(self.usage(origin), usage))
        else:
            known, self._usages[origin] = dict(self._usages), usage
            if self._note(origin, usage) or not known.items() <= self._usages.items():
                raise ListsChanged
        return self.usage(origin)

    def new_list(self, origin: Hashable, usage: Usage, real: Any = None, room: int = 0) -> PlannedList:
        """Return an empty list, or a container like a `real` deque. The program must be active."""
        if (usage := self._admit(origin, usage)).pool:
            handle = self.values.traced(new(self.pool(origin).new_handle(room), scalar=True))
            return handler_of(self._pooled(origin, handle, room))  # type: ignore[return-value]
        value = lists.List.empty(usage.item, usage.capacity, usage.is_ring, self._pools_in(usage.item))
        if real is None:
            return self._counted(PlannedList(self, origin, value, []))
        value.make = functools.partial(collections.deque, maxlen=real.maxlen)
        return self._counted(PlannedDeque(self, origin, value, real))

    def new_deque(self, origin: Hashable, items: Sequence[Any], maxlen: int | None) -> Any:
        if not (usage := self._including(self._first_usage(is_ring=True), items, (), len(items))):
            self.values.trace.give_up_plan("a deque of items that no plan can hold")
        with self.values.program.active():
            made = self.new_list(origin, usage, collections.deque(maxlen=maxlen))  # type: ignore[arg-type]
        made.fill(collections.deque(items, maxlen) if maxlen is not None else items)  # type: ignore[arg-type]
        return made.proxy

    def new_table(self, cls: type, origin: Hashable, usage: Usage | None = None, factory: Any = None) -> Any:
        """Return the handler of an empty dict or set."""
        with self.values.program.active():
            usage = self._admit(origin, usage or self._first_usage())
            table = hash_tables.Table.empty(_layout(usage, cls), self._pools_in(usage.item))
        table.make = cls if factory is None else Recipe(functools.partial(functools.partial, cls), (_made(factory),))
        handler = (PlannedSet if cls is set else PlannedDict)(self, origin, table, cls())
        vars(handler)["factory"] = factory
        return self._counted(handler)

    def table(self, cls: type, keys: Sequence[Any], values: Sequence[Any] | None, origin: Hashable) -> Any:
        """Return what traced code gets for a dict or a set to which some keys are added, one by one."""
        is_planned = origin in self._usages or self.values.is_late(tuple(keys))
        first = self._first_usage(is_optional=True)
        if usage := self._including(first, values or (), keys, len(keys)) if is_planned else None:
            made = self.new_table(cls, origin, usage)
            are_known = len(keys) > _FEW_KEYS and not self.values.is_late(tuple(keys))
            with self.values.program.active(), code.unseen():
                if are_known and made.value.fill(dict(zip(keys, values or keys))):
                    return made.proxy
            if len(keys) <= _MOST_KEYS:
                made.fill(keys, values)
                return made.proxy
        real = cls(keys if values is None else zip(keys, values))
        self._origins[id(real)] = real, origin
        return real

    def made(self, value: Any, origin: Hashable) -> Any:
        """Return what traced code gets for a value that, if it is a container, nothing holds yet."""
        if id(value) in self._origins or not (type(value) in (list, dict) or (type(value) is set and not value)):
            return value
        if type(value) is not list and origin in self._usages:
            return self.table(type(value), list(value), None if type(value) is set else list(value.values()), origin)
        if origin not in self._usages or not (usage := self._with_contents(self.usage(origin), value)):
            self._origins[id(value)] = value, origin
            return value
        with self.values.program.active():
            self.update(origin, usage)
            self.values.trace.flow.before_operation()  # type: ignore[union-attr]
            made = self.new_list(origin, usage, room=len(value))
        made.fill(value)
        return made.proxy

    def repeated(self, item: Any, count: Any, origin: Hashable) -> Any:
        """Return `[item] * count`. A list of the plan takes a count that varies as it is."""
        is_int = type(count) in (Tracer, Number) and count.__class__ in (int, np.int64)
        is_planned = is_int and (origin in self._usages or self.values.is_late(count))
        length = max(count._real, 0) if is_int and not self.values.is_late(count) else 0
        if not is_planned or not (usage := self._including(self._first_usage(), [item], (), length)):
            return self.made([item] * count, origin)
        with self.values.program.active():
            self.values.trace.flow.before_operation()  # type: ignore[union-attr]
            made = self.new_list(origin, usage)
        made.repeat(item, count)
        return made.proxy

    def from_outside(self, real: Any, slot: int) -> Handler | None:
        """Return the handler of a container that is data, and None for one whose reads are guarded."""
        membrane, name = self.values.trace.membrane, self.values.trace.guards.names[slot]
        factory = getattr(real, "default_factory", None)
        if not (factory is None or is_factory(factory)) or name in losing(membrane.trace.history):
            return None
        self._origins[id(real)] = real, name
        if name not in self._usages or not (usage := self._with_contents(self._usages[name], real)):
            return None
        self.update(name, usage)
        first = len(self._buffers)
        with self.values.program.active():
            if isinstance(usage.item, Nested):
                self.update(inner := usage.item.origins[0], self._inner.get(inner) or self.usage(inner))
                buffers = Buffers(self.values, self.usage(inner), real, slot)
                self._pools[inner] = buffers.as_pool()
                self._buffers += [buffers] if self._pools[inner] else []
            buffers = Buffers(self.values, usage, real, slot)
            value = buffers.as_table(_layout(usage, type(real))) if isinstance(real, dict | set) else buffers.as_list()
        if not value:
            return None
        self._buffers.append(buffers)
        if type(real) is not list or usage.is_heap or usage.is_ring or isinstance(usage.item, Nested):
            with self.values.program.active():
                metered = Meter(self.values, name), self._buffers[first:]
            self._meters |= dict.fromkeys((name, *getattr(usage.item, "origins", ())), metered)
        if type(real) is collections.deque:
            membrane.test("equal", membrane.read("call", slot, _MAXLEN), real.maxlen)
        elif type(factory) is types.FunctionType:
            factory = membrane.wrap(factory, membrane.read("call", slot, _FACTORY))
        elif type(real) is collections.defaultdict:
            membrane.test("is", membrane.read("call", slot, _FACTORY), factory)
        cls = {list: PlannedList, collections.deque: PlannedDeque, set: PlannedSet}.get(type(real), PlannedDict)
        handler = cls(self, name, value, real, slot)
        vars(handler).update(skipped=buffers.skipped, factory=factory)
        return handler

    def meter(self, origin: Hashable) -> Meter | None:
        return self._meters[origin][0] if origin in self._meters else None

    # Each of these starts the trace again if it can, and otherwise returns.

    def _learn(self, real: Any, usage: Usage | None) -> bool:
        origin = self._origins.get(id(real), (None, None))[1]
        if not usage or not origin or origin in self._usages:
            return False
        has_loop = any(frame.routine.loops for frame in self._frame.stack())
        if (
            type(origin) is str
            and not has_loop
            and (type(real) is not list or usage.is_heap or not usage.is_of_numbers)
        ):
            return False  # packing it would take longer than the one use
        made = any(isinstance(leaf, Nested) and type(leaf.origins[0]) is not str for leaf in usage.item.leaves)
        if type(origin) is str and (made or (holds(usage.item, Rows) and usage.is_whole)):
            return False
        return self._note(origin, usage)

    def learn(
        self, value: Any, *new: Any, key: Any = MISSING, only_numbers: bool = False, is_heap: bool = False
    ) -> None:
        """Take note that a container is to hold some new items, or is used in a way that a real one cannot serve."""
        if (real := real_container(value)) is None or id(real) not in self._origins:
            return
        waiting = self.values.trace.journal.waiting() if isinstance(real, dict) else {}
        stored = {place[1]: item for place, item in waiting.items() if place[0] == id(real)}
        items = [*(getattr(handler_of(value), "appended", ()) if real is not value else ()), *stored.values(), *new]
        first = self._first_usage(
            is_ring=type(real) is collections.deque, is_heap=is_heap, is_optional=isinstance(real, dict | set)
        )
        usage = self._with_contents(first, real, items, [*stored, *([] if key is MISSING else [key])])
        if usage and (usage.is_of_numbers or not only_numbers) and self._learn(real, usage):
            raise ListsChanged

    def learn_from(self, error: Exception, is_optional: bool = False, turns: int = 0) -> None:
        """If the error comes from the two ends of a turn, `turns` may say how many there are."""
        if not isinstance(error, LengthVaries) or not (found := self._origins.get(error.list_id)):
            return
        first = self._first_usage(is_whole=not error.is_appended, is_written=error.is_appended)
        before, after = error.lengths
        first = first._replace(width=before + turns * (after - before) if 0 < turns < _LONGEST_GUESS else None)
        is_optional |= bool(error.keys)
        usage = self._including(
            first._replace(is_optional=is_optional), error.items, error.keys, len(found[0]) * first.is_whole
        )
        if usage and (usage.is_of_numbers or not is_optional) and self._learn(found[0], usage):
            raise ListsChanged

    def learn_together(self, options: Sequence[Any]) -> None:
        """Take note that the containers among these values are to hold the same kinds."""
        handlers = [handler for handler in map(planned, options) if handler]
        reals = [real for real in map(real_container, options) if real is not None]
        if len({type(each) for each in (*reals, *(handler.real for handler in handlers))}) > 1:
            return
        usage: Any = self._first_usage(item=handlers[0].usage.item, key=handlers[0].usage.key) if handlers else None
        usage = functools.reduce(
            lambda a, real: a and self._with_contents(a, real), reals, usage or self._first_usage()
        )
        is_news = bool(sum(self._learn(real, usage) for real in reals))
        if any(handler.usage.pool for handler in handlers):
            origins = tuple(filter(None, map(self.origin_of, options)))
            is_news |= knowledge.share_a_pool(self._usages, origins, self._inner)
        if is_news:
            raise ListsChanged

    def learn_replaced(self, old: Any, new: Any, head: State) -> None:
        """Take note of a value at the start of a turn, and of what takes its place for the next."""
        before, after = (
            [x for _, x in value.cases] if type(value) is Alternatives else [value] for value in (old, new)
        )
        is_made = any(x is not old and (planned(x) or (type(x) is list and id(x) not in head.holders)) for x in after)
        if is_made and any(planned(x) or real_container(x) is not None for x in before):
            self.learn_together([*before, *after])

    # Containers that take one another's place

    def _private(self, side: Side, other: Side) -> tuple[Node, Planned] | None:
        """Return a container that a value may be, and when it is, if nothing else in either state holds that one."""
        is_alternatives = type(side.value) is Alternatives
        for condition, option in self.values.cases(side.value) if is_alternatives or planned(side.value) else ():
            if (handler := planned(option)) and handler.planned and not handler.usage.pool:
                storage = handler.value.size.storage
                if side.state.references[storage] == 1 and not other.state.references[storage]:
                    return conditions.all_of([side.condition, condition]), handler
        return None

    def united(self, a: Side, b: Side) -> tuple[Any, Any]:
        """Return both values. If each may be a container that only it holds, the older now stands for the newer too."""
        if not (mine := self._private(a, b)) or not (theirs := self._private(b, a)):
            return a.value, b.value
        (_, old), (is_new, new) = sorted([mine, theirs], key=lambda case: case[1].value.size.storage.number)
        if old.likeness != new.likeness or not including(old.usage, new.usage.item, new.usage.key):
            return a.value, b.value
        pairs = ((old, new), (new, old))
        if sum(self._note(x.origin, knowledge.common(x.usage, y.usage)) for x, y in pairs):
            raise ListsChanged
        old.value.take_over(new.value, is_new)

        def replaced(value: Any) -> Any:
            if type(value) is Alternatives:
                return Alternatives([(condition, replaced(option)) for condition, option in value.cases])
            return old.proxy if value is new.proxy else value

        return replaced(a.value), replaced(b.value)

    # The identities of items

    def note_untraced(self, frame: Frame, node: ast.stmt) -> None:
        """Take note of an exit at a statement, after which Python may do anything with what the frames hold."""
        is_error = isinstance(frame.routine.locations[node].block[-1], ast.Raise | ast.Assert)
        if not is_error and not all(usage.is_of_numbers for usage in self._usages.values()):
            self._untraced.append(set(State([self.values.trace.journal, *frame.roots()], self.values).references))

    def check_identities(self, result: Any) -> None:
        """Raise `Abort` if anything could tell that the containers of the plan hold copies of arrays or of lists."""
        stores = [store.owner.real for store in self.values.trace.journal.stores.values()]
        written = [*stores, *(each.real for each in self._buffers if each.usage.is_written)]
        if any(each.usage.pool for each in self._buffers) and list in map(type, written):
            raise Abort(Reason("a list from outside is changed, and may be among those in a container"))
        copied, outside = self.values.copied, sum(holds(each.usage.item, Rows) for each in self._buffers)
        if self._of_arrays or outside:
            seen = [*self._untraced, set(State([self.values.trace.journal, result], self.values).references)]
            if copied.is_written or any(copied.can_tell(each, outside + len(each & self._of_arrays)) for each in seen):
                raise Abort(Reason("an array that is in a container has another holder, or is written to"))

    # For the plan's entry

    @property
    def has_stores(self) -> bool:
        return any(usage.is_written for usage in self._usages.values())

    @property
    def packed_items(self) -> int:
        return sum(buffers.packed_items for buffers in self._buffers)

    @property
    def claimed(self) -> list[int]:
        return [
            buffers.slot
            for buffers in self._buffers
            if buffers.usage.is_written and (buffers.usage.is_whole or buffers.usage.last)
        ]

    def after_stores(self, build: Builder) -> Builder:
        """Return a builder that first brings the containers from outside up to date."""

        def stores_first(script: Script, first: int) -> int:
            for buffers in self._buffers:
                buffers.add_store(script)
            for meter, packed in {meter: packed for meter, packed in self._meters.values()}.items():
                meter.balance.other_gain_ns = self.values.trace.bill.time.saved_ns
                script.build("call", [meter.slot, *(each.stored_slot for each in packed)], meter.balance.settle)
            return build(script, first)

        return stores_first
