"""Converts between what traced code holds and the items of a container of the plan."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.frontend.flow.lists.usage import joined
from jitfuse.frontend.flow.values import Alternatives, Values, is_tuple, items_in, structure_of
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.ir import layout
from jitfuse.ir.node import Node
from jitfuse.ops.core import conditions
from jitfuse.ops.core.array import Array, new
from jitfuse.ops.dynamic import unions
from jitfuse.ops.dynamic.list_items import NOTHING, Kind, Nested, Optional, Rows, Scalars, Tuples, shared_out
from jitfuse.ops.dynamic.lists import Parts

_DEEPEST = 4  # of tuples in one another


class InnerLists(Protocol):
    """Knows the lists that are items of containers."""

    def origin_of(self, value: Any) -> Hashable:
        """Return None for anything but a list that traced code has made."""

    def family(self, origin: Hashable) -> Callable[[Tracer], Any]:
        """Return what makes the stand-in for a list of this origin from its handle."""


class Converter:
    """Its methods need the program to be active."""

    def __init__(self, values: Values, inner: InnerLists) -> None:
        self._values, self._inner = values, inner

    def _rows(self, value: Any) -> Rows | None:
        symbols, array = self._values.trace.symbols, value.options[0] if type(value) is unions.OneOf else value
        if type(array) is not Array or not array.ndim or any(map(symbols.has_counter, array.shape)):
            return None
        shape = tuple(map(symbols.pin, array.shape))
        is_plain = all(shape) and array.dtype.isnative and array.order_for("K") == layout.c_order(array.ndim)
        return Rows(array.dtype, shape) if is_plain else None

    def _leaf(self, item: Any) -> Kind | None:
        if types := unions.types_of(operand := self._values.operand(item)):
            return Scalars(types)
        return Nested((origin,)) if (origin := self._inner.origin_of(item)) else self._rows(operand)

    def kind_of(self, items: Iterable[Any], depth: int = 0) -> Kind | None:
        """Return None if no columns can hold the items."""
        classes = set(map(type, items := list(items)))
        if type(None) in classes:
            inner = None if depth else self.kind_of(item for item in items if item is not None)
            return inner and Optional(inner)
        if items and is_tuple(items[0]):
            if len(classes) > 1 or len(set(map(len, items))) > 1 or not items[0] or depth == _DEEPEST:
                return None
            fields: Any = tuple(self.kind_of(column, depth + 1) for column in zip(*items))
            return Tuples(classes.pop(), fields) if all(fields) else None
        if items and self._leaf(items[0]) is None:  # which spares a look at each item of a long list of text
            return None
        constants = {type(x): x for x in items if issubclass(type(x), int | float | np.generic)}
        ints = [x for x in items if type(x) is int]
        others = {id(x): x for x in items if type(x) not in constants}
        samples = [*constants.values(), *others.values(), *([min(ints), max(ints)] if ints else [])]
        kinds: list[Any] = list(map(self._leaf, samples))
        if kinds and all(isinstance(kind, Scalars) for kind in kinds):
            return Scalars(functools.reduce(unions.Types.__or__, (kind.types for kind in kinds)))
        return functools.reduce(joined, kinds, NOTHING)  # type: ignore[arg-type]

    def parts_of(self, kind: Kind, item: Any) -> list[Node | None]:
        """Return the parts of an item, as one of a kind that includes its own."""
        if isinstance(kind, Optional):
            rest = [None] * len(kind.kind.columns) if item is None else self.parts_of(kind.kind, item)
            return [conditions.known(item is not None), *rest]
        if isinstance(kind, Tuples):
            return [part for field, each in zip(kind.fields, item) for part in self.parts_of(field, each)]
        if isinstance(kind, Nested):
            if not structure_of(item):
                raise Unsupported("a list in a container, whose items no plan can hold")
            return [self._values.operand(*items_in(item)).node]
        operand = self._values.operand(item)
        if isinstance(kind, Scalars):
            return unions.parts(operand, kind.types)
        for _, array in unions.cases(operand):
            self._values.copied.note_taken(array)
        return [operand.node]

    def item_of(self, kind: Kind, parts: Parts) -> Any:
        """Return what traced code holds for an item, which is `Alternatives` if it may be None."""
        values = self._values
        if isinstance(kind, Optional) and kind.kind is not NOTHING:
            flags = (new(flag, scalar=True) for flag in conditions.completed(parts[:1]))
            return Alternatives(list(zip(flags, (self.item_of(kind.kind, parts[1:]), None))))
        if isinstance(kind, Tuples):
            return tuple.__new__(kind.cls, [self.item_of(*each) for each in shared_out(kind.fields, parts)])
        if isinstance(kind, Optional):
            return None
        if kind is NOTHING:
            raise Unsupported("an item of a container that never has any")
        arrays: Sequence[Array] = [new(part, scalar=True) for part in parts]
        if isinstance(kind, Scalars):
            return values.traced(unions.from_parts(kind.types, arrays))
        if isinstance(kind, Nested):
            return self._inner.family(kind.origins[0])(values.traced(arrays[0]))
        values.copied.note_given(arrays[0])
        return values.traced(arrays[0])
