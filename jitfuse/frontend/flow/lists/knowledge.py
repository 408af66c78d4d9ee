"""Decides which containers are values of the plan.

Every list, dict and set starts as a real one. When a merge, a loop, an index or a key shows that this will not do, its
origin is noted, and the trace starts again with a stand-in there. So no holder is ever left with the real one. If the
trace then fails, it is tried once more without the containers that it may not have needed.

The origin of a container from outside is its name, and that of any other is a tuple that says where it is made.
"""

from __future__ import annotations

import abc
import collections
import functools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from jitfuse._runtime import MISSING
from jitfuse.base.errors import Unsupported
from jitfuse.base.log import log
from jitfuse.frontend.flow.frame import Frame
from jitfuse.frontend.flow.lists.conversion import Converter
from jitfuse.frontend.flow.lists.sequences import planned_list
from jitfuse.frontend.flow.lists.stand_in import (
    planned,
    real_container,
)
from jitfuse.frontend.flow.lists.usage import ListsChanged, Usage, Usages, including, leader, note, share_a_pool
from jitfuse.frontend.flow.state import LengthVaries, State
from jitfuse.frontend.flow.values import Alternatives, Values, is_tuple
from jitfuse.frontend.inspection import frames
from jitfuse.frontend.stand_ins.number import Number
from jitfuse.frontend.stand_ins.proxy import handler_of
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.ops.dynamic.list_items import Nested, Rows, holds

_LONGEST_GUESS = (1 << 25) - 1
_CAUTIOUS = "cautious"  # is among the origins once the doubtful containers have come to nothing
_SHORT_LOOPS = "short loops"  # is among them, as a doubtful one, once such a loop has been tried


class Knowledge(abc.ABC):
    def __init__(self, values: Values, usages: Usages) -> None:
        self.values, self._usages, self.converter = values, usages, Converter(values, self)
        self._origins: dict[int, tuple[Any, Hashable]] = {}  # of the real containers, by their ids
        self._inner: dict[Hashable, Usage] = {}  # what is known of the real lists that are items of containers
        self._entered: set[int] = set()  # the ids of those whose items are being looked at

    @abc.abstractmethod
    def family(self, origin: Hashable) -> Callable[[Tracer], Any]:
        """Return what makes the stand-in for a list in a pool from its handle. It is the same for the whole pool."""

    def forget(self) -> None:
        self._origins.clear()

    @property
    def frame(self) -> Frame:
        return self.values.trace.flow.frame  # type: ignore[union-attr]

    def here(self, place: Hashable = None) -> Hashable:
        """Return the origin of what is made at a place in the present statement, or by its running instruction."""
        place = ("at", next(frames.traced()).f_lasti) if place is None else place
        return place, *(frame.statement for frame in self.frame.stack())

    def _origin(self, real: Any) -> Hashable:
        return self._origins[id(real)][1] if id(real) in self._origins else None

    def usage(self, origin: Hashable) -> Usage:
        return self._usages[leader(self._usages, origin)]

    def _note(self, origin: Hashable, usage: Usage) -> bool:
        if not usage.is_of_numbers and _CAUTIOUS in self._usages:
            raise Unsupported("a container of arrays or of lists, whose contents depend on the data")
        return note(self._usages, leader(self._usages, origin), usage, self._inner)

    def update(self, origin: Hashable, usage: Usage) -> None:
        if self._note(origin, usage):
            raise ListsChanged

    def retreat(self, abort: BaseException) -> bool:
        """Have the next pass do without the doubtful containers, and return whether there were any."""
        if self.values.trace.bill.has_run_out or not any(usage.is_doubtful for usage in self._usages.values()):
            return False
        log.debug("tracing again with fewer containers, because of %s", getattr(abort, "reason", "exits"))
        self._usages.clear()
        self._usages[_CAUTIOUS] = Usage()
        return True

    def tries_short_loops(self) -> bool:
        """Return whether the plan holds containers, so that it is worth trying to roll loops that have few turns."""
        if not self._usages or _CAUTIOUS in self._usages:
            return False
        self._usages[_SHORT_LOOPS] = Usage(is_optional=True)
        return True

    def is_unknown_key(self, key: Any) -> bool:
        """Return whether only the plan knows a key, or it changes between calls of a function that has a loop."""
        if is_tuple(key):
            return any(map(self.is_unknown_key, key))
        changes = type(key) is Number and key.__class__ is int and any(f.routine.loops for f in self.frame.stack())
        return changes or self.values.is_late(key)

    # The usages that real containers need

    def likely_length(self) -> int:
        """Return the number of turns of the loops that are open, or of items in the largest array, within reason."""
        turns = math.prod(turn.extent for turn in self.values.trace.symbols.predicates if turn.extent < 1 << 32)
        sizes = (storage.array.size for storage in self.values.program.inputs.values() if not storage.is_made)
        return min(max([turns, *sizes]), _LONGEST_GUESS)

    def _first_usage(self, **fields: Any) -> Usage:
        return Usage(likely=self.likely_length(), **fields)

    def _including(self, usage: Usage, items: Iterable[Any], keys: Iterable[Any] = (), length: int = 0) -> Usage | None:
        with self.values.program.active():
            found = including(usage, self.converter.kind_of(items), self.converter.kind_of(keys), length)
        return found if found and (not found.is_doubtful or _CAUTIOUS not in self._usages) else None

    def _with_lists(self, usage: Usage, real: Any, keys: Sequence[Any]) -> Usage | None:
        """Return a usage that allows for the lists in a container from outside, if they hold numbers."""
        inner, is_dict = f"the lists in {self._origin(real)}", isinstance(real, dict)
        items = [item for each in (real.values() if is_dict else real) for item in each]
        known = self._usages.get(inner) or Usage(pool=inner, width=len(items) // len(real))
        found = self._including(known, items, (), max(len(items), len(real)))
        if not found or holds(found.item, Rows) or holds(found.item, Nested):
            return None
        self._inner[inner], nested = found, including(usage, Nested((inner,)))
        return nested and self._including(nested, (), [*real, *keys] if is_dict else (), len(real))

    def _with_contents(self, usage: Usage, real: Any, items: Sequence[Any] = (), keys: Sequence[Any] = ()) -> Any:
        """Return a usage that allows for what a real container holds and for some more, or None if there is none."""
        own = real.values() if isinstance(real, dict) else () if type(real) is set else usage.needed(real)
        if type(self._origin(real)) is str and usage.is_whole and not items and set(map(type, own)) == {list}:
            return self._with_lists(usage, real, keys)
        if isinstance(real, dict | set):
            return self._including(usage, [*own, *items], [*real, *keys], len(real))
        return self._including(usage, [*own, *items], (), len(real) * usage.is_whole)

    def origin_of(self, value: Any) -> Hashable:
        if handler := planned_list(value):
            return handler.origin if handler.planned and type(handler.real) is list else None
        if type(value) is not list or id(value) not in self._origins or id(value) in self._entered:
            return None
        origin = self._origins[id(value)][1]
        self._entered.add(id(value))
        usage = self._with_contents(self._inner.get(origin) or self._first_usage(width=len(value)), value)
        self._entered.remove(id(value))
        if usage:
            self._inner[origin] = usage
        return usage and origin

    def _may_pack(self, real: Any, usage: Usage) -> bool:
        """Return whether a container from outside can be data, and is likely to be used often enough for that."""
        is_made = any(isinstance(leaf, Nested) and type(leaf.origins[0]) is not str for leaf in usage.item.leaves)
        is_plain = type(real) is list and not usage.is_heap and usage.is_of_numbers
        has_loop = any(frame.routine.loops for frame in self.frame.stack())
        return (is_plain or has_loop) and not is_made and not (holds(usage.item, Rows) and usage.is_whole)

    def _learn(self, real: Any, usage: Usage | None) -> bool:
        if not usage or not (origin := self._origin(real)) or origin in self._usages:
            return False
        return (type(origin) is not str or self._may_pack(real, usage)) and self._note(origin, usage)

    # Each of these starts the trace again if it can, and otherwise returns.

    def learn(
        self, value: Any, *new: Any, key: Any = MISSING, only_numbers: bool = False, is_heap: bool = False
    ) -> None:
        """Take note that a container is to hold some new items, or is used in a way that a real one cannot serve."""
        if (real := real_container(value)) is None or id(real) not in self._origins:
            return
        waiting = self.values.trace.journal.waiting() if isinstance(real, dict) else {}
        stored = {place[1]: item for place, item in waiting.items() if place[0] == id(real)}
        items = [*(getattr(handler_of(value), "appended", ()) if real is not value else ()), *stored.values(), *new]
        first = self._first_usage(
            is_ring=type(real) is collections.deque, is_heap=is_heap, is_optional=isinstance(real, dict | set)
        )
        usage = self._with_contents(first, real, items, [*stored, *([] if key is MISSING else [key])])
        if usage and (usage.is_of_numbers or not only_numbers) and self._learn(real, usage):
            raise ListsChanged

    def learn_from(self, error: Exception, is_optional: bool = False, turns: int = 0) -> None:
        """If the error comes from the two ends of a turn, `turns` may say how many there are."""
        if not isinstance(error, LengthVaries) or not (found := self._origins.get(error.list_id)):
            return
        first = self._first_usage(is_whole=not error.is_appended, is_written=error.is_appended)
        before, after = error.lengths
        first = first._replace(width=before + turns * (after - before) if 0 < turns < _LONGEST_GUESS else None)
        is_optional |= bool(error.keys)
        usage = self._including(
            first._replace(is_optional=is_optional), error.items, error.keys, len(found[0]) * first.is_whole
        )
        if usage and (usage.is_of_numbers or not is_optional) and self._learn(found[0], usage):
            raise ListsChanged

    def learn_together(self, options: Sequence[Any]) -> None:
        """Take note that the containers among these values are to hold the same kinds."""
        handlers = [handler for handler in map(planned, options) if handler]
        reals = [real for real in map(real_container, options) if real is not None]
        if len({type(each) for each in (*reals, *(handler.real for handler in handlers))}) > 1:
            return
        usage: Any = self._first_usage(item=handlers[0].usage.item, key=handlers[0].usage.key) if handlers else None
        usage = functools.reduce(
            lambda a, real: a and self._with_contents(a, real), reals, usage or self._first_usage()
        )
        is_news = bool(sum(self._learn(real, usage) for real in reals))
        if any(handler.usage.pool for handler in handlers):
            origins = tuple(filter(None, map(self.origin_of, options)))
            is_news |= share_a_pool(self._usages, origins, self._inner)
        if is_news:
            raise ListsChanged

    def learn_replaced(self, old: Any, new: Any, head: State) -> None:
        """Take note of a value at the start of a turn, and of what takes its place for the next."""
        before, after = (
            [x for _, x in value.cases] if type(value) is Alternatives else [value] for value in (old, new)
        )
        is_made = any(x is not old and (planned(x) or (type(x) is list and id(x) not in head.holders)) for x in after)
        if is_made and any(planned(x) or real_container(x) is not None for x in before):
            self.learn_together([*before, *after])
