"""The treatment of an object of which nothing is known."""

from __future__ import annotations

import operator
import types
from collections.abc import Mapping
from typing import Any

from jitfuse.frontend.base_trace import BaseTrace
from jitfuse.frontend.inspection import frames
from jitfuse.frontend.inspection.kinds import is_library_class, with_article
from jitfuse.frontend.membrane.reads import Membrane
from jitfuse.frontend.stand_ins.facades import method_maker
from jitfuse.frontend.stand_ins.proxy import OPERATIONS, Handler, handler_of
from jitfuse.frontend.stand_ins.tracer import CONCRETISERS
from jitfuse.ops.core.registry import Method, name_of

# Python insists on a real value of the right type from these.
_CONVERSIONS = frozenset({*CONCRETISERS, "len", "contains", "fspath", "dir"})
_IN_WORDS = {
    "iter": "a loop over", "next": "the next item of", "getitem": "indexing", "setitem": "an assignment to an item of",
    "enter": "a `with` block on", "exit": "the end of a `with` block on", "bool": "a test of", "len": "the length of",
}  # fmt: skip


@method_maker
def _unknown_method(name: str, proxy: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    handler: Any = handler_of(proxy)
    what = (
        f"a `with` block on {handler.description}"
        if name == "__enter__"
        else f"a call of .{name} of {handler.description}"
    )
    return handler.trace.effect(what, Method(name), (proxy, *args), kwargs)


class DefaultHandler(Handler):
    """Takes whatever is done with the object for an effect. Subclasses know better."""

    trace: BaseTrace
    is_guarded_by_identity = False

    def __init__(self, membrane: Membrane, real: Any, slot: int | None) -> None:
        self.membrane, self.trace, self.real, self.slot = membrane, membrane.trace, real, slot
        self._proxy = None

    def traced_class(self) -> Any:
        return self.membrane.wrap(cls := self.kind, self.membrane.constant(cls), frames.role)

    def guard(self) -> None:
        """Make sure that on a later call the object in this slot would get the same treatment."""
        if self.is_guarded_by_identity:
            self.membrane.test("is", self.slot, self.real)
        else:
            self.membrane.test("type", self.slot, type(self.real))

    @property
    def name(self) -> str:
        return name_of(self.real) if is_library_class(type(self.real)) else f"a {type(self.real).__name__}"

    @property
    def description(self) -> str:
        return with_article(self.kind.__name__)

    def used_as_data(self) -> None:
        """Take note that the object meets arrays, or is asked for its type."""

    def attribute(self, name: str) -> Any:
        if self.trace.flow and (
            name == "__enter__" or frames.role() == "called"
        ):  # so that one callback finds the method and calls it
            return types.MethodType(_unknown_method(name), self.proxy)
        return self.trace.effect(f"reading .{name} of {self.description}", getattr, (self.proxy, name))

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        return self.trace.effect(f"a call of {self.name}", operator.call, (self.proxy, *args), kwargs)

    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        what = f"an assignment to .{args[0]} of" if name == "setattr" else _IN_WORDS.get(name, f"__{name}__ of")
        result = self.trace.effect(f"{what} {self.description}", OPERATIONS[name], (self.proxy, *args))
        return self.trace.outbound.copy_out(result) if name in _CONVERSIONS else result
