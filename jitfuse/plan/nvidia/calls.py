"""Calls a C library now, or writes calls down for the runtime to make at each turn of a step."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Container
from typing import Any, NamedTuple


class Late(NamedTuple):
    """An argument that the runtime fills in."""

    source: str  # the name of a `_cuda.Source`
    value: int = 0


STREAM = Late("stream")


class LibraryError(RuntimeError):
    """A function of a library has failed."""


class Descriptor:
    """An object of a library, which is destroyed with this one."""

    def __init__(self, api: Api, pointer: ctypes.c_void_p, destroy: str) -> None:
        self.address: int = pointer.value or 0
        self.held: list[object] = []  # what the library's object refers to
        weakref.finalize(self, api.function(destroy), pointer).atexit = False


def _word(argument: Any) -> int:
    """Return an integer as it is, a descriptor's pointer, or the address of a ctypes value."""
    if isinstance(argument, int):
        return argument
    return argument.address if isinstance(argument, Descriptor) else ctypes.addressof(argument)


class Api:
    """The functions of a library. Each takes only integers and pointers, and returns 0 for success."""

    def __init__(self, library: ctypes.CDLL, prefix: str, out_of_memory: Container[int]) -> None:
        self._library, self._prefix, self._out_of_memory = library, prefix, out_of_memory

    def function(self, name: str) -> Any:
        return getattr(self._library, self._prefix + name)

    def __call__(self, name: str, *arguments: Any) -> None:
        status = self.function(name)(*(ctypes.c_uint64(_word(argument)) for argument in arguments))
        if status in self._out_of_memory:
            raise MemoryError(f"{self._prefix}{name} ran out of memory")
        if status:
            raise LibraryError(f"{self._prefix}{name} failed with status {status}")


class CallList:
    """The calls of one step. Its words are the addresses of the result, of each operand, and last of the workspace."""

    def __init__(self, api: Api, arrays: int, workspace_bytes: int) -> None:
        self._api, self.arrays, self.workspace_bytes = api, arrays, workspace_bytes
        self.calls: list[tuple[str, int, list[Late]]] = []
        self._held: list[object] = []  # what the arguments point to

    def add(self, name: str, *arguments: Any) -> None:
        function = self._api.function(name)
        late = [each if isinstance(each, Late) else Late("constant", _word(each)) for each in arguments]
        self.calls.append((function.__name__, ctypes.cast(function, ctypes.c_void_p).value or 0, late))
        self._held += arguments
