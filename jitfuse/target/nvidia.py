"""Finds and loads NVIDIA's libraries: a copy that the process already has, or else a wheel's, or else the system's."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
from typing import NamedTuple


class LibraryFiles(NamedTuple):
    name: str
    files: tuple[tuple[str, str], ...]  # the folder in a wheel and the file's name, newest first


CUBLAS = LibraryFiles("cuBLASLt", (("cu13", "libcublasLt.so.13"), ("cublas", "libcublasLt.so.12")))
CUDNN = LibraryFiles("cuDNN", (("cudnn", "libcudnn.so.9"),))


def _opened(library: LibraryFiles, mode: int) -> str | None:
    """Return the first of the library's names under which the system's loader finds it."""
    for _, file in library.files:
        with contextlib.suppress(OSError):
            ctypes.CDLL(file, mode)
            return file
    return None


def _in_wheel(library: LibraryFiles) -> str | None:
    paths = (os.path.join(root, "nvidia", folder, "lib", file) for folder, file in library.files for root in sys.path)
    return next((os.path.abspath(path) for path in paths if os.path.isfile(path)), None)


def path_of(library: LibraryFiles) -> str:
    if path := _opened(library, os.RTLD_NOLOAD) or _in_wheel(library) or _opened(library, os.RTLD_LOCAL):
        return path
    raise RuntimeError(
        f'device="cuda" needs NVIDIA\'s {library.name} ({library.files[0][1]}), which was not found; '
        "install it with: pip install 'jitfuse[cuda]'"
    )


@functools.cache
def require_libraries() -> None:
    """Raise a `RuntimeError` that names a missing library. Those of wheels are not loaded until a plan needs them."""
    path_of(CUBLAS)
    path_of(CUDNN)


@functools.cache
def load(library: LibraryFiles) -> ctypes.CDLL:
    if library is CUDNN:
        load(CUBLAS)  # which cuDNN opens by its name alone
    return ctypes.CDLL(path_of(library))
