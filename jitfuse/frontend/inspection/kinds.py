"""Sorts the objects that meet the membrane."""

import enum
import functools
import itertools
import os
import sys
import sysconfig
import types
from typing import Any

import numpy as np

from jitfuse.base import limits
from jitfuse.ops.core.array import compiles, native

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, types.EllipsisType, types.NotImplementedType})
_NESTS = frozenset({tuple, frozenset, slice})
_DESCRIPTIONS = (np.dtype, np.finfo, np.iinfo, enum.Enum, types.UnionType, type(np._NoValue))
_INNER_MODULES = ("core", "decorator")  # whose functions users take from the package above
_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})


class Unknown:
    """Takes the place of an object that only a run of the plan will have."""


def is_descriptor(key: Any) -> bool:
    """Return whether a place is given by the descriptor of a slot or of a cell's contents, and not by a key."""
    return type(key) is types.MemberDescriptorType or type(key) is types.GetSetDescriptorType


def is_inert(value: Any) -> bool:
    """Return whether a value cannot change and holds nothing that can, so that traced code may have the real one.

    One that is nested too deeply for guards to compare does not count.
    """
    kind = type(value)
    if kind in ATOMS or kind is range:
        return True
    if kind not in _NESTS:
        return issubclass(kind, _DESCRIPTIONS) or (issubclass(kind, type) and is_plain_class(value))
    level = {id(value): value}
    for _ in range(limits.NESTING):
        nests, level = level.values(), {}
        for nest in nests:
            for part in (nest.start, nest.stop, nest.step) if type(nest) is slice else nest:
                if type(part) in _NESTS:
                    level[id(part)] = part
                elif not is_inert(part):
                    return False
        if not level:
            return True
    return False


def is_plain_class(cls: type) -> bool:
    """Return whether a class and its methods only compute, through the protocols that tracers follow."""
    module = getattr(cls, "__module__", None)
    if module == "builtins":
        return cls not in (type, super, memoryview, bytearray) and not issubclass(cls, types.ModuleType)
    if module in ("itertools", "operator") or cls is functools.partial:
        return True
    if issubclass(cls, BaseException):
        return is_library_class(cls)
    return cls in (np.ndarray, np.ufunc) or issubclass(cls, np.generic | np.dtype | enum.Enum)


def is_namedtuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields") and not cls.__dictoffset__


def is_array_like(cls: type) -> bool:
    return issubclass(cls, np.ndarray | np.generic) or any(
        hasattr(cls, name) for name in ("__array__", "__array_ufunc__", "__array_function__", "__array_priority__")
    )


def objection(value: Any) -> str | None:
    """Return why an array, or something like one, cannot be compiled, or None if it can."""
    kind = type(value)
    if kind is np.ndarray or (isinstance(value, np.generic) and kind is value.dtype.type):
        if not compiles(native(value.dtype)) or (value.dtype.kind == "V" and not value.dtype.isnative):
            return f"an array of dtype {value.dtype}"
        return None
    return "a flatiter" if kind is np.flatiter else f"{with_article(kind.__name__)}, which is not a plain NumPy array"


def with_article(name: str) -> str:
    return f"{'an' if name.startswith((*'aeioAEIO', 'nd')) else 'a'} {name}"


def public_name(module: str, name: str) -> str:
    """Return the name by which users know a function, such as `scipy.optimize.minimize`."""
    parts = itertools.takewhile(lambda part: not part.startswith("_") and part not in _INNER_MODULES, module.split("."))
    return ".".join([*parts, name])


def package_of(value: Any) -> str:
    return str(getattr(value, "__module__", None) or "").partition(".")[0]


def is_library(file: str) -> bool:
    return file.startswith("<frozen ") or file.startswith(_LIBRARY_FOLDERS) or f"{os.sep}site-packages{os.sep}" in file


def is_compiled_class(cls: type) -> bool:
    return bool(not cls.__flags__ & (1 << 9) or cls.__flags__ & (1 << 8))  # not a heap type, or an immutable one


def is_library_class(cls: type) -> bool:
    return is_compiled_class(cls) or is_library(getattr(sys.modules.get(cls.__module__), "__file__", None) or "")
