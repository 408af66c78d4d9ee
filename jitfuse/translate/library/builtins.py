"""Python's builtins, and the methods of lists and numbers."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen.builder import BOOL, Vec, intrinsic
from jitfuse.translate import arrays, elementwise, indexing, iteration, kinds, lists, numbers, values, worth
from jitfuse.translate.choices import Meeting, for_each_type, settled, split
from jitfuse.translate.flow import Flow
from jitfuse.translate.iteration import Items
from jitfuse.translate.library.registry import Method, an_option, translates
from jitfuse.translate.values import NONE, Display, Known, List, Number, Value, python_bool, python_float, python_int


@translates(len)
def length(flow: Flow, value: Value, /) -> Number:
    if isinstance(value, List):
        return python_int(lists.length(flow, value))
    if isinstance(value, tuple | Display):
        return values.constant(flow, len(value if isinstance(value, tuple) else value.items))
    if not values.is_array(value) or not value.shape:
        raise Unsupported(f"len of {values.describe(value)}")
    return python_int(value.shape[0])


@translates("item")
def _item(flow: Flow, array: Value, /) -> Value:
    return _python_number(flow, _only_item(flow, array))


def _only_item(flow: Flow, array: Value) -> Number:
    flow.data_reads += 1
    flow.back_out_if(arrays.size(flow, array.shape).ne(1))
    return Number(array.dtype.type, arrays.lazy(flow, array).item([flow.index(0)] * len(array.shape), 1))


@translates(bool)
def _bool(flow: Flow, value: Value, /) -> Number:
    if values.is_number(value):
        return for_each_type(flow, lambda number: python_bool(numbers.is_true(number)), value)
    if values.is_array(value):
        return _bool(flow, _only_item(flow, value))
    if flow.is_constant(value):
        return values.constant(flow, bool(flow.sample(value)))
    return _bool(flow, length(flow, value))


def truth(flow: Flow, value: Value) -> Vec:
    return split(flow, functools.partial(_bool, flow), value).parts[0]


@translates(float)
def _float(flow: Flow, x: Value, /) -> Number:
    if isinstance(x, Known) and an_option(flow, x) in ("inf", "-inf", "nan"):
        return values.constant(flow, float(flow.sample(x)))
    return python_float(numbers.real(flow, x))


def whole(flow: Flow, x: Value, rounding: str = "trunc") -> Number:
    """A Python int."""

    def convert(number: Value) -> Number:
        if isinstance(number, Number) and number.dtype.kind == "f":
            return python_int(numbers.truncated(flow, intrinsic(rounding, numbers.real(flow, number))))
        return python_int(numbers.integer(flow, number, "biu" if rounding == "trunc" else "iu"))

    worth.save(flow, worth.AN_INDEX)
    return for_each_type(flow, convert, x)


@translates(int)
def _int(flow: Flow, x: Value, /) -> Number:
    return whole(flow, x)


@translates(round)
def _round(flow: Flow, x: Value, digits: Value = NONE, /) -> Value:
    if digits == NONE:
        return whole(flow, x, "rint")
    if not values.is_number(x) or any(number.is_python for _, number in values.options(x)):
        raise Unsupported("round to some digits of anything but a NumPy scalar")
    return elementwise.apply(flow, round, x, digits)


@translates(complex)
def _complex(flow: Flow, real: Value, imag: Value, /) -> Number:
    return Number(complex, (numbers.real(flow, real), numbers.real(flow, imag)))


@translates(Method(Number, "item"))
def _python_number(flow: Flow, x: Value, /) -> Value:
    def convert(number: Number) -> Number:
        if number.is_python or number.dtype.kind == "c":
            raise Unsupported(f"item of {values.describe(number)}")
        return {"b": _bool, "f": _float}.get(number.dtype.kind, _int)(flow, number)

    return for_each_type(flow, convert, x)


@translates(abs)
def _abs(flow: Flow, x: Value, /) -> Value:
    return elementwise.operate(flow, operator.abs, x)


@translates(pow)
def _pow(flow: Flow, x: Value, y: Value, /) -> Value:
    return elementwise.operate(flow, operator.pow, x, y)


@translates(divmod)
def _divmod(flow: Flow, x: Value, y: Value, /) -> Value:
    return settled(flow, tuple(elementwise.operate(flow, f, x, y) for f in (operator.floordiv, operator.mod)))


# Iterables


@translates(range)
def _range(flow: Flow, first: Value, second: Value = None, third: Value = None, /) -> Items:
    given = [numbers.integer(flow, bound) for bound in (first, second, third) if bound is not None]
    start, stop, step = [flow.index(0)] * (second is None) + given + [flow.index(1)] * (third is None)
    count = numbers.turn_count(flow, start, stop, step)
    return Items(lambda: count, lambda at: python_int(start + step * at))


@translates(enumerate)
def _enumerate(flow: Flow, iterable: Value, start: Value = None) -> Items:
    items = iteration.items_of(flow, iterable)
    first = python_int(flow.index(0) if start is None else numbers.integer(flow, start))

    def item(at: Vec) -> Value:
        return python_int(at) if start is None else numbers.operate(flow, operator.add, first, python_int(at))

    return Items(items.length, lambda at: (item(at), items.item(at)), items.held, is_reversible=False)


@translates(zip)
def _zip(flow: Flow, first: Value, /, *others: Value, strict: Value = None) -> Items:
    sources = [iteration.items_of(flow, iterable) for iterable in (first, *others)]
    is_strict = strict is not None and an_option(flow, strict)

    def shortest() -> Vec:
        lengths = [source.length() for source in sources]
        for other in lengths[1:] if is_strict else ():
            flow.back_out_if(other.ne(lengths[0]))
        return functools.reduce(functools.partial(intrinsic, "smin"), lengths)

    held = tuple(value for source in sources for value in source.held)
    return Items(shortest, lambda at: tuple(source.item(at) for source in sources), held, is_reversible=False)


@translates(reversed)
def _reversed(flow: Flow, sequence: Value, /) -> Items:
    if not (items := iteration.items_of(flow, sequence)).is_reversible:
        raise Unsupported("reversed of an iterator")
    count = items.length()
    return Items(lambda: count, lambda at: items.item(count - 1 - at), items.held, is_reversible=False)


@translates(np.ndindex)
def _ndindex(flow: Flow, *shape: Value) -> Items:
    extents = [numbers.integer(flow, n) for n in (shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape)]
    for extent in extents:
        flow.back_out_if((extent < 0) | (extent > 2 ** (62 // len(extents))))

    def item(at: Vec) -> Value:
        index = []
        for extent in extents[::-1]:
            index.append(python_int(at - (at := at / extent) * extent))
        return tuple(index[::-1])

    count = arrays.size(flow, tuple(extents))
    return Items(lambda: count, item, is_reversible=False)


def _folded(flow: Flow, iterable: Value, start: Value | None, combine: Callable[[Value, Value], Value]) -> Value:
    """With no start, the first item is one."""
    place = flow.place
    variable = f"{place} so far"
    flow.assign(variable, NONE if start is None else settled(flow, start))

    def take(item: Value) -> None:
        if not values.is_number(item):
            raise Unsupported(f"a sum or an extreme of {values.describe(item)}")
        flow.assign(variable, split(flow, lambda total: item if total == NONE else combine(total, item), read()))

    def read() -> Value:
        return flow.read(variable)

    def result(total: Value) -> Value:
        if total == NONE:
            raise Unsupported("an extreme of nothing")
        return total

    iteration.for_each(flow, place, iterable, take)
    total = read()
    flow.unbind(variable)
    return split(flow, result, total)


@translates(sum)
def _sum(flow: Flow, iterable: Value, /, start: Value = None) -> Value:
    def add(total: Value, item: Value) -> Value:
        if sys.version_info >= (3, 12) and any(k.tag in (kinds.FLOAT, kinds.COMPLEX) for k in values.type_of(item)):
            raise Unsupported("a sum of Python floats, which Python compensates")
        return elementwise.operate(flow, operator.add, total, item)

    if start is not None and not values.is_number(start):
        raise Unsupported(f"a sum that starts from {values.describe(start)}")
    return _folded(flow, iterable, start or values.constant(flow, 0), add)


def _extreme(beats: Any, flow: Flow, first: Value, /, *others: Value) -> Value:
    def better(best: Value, item: Value) -> Value:
        return values.choose(truth(flow, elementwise.operate(flow, beats, item, best)), item, best)

    worth.save(flow, worth.A_CALL)
    candidates = (first, *others) if others else first.items if isinstance(first, Display) else first
    if type(candidates) is tuple and candidates and all(map(values.is_number, candidates)):
        return functools.reduce(better, candidates)
    return _folded(flow, candidates, None, better)


translates(max)(functools.partial(_extreme, operator.gt))
translates(min)(functools.partial(_extreme, operator.lt))


def _finds(wanted: bool, flow: Flow, iterable: Value, /) -> Value:
    meeting = Meeting(flow)

    def take(item: Value) -> None:
        if flow.go_on_if(truth(flow, item).eq(wanted), otherwise := flow.label()):
            meeting.arrive(python_bool(flow.const(wanted, BOOL)))
        flow.go_on_at(otherwise)

    iteration.for_each(flow, flow.place, iterable, take)
    meeting.arrive(python_bool(flow.const(not wanted, BOOL)))
    return meeting.value()


translates(any)(functools.partial(_finds, True))
translates(all)(functools.partial(_finds, False))


# Lists


@translates(list, Method(list, "copy"))
def collected(flow: Flow, iterable: Value = None, /) -> List:
    made, place = lists.new(flow), flow.place
    if iterable is not None:
        iteration.for_each(flow, place, iterable, lambda item: lists.append(flow, made, settled(flow, item)))
    return made


@translates(Method(list, "append"))
def _append(flow: Flow, items: List, item: Value, /) -> Value:
    lists.append(flow, items, settled(flow, item))
    return NONE


@translates(Method(list, "extend"))
def _extend(flow: Flow, items: List, iterable: Value, /) -> Value:
    if isinstance(iterable, List):
        lists.copy_to(flow, items, iterable, flow.index(0), flow.index(1), lists.length(flow, iterable))
    else:
        iteration.for_each(flow, flow.place, iterable, lambda item: _append(flow, items, item))
    return NONE


@translates(Method(list, "pop"))
def _pop(flow: Flow, items: List, index: Value = None, /) -> Value:
    position = flow.index(-1) if index is None else numbers.integer(flow, index)
    return lists.pop(flow, items, indexing.position(flow, position, lists.length(flow, items)))


@translates(Method(list, "clear"))
def _clear(flow: Flow, items: List, /) -> Value:
    lists.resize(flow, items, flow.index(0))
    return NONE
