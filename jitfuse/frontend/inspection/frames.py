"""The running frames of traced code."""

from __future__ import annotations

import ctypes
import operator
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any, Protocol

from jitfuse._runtime import MISSING
from jitfuse.base.callers import call_from
from jitfuse.base.errors import Source
from jitfuse.frontend.inspection import bytecode, frame_readers, loop_variables, uses
from jitfuse.frontend.phase import EAGER, Phase

_SHOWN_WARNINGS = "__warningregistry__"


class Releaser(Protocol):
    """A trace, as the code that gives values to traced frames sees it."""

    phase: Phase

    def released(self, value: Any, frame: FrameType) -> Any:
        """Return what a frame of an eager call gets for a value that has come through the membrane."""


class HotNames(Protocol):
    """Knows which globals and functions an eager call uses so often that they bypass the membrane."""

    plain_names: set[str]

    def note_use(self, used: str | CodeType) -> bool: ...


class GlobalsReader(Protocol):
    """Wraps the globals and the modules that traced code asks for."""

    @property
    def trace(self) -> Releaser: ...

    def read_global(self, namespace: dict[str, Any], name: str) -> Any: ...

    def import_module(self, name: str, *args: Any) -> Any: ...

    def namespace_slot(self, namespace: dict[str, Any]) -> int | None: ...

    def real_copy(self, value: Any) -> Any: ...


class Scope(dict[str, Any]):
    """The globals of a cloned function. Python asks a subclass of dict for each name that it reads."""

    __slots__ = ("_hot", "_looked_into", "_plain", "_watched", "builtins", "membrane", "real")

    def __init__(self, membrane: GlobalsReader, function: Any, hot: HotNames, watched: Collection[int]) -> None:
        """`watched` has the ids of the frames of an eager call whose operands may still be stand-ins."""
        real, builtins = function.__globals__, function.__builtins__
        # Tracebacks, warnings, imports and debuggers read these without asking.
        names = ("__name__", "__file__", "__package__", "__spec__", "__loader__", _SHOWN_WARNINGS)
        super().__init__({name: real[name] for name in names if name in real})
        self["__builtins__"] = builtins | {"__import__": _import}  # where C code looks for `open`, `iter` and the like
        self.membrane, self.real, self.builtins = membrane, real, builtins
        self._hot, self._plain, self._watched = hot, hot.plain_names, watched
        self._looked_into: dict[CodeType, bool] = {}

    def __getitem__(self, name: str) -> Any:
        if name in self._plain and not (self._watched and id(sys._getframe(1)) in self._watched):
            return self.real[name] if name in self.real else self.builtins[name]
        if name == "__builtins__":
            return self.builtins
        membrane = self.membrane
        for namespace in (self.real, self.builtins):
            if (value := membrane.read_global(namespace, name)) is not MISSING:
                if membrane.trace.phase is not EAGER:
                    return value
                self._hot.note_use(name)
                return membrane.trace.released(value, sys._getframe(1))
        return super().__getitem__(name)  # a debugger may have put it here

    def __contains__(self, name: object) -> bool:
        """Answer for the module, so that cloudpickle finds the globals of a function that traced code made."""
        return name in self.real

    def copy(self) -> dict[str, Any]:
        """Copy the module's globals, for code that has found this object in its caller's frame."""
        return self.real.copy()

    def is_looked_into(self, code: CodeType) -> bool:
        """Return whether some code makes a call that may look up variables in its frame."""
        if code not in self._looked_into:
            self._looked_into[code] = bool(frame_readers.names_in(code, self.real))
        return self._looked_into[code]

    def real_variables(self, frame: FrameType) -> dict[str, Any]:
        """Return what the variables of a traced frame stand for."""
        return {name: self.membrane.real_copy(value) for name, value in variables(frame).items() if name[0] != "."}

    def share_shown_warnings(self) -> None:
        """Tell the module which warnings its traced code has shown, so that they are not shown again."""
        if shown := self.get(_SHOWN_WARNINGS):
            self.real.setdefault(_SHOWN_WARNINGS, shown)


def _import(name: str, scope: Any = None, *args: Any) -> Any:
    module = scope.membrane.import_module(name, scope.real, *args)
    return scope.membrane.trace.released(module, sys._getframe(1)) if scope.membrane.trace.phase is EAGER else module


def traced() -> Iterator[FrameType]:
    """Yield the running frames of traced code, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if type(frame.f_globals) is Scope:
            yield frame
        frame = frame.f_back


def place() -> frozenset[tuple[int, int]]:
    """Return a key for the instruction that traced code is at, and for the calls that have led there, each once."""
    found = set()
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if type(frame.f_globals) is Scope:
            found.add((id(frame.f_code), frame.f_lasti))
        frame = frame.f_back
    return frozenset(found)


def sources() -> Iterator[Source]:
    """Yield the line that each running frame of traced code is at, innermost first."""
    return (Source(frame.f_code.co_filename, frame.f_lineno or 0) for frame in traced())


def source() -> Source | None:
    return next(sources(), None)


def call_from_traced_line(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a function as if from the user's line, since warnings and log records name their caller."""
    for frame in traced():
        return call_from(frame, function, args, kwargs)
    return function(*args, **kwargs)


def is_looked_into(frame: FrameType | None) -> bool:
    """Return whether a frame is traced, and makes a call that may look up its variables."""
    return frame is not None and type(scope := frame.f_globals) is Scope and scope.is_looked_into(frame.f_code)


def place_in_source() -> tuple[str, int, int] | None:
    return next((bytecode.place_at(frame.f_code, frame.f_lasti) for frame in traced()), None)


def is_debugged() -> bool:
    """Return whether a debugger is stepping through this thread, whose user expects to see the function's frame."""
    debugger = getattr(sys.modules.get("bdb"), "Bdb", ())
    return isinstance(getattr(sys.gettrace(), "__self__", None), debugger)


def _running() -> str:
    return next((bytecode.text_at(frame.f_code, frame.f_lasti) for frame in traced()), "")


def is_calling() -> bool:
    return _running().startswith(tuple(bytecode.CALLS))


def is_formatting() -> bool:
    """Return whether traced code is at a field of an f-string, or at a `%` that may be a string's."""
    return _running().startswith(("FORMAT_", "CONVERT_VALUE", "BINARY_OP %"))


def next_attribute() -> str | None:
    """Return the attribute that is read at once of the result of the running call."""
    return next((bytecode.attribute_after(frame.f_code, frame.f_lasti) for frame in traced()), None)


def starts_a_loop() -> bool:
    """Return whether the iterator that traced code is asking for goes to a loop, and to nothing else."""
    return next((loop_variables.feeds_a_loop(frame.f_code, frame.f_lasti) for frame in traced()), False)


def is_unpacking() -> bool:
    return _running().startswith("UNPACK_")


def discards_result() -> bool:
    return next((bytecode.is_discarded(frame.f_code, frame.f_lasti) for frame in traced()), False)


def is_making_a_manager() -> bool:
    """Return whether it is `contextlib.contextmanager` that is calling a generator function."""
    frame = next(traced(), None)
    return frame is not None and frame.f_code.co_qualname == "_GeneratorContextManagerBase.__init__"


def has_handler() -> bool:
    return any(map(bytecode.has_handler, traced()))


def has_control_flow() -> bool:
    return any(bytecode.has_jump(frame.f_code) for frame in traced())


def is_in_loop() -> bool:
    return any(bytecode.is_in_loop(frame.f_code, frame.f_lasti) for frame in traced())


def loops_around() -> list[str]:
    """Return "for" or "while" for each loop that traced code is in, with those around its calls."""
    return [loop for frame in traced() for loop in bytecode.loops_around(frame.f_code, frame.f_lasti)]


def is_in_recursion() -> bool:
    functions = [(frame.f_code.co_filename, frame.f_code.co_qualname, frame.f_lineno) for frame in traced()]
    return len(functions) - len(set(functions)) > 1


def mentions(*names: str) -> bool:
    """Return whether some running function has one of these among its globals or attributes."""
    return any(name in frame.f_code.co_names for frame in traced() for name in names)


def may_ask_identity() -> bool:
    """Return whether traced code may use `is` on the NumPy bool that it is computing."""
    return any(
        "compared by identity" in uses.of_result(frame.f_code, frame.f_lasti) or uses.names_a_numpy_bool(frame.f_code)
        for frame in traced()
    )


def assigns(name: object) -> bool:
    return type(name) is str and any(name in bytecode.assigned_names(frame.f_code) for frame in traced())


def role(of_result: bool = False) -> bytecode.Role:
    """Return what traced code is about to do with the global or attribute that it reads, or with a call's result."""
    return next((bytecode.role_at(frame.f_code, frame.f_lasti, of_result) for frame in traced()), "other")


def as_written(function: Callable[..., Any], left: Any) -> Callable[..., Any]:
    """Return the in-place form of an operator if traced code has applied that to a list, a set or a dict.

    For `items += other`, Python asks a stand-in's reflected operator before it lets the list change itself.
    """
    frame = next(traced(), None) if type(left) in (list, set, dict) else None
    in_place = frame is not None and bytecode.is_in_place(frame.f_code, frame.f_lasti)
    return getattr(operator, f"i{function.__name__.rstrip('_')}", function) if in_place else function


def is_comparing() -> bool:
    """Return whether traced code is at an operator such as `<`."""
    frame = next(traced(), None)
    return frame is not None and bytecode.is_comparison(frame.f_code, frame.f_lasti)


def variables(frame: FrameType) -> dict[str, Any]:
    found = dict(live := frame.f_locals)
    if sys.version_info < (3, 13):  # that is a copy too, which would keep its values alive
        live.clear()
    return found


def _write_back(frame: FrameType) -> None:
    if sys.version_info < (3, 13):
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))


def assign(frame: FrameType, name: str, value: Any) -> None:
    frame.f_locals[name] = value
    _write_back(frame)


def assign_all(frame: FrameType, values: dict[str, Any]) -> None:
    (live := frame.f_locals).update(values)
    _write_back(frame)
    if sys.version_info < (3, 13):
        live.clear()


def replace_locals(frame: FrameType, replace: Callable[[Any], Any]) -> None:
    live = frame.f_locals
    for name, value in list(live.items()):
        if (new := replace(value)) is not value:
            live[name] = new
    _write_back(frame)
