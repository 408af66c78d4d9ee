"""Reads and fills the attributes of an instance, wherever they are kept, without running any of its class's code."""

from __future__ import annotations

import ctypes
import types
from collections.abc import Mapping
from typing import Any

from jitfuse.base.attributes import dict_of

_TP_GETATTR, _TP_SETATTR = 57, 68
_slot_of_type = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))


def hides_attributes(cls: type) -> bool:
    """Return whether a class in C has the old slots for attributes, which no special method shows, as f2py's do."""
    return bool(_slot_of_type(cls, _TP_GETATTR) or _slot_of_type(cls, _TP_SETATTR))


def is_slot(found: Any) -> bool:
    """Return whether a class's attribute is one of the slots that it declares."""
    return type(found) is types.MemberDescriptorType and "__slots__" in vars(found.__objclass__)


def slots_of(cls: type) -> dict[str, Any]:
    return {name: found for base in reversed(cls.__mro__) for name, found in vars(base).items() if is_slot(found)}


def fill(instance: Any, attributes: Mapping[str, Any]) -> Any:
    """Give an instance these attributes, and return it."""
    slots = slots_of(type(instance))
    for name, value in list(attributes.items()):
        if name in slots:
            slots[name].__set__(instance, value)
        else:
            dict_of(instance)[name] = value
    return instance
