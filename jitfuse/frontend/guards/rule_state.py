"""Makes a plan depend on what the user's rules read from outside: globals, cells and defaults, and what those hold."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jitfuse import _runtime
from jitfuse.base.attributes import dict_of
from jitfuse.base.rules import Rule
from jitfuse.frontend.guards.script import Script
from jitfuse.frontend.inspection import kinds


@functools.lru_cache(maxsize=256)
def _names(code: types.CodeType) -> tuple[str, ...]:
    inner = (name for constant in code.co_consts if type(constant) is types.CodeType for name in _names(constant))
    return tuple(dict.fromkeys((*code.co_names, *inner)))


def _is_users(value: Any) -> bool:
    """Return whether a function, class or module is not from an installed library, which is taken not to change."""
    if type(value) is types.FunctionType:
        return not kinds.is_library(value.__code__.co_filename)
    module = value if isinstance(value, types.ModuleType) else sys.modules.get(value.__module__)
    file = getattr(module, "__file__", None)
    return not kinds.is_library(file) if file else getattr(module, "__name__", "") not in sys.stdlib_module_names


def _reads(function: types.FunctionType) -> Iterator[Any]:
    yield from (function.__globals__.get(name) for name in _names(function.__code__))
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # it is empty
            yield None
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())


class _Same:
    """Compares by identity, and keeps its object alive so that no other can take its place."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.value is other.value


def _parts(value: Any, names: tuple[str, ...]) -> tuple[list[Any], tuple[str, ...]]:
    """Return what code that uses these attribute names can see in an object, and the names that apply below it."""
    if type(value) is types.FunctionType:
        if not _is_users(value):
            return [], names
        return [value.__code__, *_reads(value)], tuple(dict.fromkeys(names + _names(value.__code__)))
    if isinstance(value, dict | list | tuple | set):
        return [*value, *value.values()] if isinstance(value, dict) else [*value], names
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords], names
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__], tuple(dict.fromkeys(names + _names(value.__func__.__code__)))
    if type(value) is _runtime.Dispatcher:
        return [value._function], names
    if isinstance(value, type | types.ModuleType):
        owners = filter(_is_users, getattr(value, "__mro__", [value]))
        return [vars(owner).get(name) for owner in owners for name in (*names, "__call__")], names
    slots = [name for name in names if isinstance(getattr(type(value), name, None), types.MemberDescriptorType)]
    return [type(value), *dict_of(value).values(), *(getattr(value, n, None) for n in slots)], names


def _state(root: Any) -> list[Any]:
    """Return a flat list that is equal for as long as the functions in `root` see the same."""
    state: list[Any] = []
    waiting: list[tuple[Any, tuple[str, ...]]] = [(root, ())]
    seen: dict[Any, Any] = {}  # with the objects, which keep their ids taken
    while waiting:
        value, names = waiting.pop()
        if value is None or isinstance(value, int | float | complex | str | bytes | np.generic):
            state.append((type(value), repr(value)))
        elif type(value) is np.ndarray:
            owner = _runtime.frozen_owner(value)
            contents = value.tobytes() if owner is None else (_Same(value), owner.version())
            state.append((value.dtype, value.shape, contents))
        elif (id(value), names) in seen:
            state.append(_Same(value))
        else:
            seen[id(value), names] = value
            parts, names = _parts(value, names)
            state.append((None if isinstance(value, types.MethodType) else _Same(value), len(parts)))
            waiting += [(part, names) for part in parts]
    return state


def _is_closed(function: Any) -> bool:
    """Return whether a function reads nothing but libraries, as most rules do, so that it needs no guard."""
    if type(function) is not types.FunctionType:
        return isinstance(function, np.ufunc | type(np.sum))
    scope = function.__globals__
    named = [scope[name] for name in _names(function.__code__) if name in scope]
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    has_defaults = function.__defaults__ or function.__kwdefaults__
    return not has_defaults and all(isinstance(v, types.ModuleType) and not _is_users(v) for v in (*named, *cells))


def guard_rules(rules: Sequence[Rule], guards: Script) -> None:
    if functions := [function for rule in rules for function in rule.functions.values() if not _is_closed(function)]:
        then = _state(functions)
        unchanged = guards.read("call", [0], lambda _: _state(functions) == then, "what a rule reads")
        guards.test("is", [unchanged], True)
