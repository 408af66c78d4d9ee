"""Which callables translate, and how their arguments reach a translation."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.translate import kinds, values
from jitfuse.translate.choices import split
from jitfuse.translate.flow import Flow
from jitfuse.translate.values import NONE, Lazy, Number, Value, View

F = TypeVar("F", bound=Callable[..., Any])

TRANSLATIONS: dict[Any, Callable[..., Value]] = {}


class Method(NamedTuple):
    owner: type  # `np.ndarray`, `list`, `Number`, or a class of random generator
    name: str


def translates(*functions: Any) -> Callable[[F], F]:
    """Registers a function of the flow and of values. A string stands for that method of an array.

    It has Python's or NumPy's names for the parameters that it handles. An argument is of one kind, or is a number of
    several types. It raises `Unsupported` for what it does not handle, and backs out where the original raises.
    """

    def register(translation: F) -> F:
        for function in functions:
            TRANSLATIONS[Method(np.ndarray, function) if isinstance(function, str) else function] = translation
        return translation

    return register


_signature = functools.cache(inspect.signature)


def call(flow: Flow, function: Any, name: str, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    if function not in TRANSLATIONS:
        raise Unsupported(f"a call of {name}")
    translation = TRANSLATIONS[function]
    try:
        _signature(translation).bind(flow, *args, **kwargs)
    except TypeError:
        raise Unsupported(f"a call of {name} with these arguments") from None

    def with_kinds(*given: Value) -> Value:
        return translation(flow, *given[: len(args)], **dict(zip(kwargs, given[len(args) :])))

    return split(flow, with_kinds, *args, *kwargs.values())


def an_array(value: Value) -> View | Lazy:
    if not values.is_array(value):
        raise Unsupported(f"{values.describe(value)} in place of an array")
    return value


def an_option(flow: Flow, value: Value) -> Any:
    """An argument that must be the same on every turn of every call."""
    if isinstance(value, Number) and value.literal is not None:
        return value.literal
    if flow.is_constant(value):
        return flow.sample(value)
    raise Unsupported("an option that is not constant")


def a_dtype(flow: Flow, value: Value, default: Any = None) -> Any:
    if value == NONE:
        return default
    try:
        dtype = np.dtype(an_option(flow, value))
    except TypeError:
        raise Unsupported("a dtype that NumPy does not know") from None
    if not dtype.isnative or dtype.metadata or dtype.type not in kinds.NUMBER_TAGS:
        raise Unsupported(f"dtype {dtype}")
    return dtype
