"""Finds the arrays on the GPU that a call can reach through globals and closures, and whether all can be lent.

A function that reads one is replaced by a copy, with copies of its cells and globals. A method, or a function that is
read from a module, cannot be replaced in that way.
"""

from __future__ import annotations

import collections
import dis
import enum
import functools
import gc
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from jitfuse._runtime import Dispatcher
from jitfuse.base.copies import original_of
from jitfuse.base.errors import Reason
from jitfuse.foreign import libraries
from jitfuse.foreign.kinds import Form, Kind, kind_of
from jitfuse.frontend.inspection import bytecode, kinds

_HOLDERS = (staticmethod, classmethod, property, functools.cached_property, collections.deque)  # noqa: TID251


class Namespace(NamedTuple):
    real: dict[str, Any]
    names: frozenset[str]  # that are read or assigned
    assigned: frozenset[str]


class _Route(enum.IntEnum):
    """The furthest that the way to an object has strayed from the arguments."""

    ARGUMENT = 0
    FUNCTION = 1
    CLOSED = 2  # through something of which no copy is made


def merged(known: dict[int, Namespace], more: dict[int, Namespace]) -> dict[int, Namespace]:
    """Return the namespaces with the names of both, which is `known` itself if nothing is new."""
    for key, (real, names, assigned) in more.items():
        old = known.get(key, Namespace(real, frozenset(), frozenset()))
        if not (names <= old.names and assigned <= old.assigned):
            known = known | {key: Namespace(real, names | old.names, assigned | old.assigned)}
    return known


def _globals_in(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from (each for each in bytecode.instructions_of(code) if each.opname.endswith("_GLOBAL"))
    for inner in bytecode.nested(code):
        yield from _globals_in(inner)


def _namespace_of(function: types.FunctionType) -> Namespace:
    uses = list(_globals_in(function.__code__))
    assigned = frozenset(use.argval for use in uses if use.opname != "LOAD_GLOBAL")
    return Namespace(original_of(function.__globals__), frozenset(use.argval for use in uses), assigned)


class Survey:
    def __init__(self, package: str, roots: Iterable[Any]) -> None:
        self._package = package
        self._kind_of: Callable[[type], Kind | None] = functools.cache(functools.partial(kind_of, package))
        self.namespaces: dict[int, Namespace] = {}  # of the functions that can be copied
        self._closed_namespaces: dict[int, Namespace] = {}
        self._routes: set[_Route] = set()  # by which arrays on the GPU are reached
        self._uses_library = False
        self._attributes: set[str] = set()  # the names in the code so far
        self._members: dict[str, list[Any]] = {}  # of classes and modules, until some code names them
        self._waiting, seen = [(root, _Route.ARGUMENT) for root in roots], {}
        while self._waiting:
            value, route = self._waiting.pop()
            if type(value) not in kinds.ATOMS and (id(value), route) not in seen:
                seen[id(value), route] = value
                self._visit(value, route)

    @property
    def has_outside_arrays(self) -> bool:
        return bool(self._routes - {_Route.ARGUMENT})

    @property
    def obstacle(self) -> Reason | None:
        if _Route.CLOSED in self._routes:
            return Reason("an array on the GPU is read through a class, a module or a method's globals")
        if self._uses_library:
            return Reason("code that calls CuPy or PyTorch reads an array on the GPU from outside")
        for key in self.namespaces.keys() & self._closed_namespaces.keys():
            copied, closed = self.namespaces[key], self._closed_namespaces[key]
            if shared := copied.names & closed.assigned or copied.assigned & closed.names:
                what = f"a method shares the global {min(shared)} with code that reads an array on the GPU from outside"
                return Reason(what)
        return None

    def _add(self, values: Iterable[Any], route: _Route) -> None:
        self._waiting += ((value, route) for value in values)

    def _is_users(self, module: str, file: str | None) -> bool:
        package = module.partition(".")[0]
        return package == self._package or (package != "jitfuse" and file is not None and not kinds.is_library(file))

    def _is_users_class(self, cls: type) -> bool:
        package = libraries.package_of(cls)
        is_own = package == self._package and not kinds.is_compiled_class(cls)
        return is_own or (package != "jitfuse" and not kinds.is_library_class(cls))

    def _visit(self, value: Any, route: _Route) -> None:
        cls, kind = type(value), self._kind_of(type(value))
        if kind and kind.library:
            self._routes |= {route} if kind.library.is_on_gpu(value) else set()
        elif cls is types.FunctionType:
            self._visit_function(value, max(route, _Route.FUNCTION))
        elif cls is Dispatcher:
            self._add([value._function], max(route, _Route.FUNCTION))
        elif cls is types.ModuleType:
            self._uses_library |= (name := value.__name__).partition(".")[0] in libraries.BY_MODULE
            if self._is_users(name, vars(value).get("__file__")):
                self._offer(vars(value), ())
        elif issubclass(cls, type):
            is_called = route is not _Route.ARGUMENT
            for base in filter(self._is_users_class, value.__mro__):
                special = {name for name in vars(base) if name.endswith("__") and (is_called or "init" not in name)}
                self._offer(vars(base), special)
        elif kind and kind.form is not Form.HOST_ARRAY:
            self._add((part for part in gc.get_referents(value) if part is not cls), route)
            self._add([cls], _Route.ARGUMENT)
        elif route is not _Route.ARGUMENT and (cls in _HOLDERS or self._is_users_class(cls)):
            self._add(gc.get_referents(value), _Route.CLOSED)

    def _offer(self, members: Any, used: Iterable[str]) -> None:
        for name, member in list(members.items()):
            if name in used or name in self._attributes:
                self._add([member], _Route.CLOSED)
            else:
                self._members.setdefault(name, []).append(member)

    def _visit_function(self, function: types.FunctionType, route: _Route) -> None:
        self._add([function.__closure__, function.__defaults__, function.__kwdefaults__], route)
        self._uses_library |= libraries.package_of(function) in libraries.BY_MODULE
        if not self._is_users(str(function.__module__), function.__code__.co_filename):
            return
        self._attributes |= (attributes := bytecode.names_in(function.__code__))
        for name in attributes:
            self._add(self._members.pop(name, ()), _Route.CLOSED)
        found = _namespace_of(function)
        self._add(map(found.real.get, found.names), route)
        if route is _Route.CLOSED:
            self._closed_namespaces = merged(self._closed_namespaces, {id(found.real): found})
        else:
            self.namespaces = merged(self.namespaces, {id(found.real): found})
