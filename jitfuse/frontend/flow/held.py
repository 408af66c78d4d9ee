"""What traced code holds for an object that a callback has given, and of which nothing is known."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitfuse.frontend.callbacks import results
from jitfuse.frontend.inspection import frames
from jitfuse.frontend.inspection.kinds import Unknown
from jitfuse.frontend.membrane.default import DefaultHandler
from jitfuse.frontend.membrane.reads import Membrane
from jitfuse.frontend.stand_ins.proxy import Proxy, handler_of
from jitfuse.ops.core.array import Array, Recipe

_NOT_FOR_DATA = frozenset({"enter", "exit", "format", "str", "repr", "setattr", "iter", "next", "fspath"})


class _InSession:
    """How a script finds the object. Its array ties it to the turn or the arm in which it was given."""

    def __init__(self, anchor: Array, recipe: Callable[[], Recipe]) -> None:
        self.arrays, self._recipe = (anchor,), recipe

    def recipe(self) -> Recipe:
        return self._recipe()


class HeldObject(DefaultHandler):
    """Whatever is done with the object takes another callback."""

    def __init__(
        self, membrane: Membrane, anchor: Array, recipe: Callable[[], Recipe], used_as_data: Callable[[], None]
    ) -> None:
        """`used_as_data` is told of a use that suggests an array or a number."""
        super().__init__(membrane, Unknown(), None)
        self.items: results.Form = results.Held()  # a guess at what it yields
        self.is_from_a_report = False  # as text or a progress bar is
        self.planned, self._used_as_data = _InSession(anchor, recipe), used_as_data

    @property
    def name(self) -> str:
        return "an object from a call that is not compiled"

    @property
    def description(self) -> str:
        return self.name

    def used_as_data(self) -> None:
        self._used_as_data()

    def traced_class(self) -> Any:
        self.used_as_data()
        return self.trace.effect(f"the type of {self.name}", type, (self.proxy,))

    def attribute(self, name: str) -> Any:
        if name in ("shape", "dtype", "T", "ndim", "size") or name.startswith("__array"):
            self.used_as_data()
        return super().attribute(name)

    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        if name not in _NOT_FOR_DATA or frames.is_unpacking():
            self.used_as_data()
        return super().special(name, args)


def held(value: Any) -> HeldObject | None:
    return handler if type(value) is Proxy and type(handler := handler_of(value)) is HeldObject else None
