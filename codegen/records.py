"""Dataclasses that are quick to define, since a first call defines a hundred. A frozen one takes four times as long."""

import dataclasses
import operator
from typing import Any, TypeVar, dataclass_transform

_Record = TypeVar("_Record")


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field,))
def structure(cls: type[_Record]) -> type[_Record]:
    """Make a dataclass whose fields may change, and that compares by identity."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # making one up is slow
    return dataclasses.dataclass(eq=False, repr=False)(cls)


@dataclass_transform(frozen_default=True)
def record(cls: type[_Record]) -> type[_Record]:
    """Make a dataclass that compares and hashes by its fields. Only the type checker stops a field from changing."""
    made: Any = structure(cls)
    names = [field.name for field in dataclasses.fields(made)]
    values = operator.attrgetter(*names)

    def __eq__(self: object, other: object) -> bool:
        return values(self) == values(other) if type(other) is type(self) else NotImplemented

    def __hash__(self: object) -> int:
        return hash(values(self))

    def __repr__(self: object) -> str:
        return f"{type(self).__qualname__}({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    for method in (__eq__, __hash__, __repr__):
        if method.__name__ not in vars(made):
            setattr(made, method.__name__, method)
    return made


def changed(original: _Record, **fields: object) -> _Record:
    """Return a copy of a dataclass with other values for some fields. It is quick, as it calls no `__init__`."""
    copy = object.__new__(type(original))
    copy.__dict__ = original.__dict__ | fields
    return copy
