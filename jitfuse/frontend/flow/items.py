"""The items of a `for` statement, by position where the head allows it."""

from __future__ import annotations

import ast
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.frontend.flow.frame import Frame
from jitfuse.frontend.flow.lists.planner import Lists
from jitfuse.frontend.flow.lists.sequences import planned_list
from jitfuse.frontend.flow.lists.stand_in import known_items, planned, real_container, real_list
from jitfuse.frontend.flow.lists.tables import viewed
from jitfuse.frontend.flow.subscripts import picked
from jitfuse.frontend.flow.values import Values, is_same, is_tuple
from jitfuse.frontend.stand_ins.number import Number, number_for, size_of, symbolic
from jitfuse.frontend.stand_ins.proxy import WrapperProxy, handler_of, real_of
from jitfuse.frontend.stand_ins.ranges import Range
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.frontend.syntax import heads
from jitfuse.frontend.trace import Trace
from jitfuse.ops.dynamic import ordering, unions

_SHORTEST_ROLLED = 3
_LARGEST_START, _LARGEST_STEP = 1 << 40, 1 << 10  # of a count, which then never outgrows 64 bits
_LONGEST_WRITTEN_OUT = 8  # of the lists and dicts of numbers that a loop goes over


class Items(NamedTuple):
    """There are as many as the least of `sizes` and `counts`, and no end of them if both are empty."""

    sizes: tuple[ix.Index, ...]  # known when the plan starts, or from the counters of the loops around
    counts: tuple[Callable[[], Any], ...]  # known only from the data, and asked for before each turn
    item: Callable[[Any], Any]  # at a position, as traced code holds an int


def _unchanged(items: Iterator[Any]) -> Iterator[Any]:
    """Yield the items of a container, and refuse a loop that changes its size, for which Python raises."""
    try:
        yield from items
    except RuntimeError as error:
        raise Unsupported(str(error)) from None


def _is_unchanged(a: Any, b: Any) -> bool:
    return all(map(_is_unchanged, a, b)) if is_tuple(a) and is_tuple(b) and len(a) == len(b) else is_same(a, b)


class _Head:
    def __init__(self, trace: Trace, values: Values, lists: Lists, frame: Frame) -> None:
        self.trace, self.values, self.lists, self.frame = trace, values, lists, frame

    def _function(self, call: ast.Call) -> Any:
        """Return the builtin that a part of the pattern calls."""
        name, named = heads.iterator_name(call), call.func.value if isinstance(call.func, ast.Attribute) else call.func
        variable = named.id  # type: ignore[attr-defined]
        found = self.frame[variable] if variable in self.frame.cells else self.frame.scope[variable]
        if real_of(found) is not (heads.ITERATORS if named is call.func else heads.MODULES)[name]:
            raise Unsupported(f"{name} is not the usual one")
        return heads.ITERATORS[name]

    def _value(self, node: Any) -> Any:
        if isinstance(node, ast.Call):
            options = {each.arg: self._value(each.value) for each in node.keywords}
            return self._function(node)(*map(self._value, node.args), **options)  # type: ignore[arg-type]
        return node.value if isinstance(node, ast.Constant) else self.frame[node.id]

    def iterator(self, node: ast.expr) -> Iterator[Any]:
        items = iter(value := self._value(node))
        if type(value) is list:
            return self._unless_it_grows(value)
        return items if real_container(viewed(value)[0]) is None else _unchanged(items)

    def _unless_it_grows(self, items: list[Any]) -> Iterator[Any]:
        """Yield the items of a list. If the loop appends to it, as to a queue, the plan has to hold it."""
        length = len(items)
        for item in items:
            yield item
            if len(items) > length:
                self.lists.learn(items, only_numbers=True)

    def _integer(self, value: Any) -> Any:
        if type(value) is Number and value.__class__ is int:
            return value
        if type(value) is not Tracer:
            return operator.index(value)
        with self.values.program.active():
            types = unions.types_of(self.values.operand(value))
        if not types or not all(issubclass(kind, int | np.integer) for kind in types.members):
            raise Unsupported("a count that may not be an integer")
        return self.trace.apply(int, (value,))

    def _is_late(self, number: Any) -> bool:
        size = symbolic(number)
        return type(number) is Tracer or (size is not None and self.trace.symbols.has_counter(size))

    def _late_range(self, start: Any, stop: Any, step: Tracer) -> Items:
        is_zero = step == 0
        with self.values.program.active():
            self.values.program.exit_if(unions.truth(self.values.operand(is_zero)), "the step of a range is zero")
        count = -((start - stop) // step)
        return Items((), (lambda: count,), lambda at: start + step * at)

    def _range(self, *args: Any) -> Items:
        start, stop = (0, self._integer(args[0])) if len(args) == 1 else map(self._integer, args[:2])
        if len(args) == 3 and self._is_late(step := self._integer(args[2])):
            return self._late_range(start, stop, self.trace.apply(int, (step,)))
        step = range(0, 0, *args[2:]).step
        if Tracer in (type(start), type(stop)):
            count = stop - start if step > 0 else start - stop
            count = count if abs(step) == 1 else (count + (abs(step) - 1)) // abs(step)
            return Items((), (lambda: count,), lambda at: start + (at if step == 1 else step * at))
        first, last = size_of(start), size_of(stop)
        size = (last - first + step - 1) // step if step > 0 else (first - last - step - 1) // -step
        return Items((size,), (), lambda at: number_for(self.trace, first + step * size_of(at)))

    def _length(self, items: Items) -> Any:
        if len(items.sizes + items.counts) > 1:
            raise Unsupported("the length of a zip")
        return items.counts[0]() if items.counts else number_for(self.trace, items.sizes[0])

    def _reversed(self, items: Items) -> Items:
        last = self._length(items) - 1
        if items.counts:
            items = items._replace(counts=(lambda: last + 1,))
        return items._replace(item=lambda at: items.item(last - at))

    def _enumerate(self, items: Items, start: Any = 0) -> Items:
        first = self._integer(start)
        return items._replace(item=lambda at: (first + at, items.item(at)))

    def _zip(self, *each: Items, strict: Any = False) -> Items:
        sizes, counts = (tuple(itertools.chain.from_iterable(field)) for field in list(zip(*each))[:2])
        with ix.using_shape_env(self.trace.symbols):
            if strict and (counts or len(sizes) < len(each) or any(size != sizes[0] for size in sizes)):
                raise Unsupported("a strict zip of items that may differ in number")
        return Items(sizes, counts, lambda at: tuple(items.item(at) for items in each))

    def _product(self, *each: Items, repeat: Any = 1) -> Items | None:
        each *= operator.index(repeat)
        if any(items.counts for items in each):
            return None
        places = self._ndindex(*(max(self.trace.symbols.pin(items.sizes[0]), 0) for items in each))
        return places._replace(item=lambda at: tuple(items.item(n) for items, n in zip(each, places.item(at))))

    def _late_ndindex(self, extents: list[Any]) -> Items:
        is_negative = functools.reduce(operator.or_, [n < 0 for n in extents])
        with self.values.program.active():
            self.values.program.exit_if(unions.truth(self.values.operand(is_negative)), "a length is negative")
        count, *steps = (math.prod(extents[axis:]) for axis in range(len(extents) + 1))
        return Items((), (lambda: count,), lambda at: tuple(at // s % n for s, n in zip(steps, extents)))

    def _ndindex(self, *shape: Any) -> Items:
        given = shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape
        if Tracer in map(type, given):
            return self._late_ndindex(list(map(self._integer, given)))
        extents = [operator.index(n) for n in given]
        if min(extents, default=0) < 0:
            raise Unsupported("np.ndindex with a negative length")
        steps = [math.prod(extents[axis + 1 :]) for axis in range(len(extents))]
        return Items((math.prod(extents),), (), lambda at: tuple(at // s % n for s, n in zip(steps, extents)))

    def _ndenumerate(self, arr: Any) -> Items | None:
        if type(arr) is not Tracer or arr.__class__ is not np.ndarray:
            return None
        places = self._ndindex(tuple(arr.shape))
        return places._replace(item=lambda at: (index := places.item(at), arr[index]))

    def _count(self, start: Any = 0, step: Any = 1) -> Items | None:
        if start.__class__ is not int or type(step) is not int or type(start) is Tracer:
            return None
        if not (-_LARGEST_START < start < _LARGEST_START and abs(step) < _LARGEST_STEP):
            return None
        return Items((), (), lambda at: number_for(self.trace, size_of(start) + step * size_of(at)))

    def _few_numbers(self, value: Any) -> Items | None:
        """Return the items of a short tuple or list, such as the steps to a cell's neighbours, if its loop should roll.

        That is a loop which branches, inside another that works on containers. Each turn would repeat their algorithms.
        """
        sized, loop = value if is_tuple(value) else real_list(value), self.frame.statement
        if not self.trace.symbols.predicates or not _SHORTEST_ROLLED <= len(sized or ()) <= _LONGEST_WRITTEN_OUT:
            return None
        with self.values.program.active():
            kind = self.lists.converter.kind_of(items := list(known_items(value) or ()))
        has_branch = any(isinstance(node, ast.If) for node in ast.walk(loop))  # type: ignore[arg-type]
        if not (has_branch and kind and ordering.is_of_numbers(kind) and self.lists.tries_short_loops()):
            return None

        def count() -> int:
            now: Any = known_items(value)
            if len(now) != len(items) or not all(map(_is_unchanged, now, items)):
                raise Unsupported("a list that changes while a loop goes over it")
            return len(items)

        def item(at: Any) -> Any:
            return items[at] if type(at) is int else picked(self.values, items, self.trace.apply(int, (at,)))

        return Items((len(items),), (), item) if is_tuple(value) else Items((), (count,), item)

    def _rows(self, value: Any) -> Items | None:
        if type(value) is range:
            return self._range(value.start, value.stop, value.step)
        if type(value) is Range:
            return self._range(*value._owner)
        owner, view = viewed(value)
        if handler := planned(owner):
            count, item = handler.in_order(view)
            return Items((), (count,), item)
        if (real := real_container(owner)) and len(real) > _LONGEST_WRITTEN_OUT and type(real) is not set:
            self.lists.learn(owner, only_numbers=real is owner)
        if type(value) is Tracer and value.__class__ is np.ndarray and value.ndim:
            rows, row = value.shape[0], value.__getitem__
        elif type(value) is WrapperProxy and (found := handler_of(value).by_position()):
            rows, row, _ = found
        else:
            return self._few_numbers(value)
        return Items((), (lambda: rows,), row) if type(rows) is Tracer else Items((size_of(rows),), (), row)

    def items(self, node: Any) -> Items | None:
        if not isinstance(node, ast.Call):
            return self._rows(self._value(node))
        name = self._function(node).__name__
        sources = {"zip": len(node.args), "product": len(node.args), "enumerate": 1, "reversed": 1}.get(name, 0)
        if name == "reversed" and isinstance(inner := node.args[0], ast.Call) and heads.iterator_name(inner) != "range":
            return None
        if name == "reversed" and not isinstance(inner, ast.Call) and (handler := planned_list(self._value(inner))):
            count, item = handler.backwards()
            return Items((), (count,), item)
        args = [self.items(arg) if at < sources else self._value(arg) for at, arg in enumerate(node.args)]
        if (not args and name != "count") or any(arg is None for arg in args[:sources]):
            return None
        return getattr(self, f"_{name}")(*args, **{str(each.arg): self._value(each.value) for each in node.keywords})


def items_of(trace: Trace, values: Values, lists: Lists, frame: Frame, pattern: ast.expr) -> Items | Iterator[Any]:
    """Return an iterator if the items cannot be found by position."""
    head = _Head(trace, values, lists, frame)
    return head.items(pattern) or head.iterator(pattern)
