"""The kinds of item that a container of the plan holds, and the conversion between real items and its columns."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jitfuse.codegen.records import record
from jitfuse.ops.core.array import PYTHON_DTYPES
from jitfuse.ops.dynamic.unions import Types

Part = TypeVar("Part")
Inner = Iterator[Callable[[list[int]], list[Any]]]  # for each `Nested` in a kind, what gives the lists of some handles


class Column(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...] = ()  # of one item


class Kind:
    """What is known of some items. This class itself is the kind of the items of a container that never has any."""

    @property
    def columns(self) -> list[Column]:
        return []

    @property
    def leaves(self) -> list[Kind]:
        """The kinds in it that hold no other."""
        return [self]

    def pack(self, items: Sequence[Any], columns: Sequence[np.ndarray]) -> bool:
        """Write the items to columns of their length. Return False if one is of another kind."""
        return not items

    def unpack(self, columns: Sequence[np.ndarray], inner: Inner) -> list[Any]:
        return []


NOTHING = Kind()


@record
class Scalars(Kind):
    """Each part of a scalar (see `Types.dtypes`) has a column."""

    types: Types

    @property
    def columns(self) -> list[Column]:
        return list(map(Column, self.types.dtypes))

    def split(self, parts: Sequence[Part]) -> tuple[Sequence[Part], Sequence[Part]]:
        """Return the flags and the payloads."""
        return parts[: len(self.types.members) - 1], parts[len(self.types.members) - 1 :]

    def pack(self, items: Sequence[Any], columns: Sequence[np.ndarray]) -> bool:
        kinds, (low, high), (flags, payloads) = set(map(type, items)), self.types.bounds, self.split(columns)
        if not kinds.issubset(self.types.members):
            return False
        for at, kind in enumerate(self.types.members):
            chosen = [type(item) is kind for item in items] if len(kinds) > 1 else None
            own = list(itertools.compress(items, chosen)) if chosen else items if kind in kinds else ()
            if at < len(flags):
                flags[at][:] = chosen or kind in kinds
            try:
                values = np.fromiter(own, PYTHON_DTYPES.get(kind, kind), len(own))
            except OverflowError:
                return False
            if own and kind is int and not low <= values.min() <= values.max() <= high:
                return False
            if own:
                payloads[at % len(payloads)][chosen or ...] = values
        return True

    def unpack(self, columns: Sequence[np.ndarray], inner: Inner) -> list[Any]:
        members, (flags, payloads) = self.types.members, self.split(columns)
        if not flags:
            return _scalars(members[0], payloads[0])
        tags = np.select(flags, range(len(flags)), len(flags))
        each = [iter(_scalars(kind, payloads[at % len(payloads)][tags == at])) for at, kind in enumerate(members)]
        return list(map(next, map(each.__getitem__, tags.tolist())))


def _scalars(kind: type, payload: np.ndarray) -> list[Any]:
    return payload.astype(kind).tolist() if kind in PYTHON_DTYPES else list(payload.astype(kind))


@record
class Tuples(Kind):
    cls: Any
    fields: tuple[Kind, ...]

    @property
    def columns(self) -> list[Column]:
        return [column for field in self.fields for column in field.columns]

    @property
    def leaves(self) -> list[Kind]:
        return [leaf for field in self.fields for leaf in field.leaves]

    def pack(self, items: Sequence[Any], columns: Sequence[np.ndarray]) -> bool:
        if set(map(type, items)) - {self.cls} or set(map(len, items)) - {len(self.fields)}:
            return False
        fields = enumerate(shared_out(self.fields, columns))
        return all(field.pack(list(map(operator.itemgetter(at), items)), own) for at, (field, own) in fields)

    def unpack(self, columns: Sequence[np.ndarray], inner: Inner) -> list[Any]:
        items = zip(*[field.unpack(own, inner) for field, own in shared_out(self.fields, columns)])
        return list(items if self.cls is tuple else map(tuple.__new__, itertools.repeat(self.cls), items))


@record
class Optional(Kind):
    """None, or an item of some kind. The first column says whether it is such an item."""

    kind: Kind

    @property
    def columns(self) -> list[Column]:
        return [Column(np.dtype(bool)), *self.kind.columns]

    @property
    def leaves(self) -> list[Kind]:
        return self.kind.leaves

    def pack(self, items: Sequence[Any], columns: Sequence[np.ndarray]) -> bool:
        columns[0][:] = present = [item is not None for item in items]
        packed = [column[columns[0]] for column in columns[1:]]
        fits = self.kind.pack(list(itertools.compress(items, present)), packed)
        for column, values in zip(columns[1:], packed):
            column[columns[0]] = values
        return fits

    def unpack(self, columns: Sequence[np.ndarray], inner: Inner) -> list[Any]:
        items = iter(self.kind.unpack([column[columns[0]] for column in columns[1:]], inner))
        return [next(items) if is_present else None for is_present in columns[0].tolist()]


@record
class Rows(Kind):
    """Arrays of one dtype and shape, in C order. The column holds copies of them."""

    dtype: np.dtype
    shape: tuple[int, ...]

    @property
    def columns(self) -> list[Column]:
        return [Column(self.dtype, self.shape)]

    def unpack(self, columns: Sequence[np.ndarray], inner: Inner) -> list[Any]:
        return list(map(np.ndarray.copy, columns[0]))


@record
class Nested(Kind):
    """Lists that lie in one pool. The column holds their handles."""

    origins: tuple[Hashable, ...]  # the places in the code that make them, or their name outside

    @property
    def columns(self) -> list[Column]:
        return [Column(np.dtype(np.int64))]

    def pack(self, items: Sequence[Any], columns: Sequence[np.ndarray]) -> bool:
        """Number the lists of a container from outside."""
        columns[0][:] = np.arange(len(items))
        return set(map(type, items)) <= {list} and (not items or type(self.origins[0]) is str)

    def unpack(self, columns: Sequence[np.ndarray], inner: Inner) -> list[Any]:
        return next(inner)(columns[0].tolist())


def shared_out(kinds: Sequence[Kind], parts: Sequence[Part]) -> Iterator[tuple[Kind, list[Part]]]:
    """Yield each kind with its share of some things, of which there is one for each column."""
    rest = iter(parts)
    return ((kind, list(itertools.islice(rest, len(kind.columns)))) for kind in kinds)


def holds(kind: Kind, leaf: type[Kind]) -> bool:
    return leaf in map(type, kind.leaves)


def pack(kind: Kind, items: Sequence[Any], columns: Sequence[np.ndarray]) -> bool:
    """Write the items to the start of the columns. Return False if there are too many, or one is of another kind."""
    return all(len(items) <= len(c) for c in columns) and kind.pack(items, [c[: len(items)] for c in columns])


def unpack(kind: Kind, places: Any, sources: Sequence[Any]) -> list[Any]:
    """Return the real items at a slice or an array of places. The sources are the columns, and then the inner lists."""
    count = len(kind.columns)
    return kind.unpack([column[places] for column in sources[:count]], iter(sources[count:]))
