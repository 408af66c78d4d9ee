"""Classes from outside. `except`, `match` and `is` need the real one, so a proxy is given only where it will do."""

from __future__ import annotations

import enum
import types
from typing import Any

from jitfuse.base.errors import Source
from jitfuse.frontend.inspection import kinds
from jitfuse.frontend.membrane.reads import Membrane

_BOOKKEEPING = frozenset({"_abc_impl", "_is_protocol"})
_TUPLE_FIELD = type(vars(Source)["line"])
_CODE = (types.FunctionType, property, types.MemberDescriptorType, _TUPLE_FIELD)


def guard_member(membrane: Membrane, member: enum.Enum) -> None:
    """Guard an enum member's attributes. Traced code gets the real member, for `is`, and reads them unseen."""
    if kinds.is_library_class(type(member)):
        return
    membrane.tripwire.arm()
    slot = membrane.read("instance_dict", membrane.constant(member, str(member._name_)), None)
    for name, value in vars(member).items():
        if name != "__objclass__" and not kinds.is_inert(value):
            return membrane.trace.go_eager(f"a {type(member).__name__} whose .{name} can change")
        if not name.startswith("_"):
            membrane.test("equal", membrane.read("item", slot, name, f".{name}"), value)


def _is_fixed(name: str, value: Any) -> bool:
    if name == "_field_defaults":
        return kinds.is_inert(tuple(value.values()))
    function = value.__func__ if isinstance(value, staticmethod | classmethod) and name != "__new__" else value
    return kinds.is_inert(value) or isinstance(function, _CODE) or name.startswith("__") or name in _BOOKKEEPING


def hand_out(membrane: Membrane, cls: type) -> None:
    """Guard a whole class and arm the tripwire for its code, since traced code gets the class and reads it unseen."""
    if cls in membrane.handed_out:
        return
    _guard_whole(membrane, cls)
    membrane.handed_out.add(cls)


def _guard_whole(membrane: Membrane, cls: type) -> None:
    trace = membrane.trace
    membrane.tripwire.arm()
    if kinds.is_library_class(cls) and not kinds.is_namedtuple(cls):
        return trace.go_eager(f"the class {cls.__name__} is used as a value")
    for base in (base for base in cls.__mro__ if base.__module__ not in ("builtins", "abc", "typing")):
        namespace = vars(base)
        membrane.test("equal", membrane.read("call", membrane.constant(namespace), tuple), tuple(namespace))
        for name, value in namespace.items():
            if not _is_fixed(name, value):
                return trace.go_eager(f"the class {cls.__name__}, whose .{name} can change, is used as a value")
            slot = membrane.read("type_attribute", membrane.constant(base, base.__name__), (name, True), f".{name}")
            membrane.test("equal" if kinds.is_inert(value) else "is", slot, value)
