"""What Python's syntax does with values of any kind: truth, operators, subscripts, attributes and unpacking."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen.builder import BOOL, Vec, intrinsic
from jitfuse.translate import arrays, elementwise, indexing, inputs, iteration, kinds, lists, numbers, outside, values
from jitfuse.translate.choices import for_each_type, settled, split
from jitfuse.translate.flow import Flow
from jitfuse.translate.indexing import Slice
from jitfuse.translate.library import products, reductions
from jitfuse.translate.library.builtins import truth
from jitfuse.translate.values import NONE, Display, Known, List, Number, Value, View, python_bool, python_int


@dataclasses.dataclass(frozen=True, eq=False)
class Bound:
    """A method of an array, a number, a list or a random generator."""

    receiver: Value
    name: str


def is_same(flow: Flow, value: Value, other: Value) -> Vec:
    """`value is other`."""
    value, other = (other, value) if value == NONE else (value, other)
    if other != NONE:
        raise Unsupported("`is` with anything but None")
    if not isinstance(value, values.Either):
        return flow.const(value == NONE, BOOL)
    return value.slots["tag"].eq(kinds.OBJECT + NONE.number)


def _are_equal(flow: Flow, a: Value, b: Value) -> Vec:
    """Of two values of which neither is an array, and one is not a number."""
    if type(a) is type(b) is tuple:
        pairs = [contains(flow, Display((y,)), x) for x, y in zip(a, b)]
        return arrays.all_of(flow, pairs) & (len(a) == len(b))
    texts = [x for x in (a, b) if x == NONE or (flow.is_constant(x) and type(flow.sample(x)) is str)]
    if len(texts) == 2:
        return flow.const(a == b, BOOL)
    raise Unsupported(f"a comparison of {values.describe(a)} with {values.describe(b)}")


def _repeated(flow: Flow, items: Display, times: Value) -> List:
    count, made, item = intrinsic("smax", numbers.integer(flow, times), 0), lists.new(flow), items.items[0]
    lists.resize(flow, made, count)
    with flow.loop(0, count) as position:
        lists.store(flow, made, position, item)
    return made


def _binary(flow: Flow, function: Any, a: Value, b: Value) -> Value:
    if all(values.is_number(x) or values.is_array(x) for x in (a, b)):
        return products.matmul(flow, a, b) if function is operator.matmul else elementwise.operate(flow, function, a, b)
    if function in (operator.eq, operator.ne) and not any(map(values.is_array, (a, b))):
        equal, wanted = _are_equal(flow, a, b), function is operator.eq
        return python_bool(equal ^ (not wanted) if equal.constant is None else equal.like(equal.constant == wanted))
    is_count = isinstance(b, Number) and b.type is int
    if function is operator.mul and isinstance(a, Display) and len(a.items) == 1 and is_count:
        return _repeated(flow, a, b)
    raise Unsupported(f"{function.__name__} of {values.describe(a)} and {values.describe(b)}")


def binary(flow: Flow, function: Any, a: Value, b: Value) -> Value:
    return split(flow, lambda a, b: _binary(flow, function, a, b), a, b)


def unary(flow: Flow, function: Any, value: Value) -> Value:
    return split(flow, lambda x: elementwise.operate(flow, function, x), value)


def in_place(flow: Flow, function: Any, target: Value, other: Value) -> Value:
    def update(a: Value, b: Value) -> Value:
        result = _binary(flow, function, a, b)
        if not isinstance(a, View):
            return result
        if function is operator.matmul or not np.can_cast(result.dtype, a.dtype, "same_kind") or not a.shape:
            raise Unsupported(f"{function.__name__} in place, from {result.dtype} to {a.dtype}")
        arrays.assign(flow, a, elementwise.converted(flow, result, a.dtype))
        return a

    return split(flow, update, target, other)


def contains(flow: Flow, container: Value, item: Value) -> Vec:
    def equals(other: Value) -> Vec:
        if values.is_array(item) or values.is_array(other):
            raise Unsupported("`in` with an array as an item")
        if values.is_number(item) and values.is_number(other):  # Python tries identity first
            flow.back_out_if(truth(flow, binary(flow, operator.ne, item, item)))
        return truth(flow, binary(flow, operator.eq, item, other))

    if values.is_array(container) and values.is_number(item):
        return truth(flow, reductions.any_(flow, elementwise.operate(flow, operator.eq, container, item)))
    if isinstance(container, tuple | Display):
        found = list(map(equals, container if isinstance(container, tuple) else container.items))
        return ~arrays.all_of(flow, [~each for each in found])
    if not isinstance(container, List):
        raise Unsupported(f"`in` with {values.describe(container)}")
    result = flow.slot(flow.fresh_name(), dtype=BOOL)
    result.store(flow.const(False, BOOL))

    def compare(other: Value, exits: iteration.Exits) -> None:
        result.store(is_found := equals(other))
        flow.branch(is_found, exits.exhausted, exits.next_turn)

    flow.go_on_at(iteration.run_over(flow, flow.place, iteration.items_of(flow, container), compare).exhausted)
    return result.load()


def _key(flow: Flow, value: Value) -> str:
    if not flow.is_constant(value) or type(flow.sample(value)) is not str:
        raise Unsupported("a key of a dict that is not a constant string")
    return flow.sample(value)


def _list_position(flow: Flow, items: List, key: Value) -> Vec:
    if isinstance(key, Slice):
        raise Unsupported("a store to a slice of a list")
    return indexing.position(flow, numbers.integer(flow, key), lists.length(flow, items))


def _get_item(flow: Flow, container: Value, key: Value) -> Value:
    if values.is_array(container):
        return indexing.get(flow, container, key)
    if isinstance(container, List) and isinstance(key, Slice):
        span = indexing.span(flow, key, lists.length(flow, container))
        lists.copy_to(flow, made := lists.new(flow), container, *span)
        return made
    if isinstance(container, List):
        return lists.load(flow, container, _list_position(flow, container, key))
    if isinstance(container, Known) and type(flow.sample(container)) is dict:
        return inputs.follow(flow, outside.entry, container.number, _key(flow, key))
    if type(container) is not tuple or not container:
        raise Unsupported(f"a subscript of {values.describe(container)}")
    if isinstance(key, Slice) and key.step == NONE:
        return container[slice(*(None if b == NONE else _position(flow, b) for b in (key.start, key.stop)))]
    position = numbers.integer(flow, key)
    if position.constant in range(-len(container), len(container)):
        return container[position.constant]
    return iteration.one_of(container, indexing.position(flow, position, flow.index(len(container))))


def _position(flow: Flow, bound: Value) -> int:
    if (position := numbers.integer(flow, bound).constant) is None:
        raise Unsupported("a slice of a tuple that is not constant")
    return position


def get_item(flow: Flow, container: Value, key: Value) -> Value:
    return split(flow, lambda *args: _get_item(flow, *args), container, key)


def set_item(flow: Flow, container: Value, key: Value, value: Value) -> None:
    def put(container: Value, key: Value, value: Value) -> Value:
        if values.is_array(container):
            indexing.put(flow, container, key, value)
        elif isinstance(container, List):
            lists.store(flow, container, _list_position(flow, container, key), value)
        else:
            raise Unsupported(f"a store to an item of {values.describe(container)}")
        return NONE

    split(flow, put, container, key, value)


def delete_item(flow: Flow, container: Value, key: Value) -> None:
    def delete(container: Value, key: Value) -> Value:
        if not isinstance(container, List) or (isinstance(key, Slice) and key.step != NONE):
            raise Unsupported("`del` of anything but a list's item, or a run of its items")
        if isinstance(key, Slice):
            first, _, count = indexing.span(flow, key, lists.length(flow, container))
        else:
            first, count = _list_position(flow, container, key), flow.index(1)
        lists.remove(flow, container, first, count)
        return NONE

    split(flow, delete, container, key)


def _array_attribute(flow: Flow, array: Value, name: str) -> Value:
    match name:
        case "shape":
            return tuple(map(python_int, array.shape))
        case "size":
            return python_int(arrays.size(flow, array.shape))
        case "ndim":
            return values.constant(flow, len(array.shape))
        case "dtype":
            return Known(flow.outside.constant(array.dtype))
        case "T":
            view = arrays.in_memory(flow, array)
            return arrays.part_of(view, view.shape[::-1], view.strides[::-1])
    return Bound(array, name)


def _part(flow: Flow, number: Number, name: str) -> Number:
    if number.dtype.kind not in "fc":
        raise Unsupported(f".{name} of {values.describe(number)}")
    parts = (*number.parts, number.parts[0].like(0))
    return Number(float if number.is_python else parts[0].dtype.type, (parts[name == "imag"],))


def attribute(flow: Flow, owner: Value, name: str) -> Value:
    if values.is_array(owner):
        return _array_attribute(flow, owner, name)
    if values.is_number(owner) and name in ("real", "imag"):
        return for_each_type(flow, lambda number: _part(flow, number, name), owner)
    if not isinstance(owner, Known) or type(flow.sample(owner)) in (np.random.Generator, np.random.RandomState):
        return Bound(settled(flow, owner), name)
    return inputs.follow(flow, outside.attribute, owner.number, name)


def unpacked(flow: Flow, value: Value, count: int) -> Sequence[Value]:
    def unpack(value: Value) -> Value:
        if isinstance(value, tuple | Display):
            items = value if isinstance(value, tuple) else value.items
            if len(items) != count:
                raise Unsupported(f"{len(items)} values for {count} names")
            return settled(flow, items)
        source = iteration.items_of(flow, value)
        flow.back_out_if(source.length().ne(count))
        return tuple(source.item(flow.index(position)) for position in range(count))

    return split(flow, unpack, value)
