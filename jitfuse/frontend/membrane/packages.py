"""Decides whose Python code is traced: the user's, some of the standard library's, and that of installed packages."""

from __future__ import annotations

import enum
import inspect
import sys
import types

from jitfuse.frontend.base_trace import BaseTrace
from jitfuse.frontend.inspection import bytecode, frames, kinds
from jitfuse.frontend.membrane import iterator_loops, mapping_loops
from jitfuse.frontend.phase import PLANNING, SEGMENTS

# These only pass control and values on, so their code counts as that of whoever uses them.
_GLUE = frozenset({"contextlib", "dataclasses", "functools", "typing", "collections", "_collections_abc", "operator"})
_GLUE_NAMES = {
    "inspect": ("Signature.", "BoundArguments.", "Parameter.", "isclass"),
    "os": ("_Environ.__getitem__", "_createenviron.", "getenv"),
}
_OUR_LOOPS = (iterator_loops, mapping_loops)
# Their objects have stand-ins of their own, or are too deep to be worth a try.
_NEVER = frozenset({"jitfuse", "matplotlib", "pandas", "xarray", "dask", "tqdm", "torch", "jax", "numba", "pytest"})
# These are not traced in an editable install either. The last two stand for files and for those packages in a trial.
_OURS = ("jitfuse.decorator", "jitfuse.reports.advise.placeholders", "jitfuse.reports.advise.sandbox")


class Origin(enum.Enum):
    OWN = enum.auto()  # the user's, or of the package that the compiled function belongs to
    FOREIGN = enum.auto()  # of another package: it is followed for as long as that works
    CLOSED = enum.auto()


def _leads_to_a_plan(trace: BaseTrace) -> bool:
    """Return whether following a library can pay. In segments, its Python would be traced again on every call."""
    return trace.phase is PLANNING or (trace.phase is SEGMENTS and trace.lessons.wants_samples)


def _of_package(trace: BaseTrace, package: str) -> Origin:
    if package == trace.history.package:
        return Origin.OWN
    if not trace.history.options.enabled("packages") or package in _NEVER:
        return Origin.CLOSED
    if package in sys.stdlib_module_names:
        return Origin.OWN if package in _GLUE and _leads_to_a_plan(trace) else Origin.CLOSED
    return Origin.FOREIGN if _leads_to_a_plan(trace) and trace.can_unwind else Origin.CLOSED


def origin_of(trace: BaseTrace, function: types.FunctionType, is_local: bool) -> Origin:
    """Return whose a function is. `is_local` says whether traced code has made its first argument."""
    code = function.__code__
    module = str(function.__globals__.get("__name__"))
    if module in _OURS:
        return Origin.CLOSED
    if not kinds.is_library(code.co_filename) or any(function.__globals__ is vars(each) for each in _OUR_LOOPS):
        return Origin.OWN
    if module.startswith("jitfuse.adapters."):
        return Origin.OWN
    if code.co_qualname.startswith(_GLUE_NAMES.get(module, ())) and trace.phase is PLANNING:
        return Origin.OWN
    origin = _of_package(trace, module.partition(".")[0])
    if code in trace.lessons.opaque:
        return Origin.CLOSED
    if origin is Origin.CLOSED and is_local:  # whoever has made the object goes on with it
        return Origin.OWN
    if origin is not Origin.FOREIGN:
        return origin
    is_for_effect = not trace.foreign and (trace.flow.discards_result() if trace.flow else frames.discards_result())
    return Origin.CLOSED if is_for_effect or bytecode.may_retry(code) else origin


def is_open_class(trace: BaseTrace, cls: type) -> bool:
    """Return whether traced code may make and change instances of a class by itself."""
    if not kinds.is_library_class(cls):
        return True
    if cls is inspect.BoundArguments:
        return trace.phase is PLANNING
    return _of_package(trace, kinds.package_of(cls)) is not Origin.CLOSED and cls not in trace.lessons.opaque


def enters_a_package(trace: BaseTrace, cls: type) -> bool:
    """Return whether making an instance of a class would be the outermost call of another package's code."""
    is_foreign = kinds.is_library_class(cls) and _of_package(trace, kinds.package_of(cls)) is Origin.FOREIGN
    return is_foreign and not trace.foreign
