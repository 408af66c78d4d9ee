"""What traced code holds in place of a container that is a value of the plan."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from jitfuse.base.errors import InsideBuiltin, Unsupported
from jitfuse.frontend.flow.frame import Frame
from jitfuse.frontend.flow.lists.conversion import Converter
from jitfuse.frontend.flow.lists.meter import Meter
from jitfuse.frontend.flow.lists.usage import Usage, including
from jitfuse.frontend.flow.values import Alternatives, Values, is_tuple
from jitfuse.frontend.inspection import frames
from jitfuse.frontend.membrane import containers
from jitfuse.frontend.membrane.default import DefaultHandler
from jitfuse.frontend.stand_ins.number import Number
from jitfuse.frontend.stand_ins.proxy import PROXIES, SequenceProxy, handler_of
from jitfuse.ir.node import Node
from jitfuse.ops.core.array import as_python, new
from jitfuse.ops.dynamic import lists
from jitfuse.ops.dynamic.list_items import NOTHING, Kind, Nested, holds
from jitfuse.ops.dynamic.pools import Pool
from jitfuse.ops.scalars.python_ints import python_int

InOrder = tuple[Callable[[], Any], Callable[[Any], Any]]  # what counts the items before each turn, and what gives one


class Planner(Protocol):
    """What a stand-in needs of the one that decides which containers are values of the plan."""

    values: Values
    converter: Converter

    @property
    def frame(self) -> Frame: ...

    def usage(self, origin: Hashable) -> Usage: ...

    def update(self, origin: Hashable, usage: Usage) -> None: ...

    def here(self, place: Hashable = None) -> Hashable: ...

    def meter(self, origin: Hashable) -> Meter | None: ...

    def pool(self, origin: Hashable) -> Pool: ...

    def new_list(self, origin: Hashable, usage: Usage) -> Any: ...

    def new_table(self, cls: type, origin: Hashable, usage: Usage, factory: Any) -> Any: ...


def planned(value: Any) -> Planned | None:
    """Return the handler of a stand-in for a container of the plan, and None for anything else."""
    return handler if type(value) in PROXIES and isinstance(handler := handler_of(value), Planned) else None


def real_container(value: Any) -> Any:
    """Return a container that a plan could hold but does not, given what traced code holds for it, or else None."""
    real = handler_of(value).real if type(value) in PROXIES and not planned(value) else value
    return real if type(real) in containers.METHODS else None


def real_list(value: Any) -> list[Any] | None:
    return real if type(real := real_container(value)) is list else None


def known_items(value: Any) -> Sequence[Any] | None:
    """Return the items of a tuple or a list whose length is the same on every call, and None for anything else."""
    if type(value) is SequenceProxy and type(handler := handler_of(value)) is containers.List:
        return handler.snapshot()
    return value if type(value) is list or is_tuple(value) else None


class Planned(DefaultHandler):
    """`_<name>` answers the special method or the method of that name. A container from outside has a slot."""

    specials: tuple[str, ...] = ()
    skipped: Callable[[], Number] | None = None  # gives how many items of a list from outside the plan does without
    factory: Any = None  # of a defaultdict: a class, or a function

    def __init__(self, planner: Planner, origin: Hashable, value: Any, real: Any, slot: int | None = None) -> None:
        """For one that traced code has made, `real` is an empty container like it."""
        super().__init__(planner.values.trace.membrane, real, slot)
        self._planner, self._values, self._converter = planner, planner.values, planner.converter
        self.origin, self.value = origin, value
        self.planned = value if slot is None else None

    @property
    def usage(self) -> Usage:
        return self._planner.usage(self.origin)

    def require(self, **fields: Any) -> None:
        self._planner.update(self.origin, self.usage._replace(**fields))

    def admit(self, item: Kind | None = NOTHING, key: Kind | None = NOTHING) -> None:
        """Make sure that the container can hold items and keys of some kinds."""
        usage = including(self.usage, item, key)
        if not usage or (self.slot is not None and holds(usage.item, Nested) and usage.item != self.usage.item):
            raise Unsupported(
                f"a {type(self.real).__name__} whose contents depend on the data, with items or keys of other kinds"
            )
        self._planner.update(self.origin, usage)

    @contextlib.contextmanager
    def operation(self, last: int | None = None, writes: bool = False, uses_all: bool = False) -> Iterator[None]:
        """It needs only the `last` few items, if that is given."""
        usage, program = self.usage, self._values.program
        if writes and type(self.origin) is str and (usage.pool or holds(usage.item, Nested)):
            self.trace.give_up_plan("a change to a container from outside that holds lists")
        if self.slot is not None:
            if not usage.is_whole:
                usage = usage._replace(is_whole=True) if last is None else usage._replace(last=max(usage.last, last))
            self._planner.update(self.origin, usage._replace(is_written=usage.is_written or writes))
        assert self.trace.flow
        self.trace.flow.before_operation()
        program.graph.source = (source := frames.source()) and InsideBuiltin(*source)
        try:
            with program.active():
                if meter := self._planner.meter(self.origin):
                    meter.count(self.value.length if uses_all else 1)
                yield
        except Unsupported as error:
            self.trace.give_up_plan(str(error))
        finally:
            program.graph.source = source

    def parts_of(self, item: Any) -> list[Node | None]:
        self.admit(self._converter.kind_of([item]))
        return self._converter.parts_of(self.usage.item, item)

    def _item(self, parts: lists.Parts) -> Any:
        return self._converter.item_of(self.usage.item, parts)

    def _python(self, node: Node) -> Any:
        """Return a bool, or a count of items, as one of Python's."""
        if node.literal is not None:
            return node.literal.item()
        number = as_python(new(node)) if node.dtype == bool else python_int(new(node), (0, self.value.capacity))
        return self._values.traced(number)

    # For the interpreter

    @property
    def likeness(self) -> object:
        """What is the same for containers that can take one another's place."""
        return type(self.real)

    def count(self, last: int | None = None) -> Any:
        """Return how many items the plan holds."""
        with self.operation(last):
            return self._python(self.value.length)

    def length(self) -> Any:
        """Return the length. That of a graph's adjacency lists, which cannot change, is one that can give a shape."""
        if self.slot is None or self.usage.is_written or self.usage.is_of_numbers:
            return self.count()
        return containers.List(self.membrane, self.real, self.slot).length()

    def _steady_count(self, what: str) -> Callable[[], Any]:
        """Return what counts the items for a loop that may not add or remove any."""
        length, size = self.count(), self.value.size.storage
        writes = size.writes

        def count() -> Any:
            if size.writes != writes:
                raise Unsupported(f"a {type(self.real).__name__} whose length changes while {what}")
            return length

        return count

    def in_order(self, view: str) -> InOrder:
        """Return the items for a loop. `view` names the method of a dict that gives them."""
        raise NotImplementedError

    def listed(self, origin: Hashable, view: str = "") -> Any:
        """Return a new list of the items."""
        raise NotImplementedError

    def has(self, item: Any) -> Any:
        raise NotImplementedError

    def answer(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> Any:
        """Return the result of a method or a special method, which may be `Alternatives`."""
        return getattr(self, f"_{name}")(*args, **kwargs or {})

    # For traced code

    def attribute(self, name: str) -> Any:
        return self.bound(name) if name in containers.METHODS[type(self.real)] else self.refuse(name)

    def call_method(self, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        return self.refuse(name) if type(found := self.answer(name, args, kwargs)) is Alternatives else found

    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        return self._values.likeliest(self.answer(name, args)) if name in self.specials else self.refuse(f"__{name}__")

    def refuse(self, name: str) -> Any:
        cls = type(self.real).__name__
        self.trace.give_up_plan(f"{cls}.{name} on a {cls} whose length depends on the data")
        raise Unsupported("a container that outlived its trace")
