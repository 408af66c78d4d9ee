"""Loads a snapshot in a trial.

A module, function or cell that an earlier snapshot had is the same object again, with the new contents, as it was in
the program. So a plan that served one call there serves it here.
"""

from __future__ import annotations

import functools
import importlib
import marshal
import pickle
import random
import sys
import threading
from collections import namedtuple
from collections.abc import Callable
from pathlib import Path
from types import CellType, FunctionType, ModuleType
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from jitfuse.base.attributes import dict_of
from jitfuse.base.options import Options
from jitfuse.decorator import _compiled
from jitfuse.reports.advise.placeholders import Placeholder, placeholder

modules: dict[str, ModuleType] = {}  # the user's
_objects: dict[Any, Any] = {}


class Call(NamedTuple):
    """A call as it starts, or as it has ended."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any = None


def _once(key: Any, make: Callable[[], Any]) -> Any:
    return _objects[key] if key in _objects else _objects.setdefault(key, make())


def module(name: str, attributes: dict[str, Any]) -> ModuleType:
    if name not in modules:
        modules[name] = sys.modules[name] = ModuleType(name)
        vars(modules[name]).update(attributes, __builtins__=vars(sys.modules["builtins"]))
    return modules[name]


def fill_module(made: ModuleType, names: dict[str, Any]) -> None:
    vars(made).update(names)


def cell(identity: int) -> CellType:
    return _once(("cell", identity), CellType)


def function(identity: int, marshalled: bytes, home: tuple[str, dict[str, Any]], cells: list[int]) -> FunctionType:
    loaded = marshal.loads(marshalled)
    code = _once((loaded, loaded.co_filename), lambda: loaded)
    names, closure = vars(module(*home)), tuple(map(cell, cells))
    return _once((identity, id(code), *cells), lambda: FunctionType(code, names, None, None, closure))


def fill_function(made: FunctionType, state: tuple[dict[str, Any], dict[int, Any], dict[str, Any], list[Any]]) -> None:
    names, contents, attributes, _ = state
    made.__globals__.update(names)
    for identity, value in contents.items():
        cell(identity).cell_contents = value
    set_attributes(made, attributes)


def memoised(wrapped: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return _once(("memoised", wrapped), lambda: functools.lru_cache(**parameters)(wrapped))


def compiled(wrapped: Callable[..., Any], options: Options) -> Any:
    return _once(("compiled", wrapped), lambda: _compiled(wrapped, options))


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except Exception:  # it needs something that the sandbox refuses
        return placeholder(name)


def view(base: np.ndarray, offset: int, like: dict[str, Any], is_writeable: bool) -> np.ndarray:
    made = np.ndarray(buffer=base.ravel("K"), offset=offset, **like)
    made.flags.writeable = is_writeable and made.flags.writeable
    return made


def repeated(start: np.ndarray, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.resize(start, int(np.prod(shape))).reshape(shape, order=order)


def reopened(path: str, position: int) -> BinaryIO:
    file = Path(path).open("rb")  # noqa: SIM115
    file.seek(position)
    return file


def named_tuple(identity: int, name: str, fields: tuple[str, ...], defaults: list[Any], module: str) -> type:
    make: Any = namedtuple
    return _once(("class", identity), lambda: make(name, fields, rename=True, defaults=defaults, module=module))


def set_attributes(made: object, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(made, name, value)


def instance(kind: type) -> Any:
    return object.__new__(kind)


def thread_local(kind: type[threading.local]) -> threading.local:
    return threading.local.__new__(kind)


def fill_instance(made: Any, attributes: dict[str, Any]) -> None:
    (vars(made) if issubclass(type(made), threading.local) else dict_of(made)).update(attributes)


def legacy_generator() -> np.random.RandomState:
    return np.random.mtrand._rand


def functions() -> list[FunctionType]:
    return [found for found in _objects.values() if isinstance(found, FunctionType)]


class _Loader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = library(module)
        return found if isinstance(found, Placeholder) else super().find_class(module, name)


def load(path: Path) -> Call:
    """Return a snapshot's call, and set the globals, the error state and the random generators as they were."""
    for names in map(vars, modules.values()):
        for name in [name for name in names if not name.startswith("__")]:
            del names[name]
    with path.open("rb") as file:
        call, errors, legacy_state, python_state = _Loader(file).load()
    np.seterr(**errors)
    np.random.seed(0) if legacy_state is None else np.random.set_state(legacy_state)
    random.setstate(python_state)
    vars(random)["_urandom"] = random.Random(0).randbytes  # so that a generator with no seed repeats too
    return call
