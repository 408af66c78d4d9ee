"""All that a loop reads from outside, as paths from its frame. A translation holds while each ends as it did."""

from __future__ import annotations

import collections
import operator
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jitfuse._runtime import MISSING, Dispatcher
from jitfuse.translate import kinds
from jitfuse.translate.kinds import Kind, Type

_LARGE_ARRAY = 8192  # items
_NAMED_ITEM = type(collections.namedtuple("Pair", "first").first)  # type: ignore[attr-defined]
_PLAIN_DESCRIPTORS = (types.FunctionType, types.MemberDescriptorType, staticmethod, Dispatcher, _NAMED_ITEM)
_PLAIN_LOOK_UPS = (object.__getattribute__, tuple.__getattribute__, types.SimpleNamespace.__getattribute__)
_OF_NUMPY = (np.ufunc, type(np.sum), type(np.random.Generator.random))

Step = Callable[[Any, Any], Any]  # from an object and a key to another object, with no effect


class Scope(NamedTuple):
    """The frame in which a loop is about to start."""

    local: Callable[[str], Any]
    globals: dict[str, Any]
    builtins: dict[str, Any]


class Sketch(NamedTuple):
    """Stands for an array that has not been computed, to see whether a loop would be translated."""

    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    size: int


class ArrayPrint(NamedTuple):
    tag: int
    is_dense: bool  # along its last axis
    is_large: bool


class ListPrint(NamedTuple):
    item: Type


class Itself(NamedTuple):
    """Of an object that is its own fingerprint."""

    type: type
    value: Any


# Steps


def local(scope: Scope, name: str) -> Any:
    return scope.local(name)


def global_(owner: Scope | types.FunctionType, name: str) -> Any:
    spaces = owner[1:] if isinstance(owner, Scope) else (owner.__globals__, owner.__builtins__)
    if type(spaces[0]) is not dict:
        return MISSING
    return spaces[0][name] if name in spaces[0] else spaces[1].get(name, MISSING)


def cell(function: types.FunctionType, position: int) -> Any:
    try:
        return (function.__closure__ or ())[position].cell_contents
    except ValueError:
        return MISSING


def default(function: types.FunctionType, key: int | str) -> Any:
    """By its name, or by its position from the end."""
    if isinstance(key, str):
        return (function.__kwdefaults__ or {}).get(key, MISSING)
    defaults = function.__defaults__ or ()
    return defaults[key] if -key <= len(defaults) else MISSING


def entry(mapping: dict[Any, Any], key: Any) -> Any:
    return mapping.get(key, MISSING)


def _in_class(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), MISSING)


def attribute(owner: Any, name: str) -> Any:
    """Only one whose reading runs no code."""
    cls = type(owner)
    if cls is types.ModuleType:
        return vars(owner).get(name, MISSING)
    if cls is type:
        found = _in_class(owner, name)
        runs_code = hasattr(type(found), "__get__") and type(found) not in (types.FunctionType, staticmethod)
        return MISSING if found is MISSING or runs_code or hasattr(type, name) else getattr(owner, name)
    found = _in_class(cls, name)
    if cls.__getattribute__ not in _PLAIN_LOOK_UPS or (
        hasattr(type(found), "__get__") and type(found) not in _PLAIN_DESCRIPTORS
    ):
        return MISSING
    try:
        return object.__getattribute__(owner, name)
    except AttributeError:
        return MISSING


def _constant(scope: Scope, value: Any) -> Any:
    return value


# Fingerprints


def _array_print(array: np.ndarray | Sketch) -> ArrayPrint | None:
    dtype, strides = array.dtype, array.strides
    is_plain = dtype.num in kinds.DTYPES and dtype.isnative and dtype.metadata is None
    if not is_plain or len(strides) > kinds.MOST_AXES or not (isinstance(array, Sketch) or array.flags.aligned):
        return None
    if dtype.kind == "c" and any(stride % dtype.itemsize for stride in strides):
        return None
    return ArrayPrint(
        kinds.array_tag(dtype, len(strides)), strides[-1:] == (dtype.itemsize,), array.size > _LARGE_ARRAY
    )


def _numbers(classes: set[type]) -> Type | None:
    if not all(cls in kinds.NUMBER_TAGS and np.dtype(cls).kind != "c" for cls in classes):
        return None
    return kinds.join(*((Kind(kinds.NUMBER_TAGS[cls]),) for cls in classes))


def _list_print(items: list[Any]) -> ListPrint | None:
    """Of one that holds real numbers, or tuples of them that have one length."""
    classes = set(map(type, items))
    if classes != {tuple}:
        return None if (item := _numbers(classes)) is None else ListPrint(item)
    if len(set(map(len, items))) > 1 or len(items[0]) > kinds.LONGEST_TUPLE:
        return None
    columns = [_numbers(set(map(type, map(operator.itemgetter(k), items)))) for k in range(len(items[0]))]
    return ListPrint((kinds.tuple_kind(tuple(filter(None, columns))),)) if all(columns) else None


def fingerprint(value: Any) -> Any:
    """All that a translation may assume of an object. It keeps no data alive."""
    cls = type(value)
    if cls in kinds.NUMBER_TAGS:
        return cls
    if cls is np.ndarray or cls is Sketch:
        return _array_print(value)
    if cls is types.FunctionType:
        return Itself(cls, value) if str(value.__module__).partition(".")[0] == "numpy" else value.__code__
    if cls is list:
        return _list_print(value)
    if issubclass(cls, tuple):
        return cls, tuple.__len__(value)
    if cls is types.BuiltinFunctionType and not isinstance(value.__self__, types.ModuleType):
        return cls, value.__name__
    is_constant = cls in (types.ModuleType, types.BuiltinFunctionType, type, str, types.NoneType, types.EllipsisType)
    if is_constant or cls in _OF_NUMPY or issubclass(cls, np.dtype) or value is MISSING:
        return Itself(cls, value)
    return cls


class Path(NamedTuple):
    step: Step
    start: int  # the number of the object that it is taken from
    key: Any
    fingerprint: Any


class Outside:
    """Object 0 is the scope, and each later one is where a path ends."""

    def __init__(self, scope: Scope) -> None:
        self.objects: list[Any] = [scope]
        self.paths: list[Path] = []
        self._numbers: dict[Any, int] = {}
        self.constant(None), self.constant(...)  # which have fixed numbers

    def follow(self, step: Step, start: int, key: Any) -> int:
        known = step, start, type(key), key
        if known not in self._numbers:
            self._numbers[known] = len(self.objects)
            self.objects.append(step(self.objects[start], key))
            self.paths.append(Path(step, start, key, fingerprint(self.objects[-1])))
        return self._numbers[known]

    def constant(self, value: Any) -> int:
        return self.follow(_constant, 0, value)

    def fingerprint(self, number: int) -> Any:
        return self.paths[number - 1].fingerprint


def objects_at(paths: list[Path], scope: Scope) -> list[Any] | None:
    """None if one of them is not as it was."""
    objects = [scope]
    for step, start, key, expected in paths:
        objects.append(value := step(objects[start], key))
        if type(expected) is Itself:
            if value is not expected.value and not (type(value) is expected.type is str and value == expected.value):
                return None
        elif (found := fingerprint(value)) is not expected and (type(found) is not type(expected) or found != expected):
            return None
    return objects
