"""Compiled functions pickle as the functions that they wrap would. Plans stay behind.

`pickle` sends a function's name, and cloudpickle sends its code if the receiver could not import that name. A
decorated function's name is taken by its wrapper, so it travels as a twin, whose name leads through the wrapper.
Each pickler then makes its usual choice.
"""

from __future__ import annotations

import functools
import sys
from types import FunctionType
from typing import Any

from jitfuse.base.options import Options
from jitfuse.cache import TWIN
from jitfuse.decorator import _compiled

FORMAT = 1
_OUR_ATTRIBUTES = {*functools.WRAPPER_ASSIGNMENTS, "__wrapped__", "_cache", "cache_clear", "cache_info"}


def _named(module: str, name: str) -> Any:
    return functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))


def reduce(wrapper: Any, protocol: int) -> Any:
    cache = wrapper._cache
    function, options = cache.function, vars(cache.options)
    attributes = {name: value for name, value in vars(wrapper).items() if name not in _OUR_ATTRIBUTES}
    name = getattr(wrapper, "__qualname__", "")
    if _named(wrapper.__module__, name) is not wrapper:
        return restore, (FORMAT, function, options), attributes or None
    if protocol < 4 or type(function) is not FunctionType:  # older protocols have no dotted names
        return name
    for part in ("__code__", "__defaults__", "__kwdefaults__", "__annotations__", "__doc__"):
        setattr(cache.twin, part, getattr(function, part))
    cache.twin.__dict__ = attributes
    return restore, (FORMAT, cache.twin, options, wrapper.__module__, name)


def restore(version: int, *parts: Any) -> Any:
    if version != FORMAT:
        raise ValueError(f"this compiled function was pickled in format {version}, and this jitfuse reads {FORMAT}")
    function, options, *place = parts
    if place:
        if _named(place[0], place[1] + TWIN) is function:
            return _named(*place)
        function.__module__, function.__qualname__ = place
    return _compiled(function, Options(**options))
