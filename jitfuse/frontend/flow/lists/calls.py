"""Calls of builtins and of NumPy whose argument is a list of the plan."""

from __future__ import annotations

import functools
import itertools
import sys
import types
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from jitfuse.frontend.flow.lists import folds
from jitfuse.frontend.flow.lists.planner import Lists, real_list
from jitfuse.frontend.flow.lists.stand_in import PlannedList, planned
from jitfuse.frontend.flow.values import Values
from jitfuse.frontend.membrane import callables, sequences
from jitfuse.frontend.stand_ins.proxy import PROXIES, handler_of
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.ops.core.array import Array

Interpret = Callable[..., Any]  # traces a call of one of `folds`


def _builtin(
    function: Any, items: PlannedList, args: tuple[Any, ...], kwargs: Mapping[str, Any], run: Interpret
) -> Any:
    if function is sum and len(args) + len(kwargs) <= 2 and set(kwargs) <= {"start"}:
        starts, is_of_floats = (*args[1:], *kwargs.values()), items.value.item.fields[0].members == (float,)
        is_compensated = is_of_floats and not starts and sys.version_info >= (3, 12)
        return run(folds.compensated_total if is_compensated else folds.total, items.proxy, *starts)
    if len(args) == 1 and (function is min or function is max) and set(kwargs) <= {"default"}:
        if not kwargs:
            items.require_items()
        return run(folds.extreme, items.proxy, function is max, *kwargs.values())
    if len(args) == 1 and not kwargs and (function is list or function is bool):
        return items.proxy.copy() if function is list else items.length() != 0
    return NotImplemented


def _of_a_vector(function: Any, values: Values, args: tuple[Any, ...], run: Interpret) -> Any:
    """Trace `sum`, `min` or `max` as a loop, if the data decide how many items its vector has."""
    with values.program.active():
        vector = values.operand(args[0])
        if type(vector) is not Array or vector.ndim != 1 or not values.program.is_from_data(vector.size):
            return NotImplemented
        if function is not sum:
            values.program.exit_if_below(vector.size, 1, f"the {function.__name__} of no items")
    return run(folds.total, *args) if function is sum else run(folds.extreme, *args, function is max)


def _converts_alike(items: PlannedList, option: Any) -> bool:
    """Return False for a dtype to which the items convert in a way of their own, as a Python int does to `int8`."""
    if not isinstance(option, type | str | np.dtype):
        return True
    members = {kind for types in items.value.item.fields for kind in types.members}
    if any(option is dtype for dtype in (int, np.int64)):
        return members <= {bool, int, np.bool, np.int64}
    return option is float or option is np.float64 or (option is np.float32 and members <= {float, np.float64, option})


def _numpy(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    def converted(position: int, value: Any) -> Any:
        if not (items := planned(value)) or not sequences.takes_an_array(handler_of(function).real, position):
            return value
        return items.to_array() if all(_converts_alike(items, x) for x in (*args, kwargs.get("dtype"))) else value

    return function(*itertools.starmap(converted, enumerate(args)), **kwargs)


def callee(function: Any, lists: Lists, origin: Hashable, run: Interpret) -> Any:
    """Return what traced code calls in place of a function. A list that the call makes has this origin."""
    real = handler_of(function).real if type(function) in PROXIES else function

    def builtin(*args: Any, **kwargs: Any) -> Any:
        items = planned(args[0]) if args else None
        if items and (result := _builtin(real, items, args, kwargs, run)) is not NotImplemented:
            return result
        is_fold = real in (sum, min, max) and len(args) == 1 and type(args[0]) is Tracer and not kwargs
        if is_fold and (result := _of_a_vector(real, lists.values, args, run)) is not NotImplemented:
            return result
        return lists.made(function(*args, **kwargs), origin) if real is list else function(*args, **kwargs)

    def method(*args: Any, **kwargs: Any) -> Any:
        name, owner = function.__name__, function.__self__
        if name == "extend" and args and planned(args[0]):
            lists.learn_together([owner, args[0]])
        elif name == "extend" and type(owner) is not list and len(args) == 1 and type(args[0]) in (list, tuple):
            owner += args[0]
            return None
        elif name in ("pop", "clear", "extend") and (type(owner) is not list or any(map(lists.values.is_late, args))):
            lists.learn(owner)
        return lists.made(function(*args, **kwargs), origin) if name == "copy" else function(*args, **kwargs)

    if any(real is each for each in (sum, min, max, list, bool)):
        return builtin
    if type(function) in (types.BuiltinMethodType, types.MethodType) and real_list(function.__self__) is not None:
        return method
    is_numpys = type(function) in PROXIES and type(handler_of(function)) is callables.NumPy
    return functools.partial(_numpy, function) if is_numpys else function
