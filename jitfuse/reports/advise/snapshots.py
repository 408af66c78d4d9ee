"""Saves a call with all that it can reach, so that another process can make it again.

The user's functions, classes and modules go by value, as importing them would run the program again. Whatever belongs
to the world, such as an open file, becomes a placeholder. Saving changes nothing in the program.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import io
import marshal
import os
import random
import sys
import threading
import time
import weakref
from collections import namedtuple
from collections.abc import Callable, Iterator
from pathlib import Path
from pickle import PickleBuffer
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, BinaryIO

import cloudpickle
import numpy as np

from jitfuse import _runtime
from jitfuse.base.attributes import dict_of
from jitfuse.reports.advise import interruptions, libraries, restore
from jitfuse.reports.advise.placeholders import placeholder

_BYTES_A_SECOND = 1e9  # that a file takes, to tell ahead whether an array can be saved in time
_PART_BYTES = 1 << 19  # that are saved of an array which is too large
_MODULE_ATTRIBUTES = ("__file__", "__package__", "__path__")
_FUNCTION_ATTRIBUTES = ("__defaults__", "__kwdefaults__", "__dict__", "__name__", "__qualname__", "__module__")
_LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}
_HEAP_TYPE = 1 << 9
_IN_ANY_NAMED_TUPLE = frozenset({*vars(namedtuple("_", ())), "__annotations__", "__orig_bases__", "__slotnames__"})
_MEMOISED = type(functools.cache(len))


class TooLarge(BaseException):
    """A snapshot would take more time or space than it may."""


class _LimitedFile:
    """Ends a snapshot that passes its limits. It counts this thread's own time, whatever else is running."""

    def __init__(self, file: BinaryIO, seconds: float, most_bytes: int) -> None:
        self._file, self._deadline, self._bytes_left = file, time.thread_time() + seconds, most_bytes
        self._overrun = 0.0  # of arrays that took longer than foreseen, which is no reason to lose them

    def has_time(self) -> bool:
        return time.thread_time() < self._deadline + self._overrun

    def takes(self, nbytes: int) -> bool:
        """Return whether there is time and space for an array."""
        return nbytes <= max(
            min(self._bytes_left, (self._deadline - time.thread_time()) * _BYTES_A_SECOND), _PART_BYTES
        )

    def write(self, data: Any) -> None:
        self._bytes_left -= memoryview(data).nbytes
        if self._bytes_left < 0 or not self.has_time():
            raise TooLarge
        start, is_array = time.thread_time(), isinstance(data, PickleBuffer)
        self._file.write(data.raw() if is_array else data)
        self._overrun += time.thread_time() - start if is_array else 0


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names_in(constant) if isinstance(constant, CodeType) else ()


def _home(names: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    return str(names.get("__name__")), {key: names[key] for key in _MODULE_ATTRIBUTES if key in names}


def _is_its_dict(kind: type) -> bool:
    """Return whether an instance holds nothing but its `__dict__`, and so is copied without running its code."""
    bases = kind.__mro__[:-1]
    is_pythons = all(base.__flags__ & _HEAP_TYPE and not vars(base).get("__slots__") for base in bases)
    return is_pythons and bool(kind.__dictoffset__) and not issubclass(kind, enum.Enum)


def _is_at_its_name(file: io.BufferedReader) -> bool:
    """Return whether opening this file's name would give the same data again."""
    try:
        is_named = isinstance(file.name, str | os.PathLike) and os.path.isfile(file.name)
        return is_named and os.path.samestat(os.stat(file.name), os.fstat(file.fileno()))
    except (OSError, ValueError, AttributeError) as error:  # it is closed, or reads something else than a file
        interruptions.pass_on(error)
        return False


def _owner(array: np.ndarray) -> np.ndarray:
    """Return the dense array that this one is a view of, or else this one."""
    base = array
    while isinstance(base.base, np.ndarray):
        base = base.base
    return base if base.flags.forc and type(base) is np.ndarray else array


class _Saver(cloudpickle.Pickler):
    def __init__(self, file: _LimitedFile, is_users: Callable[[str], bool]) -> None:
        super().__init__(file, protocol=5)
        self._file, self._is_users = file, is_users
        self._saved_arrays: set[int] = set()
        self.registered: list[ModuleType] = []  # with cloudpickle, so that their classes go by value
        self.is_whole = True

    def _is_users_module(self, module: Any) -> bool:
        if type(module) is not ModuleType:
            return False
        places = [vars(module).get("__file__"), *vars(module).get("__path__", ())]
        return module.__name__ == "__main__" or any(self._is_users(place) for place in places if isinstance(place, str))

    def _function(self, function: FunctionType) -> Any:
        names, used = function.__globals__, dict.fromkeys(_names_in(function.__code__))
        cells, contents = function.__closure__ or (), {}
        for cell in cells:
            with contextlib.suppress(ValueError):  # it is empty
                contents[id(cell)] = cell.cell_contents
        importable = [sys.modules.get(full) for name in used for full in (name, f"{names.get('__package__')}.{name}")]
        state = (
            {name: names[name] for name in used if name in names and name != "__builtins__"},
            contents,
            {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES},
            [module for module in importable if self._is_users_module(module) and vars(module) is not names],
        )
        made = id(function), marshal.dumps(function.__code__), _home(names), list(map(id, cells))
        return restore.function, made, state, None, None, restore.fill_function

    def _module(self, module: ModuleType) -> Any:
        if self._is_users_module(module):
            names = {name: value for name, value in vars(module).items() if not name.startswith("__")}
            return restore.module, _home(vars(module)), names, None, None, restore.fill_module
        name = ModuleType.__getattribute__(module, "__name__")
        return placeholder if libraries.is_outside(name) else restore.library, (name,)

    def _array(self, array: np.ndarray) -> Any:
        """Save a view as one, so that it keeps its strides and what it shares. Of too large an array, save a part."""
        if array.dtype.hasobject or not array.size:
            return array.view(np.ndarray).__reduce__()
        base = _owner(array)
        is_worth_its_base = id(base) in self._saved_arrays or base.nbytes <= max(4 * array.nbytes, _PART_BYTES)
        if base is not array and is_worth_its_base:
            like = {"shape": array.shape, "dtype": array.dtype, "strides": array.strides}
            return restore.view, (base, array.ctypes.data - base.ctypes.data, like, array.flags.writeable)
        self._saved_arrays.add(id(array))
        array = array.view(np.ndarray)
        if self._file.takes(array.nbytes):
            return (array if array.flags.forc else array.copy("K")).__reduce_ex__(5)
        if array.dtype.kind not in "fc" and array.itemsize > 2:  # it may hold indices, which repeats would spoil
            raise TooLarge
        self.is_whole, order = False, "F" if array.flags.fnc else "C"
        start = (array.T if array.flags.fnc else array).flat[: _PART_BYTES // array.itemsize]
        return restore.repeated, (start, array.shape, order)

    def _class(self, kind: type) -> Any:
        module = sys.modules.get(kind.__module__)
        if module and self._is_users_module(module):
            if issubclass(kind, tuple) and "_fields" in (own := vars(kind)):  # cloudpickle would give it a `__dict__`
                methods = {name: own[name] for name in own.keys() - _IN_ANY_NAMED_TUPLE - {*own["_fields"]}}
                made = id(kind), kind.__name__, own["_fields"], [*own["_field_defaults"].values()], kind.__module__
                return restore.named_tuple, made, methods, None, None, restore.set_attributes
            if kind.__module__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                self.registered.append(module)
        elif self._is_outside(kind.__module__):
            return placeholder, (libraries.package_of(kind.__module__),)
        return super().reducer_override(kind)

    def _is_outside(self, module: Any) -> bool:
        """Return whether objects of this module stay behind. Those of pyarrow go along, as pandas's text is in them."""
        is_outside = libraries.is_outside(module) and libraries.package_of(module) != "pyarrow"
        return is_outside and not self._is_users_module(sys.modules.get(module))

    def reducer_override(self, value: Any) -> Any:
        if not self._file.has_time():
            raise TooLarge
        kind = type(value)
        if kind in (np.ndarray, np.memmap):
            return self._array(value)
        if issubclass(kind, type):
            return self._class(value)
        if issubclass(kind, ModuleType):
            return self._module(value)
        if kind is FunctionType and (
            self._is_users(value.__code__.co_filename) or value.__globals__.get("__name__") == "__main__"
        ):
            return self._function(value)
        if kind is _MEMOISED and self._is_users_module(sys.modules.get(value.__module__)):
            return restore.memoised, (value.__wrapped__, value.cache_parameters())
        if kind is _runtime.Dispatcher:
            return restore.compiled, (value.__wrapped__, value._cache.options)
        if self._is_outside(
            module := value.__module__ if kind in (FunctionType, BuiltinFunctionType) else kind.__module__
        ):
            return placeholder, (libraries.package_of(module),)
        if kind is FunctionType:
            return super().reducer_override(value)
        return self._instance(value, kind)

    def _instance(self, value: Any, kind: type) -> Any:
        if kind is io.BufferedReader and _is_at_its_name(value):  # as that of an archive from `np.load` is
            return restore.reopened, (os.path.abspath(value.name), value.tell())
        if issubclass(kind, io.IOBase) and kind not in (io.StringIO, io.BytesIO):
            return placeholder, ("an open file",)
        if issubclass(kind, np.ndarray) and not self._file.takes(value.nbytes):
            raise TooLarge
        if kind in _LOCKS:
            return _LOCKS[kind], ()
        if issubclass(kind, threading.local):  # as this thread sees it
            return restore.thread_local, (kind,), vars(value), None, None, restore.fill_instance
        if kind is weakref.ref:
            return (placeholder, ("a weak reference",)) if value() is None else (weakref.ref, (value(),))
        if kind.__name__ == "RandomState" and value is restore.legacy_generator():
            return restore.legacy_generator, ()
        if kind in self.dispatch_table:
            return NotImplemented
        if self._is_users_module(sys.modules.get(kind.__module__)) and _is_its_dict(kind):
            return restore.instance, (kind,), dict_of(value), None, None, restore.fill_instance
        try:
            return value.__reduce_ex__(5)
        except Exception as error:
            interruptions.pass_on(error)
            return placeholder, (f"a {kind.__name__}",)


def save(call: restore.Call, path: Path, is_users: Callable[[str], bool], seconds: float, most_bytes: int) -> bool:
    """Write a snapshot, and return whether every array is whole in it. `is_users` tells the user's files."""
    legacy_state = np.random.get_state(legacy=False) if "numpy.random" in sys.modules else None
    with path.open("wb") as file:
        saver = _Saver(_LimitedFile(file, seconds, most_bytes), is_users)
        try:
            saver.dump((call, np.geterr(), legacy_state, random.getstate()))
        finally:
            for module in saver.registered:
                cloudpickle.unregister_pickle_by_value(module)
    return saver.is_whole
