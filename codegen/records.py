"""Dataclasses that are quick to define, since a first call defines a hundred. A frozen one takes four times as long."""

import dataclasses
import functools
import operator
import types
from typing import Any, TypeVar, dataclass_transform

_Record = TypeVar("_Record")


@functools.cache
def _initialiser(count: int) -> types.CodeType:
    """Return the code of an `__init__` that stores this many arguments. Renaming it is quicker than compiling anew."""
    names = [f"field{number}" for number in range(count)]
    text = f"def __init__(self, {', '.join(names)}): {''.join(f'self.{name} = {name}; ' for name in names)}pass"
    return next(own for own in compile(text, "<string>", "exec").co_consts if isinstance(own, types.CodeType))


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field,))
def structure(cls: type[_Record]) -> type[_Record]:
    """Make a dataclass whose fields may change, and that compares by identity."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # making one up is slow
    declared = [*vars(cls).values(), *getattr(cls, "__dataclass_fields__", {}).values()]
    is_plain = not ("__init__" in vars(cls) or hasattr(cls, "__post_init__")) and all(
        own.default_factory is dataclasses.MISSING for own in declared if isinstance(own, dataclasses.Field)
    )
    made: Any = dataclasses.dataclass(init=not is_plain, eq=False, repr=False)(cls)
    if is_plain:
        names = tuple(own.name for own in dataclasses.fields(made))
        defaults = tuple(own.default for own in dataclasses.fields(made) if own.default is not dataclasses.MISSING)
        code = _initialiser(len(names)).replace(
            co_varnames=("self", *names), co_names=names, co_qualname=f"{cls.__qualname__}.__init__"
        )
        made.__init__ = types.FunctionType(code, globals(), argdefs=defaults)
    return made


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
