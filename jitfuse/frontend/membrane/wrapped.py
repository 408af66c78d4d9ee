"""The handler of an object for which a `Wrapper` stands. Traced code holds its proxy, and adapters hold its wrapper."""

from __future__ import annotations

import contextlib
import functools
import operator
import types
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from jitfuse._runtime import MISSING
from jitfuse.base.errors import Unsupported
from jitfuse.base.walks import Visit
from jitfuse.codegen.records import record
from jitfuse.frontend.inspection import frames, kinds
from jitfuse.frontend.membrane.default import DefaultHandler
from jitfuse.frontend.membrane.objects import lookup
from jitfuse.frontend.membrane.reads import Membrane
from jitfuse.frontend.phase import EAGER
from jitfuse.frontend.rolling import iterables
from jitfuse.frontend.stand_ins.number import Number, pinned
from jitfuse.frontend.stand_ins.proxy import OPERATIONS, WrapperProxy, handler_of
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.ops.core.array import ARITHMETIC, RELATIONS, UNARY, Recipe
from jitfuse.ops.core.registry import Method
from jitfuse.wrappers import ABSENT, Wrapper, dtype_of, table_of

_REFLECTED = {f"r{name}": OPERATIONS[name] for name in (*ARITHMETIC, "divmod")}
_OPERATORS = frozenset({*ARITHMETIC, *(f"i{name}" for name in ARITHMETIC), *RELATIONS, *UNARY, "divmod", "round"})
_OF_ITEMS = frozenset({"getitem", "setitem", "delitem"})
_CONVERSIONS = frozenset({"len", "bool", "int", "float", "complex", "contains"})
# Whoever reads or calls one of these is about to use the object's memory.
_MEMORY = frozenset(
    {"__array__", "__array_interface__", "__array_struct__", "__dlpack__", "__array_wrap__", "_exported"}
)
_DTYPE = operator.attrgetter("dtype")  # quicker than `dtype_of`, where no subclass could be in the way
_METHODS = (types.FunctionType, types.MethodDescriptorType)


class Adapters(Protocol):
    """Runs the adapters of one trace."""

    membrane: Membrane
    has_looped: bool
    store_in_python: str

    def attempt(
        self, cls: type[Wrapper], function: Callable[..., Any], args: Sequence[Any], kwargs: Any = None
    ) -> Any: ...

    def by_library(
        self, refusal: Refusal, what: str, function: Any, args: Sequence[Any], kwargs: Any = None
    ) -> Any: ...

    def apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Any: ...

    def running(self, function: Callable[..., Any], *args: Any) -> Any: ...

    def from_number(self, cls: type[Wrapper], constants: tuple[Any, ...], scalar: Any) -> Any: ...

    def to_field(self, value: Any) -> Any: ...

    def from_field(self, value: Any) -> Any: ...


class Refusal:
    """The outcome of an attempt that the library has to make again. Its error is None if that was foreseen."""

    def __init__(self, why: str = "", error: Exception | None = None) -> None:
        self.why, self.error = why, error


@record
class _Family:
    """Makes the wrappers that are alike but for the scalar that each holds."""

    adapters: Adapters
    cls: type[Wrapper]
    constants: tuple[Any, ...]

    def __call__(self, scalar: Any) -> Any:
        return self.adapters.from_number(self.cls, self.constants, scalar)


class _Unbuilt:
    """Takes the place of the real object of a made wrapper, for `isinstance`."""

    def __init__(self, kind: type) -> None:
        self._kind = kind

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kind, name)


class Wrapped(DefaultHandler):
    """A made wrapper is `local` until it escapes. Its fields hold proxies, so they are traced as any instance's are.

    Nothing but its proxy and its wrapper keeps it alive, so adapters can tell which of theirs are still in use.
    """

    proxy_type = WrapperProxy
    leads_to_users_code = False

    def __init__(self, adapters: Adapters, cls: type[Wrapper], real: Any = MISSING, slot: int | None = None) -> None:
        self.membrane, self.trace, self._real, self.slot = adapters.membrane, adapters.membrane.trace, real, slot
        self.adapters, self.cls, self.local = adapters, cls, real is MISSING
        self.fields = {}
        self.notes: dict[str, Any] = {}
        self.reads: dict[Any, Any] = {}  # what the adapter has read of a given object
        self.changes: tuple[Any, int] | None = None  # the owner of its stores, and the slot of that
        self._proxy = None
        self._wrapper: Callable[[], Wrapper | None] = lambda: None
        self._is_unwrapping = self._is_unwrapped = self._is_known_whole = False

    @property
    def wrapper(self) -> Wrapper:
        if (wrapper := self._wrapper()) is None:
            object.__setattr__(wrapper := object.__new__(self.cls), "_fields_", self)
            self.note_wrapper(wrapper)
        return wrapper

    def note_wrapper(self, wrapper: Wrapper) -> None:
        self._wrapper = weakref.ref(wrapper)

    @property
    def kind(self) -> type:
        return self.adapters.running(getattr, self.wrapper, "_type_") if self.local else type(self._real)

    @property
    def real(self) -> Any:
        return _Unbuilt(self.kind) if self.local else self._real

    @property
    def identity(self) -> object:
        return self.cls if self.local else id(self._real)

    @property
    def description(self) -> str:
        if self.kind is np.ndarray and not self.local:
            return f"an array of {table_of(self._real) or f'dtype {self._real.dtype}'}"
        return super().description

    @property
    def is_view(self) -> bool:
        return self.local and self.adapters.running(getattr, self.wrapper, "_is_view_")

    def _as_number(self) -> tuple[Any, ...] | None:
        if self.cls._as_number_ is Wrapper._as_number_ or (not self.local and isinstance(self._real, np.ndarray)):
            return None
        with contextlib.suppress(Unsupported):
            return self.adapters.running(self.wrapper._as_number_)
        return None

    @property
    def family(self) -> _Family | None:
        """What makes one like it from another `handle`, if it is merged and carried as a number is."""
        return _Family(self.adapters, self.cls, parts[:-1]) if (parts := self._as_number()) else None

    @property
    def handle(self) -> Any:
        return (parts := self._as_number()) and parts[-1]

    def guard(self) -> None:
        super().guard()
        if issubclass(self.kind, np.ndarray | np.generic):
            read = _DTYPE if self.kind in (np.ndarray, np.datetime64, np.timedelta64) else dtype_of
            self.membrane.test("equal", self.membrane.read("call", self.slot, read, ".dtype"), dtype_of(self._real))

    # For its wrapper

    def field(self, name: str) -> Any:
        if not (self.local or self._is_unwrapped or self._is_unwrapping or name.startswith("__")):
            self._is_unwrapping = True
            try:
                self.wrapper._unwrap_()
            finally:
                self._is_unwrapping = False
            self._is_unwrapped = True
        if name not in self.fields:
            raise AttributeError(f"a {self.cls.__name__} has no field {name!r}")
        return self.adapters.from_field(self.fields[name])

    def set_field(self, name: str, value: Any) -> None:
        if not (self.local or self._is_unwrapping):  # it may have escaped in the middle of an operation
            raise Unsupported
        self.fields[name] = self.adapters.to_field(value)

    def forget_reads(self) -> None:
        self.fields, self.reads, self.changes, self._is_unwrapped = {}, {}, None, False

    # The way out

    def recipe(self) -> Recipe:
        function, *args = self.adapters.running(self.wrapper._rewrap_)
        return Recipe(function, self.adapters.to_field(tuple(args)))

    def _made_parts(self) -> set[Wrapped] | None:
        """Return the made wrappers that it consists of, with itself, leaving out those that are known to be whole.

        Return None if a loop that became a repeat has dropped some of their arrays, as only a dead variable holds it.
        """
        parts, waiting = set[Wrapped](), [self.proxy]
        while waiting:
            if type(field := waiting.pop()) is tuple:
                waiting += field
            elif type(field) is Tracer and field._real is None:
                return None
            elif type(field) is WrapperProxy:
                part: Any = handler_of(field)
                if part.local and not part._is_known_whole and part not in parts:
                    parts.add(part)
                    waiting += part.fields.values()
        return parts

    def escape(self) -> Visit:
        if not self.local:
            return self._real
        if (parts := self._made_parts()) is None:
            return None
        for part in parts:  # so that a long chain is searched once, and not again from each of its links
            part._is_known_whole = True
        try:
            recipe = self.recipe()
            args = yield recipe.args
        finally:
            for part in parts:
                part._is_known_whole = False
        if self.local:  # still, though the stores that waited have now been made
            self._real, self.local = recipe.function(*args), False
            self.forget_reads()
            self.membrane.remember(self._real, self.proxy)
        return self._real

    # For traced code

    def _step(self, what: str, adapted: Any, function: Any, args: Sequence[Any], kwargs: Any = None) -> Any:
        """Call a method of the wrapper, or else have the library call a function on the real object."""
        found = self.adapters.attempt(self.cls, adapted, (self.proxy, *args), kwargs) if adapted else Refusal()
        if type(found) is not Refusal:
            return found
        return self.adapters.by_library(found, f"{what} of {self.description}", function, (self.proxy, *args), kwargs)

    def _adapted(self, name: str) -> Any:
        return None if name.startswith("_") or (found := lookup(self.cls, name)) is MISSING else found

    def _exposed(self) -> Any:
        what = f"{self.description} was passed to code that is not compiled"
        if frames.is_calling():
            self.trace.consider_flow(what)
        self.trace.go_eager(what)
        return self.trace.outbound.unwrap(self.proxy)

    def attribute(self, name: str) -> Any:
        if name == "_exported":
            return self._exposed
        adapted, found = self._adapted(name), lookup(self.kind, name)
        if type(adapted) is property:
            return self._step(f".{name}", lambda wrapper, _: adapted.__get__(wrapper), getattr, (name,))
        if (adapted and found is not MISSING) or type(found) in _METHODS:
            return self.bound(name)
        if name in _MEMORY and found is not MISSING:
            return getattr(self._exposed(), name)
        if found is not MISSING and not self.kind.__dictoffset__ and kinds.is_inert(found):
            return found
        if found is MISSING and name.startswith("__"):
            value = ABSENT
        else:
            value = self._step(f".{name}", self.cls._getattr_ if found is MISSING else None, getattr, (name,))
        if value is ABSENT:
            if self.adapters.store_in_python and not name.startswith("_"):
                self.trace.give_up_plan(f"{self.adapters.store_in_python} may have added .{name}")
            raise AttributeError(f"{self.kind.__name__!r} object has no attribute {name!r}")
        return value

    def call_method(self, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if name in _MEMORY:
            self._exposed()
        return self._step(f".{name}", self._adapted(name), Method(name), args, kwargs)

    def _converted(self, name: str, args: tuple[Any, ...]) -> Any:
        """Return the result of a function such as `len`, which may still be a stand-in."""
        return self.adapters.apply(OPERATIONS[name], (self.proxy, *args), None)

    def length(self) -> Any:
        return self._converted("len", ())

    def _iterated(self) -> Any:
        """Return the tuple or the other wrapper that a loop goes over in its place, if there is one."""
        return self.adapters.attempt(self.cls, self.cls._apply_, (iter, (self.proxy,), {}))

    def by_position(self) -> tuple[Any, Callable[[Any], Any], Any] | None:
        if type(other := self._iterated()) is WrapperProxy:
            self.adapters.has_looped = True
            return handler_of(other).by_position()
        if self.cls._item_ is Wrapper._item_ or self.trace.phase is EAGER:
            return None
        if type(self.adapters.attempt(self.cls, self.cls._item_, (self.proxy, None))) is Refusal:
            return None
        return self.length(), functools.partial(self._item, self.proxy), self.proxy

    def _item(self, proxy: Any, position: Any) -> Any:
        exits = len(self.trace.journal.exit_stubs)
        item = self._step("an item", self.cls._item_, operator.getitem, (position,))
        if len(self.trace.journal.exit_stubs) > exits:  # Python cannot go on from the head of a loop
            self.trace.give_up_plan(f"an item of {self.description} may be left to Python")
        return item

    def _iterator(self) -> Iterator[Any]:
        if (items := iterables.of_wrapper(self.trace, self.proxy)) and (frame := next(frames.traced(), None)):
            return items.iterated_by(frame)
        return iter(found) if type(found := self._iterated()) is tuple else super().special("iter", ())

    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        if name in _REFLECTED:
            return self.adapters.apply(frames.as_written(_REFLECTED[name], args[0]), (args[0], self.proxy), None)
        if name in _OPERATORS or name in _OF_ITEMS:
            return self.adapters.apply(OPERATIONS[name], (self.proxy, *args), None)
        if name in _CONVERSIONS:
            value = self._converted(name, args)
            return _PLAIN[name](value) if type(value) in (Tracer, Number) else pinned(value)
        if name == "setattr":
            return self._step(f"an assignment to .{args[0]}", self.cls._setattr_, setattr, args)
        return self._iterator() if name == "iter" else super().special(name, args)


_PLAIN: dict[str, Callable[[Any], Any]] = {
    "len": operator.index, "contains": bool, "bool": bool, "int": int, "float": float, "complex": complex,
}  # fmt: skip
