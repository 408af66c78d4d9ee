"""Calls of builtins, of `heapq`, of `collections` and of NumPy that make or take a container of the plan."""

from __future__ import annotations

import ast
import collections
import heapq
import itertools
import sys
import types
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from jitfuse.frontend.flow.lists import folds
from jitfuse.frontend.flow.lists.planner import Lists
from jitfuse.frontend.flow.lists.sequences import PlannedList, planned_list
from jitfuse.frontend.flow.lists.stand_in import known_items, planned, real_container
from jitfuse.frontend.flow.lists.tables import VIEWS, PlannedDict, PlannedSet, View, is_factory, viewed
from jitfuse.frontend.flow.lists.usage import Usage
from jitfuse.frontend.membrane import callables, containers, sequences
from jitfuse.frontend.stand_ins.number import pinned
from jitfuse.frontend.stand_ins.proxy import PROXIES, handler_of, real_of
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.frontend.syntax import heads
from jitfuse.ops.core.array import Array
from jitfuse.ops.dynamic import ordering
from jitfuse.ops.dynamic import scalar_code as code
from jitfuse.ops.dynamic.list_items import Scalars

Interpret = Callable[..., Any]  # traces a call of one of `folds`

_HEAP_ALGORITHMS: dict[Any, Callable[..., Any]] = {
    heapq.heappush: ordering.push, heapq.heappop: ordering.pop, heapq.heapify: ordering.heapify,
    heapq.heapreplace: ordering.replace, heapq.heappushpop: ordering.push_and_pop,
}  # fmt: skip
_BUILTINS: dict[Any, str] = {
    **{each: f"_{each.__name__.lower()}" for each in (sum, list, bool, sorted, set, dict, *containers.CONSTRUCTORS)},
    **dict.fromkeys((min, max), "_extreme"),
    **dict.fromkeys(_HEAP_ALGORITHMS, "_heap"),
}
_JOINS = (np.stack, np.vstack, np.hstack, np.concatenate, np.column_stack)
_SEARCHES = ("insert", "remove", "index", "count")  # of a real list, which serves them only for known items


def _is_array(value: Any) -> bool:
    return type(value) is Tracer and value.__class__ is np.ndarray and value.ndim > 0


def is_long(value: Any) -> bool:
    """Return whether a value is an array with too many rows to write out, or with as many as the data decide."""
    return _is_array(value) and (type(rows := value.shape[0]) is Tracer or rows > sequences.LONG)


def _is_in_loop_head(node: Any) -> bool:
    """Return whether a statement is one call, whose value only a `for` statement gets."""
    is_part = isinstance(node, ast.Assign) and heads.is_part(getattr(node.targets[0], "id", ""))
    return is_part and [part for part in ast.walk(node) if isinstance(part, ast.Call)] == [node.value]


def _joined(function: Any, rows: Any, axis: Any = 0) -> Any:
    """Return a join of the rows of a new array, or NotImplemented."""
    if function is np.stack and type(axis) is int:
        return np.moveaxis(rows, 0, axis).copy() if axis else rows
    if function is np.column_stack and rows.ndim == 2:
        return rows.T.copy()
    is_along_rows = function is np.vstack or (function is np.concatenate and rows.ndim > 1)
    if type(axis) is not int or axis or not (is_along_rows or (function is np.hstack and rows.ndim < 3)):
        return NotImplemented
    if function is np.vstack and rows.ndim < 3:
        return rows if rows.ndim == 2 else rows[:, None].copy()
    return rows.ravel() if rows.ndim < 3 else rows.reshape(-1, *rows.shape[2:])


class Call:
    """One call in traced code. A method that answers for a builtin gives NotImplemented to leave it to the builtin."""

    def __init__(self, function: Any, lists: Lists, origin: Hashable, run: Interpret) -> None:
        """A container that the call makes has this origin."""
        self._function, self._real, self._lists, self._origin, self._run = (
            function,
            real_of(function),
            lists,
            origin,
            run,
        )
        self._values = lists.values

    def traced(self) -> Any:
        """Return what traced code calls in place of the function."""
        function, real = self._function, self._real
        if type(function) in (types.BuiltinMethodType, types.MethodType):
            if type(function.__self__) is Tracer and function.__name__ == "tolist":
                return self._to_list
            if planned(function.__self__):
                return self._of_planned
            if real_container(function.__self__) is not None:
                return self._of_real
        if type(real) in (type, types.BuiltinFunctionType) and real in _BUILTINS:
            return self._builtin
        return self._numpy if type(function) in PROXIES and type(handler_of(function)) is callables.NumPy else function

    # Methods

    def _is_open_ended(self, items: Any) -> bool:
        """Return whether a loop has to go over some items, as they are not a few that are known."""
        owner, _ = viewed(items)
        return bool(planned(owner)) or _is_array(items)

    def _of_planned(self, /, *args: Any, **kwargs: Any) -> Any:
        name, owner = self._function.__name__, self._function.__self__
        handler: Any = planned(owner)
        if len(args) == 1 and self._is_open_ended(args[0]) and not kwargs:
            if (
                name == "update"
                and type(planned(args[0])) is not PlannedSet
                and (planned_list(*args) or _is_array(*args))
            ):
                return self._run(folds.added, owner, args[0], None)
            if name == "extend" and not planned_list(args[0]):
                return self._run(folds.appended, owner, args[0], None)
        if name == "sort" and not args and kwargs.get("key") is not None and set(kwargs) <= {"key", "reverse"}:
            return self._run(folds.sorted_by, owner, kwargs["key"], kwargs.get("reverse", False), sorted, True)
        return handler.answer(name, args, kwargs)

    def _of_real(self, /, *args: Any, **kwargs: Any) -> Any:
        function, lists = self._function, self._lists
        name, owner = function.__name__, function.__self__
        is_late, is_outside = self._values.is_late(args), owner is not (real := real_container(owner))
        if type(owner) is dict and name in VIEWS and not args and _is_in_loop_head(lists.frame.statement):
            return View(owner, name)  # which an exit can describe
        if type(real) is not list:
            is_unknown = self._values.is_late if is_outside else lists.is_unknown_key
            if args and name == "update" and type(real) is set and (self._is_open_ended(args[0]) or is_late):
                lists.learn(owner)
            elif args and name in containers.METHODS[type(real)] and is_unknown(args[0]):
                lists.learn(owner, *args[1:] * (name == "setdefault"), key=args[0])
        elif name == "extend" and args and planned_list(args[0]):
            lists.learn_together([owner, args[0]])
            lists.learn(owner)
        elif name == "extend" and is_outside and len(args) == 1 and type(args[0]) in (list, tuple):
            owner += args[0]
            return None
        elif name in ("pop", "clear", "extend", *_SEARCHES) and (is_outside or is_late):
            if name not in ("index", "count") or is_late:
                lists.learn(owner)
        elif name in ("sort", *_SEARCHES[1:]) and not is_outside and self._values.is_late(tuple(real)):
            lists.learn(owner, only_numbers=True)
        return lists.made(function(*args, **kwargs), self._origin) if name == "copy" else function(*args, **kwargs)

    def _new_list(self) -> Any:
        with self._values.program.active():
            return self._lists.new_list(self._origin, Usage(likely=self._lists.likely_length())).proxy

    def _to_list(self, /, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs or not is_long(vector := self._function.__self__) or vector.ndim > 1:
            return self._function(*args, **kwargs)
        return self._run(folds.python_numbers, self._new_list(), vector)

    # Builtins

    def _builtin(self, /, *args: Any, **kwargs: Any) -> Any:
        found = getattr(self, _BUILTINS[self._real])(args, kwargs)
        if found is not NotImplemented:
            return found
        found = self._values.trace.membrane.as_callee(self._function)(*args, **kwargs)
        return self._lists.made(found, self._origin) if self._real in (list, sorted, dict) else found

    def _as_list(self, items: Any, in_any_order: bool = False) -> PlannedList | None:
        """Return a container of the plan as a list. A set is one only for a use that is the same in any order."""
        owner, view = viewed(items)
        if not (handler := planned(owner)) or isinstance(handler, PlannedList):
            return handler  # type: ignore[return-value]
        if type(handler) is PlannedSet and not in_any_order:
            return None
        return handler.listed((self._origin, "items"), view)

    def _is_late_vector(self, value: Any, needs_items: bool) -> bool:
        """Return whether a value is a vector of which the data decide how many items it has."""
        program = self._values.program
        with program.active():
            vector = self._values.operand(value) if type(value) is Tracer else None
            if type(vector) is not Array or vector.ndim != 1 or not program.is_from_data(vector.size):
                return False
            program.exit_if_below(vector.size, int(needs_items), f"the {self._real.__name__} of no items")
        return True

    def _sum(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not 0 < len(args) <= 2 - len(kwargs) or set(kwargs) - {"start"}:
            return NotImplemented
        starts = *args[1:], *kwargs.values()
        if not (items := self._as_list(args[0])):
            return self._run(folds.total, args[0], *starts) if self._is_late_vector(args[0], False) else NotImplemented
        is_of_floats = isinstance(kind := items.value.item, Scalars) and kind.types.members == (float,)
        is_compensated = is_of_floats and not starts and sys.version_info >= (3, 12)
        return self._run(folds.compensated_total if is_compensated else folds.total, items.proxy, *starts)

    def _extreme(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_greatest = self._real is max
        if len(args) != 1 or len(kwargs) > 1 or set(kwargs) - {"default", "key"}:
            return NotImplemented
        if not (items := self._as_list(args[0], in_any_order="key" not in kwargs)):
            is_vector = not kwargs and self._is_late_vector(args[0], True)
            return self._run(folds.extreme, args[0], is_greatest) if is_vector else NotImplemented
        if "default" not in kwargs:
            items.require_items()
        fold = folds.extreme if kwargs.get("key") is None else folds.extreme_by
        given = [value for name, value in kwargs.items() if name == "default" or value is not None]
        return self._run(fold, items.proxy, is_greatest, *given)

    def _bool(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        handler = planned(args[0]) if len(args) == 1 and not kwargs else None
        return handler.length() != 0 if handler else NotImplemented

    def _list(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) != 1 or kwargs:
            return NotImplemented
        owner, view = viewed(args[0])
        if (handler := planned(owner)) and type(handler) is not PlannedSet:
            return handler.listed(self._origin, view).proxy
        return (
            self._run(folds.appended, made := self._new_list(), args[0], made) if is_long(args[0]) else NotImplemented
        )

    def _sorted(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) != 1 or set(kwargs) - {"key", "reverse"}:
            return NotImplemented
        (owner, view), key, reverse = viewed(args[0]), kwargs.get("key"), kwargs.get("reverse", False)
        is_ours = self._lists.frame.routine.definition.code is folds.sorted_by.__code__
        keys = key.__self__ if is_ours else None  # type: ignore[union-attr]
        for each in (owner, keys):
            if type(each) is list and (self._values.is_late(tuple(each)) or planned(owner) or planned(keys)):
                self._lists.learn(each, only_numbers=True)
        if not (handler := planned(owner)) or (key is not None and type(handler) is PlannedSet):
            return NotImplemented
        if key is not None and not planned(keys):
            items = handler.listed((self._origin, "items"), view).proxy
            return self._run(folds.sorted_by, items, key, reverse, sorted, False) if keys is None else NotImplemented
        made = handler.listed(self._origin, view)
        with self._values.program.active(), code.unseen():
            made.sort_by(planned_list(keys), reverse)
        return made.proxy

    def _set(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) > 1 or kwargs:
            return NotImplemented
        if (known := known_items(args[0]) if args else ()) is not None:
            return self._lists.table(set, known, None, self._origin)
        if not planned_list(args[0]) and not _is_array(args[0]):
            return NotImplemented
        made = self._lists.new_table(set, self._origin).proxy
        return self._run(folds.added, made, args[0], made)

    def _dict(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        handler = planned(args[0]) if len(args) == 1 and not kwargs else None
        return handler.copied(self._origin, dict) if type(handler) is PlannedDict else NotImplemented

    # The modules `collections` and `heapq`

    def _deque(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        def parameters(iterable: Any = (), maxlen: Any = None) -> tuple[Any, Any]:
            return iterable, pinned(maxlen)

        items, maxlen = parameters(*args, **kwargs)
        known = list(items) if type(items) is range else known_items(items)
        if type(maxlen) not in (int, type(None)) or (known is None and not self._is_open_ended(items)):
            return NotImplemented
        made = self._lists.new_deque(self._origin, known or (), maxlen)
        return self._run(folds.appended, made, items, made) if known is None else made

    def _defaultdict(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) != 1 or kwargs or not is_factory(real := real_of(args[0])):
            return NotImplemented
        factory = real if isinstance(real, type) else args[0]
        return self._lists.new_table(collections.defaultdict, self._origin, factory=factory).proxy

    def _counter(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if kwargs or len(args) > 1 or not all(planned_list(x) or _is_array(x) for x in args):
            return NotImplemented
        made = self._lists.new_table(collections.Counter, self._origin).proxy
        return self._run(folds.counted, made, args[0], made) if args else made

    def _heap(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not args or kwargs:
            return NotImplemented
        if (heap := planned_list(args[0])) and type(heap.real) is list:
            return heap.heap_operation(_HEAP_ALGORITHMS[self._real], *args[1:])
        self._lists.learn(*args, only_numbers=True, is_heap=True)
        return NotImplemented

    # NumPy

    def _numpy(self, /, *args: Any, **kwargs: Any) -> Any:
        def converted(position: int, value: Any) -> Any:
            items = planned_list(value)
            return items.as_array() if items and sequences.needs_constants(self._real) and not position else value

        if self._real in _JOINS and args and (items := planned_list(args[0])) and set(kwargs) <= {"axis"}:
            items.require_items()
            if (found := _joined(self._real, items.as_array(), *args[1:2], **kwargs)) is not NotImplemented:
                return found
        return self._function(*itertools.starmap(converted, enumerate(args)), **kwargs)
