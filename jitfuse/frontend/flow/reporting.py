"""Tells the callbacks that only report progress: prints, log records, progress bars and clocks, on numbers and text.

They cannot reach the caller's arrays, so a GPU keeps those while such a callback runs.
"""

from __future__ import annotations

import ast
import builtins
import logging
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from jitfuse.frontend.flow.frame import Frame
from jitfuse.frontend.flow.held import held
from jitfuse.frontend.stand_ins.proxy import PROXIES, handler_of
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.frontend.syntax import trees

_PACKAGES = frozenset({"logging", "time", "tqdm"})
_MODULES = _PACKAGES | {"math", "numpy", "sys"}
_OUTLETS = sys.stdlib_module_names | {"IPython", "_pytest", "colorama", "distributed", "ipykernel", "rich", "tqdm"}
_BUILTINS = (print, abs, enumerate, float, format, int, len, max, min, repr, round, str)
_PLAIN = (bool, int, float, complex, str, range, type(None))


def _package(name: object) -> str:
    return name.partition(".")[0] if type(name) is str else ""


def _only_reports(value: Any) -> bool:
    if handler := held(value):
        return handler.is_from_a_report
    if type(value) is Tracer or value.__class__ in _PLAIN:
        return True
    if type(value) in (tuple, list):
        return all(map(_only_reports, value))
    real = handler_of(value).real if type(value) in PROXIES else value
    if real is sys.stdout or real is sys.stderr:
        return True
    is_bound = type(real) is types.BuiltinMethodType and type(real.__self__) is not types.ModuleType
    if is_bound or type(real) is types.MethodType:
        return type(real.__self__) is not Tracer and _only_reports(real.__self__)
    if type(real) is types.ModuleType:
        return _package(real.__name__) in _MODULES
    is_named = type(real) in (types.FunctionType, types.BuiltinFunctionType) or issubclass(type(real), type)
    return (
        any(real is known for known in _BUILTINS)
        or _package((real if is_named else type(real)).__module__) in _PACKAGES
    )


def has_standard_outlets() -> bool:
    """Return whether what is printed or logged reaches no stream, handler, filter or formatter of the user's own."""
    loggers: list[Any] = [logging.root, *logging.root.manager.loggerDict.values()]
    # A logger that was not made by `getLogger` is in no registry, but its handlers are.
    handlers = [reference() for reference in logging._handlerList]  # type: ignore[attr-defined]
    filters = [each for owner in (*loggers, *handlers) for each in getattr(owner, "filters", ())]
    parts = [getattr(handler, name, None) for handler in handlers for name in ("formatter", "stream")]
    patches = [vars(handler).get("emit") for handler in handlers if handler]
    kinds = {*map(type, (sys.stdout, sys.stderr, *handlers, *filters, *parts, *patches))}
    is_code = kinds & {types.FunctionType, types.MethodType}
    return not is_code and all(_package(kind.__module__) in _OUTLETS for kind in kinds)


def only_report(operands: Iterable[Any]) -> bool:
    """Return whether code that has just these objects can do no more than report. The caller looks at the arrays."""
    return all(map(_only_reports, operands))


def operands_of(frame: Frame, code: Iterable[ast.AST]) -> Iterator[Any]:
    """Yield the objects that some code names."""
    for name in trees.mentioned(*code):
        yield frame[name] if name in frame.cells else frame.scope.real.get(name, vars(builtins).get(name))
