"""Classes from outside. `except`, `match` and `is` need the real one, so a proxy is given only where it will do."""

from __future__ import annotations

import types
from typing import TYPE_CHECKING, Any

import numpy as np

from jitfuse.base.errors import Source
from jitfuse.capture import shadows, values
from jitfuse.capture.objects import Class

if TYPE_CHECKING:
    from jitfuse.capture.membrane import Membrane, Role

_BOOKKEEPING = frozenset({"_abc_impl", "_field_defaults", "_is_protocol"})
_TUPLE_FIELD = type(vars(Source)["line"])
_CODE = (types.FunctionType, staticmethod, classmethod, property, types.MemberDescriptorType, _TUPLE_FIELD)


def wrap_class(membrane: Membrane, cls: type, slot: int | None, role: Role) -> Any:
    membrane.test("is", slot, cls)
    use, plain = role(), values.is_plain_class(cls)
    is_recorded = cls in shadows.CONSTRUCTORS or issubclass(cls, np.generic | np.dtype)
    if use == "owner" or (use == "called" and (is_recorded or not plain)):
        return Class(membrane, cls, slot).proxy
    if use == "other" and not plain:
        hand_out(membrane, cls)
    return cls


def hand_out(membrane: Membrane, cls: type) -> None:
    """Traced code gets the class itself and reads it unseen, so it is guarded whole, and its code is watched for."""
    trace = membrane.trace
    if cls in membrane.handed_out:
        return
    membrane.handed_out.add(cls)
    trace.tripwire.arm()
    if values.is_library_class(cls) and not values.is_namedtuple(cls):
        return trace.go_eager(f"the class {cls.__name__} is used as a value")
    for base in (base for base in cls.__mro__ if base.__module__ not in ("builtins", "abc", "typing")):
        namespace = vars(base)
        membrane.test("equal", membrane.read("call", membrane.constant(namespace), tuple), tuple(namespace))
        for name, value in namespace.items():
            if values.is_inert(value):
                membrane.test("equal", membrane.read("type_attribute", membrane.constant(base), (name, True)), value)
            elif not (name.startswith("__") or name in _BOOKKEEPING or isinstance(value, _CODE)):
                return trace.go_eager(f"the class {cls.__name__}, whose .{name} can change, is used as a value")
