"""What Linux and macOS have in common."""

import ctypes
import functools
import os
import stat
from collections.abc import Callable, Iterable
from pathlib import Path

OPEN_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK  # for a file that may have been swapped for a link or a pipe

at_fork = os.register_at_fork


def is_private(file: Path | int) -> bool:
    """Return whether no other user can write to a file or a folder, given by its path or its descriptor."""
    status = os.stat(file)
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def load_average() -> float:
    """Return how many threads have wanted a CPU over the last minute."""
    return os.getloadavg()[0]


def library_mapper(path: str) -> Callable[[], object]:
    """Return a function that loads a shared library without holding the GIL, and ignores a failure."""
    return functools.partial(ctypes.CDLL(None).dlopen, os.fsencode(path), os.RTLD_NOW)


def c_functions(names: Iterable[str]) -> dict[str, int]:
    """Return the addresses of those C functions for which a search of the process could find the wrong one: none."""
    return {}
