"""Functions that run the same code under equal options share their plans and their account.

So one that is decorated anew on each call of another is compiled once. The guards cover all that may differ between two
of them, such as cells and defaults. The copies of a function that a worker gets with its tasks have equal code, and are
one family too.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import types
import weakref
from collections import deque
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any

from jitfuse import system
from jitfuse.base.copies import is_copy
from jitfuse.base.options import Options

if TYPE_CHECKING:
    from jitfuse.frontend.entries.entry import Entry
    from jitfuse.frontend.history import History

_KEPT_FAMILIES = 16
_DEPTH = 3  # to which the functions that a function holds tell it from others


class Family:
    def __init__(self, codes: tuple[types.CodeType, ...] = ()) -> None:
        self._codes = codes  # whose ids are in its key
        self.history: History | None = None
        self.entries: list[Entry] = []  # of all its members, the newest first


_families: weakref.WeakValueDictionary[Hashable, Family] = weakref.WeakValueDictionary()
_decorated: weakref.WeakValueDictionary[Hashable, types.CodeType] = weakref.WeakValueDictionary()
_kept: deque[Family] = deque(maxlen=_KEPT_FAMILIES)  # of code that is likely to come again; they outlive their members
_lock = threading.RLock()
system.hold_across_forks(_lock)


def _functions(function: Any, depth: int = _DEPTH) -> Iterator[types.FunctionType]:
    """Yield a callable's function, and the functions in its cells, as a decorator's wrapper has one."""
    if type(function) is types.MethodType:
        yield from _functions(function.__func__, depth)
    elif type(function) is functools.partial and depth:
        for part in (function.func, *function.args, *function.keywords.values()):
            yield from _functions(part, depth - 1)
    elif type(function) is types.FunctionType:
        yield function
        for cell in function.__closure__ or () if depth else ():
            with contextlib.suppress(ValueError):  # it is empty
                yield from _functions(cell.cell_contents, depth - 1)


def _identity(function: types.FunctionType) -> Hashable:
    code = function.__code__
    return (code, code.co_filename, code.co_qualname) if is_copy(function) else id(code)


def family_of(function: Any, options: Options, afresh: bool = False, is_unpickled: bool = False) -> Family:
    """Return the family of a function that has just been decorated, or start it again."""
    if not (functions := list(_functions(function))):
        return Family()
    codes = tuple(each.__code__ for each in functions)
    rules = ((rule.name, *map(id, rule.functions.values())) for rule in options.rules)
    settings = options.strict, options.fastmath, options.disable, options.device, *rules
    key: Hashable = type(function).__name__, tuple(map(_identity, functions)), settings
    will_recur = is_unpickled or any(map(is_copy, functions))
    with _lock:
        family = _families.get(key)
        with contextlib.suppress(ValueError):
            _kept.remove(family)  # type: ignore[arg-type]
        if afresh or not family:
            family = _families[key] = Family(codes)
        if (will_recur or key in _decorated) and not afresh:
            _kept.append(family)
        _decorated[key] = codes[-1]
    return family


def forget_all() -> None:
    """Let the functions that are decorated from now on share nothing with earlier ones."""
    for known in (_families, _decorated, _kept):
        known.clear()
