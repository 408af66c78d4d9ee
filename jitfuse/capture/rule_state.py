"""Makes a plan depend on what the user's rules read from outside: globals, cells and defaults, and what those hold."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jitfuse import _runtime
from jitfuse.base.rules import Rule
from jitfuse.capture import values
from jitfuse.capture.script import Script, is_frozen


@functools.lru_cache(maxsize=256)
def _names(code: types.CodeType) -> tuple[str, ...]:
    inner = (name for constant in code.co_consts if type(constant) is types.CodeType for name in _names(constant))
    return tuple(dict.fromkeys((*code.co_names, *inner)))


def _is_users(value: Any) -> bool:
    """Whether a function, class or module comes from outside the installed libraries, which are taken not to change."""
    if type(value) is types.FunctionType:
        return not values.is_library(value.__code__.co_filename)
    module = value if isinstance(value, types.ModuleType) else sys.modules.get(value.__module__)
    file = getattr(module, "__file__", None)
    return not values.is_library(file) if file else getattr(module, "__name__", "") not in sys.stdlib_module_names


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


def _state(value: Any, names: tuple[str, ...], seen: set[Any]) -> Any:
    """Something that is equal as long as code that uses these attribute names sees the same in `value`."""
    if value is None or isinstance(value, int | float | complex | str | bytes | np.generic):
        return type(value), repr(value)
    if type(value) is np.ndarray:
        return value.dtype, value.shape, _Same(value) if is_frozen(value) else value.tobytes()
    if (id(value), names) in seen:
        return _Same(value)
    seen.add((id(value), names))
    parts: list[Any] = []
    if type(value) is types.FunctionType:
        if _is_users(value):
            parts, names = [value.__code__, *_reads(value)], tuple(dict.fromkeys(names + _names(value.__code__)))
    elif isinstance(value, dict | list | tuple | set):
        parts = [*value, *value.values()] if isinstance(value, dict) else [*value]
    elif isinstance(value, functools.partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, types.MethodType):
        parts, names = [value.__func__, value.__self__], names + _names(value.__func__.__code__)
        return [_state(part, names, seen) for part in parts]
    elif type(value) is _runtime.Dispatcher:
        parts = [value._function]
    elif isinstance(value, type | types.ModuleType):
        owners = filter(_is_users, getattr(value, "__mro__", [value]))
        parts = [vars(owner).get(name) for owner in owners for name in (*names, "__call__")]
    else:
        slots = [name for name in names if isinstance(getattr(type(value), name, None), types.MemberDescriptorType)]
        parts = [type(value), *getattr(value, "__dict__", {}).values(), *(getattr(value, n, None) for n in slots)]
    return _Same(value), [_state(part, names, seen) for part in parts]


def _is_closed(function: Any) -> bool:
    """Whether it reads nothing but libraries, as most rules do. Those cost a hit nothing."""
    if type(function) is not types.FunctionType:
        return isinstance(function, np.ufunc | type(np.sum))
    scope = function.__globals__
    named = [scope[name] for name in _names(function.__code__) if name in scope]
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    has_defaults = function.__defaults__ or function.__kwdefaults__
    return not has_defaults and all(isinstance(v, types.ModuleType) and not _is_users(v) for v in (*named, *cells))


def guard_rules(rules: Sequence[Rule], guards: Script) -> None:
    if functions := [function for rule in rules for function in rule.functions.values() if not _is_closed(function)]:
        then = _state(functions, (), set())
        unchanged = guards.read("call", [0], lambda _: _state(functions, (), set()) == then, "what a rule reads")
        guards.test("is", [unchanged], True)
