"""Chooses the calls of `map`, `sum`, `np.fromiter` and their like that are traced as loops of `iterator_loops.py`."""

from __future__ import annotations

import functools
import inspect
import math
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from jitfuse.frontend.flow.generators import Generators
from jitfuse.frontend.flow.lists.calls import is_long
from jitfuse.frontend.flow.lists.sequences import planned_list
from jitfuse.frontend.membrane import iterator_loops, sequences
from jitfuse.frontend.stand_ins.proxy import real_of
from jitfuse.frontend.stand_ins.ranges import Range

_PRODUCERS: dict[Any, Any] = {
    (map, 2): iterator_loops.mapped, (map, 3): iterator_loops.mapped_pairs, (filter, 2): iterator_loops.filtered,
}  # fmt: skip
_CONSUMERS: dict[Any, Any] = {
    sum: iterator_loops.total,
    next: iterator_loops.first,
    math.prod: iterator_loops.product,
    functools.reduce: iterator_loops.reduced,
    np.fromiter: iterator_loops.as_array,
    **dict.fromkeys((min, max), iterator_loops.extreme),
    **dict.fromkeys((list, set, sorted), iterator_loops.collected),
}
_TAKE_SEQUENCES = (math.prod, functools.reduce, np.fromiter)  # the others have ways of their own with arrays and lists


def has_a_loop(function: Any) -> bool:
    real = real_of(function)
    return type(real) in (type, types.BuiltinFunctionType) and (real in (map, filter) or real in _CONSUMERS)


def _is_long(items: Any) -> bool:
    if type(items) is range:
        return bool(items[sequences.LONG :])
    return type(items) is Range or is_long(items) or bool(planned_list(items))


def _accepts(loop: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(loop).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def loop_for(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], generators: Generators, is_consumed: bool
) -> tuple[Any, tuple[Any, ...]] | None:
    """Return the loop that does a call's work, with its arguments, or None to leave the call as it is.

    A generator can take the place of a `map` only if the result `is_consumed` at once, so that nobody sees its type.
    """
    if (real := real_of(function)) in (map, filter):
        loop = _PRODUCERS.get((real, len(args))) if is_consumed and not kwargs else None
        is_wanted = any(_is_long(items) or generators.is_fresh(items) for items in args[1:])
        return (loop, args) if loop and is_wanted else None
    loop, at = _CONSUMERS[real], int(real is functools.reduce)
    if len(args) <= at:
        return None
    has_key = loop is iterator_loops.extreme and "key" in kwargs and not planned_list(args[0])
    if not (generators.is_fresh(args[at]) or ((has_key or real in _TAKE_SEQUENCES) and _is_long(args[at]))):
        return None
    args = (function, *args) if loop in (iterator_loops.extreme, iterator_loops.collected) else args
    return (loop, args) if _accepts(loop, args, kwargs) else None
