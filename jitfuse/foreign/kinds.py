"""Says which objects are searched for arrays on the GPU, and how a copy of each is made."""

from __future__ import annotations

import collections
import enum
import functools
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jitfuse._runtime import Dispatcher
from jitfuse.base.loading import preload
from jitfuse.foreign.libraries import Library, library_of, package_of

_OWNERS = ("cupy", "cupyx", "torch")  # whose code needs its own kind of array


class Form(enum.IntEnum):
    """The values are those of the runtime."""

    HOST_ARRAY = 0
    DEVICE_ARRAY = 1
    LIST = 2
    MAPPING = 3
    INSTANCE = 4
    IMMUTABLE = 5
    FUNCTION = 6  # immutable too, but searched only if the boundary is told to


class Kind(NamedTuple):
    form: Form
    library: Library | None = None
    # Given an object, it makes an empty one like it. For an immutable one, it also takes the tuple of the new parts.
    make: Callable[..., Any] | None = None
    parts: Callable[[Any], tuple[Any, ...]] | None = None  # of an immutable object that is no tuple
    slots: tuple[Any, ...] = ()
    has_dict: bool = False


def _function_like(old: types.FunctionType, parts: tuple[Any, ...]) -> types.FunctionType:
    closure, defaults, keyword_defaults, names = parts
    made = types.FunctionType(
        old.__code__, old.__globals__ if names is None else names, old.__name__, defaults, closure
    )
    made.__kwdefaults__, made.__dict__, made.__qualname__ = keyword_defaults, vars(old), old.__qualname__
    return made


_BUILT_IN: dict[type, Kind] = {
    np.ndarray: Kind(Form.HOST_ARRAY),
    list: Kind(Form.LIST),
    dict: Kind(Form.MAPPING),
    tuple: Kind(Form.IMMUTABLE),
    collections.OrderedDict: Kind(Form.MAPPING, make=lambda _: collections.OrderedDict()),
    collections.defaultdict: Kind(Form.MAPPING, make=lambda old: collections.defaultdict(old.default_factory)),
    types.SimpleNamespace: Kind(Form.INSTANCE, has_dict=True),
    types.CellType: Kind(
        Form.INSTANCE, make=lambda _: types.CellType(), slots=(vars(types.CellType)["cell_contents"],)
    ),
    types.FunctionType: Kind(Form.FUNCTION, make=_function_like),
    Dispatcher: Kind(Form.FUNCTION, make=lambda _, parts: parts[0], parts=lambda compiled: (compiled._function,)),
    types.MethodType: Kind(
        Form.IMMUTABLE,
        make=lambda _, parts: types.MethodType(*parts),
        parts=lambda method: (method.__func__, method.__self__),
    ),
    functools.partial: Kind(
        Form.IMMUTABLE,
        make=lambda old, parts: functools.partial(parts[0], *parts[1], **dict(zip(old.keywords, parts[2:]))),
        parts=lambda partial: (partial.func, partial.args, *partial.keywords.values()),
    ),
}


def kind_of(own_package: str, cls: type) -> Kind | None:
    """Return how the runtime treats the instances of a class, or None if it passes them on as they are.

    The objects of installed packages are left closed, but for those of the compiled function's own.
    """
    if cls in _BUILT_IN:
        return _BUILT_IN[cls]
    if library := library_of(cls):
        return Kind(Form.DEVICE_ARRAY, library)
    preload("jitfuse.frontend.call")
    from jitfuse.frontend.inspection import instances, kinds

    if kinds.is_namedtuple(cls):
        return Kind(Form.IMMUTABLE, make=lambda _, parts: tuple.__new__(cls, parts))
    if (package := package_of(cls)) != own_package and (package == "jitfuse" or kinds.is_library_class(cls)):
        return None
    is_plain = not any(kinds.is_compiled_class(base) or package_of(base) in _OWNERS for base in cls.__mro__[:-1])
    if not is_plain or issubclass(cls, enum.Enum) or hasattr(cls, "__del__"):  # which would run at the end of a copy
        return None
    return Kind(Form.INSTANCE, slots=tuple(instances.slots_of(cls).values()), has_dict=bool(cls.__dictoffset__))
