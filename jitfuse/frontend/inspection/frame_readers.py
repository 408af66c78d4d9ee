"""Finds the calls that may look up variables in their caller's frame, as `table.query("a > @limit")` does.

No instruction shows that such a call reads a variable, and a plan drops the variables that nothing reads. So these
calls have to be known before they are reached.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from jitfuse.frontend.inspection.bytecode import nested

_METHODS = frozenset({"query", "eval"})  # of pandas and xarray; the code does not tell whose method it calls
_FUNCTIONS = {
    "numexpr": ("evaluate", "re_evaluate", "validate"),
    "pandas": ("eval", "read_hdf"),
    "patsy": ("dmatrix", "dmatrices"),
    "duckdb": ("sql", "execute"),
}


def _reads_frames(value: Any) -> bool:
    if type(value) not in (FunctionType, BuiltinFunctionType):
        return False
    is_listed = value.__name__ in _FUNCTIONS.get(str(value.__module__).partition(".")[0], ())
    return is_listed or (type(value) is FunctionType and "f_locals" in value.__code__.co_names)


def names_in(code: CodeType, module: Mapping[str, Any]) -> frozenset[str]:
    """Return the names by which some code, or a function inside it, may call a function that reads its frame."""
    names, named = set(code.co_names), [module.get(name) for name in code.co_names]
    modules = [vars(value) for value in named if type(value) is ModuleType]
    packages = {name.partition(".")[0] for name in names} | {str(each.get("__name__")) for each in modules}
    if set(code.co_freevars) - {"__class__"}:  # which may hold any module
        packages |= _FUNCTIONS.keys() & sys.modules.keys()
    found = names & _METHODS.union(*(_FUNCTIONS.get(package, ()) for package in packages))
    found |= {name for each in (module, *modules) for name in names if _reads_frames(each.get(name))}
    return frozenset(found).union(*(names_in(inner, module) for inner in nested(code)))
