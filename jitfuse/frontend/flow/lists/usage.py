"""What the passes of one trace have found out about its containers. Whenever that grows, the trace starts again."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from jitfuse.base.errors import Unsupported
from jitfuse.frontend.flow.carried import widened
from jitfuse.ops.dynamic import hash_tables, lists
from jitfuse.ops.dynamic.list_items import NOTHING, Kind, Nested, Optional, Rows, Scalars, Tuples, holds

_MOST_TYPES = 8  # of one scalar
_MOST_COLUMNS = 64


class ListsChanged(BaseException):
    """More is known of the containers than this pass has assumed."""


class Usage(NamedTuple):
    """Of the containers that have one origin: the place in the code that makes them, or their name outside."""

    item: Kind = NOTHING  # of a list or a deque, or the value of a dict
    key: Kind = NOTHING  # of a dict or a set
    length: int = 0  # a bound on how many items one starts with
    likely: int = 0  # a guess at how many it may come to have
    width: int | None = None  # the length that a list had when it was last a real one
    pool: Hashable = None  # for lists that are items of containers: the origin whose usage counts for them all
    is_ring: bool = False  # whether items come or go at its start
    is_heap: bool = False
    gives_views: bool = False  # whether the arrays in a list are written to, so that copies will not do
    removes: bool = False  # keys
    is_optional: bool = False  # whether a real one would do, with a short loop written out
    is_whole: bool = True  # if not, the plan only appends to a list from outside, and reads its last few items
    last: int = 0  # how many of those
    is_written: bool = False

    @property
    def capacity(self) -> int:
        return lists.capacity_for(self.item, self.length, self.likely)

    @property
    def is_of_numbers(self) -> bool:
        return not (holds(self.item, Rows) or holds(self.item, Nested) or self.pool)

    @property
    def is_doubtful(self) -> bool:
        """Whether the trace may do better without it, if it fails."""
        return self.is_optional or not self.is_of_numbers

    def needed(self, items: Any) -> Any:
        """Return those of a container's items that the plan must hold."""
        return items.copy() if self.is_whole else items[max(len(items) - self.last, 0) :]


Usages = dict[Hashable, Usage]


def joined(known: Kind | None, seen: Kind | None) -> Kind | None:
    """Return a kind that includes both, or None if there is none."""
    if not known or not seen or seen is NOTHING:
        return seen and known
    if isinstance(known, Optional) or isinstance(seen, Optional):
        inner = joined(*(kind.kind if isinstance(kind, Optional) else kind for kind in (known, seen)))
        return inner and Optional(inner)
    if known is not NOTHING and type(known) is not type(seen):
        return None
    if isinstance(seen, Scalars):
        types = widened(getattr(known, "types", None), seen.types)
        return Scalars(types) if len(types.members) <= _MOST_TYPES else None
    if isinstance(seen, Tuples):
        old = known if isinstance(known, Tuples) else Tuples(seen.cls, (NOTHING,) * len(seen.fields))
        fields: Any = tuple(map(joined, old.fields, seen.fields))
        is_alike = old.cls is seen.cls and len(old.fields) == len(seen.fields) and all(fields)
        return kind if is_alike and len((kind := Tuples(seen.cls, fields)).columns) <= _MOST_COLUMNS else None
    if isinstance(seen, Nested):
        return Nested(tuple(dict.fromkeys((*getattr(known, "origins", ()), *seen.origins))))
    return seen if known in (NOTHING, seen) else None


def including(usage: Usage, item: Kind | None = NOTHING, key: Kind | None = NOTHING, length: int = 0) -> Usage | None:
    """Return a usage that also has items and keys of these kinds, or None if no container of the plan could."""
    item, key = joined(usage.item, item), joined(usage.key, key)
    if not item or not key or not hash_tables.can_be_keys(key):
        return None
    is_longer = lists.capacity_for(item, length, 0) > usage.capacity
    return usage._replace(item=item, key=key, length=max(length, usage.length) if is_longer else usage.length)


def common(a: Usage, b: Usage) -> Usage:
    """Return a usage like the first, whose containers can do all that those of both can."""
    if not (both := including(a, b.item, b.key)):
        raise Unsupported("containers that take one another's place, and whose items differ in kind")
    fields = ("length", "likely", "is_ring", "is_heap", "removes")
    return both._replace(**{name: max(getattr(a, name), getattr(b, name)) for name in fields})


def leader(usages: Usages, origin: Hashable) -> Hashable:
    """Return the origin whose usage counts for this one."""
    while origin in usages and usages[origin].pool not in (None, origin):
        origin = usages[origin].pool
    return origin


def note(usages: Usages, origin: Hashable, usage: Usage, others: Mapping[Hashable, Usage]) -> bool:
    """Take note of a usage, and return whether it is news. `others` has those of lists that are still real ones."""
    is_news, usages[origin] = usage != usages.get(origin), usage
    nested = [leaf for leaf in usage.item.leaves if isinstance(leaf, Nested)]
    return any([is_news, *(share_a_pool(usages, leaf.origins, others) for leaf in nested)])


def share_a_pool(usages: Usages, origins: tuple[Hashable, ...], others: Mapping[Hashable, Usage]) -> bool:
    """Take note that the lists of some origins lie in one pool, and return whether that is news."""
    known = {each: usages.get(each) or others[each] for each in (leader(usages, origin) for origin in origins)}
    first, *rest = known
    if rest and str in map(type, known):
        raise Unsupported("lists from outside in one container with others")
    if not rest and known[first].pool:
        return False
    usage = functools.reduce(common, known.values())._replace(pool=first)
    usages.update(dict.fromkeys(rest, Usage(pool=first)))
    note(usages, first, usage, others)
    return True
