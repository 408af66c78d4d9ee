"""What the passes of one trace have found out about its lists. Whenever that grows, the trace starts again."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitfuse.frontend.flow.carried import widened
from jitfuse.frontend.flow.values import Values, is_tuple
from jitfuse.ops.dynamic import unions
from jitfuse.ops.dynamic.list_items import ItemType

_MOST_TYPES = 8  # of one field


class ListsChanged(BaseException):
    """More is known of the lists than this pass has assumed."""


class Usage(NamedTuple):
    """Of the lists that are made at one place in the code, or that are read from one place outside."""

    item: ItemType
    capacity: int
    is_whole: bool = True  # if not, the plan only appends to a list from outside, and reads its last few items
    last: int = 0  # how many of those
    is_written: bool = False

    def needed(self, items: list[Any]) -> list[Any]:
        """Return those of a list's items that the plan must hold."""
        return items.copy() if self.is_whole else items[max(len(items) - self.last, 0) :]


Usages = dict[Hashable, Usage]


def joined(known: ItemType | None, seen: ItemType | None) -> ItemType | None:
    """Return a type that includes both, or None if `seen` is None or they differ in structure."""
    if not seen or (known and not known.is_like(seen)):
        return None
    fields = tuple(map(widened, known.fields if known else [None] * len(seen.fields), seen.fields))
    return ItemType(seen.tuple_class, fields) if all(len(types.members) <= _MOST_TYPES for types in fields) else None


def _types(values: Values, column: Sequence[Any]) -> unions.Types | None:
    constants = {type(x): x for x in column if issubclass(type(x), int | float | np.generic)}
    ints = [x for x in column if type(x) is int]
    others = {id(x): x for x in column if type(x) not in constants}
    samples = [*constants.values(), *others.values(), *([min(ints), max(ints)] if ints else [])]
    found = [unions.types_of(values.operand(sample)) for sample in samples]
    return functools.reduce(unions.Types.__or__, found) if all(found) else None  # type: ignore[arg-type]


def type_of_items(values: Values, items: Iterable[Any]) -> ItemType | None:
    """Return None if there are no items, or columns cannot hold them. The program must be active."""
    items = list(items)
    structures = {(type(item), len(item)) if is_tuple(item) else (None, 1) for item in items}
    if len(structures) != 1:
        return None
    tuple_class, _ = structures.pop()
    fields = tuple(_types(values, column) for column in (zip(*items) if tuple_class else [items]))
    return ItemType(tuple_class, fields) if fields and all(fields) else None  # type: ignore[arg-type]
