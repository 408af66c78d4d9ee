"""What is particular to Windows, apart from who may write to a file."""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterable

assert sys.platform == "win32"

OPEN_FLAGS = 0  # a folder holds no pipes, and whatever a link leads to is checked once it is open

_ALTERED_SEARCH_PATH = 8  # a library's own libraries may lie beside it
_THIS_PROCESS = ctypes.c_void_p(-1)

_kernel = ctypes.WinDLL("kernel32")
_c_runtime = ctypes.CDLL("ucrtbase")

unpinned = contextlib.nullcontext


def at_fork(**handlers: Callable[[], object]) -> None:
    """Do nothing, since Windows has no fork."""


def cpu_count() -> int:
    """Return the number of CPUs that the process may use. Its mask counts only if it was narrowed, as it ends at 64."""
    own, whole = ctypes.c_size_t(), ctypes.c_size_t()
    _kernel.GetProcessAffinityMask(_THIS_PROCESS, ctypes.byref(own), ctypes.byref(whole))
    return (own.value.bit_count() if own.value != whole.value else os.cpu_count()) or 1


def load_average() -> float:
    """Return 0, since Windows keeps no such figure."""
    return 0.0


def trim_heap() -> None:
    _c_runtime._heapmin()


def library_mapper(path: str) -> Callable[[], object]:
    return functools.partial(_kernel.LoadLibraryExW, path, None, _ALTERED_SEARCH_PATH)


def c_functions(names: Iterable[str]) -> dict[str, int]:
    """Return the addresses of C functions in the runtime that Python and NumPy use.

    A search of the process could find those of ntdll or msvcrt, whose `pow` and `sin` give other bits.
    """
    return {name: ctypes.cast(getattr(_c_runtime, name), ctypes.c_void_p).value or 0 for name in names}
