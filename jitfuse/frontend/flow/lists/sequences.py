"""What traced code holds in place of a list or a deque that is a value of the plan."""

from __future__ import annotations

import ast
import collections
import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.frontend.flow.lists.stand_in import InOrder, Planned, known_items, planned, real_list
from jitfuse.frontend.flow.lists.usage import Usage, including
from jitfuse.frontend.flow.state import State
from jitfuse.frontend.flow.values import Alternatives
from jitfuse.frontend.stand_ins.proxy import SequenceProxy
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.ir.node import Node
from jitfuse.ops.core.array import ARITHMETIC, RELATIONS, Array
from jitfuse.ops.core.program import CallersStorage
from jitfuse.ops.dynamic import list_arrays, lists, ordering
from jitfuse.ops.dynamic import scalar_code as code
from jitfuse.ops.dynamic.list_items import NOTHING, Kind, Nested, Rows, Scalars, holds
from jitfuse.ops.dynamic.scalar_code import Int, op

_OPERATORS = frozenset({*ARITHMETIC, *RELATIONS})
_MOST_UNPACKED = 32  # items


def planned_list(value: Any) -> PlannedList | None:
    return handler if isinstance(handler := planned(value), PlannedList) else None


def _converts_alike(kind: Kind, dtype: np.dtype) -> bool:
    """Return False for a dtype to which the items convert in a way of their own, as a Python int does to `int8`."""
    members = {member for leaf in kind.leaves if isinstance(leaf, Scalars) for member in leaf.types.members}
    members |= {leaf.dtype.type for leaf in kind.leaves if isinstance(leaf, Rows)}
    if members == {dtype.type} or (dtype == np.float64 and all(np.can_cast(member, dtype) for member in members)):
        return True
    if dtype == np.int64:
        return members <= {bool, int, np.bool, np.int32, np.int64}
    return dtype == np.float32 and members <= {float, np.float64, np.float32}


class PlannedList(Planned):
    proxy_type = SequenceProxy
    specials: tuple[str, ...] = ("getitem", "setitem", "delitem", "iadd", "add", "radd", "iter")
    value: Any
    # Of a list in a pool: its handle, and what makes the stand-in for another from its handle.
    handle: Tracer | None = None
    family: Callable[[Tracer], Any] | None = None

    def parts_of(self, item: Any) -> list[Node | None]:
        parts = super().parts_of(item)
        if self.usage.is_heap:
            ordering.exit_if_nan(self.value.item, parts)
        return parts

    def fill(self, items: Sequence[Any]) -> None:
        """Give a new list its items, which are of its kind."""
        with self.operation(), code.unseen():
            self.value.fill(items, functools.partial(self._converter.parts_of, self.value.item))
            if len(set(map(id, items))) < len(items) and holds(self.value.item, Rows):
                self._values.copied.note_shared()
            if items:
                self.check_for_heap()

    def repeat(self, item: Any, count: Any) -> None:
        """Fill a new list with one item."""
        with self.operation(), code.unseen():
            self.value.repeat(self.parts_of(item), op("maximum", self._integer(count), 0))
            if holds(self.value.item, Rows):
                self._values.copied.note_shared()

    def check_for_heap(self) -> None:
        """Exit if a new list is to be a heap, and has a NaN."""
        if self.usage.is_heap:
            ordering.exit_if_any_nan(self.value)

    def _integer(self, value: Any) -> Int:
        return lists.integer(self._values.operand(value))

    def _position(self, index: Any) -> Int:
        return self.value.position(self._integer(index))

    def _ends(self, key: slice) -> tuple[Int | None, Int | None, int]:
        start, stop = (None if end is None else self._integer(end) for end in (key.start, key.stop))
        return start, stop, range(0, 0, 1 if key.step is None else operator.index(key.step)).step

    def _at_start(self, index: Any) -> None:
        """Prepare for items to come or go at an index."""
        if type(index) is int and not index:
            self.require(is_ring=True)

    # For the interpreter

    def length(self) -> Any:
        return super().length() if self.skipped is None else self.count(last=0) + self.skipped()

    def item_at(self, position: Any) -> Any:
        """Return the item at a position that is known to be in range."""
        with self.operation():
            return self._item(self.value.get(self._integer(position)))

    def in_order(self, view: str) -> InOrder:
        return self.count, self.item_at

    def backwards(self) -> InOrder:
        if self.family:
            raise Unsupported("a loop backwards over a list in a container")
        count = self._steady_count("it is reversed")
        last = count() - 1
        return count, lambda position: self.item_at(last - position)

    def require_items(self) -> None:
        with self.operation():
            self._position(0)

    def as_array(self, dtype: np.dtype | None = None, is_index: bool = False) -> Any:
        """Return `np.array(items)`, or None if a cast of that to a dtype would not do for NumPy's conversion."""
        with self.operation(uses_all=True):
            inner, kind = None, self.value.item
            if isinstance(kind, Nested) and (width := self._planner.usage(kind.origins[0]).width):
                inner = self._planner.pool(kind.origins[0]), width
            if dtype is not None and not _converts_alike(inner[0].item if inner else kind, dtype):
                return None
            return self._values.traced(list_arrays.to_array(self.value, inner, is_index, is_cast=dtype is not None))

    def take_in(self, other: PlannedList, key: slice = slice(None)) -> None:
        """Append a slice of another list."""
        if other.usage.gives_views:
            other.refuse("copy")
        self.admit(other.value.item)
        if holds(other.value.item, Rows):
            self._values.copied.note_shared()
        if self.usage.is_heap and not other.usage.is_heap:
            ordering.exit_if_any_nan(other.value)
        start, stop, step = other._ends(key)
        self.value.extend(other.value, *other.value.span(start, stop, step), step)

    def listed(
        self, origin: Hashable, view: str = "", key: slice = slice(None), last: int | None = None
    ) -> PlannedList:
        with self.operation(last, uses_all=key.start is key.stop is None), code.unseen():
            usage = self.usage
            made = self._planner.new_list(origin, Usage(usage.item, length=usage.length, likely=usage.likely))
            made.take_in(self, key)
        return made

    def _matching(self, item: Any) -> Callable[[lists.Parts], Node]:
        """Return what compares an item of the list with this one."""
        usage = including(self.usage, self._converter.kind_of([item]))
        if not usage or not ordering.is_of_numbers(kind := usage.item):
            raise Unsupported("a search of a list for anything but numbers, or tuples of them")
        ordering.exit_if_nan(kind, wanted := self._converter.parts_of(kind, item))
        return lambda parts: ordering.is_equal(kind, lists.recast(parts, self.value.item, kind), wanted)

    def has(self, item: Any) -> Any:
        with self.operation(uses_all=True):
            if self.value.item is NOTHING:
                return False
            return self._python(op("less", self.value.find(self._matching(item)), self.value.length))

    def heap_operation(self, algorithm: Callable[..., Any], *items: Any) -> Any:
        with self.operation(writes=True):
            self.admit(self._converter.kind_of(items))
            self.require(is_heap=True)
            if self.value.item is NOTHING and algorithm is ordering.heapify:
                return None
            if not ordering.is_of_numbers(self.value.item):
                raise Unsupported("a heap of anything but real numbers, or tuples of them")
            found = algorithm(self.value, *map(self.parts_of, items))
            return found and self._item(found)

    # For traced code

    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        if name in _OPERATORS and (type(args[0]) is Tracer or isinstance(args[0], np.generic)):
            return self.trace.apply(getattr(operator, f"__{name}__"), (self.proxy, *args))
        return super().special(name, args)

    def attribute(self, name: str) -> Any:
        return self.bound(name) if name == "__getitem__" else super().attribute(name)

    def answer(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> Any:
        return super().answer(name.strip("_"), args, kwargs)

    def _iter(self) -> Iterator[Any]:
        """Return the items of a list that is likely to have a few, as for unpacking. The plan exits if it has not."""
        width = self.usage.width
        if not self.family or not width or width > _MOST_UNPACKED:
            return self.refuse("__iter__")
        with self.operation():
            self._values.program.exit_if(op("not_equal", self.value.length, width), "a list has another length")
        return _Unpacked(self, width)

    def _append(self, item: Any, /) -> None:
        self._extend([item])

    def _extend(self, items: Any, /) -> None:
        known = known_items(items)
        with self.operation(last=0, writes=True):
            if other := planned_list(items):
                with other.operation():
                    self.take_in(other)
            elif known is None:
                self.refuse("extend")
            elif known:
                self.admit(self._converter.kind_of(known))
                self.value.append(*map(self.parts_of, known))

    def _iadd(self, items: Any) -> Any:
        self._extend(items)
        return self.proxy

    def _joined(self, *operands: Any) -> Any:
        if not all(real_list(x) is not None or type(getattr(planned(x), "real", None)) is list for x in operands):
            return self.refuse("__add__")
        with self.operation():
            usage = Usage(self.usage.item, likely=self.usage.capacity - 1)
            made = self._planner.new_list(self._planner.here(), usage)
            for operand in operands:
                with code.unseen():
                    made._extend(operand)
        return made.proxy

    def _add(self, other: Any) -> Any:
        return self._joined(self.proxy, other)

    def _radd(self, other: Any) -> Any:
        return self._joined(other, self.proxy)

    def _insert(self, index: Any, item: Any, /) -> None:
        with self.operation(writes=True):
            self._at_start(index)
            self.value.insert(self._integer(index), self.parts_of(item))

    def _pop(self, index: Any = -1, /) -> Any:
        with self.operation(writes=True):
            self._at_start(index)
            return self._item(self.value.pop(self._integer(index)))

    def _found(self, item: Any) -> Node:
        position = self.value.find(self._matching(item))
        self._values.program.exit_if(op("equal", position, self.value.length), "an item is not in a list")
        return position

    def _index(self, item: Any, /) -> Any:
        with self.operation():
            return self._python(self._found(item))

    def _remove(self, item: Any, /) -> None:
        with self.operation(writes=True):
            self.value.delete(self._found(item), 1)

    def _count(self, item: Any, /) -> Any:
        def tally(position: Node) -> None:
            code.assign(found, op("add", code.read(found), code.cast(matches(self.value.get(position)), np.int64)))

        with self.operation(), code.unseen():
            if self.value.item is NOTHING:
                return 0
            matches, found = self._matching(item), code.variable(0)
            code.for_each(self.value.length, tally)
            return self._python(code.read(found))

    def _reverse(self) -> None:
        with self.operation(writes=True):
            self.value.reverse()

    def sort_by(self, keys: PlannedList | None, reverse: Any) -> None:
        """Sort the items, or else sort positions by the keys that another list has there."""

        def precedes(a: lists.Parts, b: lists.Parts) -> Node:
            a, b = (keys.value.get(parts[0]) if keys else parts for parts in ((b, a) if reverse else (a, b)))
            return ordering.is_less(compared.item, a, b)

        if type(reverse) is not bool:
            self.refuse("sort")
        with self.operation(writes=True):
            if (compared := (keys or self).value).item is not NOTHING:
                ordering.exit_if_any_nan(compared)
                ordering.sort(self.value, precedes)

    def _sort(self, *, key: Any = None, reverse: Any = False) -> None:
        self.sort_by(None, reverse) if key is None else self.refuse("sort")

    def _clear(self) -> None:
        with self.operation(writes=True):
            self.value.resize(0)

    def _copy(self) -> Any:
        return self._getitem(slice(None))

    def _getitem(self, key: Any) -> Any:
        first = key.start if type(key) is slice and key.stop is key.step is None else key
        last = -first if type(first) is int and first < 0 else None
        if type(key) is slice:
            return self.listed(self._planner.here(), key=key, last=last).proxy
        with self.operation(last):
            return self._item(self.value.get(self._position(key)))

    def _setitem(self, key: Any, item: Any) -> None:
        with self.operation(writes=True):
            parts = self.parts_of(item)
            self.value.set(self._position(key), parts)

    def _delitem(self, key: Any) -> None:
        if type(key) is not slice:
            self._pop(key)
            return
        with self.operation(writes=True):
            if (ends := self._ends(key))[2] != 1:
                raise Unsupported("`del` of a list's slice with a step")
            self.value.delete(*self.value.span(*ends))


class _Unpacked:
    """An iterator over a list that may not change meanwhile. No state that a path saves can hold one."""

    def __init__(self, items: PlannedList, length: int) -> None:
        self._items, self._positions = items, iter(range(length))
        self._lengths = items.value.pool.lengths.storage
        self._writes = self._lengths.writes

    def __iter__(self) -> _Unpacked:
        return self

    def __next__(self) -> Any:
        if self._lengths.writes != self._writes:
            self._items.refuse("__iter__")
        item = self._items.item_at(next(self._positions))
        return self._items.refuse("__iter__") if type(item) is Alternatives else item


class ListOfViews(PlannedList):
    """A list of arrays that only grows. Each moves into it, so must have no other holder, and is then a view."""

    specials = ("getitem",)

    def fill(self, items: Sequence[Any]) -> None:
        if items:
            self.refuse("__init__")

    def repeat(self, item: Any, count: Any) -> None:
        self.refuse("__mul__")

    def take_in(self, other: PlannedList, key: slice = slice(None)) -> None:
        self.refuse("extend")

    def listed(self, *args: Any, **kwargs: Any) -> PlannedList:
        return self.refuse("copy")

    @property
    def likeness(self) -> object:
        return self

    def answer(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> Any:
        return super().answer(name, args, kwargs) if name in ("append", "getitem") else self.refuse(name)

    def _is_last_use(self, array: Any) -> bool:
        """Return whether a statement that only appends an array is the last that can reach it."""
        frame = self._planner.frame
        node: Any = frame.statement
        if type(array) is not Array or isinstance(array.storage, CallersStorage) or not isinstance(node, ast.Expr):
            return False
        dead = frame.routine.own - frame.routine.liveness.after[node]
        roots: list[Any] = [cell for name, cell in frame.cells.items() if name not in dead]
        roots += [self.trace.journal, *frame.held, *(frame.caller.roots() if frame.caller else ())]
        is_whole_statement = isinstance(node.value, ast.Call) and getattr(node.value.func, "attr", "") == "append"
        return is_whole_statement and not State(roots, self._values).references[array.storage]

    def parts_of(self, item: Any) -> list[Node | None]:
        self.admit(self._converter.kind_of([item]))
        if not isinstance(self.usage.item, Rows) or not self._is_last_use(array := self._values.operand(item)):
            raise Unsupported("an array with another holder, in a list whose arrays are written to")
        return [array.node]

    def item_at(self, position: Any) -> Any:
        with self.operation():
            return self._values.traced(self.value.view(self._integer(position)))

    def _getitem(self, key: Any) -> Any:
        with self.operation():
            return self._values.traced(self.value.view(self._position(key)))


class PlannedDeque(PlannedList):
    specials = ("getitem", "setitem")
    real: collections.deque[Any]

    @property
    def likeness(self) -> object:
        return collections.deque, self.real.maxlen

    def in_order(self, view: str) -> InOrder:
        return self._steady_count("a loop goes over it"), self.item_at

    def attribute(self, name: str) -> Any:
        return self.real.maxlen if name == "maxlen" else super().attribute(name)

    def _excess(self) -> Node:
        assert self.real.maxlen is not None
        return op("maximum", op("subtract", self.value.length, self.real.maxlen), 0)

    def _extend(self, items: Any, /) -> None:
        super()._extend(items)
        if self.real.maxlen is not None:
            with self.operation(writes=True):
                self.value.delete(0, self._excess())

    def _appendleft(self, item: Any, /) -> None:
        self._insert(0, item)
        if self.real.maxlen is not None:
            with self.operation(writes=True):
                self.value.resize(op("subtract", self.value.length, self._excess()))

    def _pop(self, /, *args: Any) -> Any:
        return self.refuse("pop") if args else super()._pop()

    def _popleft(self) -> Any:
        return super()._pop(0)

    def _getitem(self, key: Any) -> Any:
        return self.refuse("__getitem__") if type(key) is slice else super()._getitem(key)
