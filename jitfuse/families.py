"""Functions that run the same code under equal options share their plans and their account.

So one that is decorated anew on each call of another is compiled once. The guards cover all that may differ between two
of them, such as cells and defaults.
"""

from __future__ import annotations

import contextlib
import functools
import types
import weakref
from collections import deque
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any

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
_kept: deque[Family] = deque(maxlen=_KEPT_FAMILIES)  # of code that has been decorated twice; they outlive their members


def _codes(function: Any, depth: int = _DEPTH) -> Iterator[types.CodeType]:
    """Yield a callable's code, and that of the functions in its cells, as a decorator's wrapper has one."""
    if type(function) is types.MethodType:
        yield from _codes(function.__func__, depth)
    elif type(function) is functools.partial and depth:
        for part in (function.func, *function.args, *function.keywords.values()):
            yield from _codes(part, depth - 1)
    elif type(function) is types.FunctionType:
        yield function.__code__
        for cell in function.__closure__ or () if depth else ():
            with contextlib.suppress(ValueError):  # it is empty
                yield from _codes(cell.cell_contents, depth - 1)


def family_of(function: Any, options: Options, afresh: bool = False) -> Family:
    """Return the family of a function that has just been decorated, or start it again."""
    if not (codes := tuple(_codes(function))):
        return Family()
    settings = options.strict, options.fastmath, options.disable, *map(id, options.rules)
    key: Hashable = type(function).__name__, tuple(map(id, codes)), settings
    family = _families.get(key)
    with contextlib.suppress(ValueError):
        _kept.remove(family)  # type: ignore[arg-type]
    if afresh or not family:
        family = _families[key] = Family(codes)
    if key in _decorated and not afresh:
        _kept.append(family)
    _decorated[key] = codes[-1]
    return family


def forget_all() -> None:
    """Let the functions that are decorated from now on share nothing with earlier ones."""
    for known in (_families, _decorated, _kept):
        known.clear()
