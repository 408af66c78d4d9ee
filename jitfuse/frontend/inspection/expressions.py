"""Finds code that gives pandas or numexpr an expression as text. They look its names up in their caller's frame."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from types import CodeType, ModuleType
from typing import Any

_EVALUATORS = frozenset({"query", "eval", "evaluate"})
_MOST_DEPTH, _MOST_ITEMS = 3, 100  # of the containers and instances that are searched


def may_evaluate(code: CodeType) -> bool:
    return not _EVALUATORS.isdisjoint(code.co_names)


def texts_in(values: Iterable[Any], depth: int = _MOST_DEPTH) -> Iterator[str]:
    """Yield the strings among these values, and those that lie not far inside them."""
    for value in itertools.islice(values, _MOST_ITEMS):
        kind = type(value)
        if kind is str:
            yield value
        elif depth and kind in (list, tuple, dict):
            yield from texts_in(value.values() if kind is dict else value, depth - 1)
        elif depth and not issubclass(kind, type | ModuleType) and any("__dict__" in vars(k) for k in kind.__mro__):
            yield from texts_in(object.__getattribute__(value, "__dict__").values(), depth - 1)


def names_variables(code: CodeType, texts: Iterable[str]) -> bool:
    """Return whether the code may have one of these strings evaluated, and so reach its own variables."""
    variables = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    for text in texts if may_evaluate(code) else ():
        if {"query", "eval"} & {*code.co_names} and variables & {*re.findall(r"@(\w+)", text)}:
            return True
        is_formula = re.search(r"[-+*/<>(&|%]", text) and not re.search(r"\w \w|:", text)
        if is_formula and {"eval", "evaluate"} & {*code.co_names} and variables & {*re.findall(r"\w+", text)}:
            return True
    return False
