"""Functions that cloudpickle has sent by value. Each load makes new code and new globals, and gives it no source."""

import contextlib
import functools
import itertools
import sys
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from jitfuse._runtime import Dispatcher
from jitfuse.base.attributes import dict_of

_KEPT_TREES = 256
_MOST_OBJECTS = 500  # that are searched for code
_HEAP_TYPE = 1 << 9
_ORIGINAL = "__jitfuse_original__"


class PackedTree(NamedTuple):
    """A function's syntax tree as it travels."""

    name: str
    line: int
    data: bytes


_received: OrderedDict[PackedTree, None] = OrderedDict()  # the newest last


def copy_for_a_call(names: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of some globals, in which a call can be lent arrays."""
    (copy := names.copy())[_ORIGINAL] = names
    return copy


def original_of(names: dict[str, Any]) -> dict[str, Any]:
    """Return the globals of which these are a copy for a call, or else these themselves."""
    return names.get(_ORIGINAL, names) if type(names) is dict else names


def is_copy(function: FunctionType) -> bool:
    """Return whether a function's globals are a copy of some of a module's, made by cloudpickle or for a call."""
    if original_of(names := function.__globals__) is not names:
        return True
    is_marked = "__package__" in names or function.__code__.co_filename == "<dynamic-code>"
    return type(names) is dict and is_marked and "__spec__" not in names


def receive(tree: PackedTree) -> None:
    _received[tree] = None
    with contextlib.suppress(KeyError):  # another thread has dropped it
        _received.move_to_end(tree)
    if len(_received) > _KEPT_TREES:
        _received.popitem(last=False)


def received_for(code: CodeType) -> list[PackedTree]:
    """Return the trees that may be those of some code, the newest first."""
    return [tree for tree in [*_received][::-1] if (tree.name, tree.line) == (code.co_name, code.co_firstlineno)]


def named(module: str, name: str) -> Any:
    return functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))


def _goes_by_value(value: Any) -> bool:
    """Return whether cloudpickle would send the code of a function or a class."""
    module, found = str(value.__module__), named(value.__module__, value.__qualname__)
    chosen: set[str] = getattr(sys.modules.get("cloudpickle"), "list_registry_pickle_by_value", set)()
    if module == "__main__" or any(f"{module}.".startswith(f"{name}.") for name in chosen):
        return True
    return value is not (found._function if type(found) is Dispatcher else found)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names(constant) if type(constant) is CodeType else ()


def _cell_contents(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is empty
            yield cell.cell_contents


def _parts(value: Any) -> Iterable[Any]:
    """Return the objects that travel with one, and may lead to code."""
    kind = type(value)
    if kind is FunctionType:
        defaults = value.__defaults__, value.__kwdefaults__
        return (*map(value.__globals__.get, _names(value.__code__)), *_cell_contents(value), *defaults)
    if kind is functools.partial:
        return value.func, value.args, value.keywords
    if kind is MethodType:
        return value.__func__, value.__self__
    if kind in (staticmethod, classmethod, property):
        return (value.fget if kind is property else value.__func__,)
    if kind in (tuple, list, dict):
        return value.values() if kind is dict else value
    if issubclass(kind, type):
        return (*vars(value).values(), *value.__bases__)
    is_users = kind.__flags__ & _HEAP_TYPE and kind is not Dispatcher and _goes_by_value(kind)
    return (kind, *dict_of(value).values()) if is_users else ()


def functions_by_value(root: Any) -> Iterator[FunctionType]:
    """Yield the functions whose code cloudpickle would send with an object, as far as a short search finds them."""
    found, seen = [root], {id(root)}
    for value in found:  # which grow
        if issubclass(type(value), FunctionType | type) and not _goes_by_value(value):
            continue
        if type(value) is FunctionType:
            yield value
        for part in itertools.islice(_parts(value), max(_MOST_OBJECTS - len(found), 0)):
            if id(part) not in seen and type(part) not in (int, float, str):
                seen.add(id(part))
                found.append(part)
