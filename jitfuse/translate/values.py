"""What an expression gives. A Python tuple of values stands for a tuple.

To go into a variable, a value is taken apart into named slots. Kinds that need the same slot share it, so it costs
nothing that a number may be a `float` or an `np.float64`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen.builder import BOOL, I64, Function, Vec, where
from jitfuse.translate import kinds
from jitfuse.translate.kinds import Kind, Roots, Type

Value: TypeAlias = Any
Parts: TypeAlias = tuple[Vec, ...]  # of a number: two if it is complex
Slots: TypeAlias = dict[str, Vec]

_ARRAY_HEAD = ("block", "data", "marks", "is_whole")


@dataclass(frozen=True, eq=False)
class Number:
    type: type  # of Python or of NumPy
    parts: Parts

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.type)

    @property
    def is_python(self) -> bool:
        return not issubclass(self.type, np.generic)

    @property
    def literal(self) -> Any:
        """The Python number, if it is always the same."""
        constants = [part.constant for part in self.parts]
        return self.type(*constants) if self.is_python and None not in constants else None


@dataclass(frozen=True, eq=False)
class View:
    """An array in memory."""

    dtype: np.dtype
    roots: Roots
    block: Vec
    data: Vec
    marks: Vec
    is_whole: Vec  # whether it is the object that its block came from or will become
    shape: tuple[Vec, ...]
    strides: tuple[Vec, ...]


@dataclass(frozen=True, eq=False)
class Lazy:
    """An array that is computed where its items are needed."""

    dtype: np.dtype
    roots: Roots
    shape: tuple[Vec, ...]
    # From an index and a number of lanes along the last axis. Where an extent is 1, any index will do.
    item: Callable[[Sequence[Vec], int], Parts]
    is_dense: Vec  # whether it may be asked for several lanes
    is_c_ordered: Vec  # whether NumPy would lay it out so
    cost: int  # instructions an item
    writes: int  # how many stores to arrays came before it


@dataclass(frozen=True, eq=False)
class List:
    roots: Roots
    block: Vec


@dataclass(frozen=True, eq=False)
class Display:
    """`[a, b]`, which becomes a list only if it is kept."""

    items: tuple[Value, ...]


@dataclass(frozen=True)
class Known:
    """An object from outside that the loop does not change, by its number there."""

    number: int


NONE, ELLIPSIS = Known(1), Known(2)


@dataclass(frozen=True, eq=False)
class Either:
    """A value of one of several kinds."""

    type: Type
    slots: Slots


def is_array(value: Value) -> bool:
    return isinstance(value, View | Lazy)


def part_dtype(dtype: np.dtype) -> np.dtype:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def constant(fn: Function, number: Any) -> Number:
    if type(number) not in kinds.NUMBER_TAGS or (type(number) is int and not -(2**63) <= number < 2**63):
        raise Unsupported("a number that does not fit 64 bits")
    dtype = np.dtype(type(number))
    parts = (number.real, number.imag) if dtype.kind == "c" else (number,)
    return Number(type(number), tuple(fn.const(part, part_dtype(dtype)) for part in parts))


def python_int(value: Vec) -> Number:
    return Number(int, (value,))


def python_float(value: Vec) -> Number:
    return Number(float, (value,))


def python_bool(value: Vec) -> Number:
    return Number(bool, (value,))


def describe(value: Value) -> str:
    if isinstance(value, Number):
        return f"a {value.type.__name__}"
    names = {View: "an array", Lazy: "an array", List: "a list", Display: "a list", tuple: "a tuple"}
    return "None" if value == NONE else names.get(type(value), "an object")


@functools.cache
def own_slots(tag: int) -> dict[str, np.dtype]:
    """Those of a kind, but for its tag and its items."""
    if tag in kinds.NUMBER_TYPES:
        dtype = np.dtype(kinds.NUMBER_TYPES[tag])
        return {f"{dtype.name} {part}": part_dtype(dtype) for part in range(1 + (dtype.kind == "c"))}
    if kinds.ARRAY <= tag < kinds.OBJECT:
        axes = [f"{what} {axis}" for what in ("extent", "stride") for axis in range(kinds.array_of(tag)[1])]
        return {name: BOOL if name == "is_whole" else I64 for name in (*_ARRAY_HEAD, *axes)}
    return {"block": I64} if tag == kinds.LIST else {}


def slot_dtypes(type_: Type) -> dict[str, np.dtype]:
    found = {"tag": I64}
    for kind in type_:
        found |= own_slots(kind.tag)
        for position, item in enumerate(kind.items):
            found |= {f"{position}.{name}": dtype for name, dtype in slot_dtypes(item).items()}
    return found


def type_of(value: Value) -> Type:
    match value:
        case Either():
            return value.type
        case Number():
            return (Kind(kinds.NUMBER_TAGS[value.type]),)
        case View():
            return (Kind(kinds.array_tag(value.dtype, len(value.shape)), value.roots),)
        case List():
            return (Kind(kinds.LIST, value.roots),)
        case Known():
            return (Kind(kinds.OBJECT + value.number),)
        case tuple():
            return (kinds.tuple_kind(tuple(map(type_of, value))),)
    raise Unsupported("an iterator, a slice or a method that is kept")


def taken_apart(fn: Function, value: Value) -> Slots:
    if isinstance(value, Either):
        return value.slots
    ((tag, _, _),) = type_of(value)
    slots = {"tag": fn.index(tag)}
    match value:
        case Number():
            slots |= zip(own_slots(tag), value.parts)
        case View():
            head = [getattr(value, name) for name in _ARRAY_HEAD]
            slots |= zip(own_slots(tag), [*head, *value.shape, *value.strides])
        case List():
            slots["block"] = value.block
        case tuple():
            for position, item in enumerate(value):
                slots |= {f"{position}.{name}": slot for name, slot in taken_apart(fn, item).items()}
    return slots


def put_together(type_: Type, slots: Slots, prefix: str = "") -> Value:
    if len(type_) > 1:
        return Either(type_, {name: slots[prefix + name] for name in slot_dtypes(type_)})
    ((tag, roots, items),) = type_
    own = tuple(slots[prefix + name] for name in own_slots(tag))
    if tag in kinds.NUMBER_TYPES:
        return Number(kinds.NUMBER_TYPES[tag], own)
    if tag >= kinds.OBJECT:
        return Known(tag - kinds.OBJECT)
    if tag >= kinds.ARRAY:
        (dtype, ndim), (block, data, marks, is_whole, *axes) = kinds.array_of(tag), own
        return View(dtype, roots, block, data, marks, is_whole, tuple(axes[:ndim]), tuple(axes[ndim:]))
    if tag == kinds.LIST:
        return List(roots, *own)
    assert tag >= kinds.TUPLE, tag
    return tuple(put_together(item, slots, f"{prefix}{position}.") for position, item in enumerate(items))


def options(value: Value) -> Iterator[tuple[Vec | None, Value]]:
    """What it may be, and when."""
    if not isinstance(value, Either):
        yield None, value
        return
    for kind in value.type:
        yield value.slots["tag"].eq(kind.tag), put_together((kind,), value.slots)


def is_number(value: Value) -> bool:
    """Of whichever type."""
    if isinstance(value, Either):
        return all(kind.tag in kinds.NUMBER_TYPES for kind in value.type)
    return isinstance(value, Number)


def choose(condition: Vec, yes: Value, no: Value) -> Value:
    """With no branch."""
    first, second = taken_apart(condition.fn, yes), taken_apart(condition.fn, no)
    slots = first | second
    for name in filter(second.__contains__, first):
        if first[name].ref != second[name].ref:
            slots[name] = where(condition, first[name], second[name])
    return put_together(kinds.join(type_of(yes), type_of(no)), slots)
