"""The type of a list's items, and the conversion between a real list and the columns that hold it in a plan."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jitfuse.codegen.records import record
from jitfuse.ops.core.array import PYTHON_DTYPES
from jitfuse.ops.dynamic.unions import Types


@record
class ItemType:
    """Scalars, or tuples of scalars. Each part of each field (see `Types.dtypes`) has a column."""

    tuple_class: type | None
    fields: tuple[Types, ...]

    @property
    def dtypes(self) -> list[np.dtype]:
        return [dtype for types in self.fields for dtype in types.dtypes]

    def is_like(self, other: ItemType) -> bool:
        return self.tuple_class is other.tuple_class and len(self.fields) == len(other.fields)

    def by_field(self, parts: Sequence[Any]) -> Iterator[tuple[Types, list[Any]]]:
        """Yield the types of each field with its share of some things, of which there is one for each column."""
        rest = iter(parts)
        return ((types, list(itertools.islice(rest, len(types.dtypes)))) for types in self.fields)


def _pack_field(types: Types, values: Sequence[Any], columns: Sequence[np.ndarray]) -> bool:
    kinds, members = set(map(type, values)), types.members
    if not kinds.issubset(members):
        return False
    flags, payloads = columns[: len(members) - 1], columns[len(members) - 1 :]
    for at, kind in enumerate(members):
        chosen = [type(value) is kind for value in values] if len(kinds) > 1 else None
        own = list(itertools.compress(values, chosen)) if chosen else values if kind in kinds else ()
        if own and kind is int and not types.bounds[0] <= min(own) <= max(own) <= types.bounds[1]:
            return False
        if at < len(flags):
            flags[at][:] = chosen or kind in kinds
        if own:
            payloads[at % len(payloads)][chosen or ...] = np.fromiter(own, PYTHON_DTYPES.get(kind, kind), len(own))
    return True


def pack(item: ItemType, items: Sequence[Any], columns: Sequence[np.ndarray]) -> bool:
    """Write the items to the start of the columns. Return False if there are too many, or one has another type."""
    if len(items) > len(columns[0]):
        return False
    if item.tuple_class and (set(map(type, items)) - {item.tuple_class} or set(map(len, items)) - {len(item.fields)}):
        return False
    fields = zip(*items) if item.tuple_class else [items]
    used = item.by_field([column[: len(items)] for column in columns])
    return all(_pack_field(types, values, own) for values, (types, own) in zip(fields, used))


def _scalars(kind: type, payload: np.ndarray) -> list[Any]:
    return payload.astype(kind).tolist() if kind in PYTHON_DTYPES else list(payload.astype(kind))


def _unpack_field(types: Types, columns: Sequence[np.ndarray]) -> list[Any]:
    members = types.members
    if len(members) == 1:
        return _scalars(members[0], columns[0])
    flags, payloads = columns[: len(members) - 1], columns[len(members) - 1 :]
    tags = np.select(flags, range(len(flags)), len(flags))
    each = [iter(_scalars(kind, payloads[at % len(payloads)][tags == at])) for at, kind in enumerate(members)]
    return list(map(next, map(each.__getitem__, tags.tolist())))


def unpack(item: ItemType, start: int, stop: Any, *columns: np.ndarray) -> list[Any]:
    """Return a real list of the items that the columns hold in a range."""
    fields = [_unpack_field(types, own) for types, own in item.by_field([c[start : int(stop)] for c in columns])]
    if item.tuple_class in (None, tuple):
        return list(zip(*fields)) if item.tuple_class else fields[0]
    return list(map(tuple.__new__, itertools.repeat(item.tuple_class), zip(*fields)))
