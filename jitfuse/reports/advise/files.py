"""Tells the user's files from those of libraries."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path, PurePath

import jitfuse.codegen

_INSTALLED = ("site-packages", "dist-packages")
_OURS = tuple(os.path.join(os.path.dirname(str(package.__file__)), "") for package in (jitfuse, jitfuse.codegen))
_STANDARD = os.path.join(sysconfig.get_path("stdlib"), "")


@functools.cache
def _installed_in(folder: str) -> set[str]:
    """Return the files and folders that an installer has put in this one, as `pip install --target` does."""
    names: set[str] = set()
    with contextlib.suppress(OSError):
        for record in Path(folder).glob("*.dist-info/RECORD"):
            names.update(re.findall(r"^[^/,]+", record.read_text("utf-8", "replace"), re.MULTILINE))
    return names


def _installed_package(file: str) -> str | None:
    parts = PurePath(file).parts
    if installed := [at for at, part in enumerate(parts[:-1]) if part in _INSTALLED]:
        return parts[installed[-1] + 1]
    for folder in (os.path.join(entry, "") for entry in [*sys.path] if isinstance(entry, str)):
        if file.startswith(folder) and (name := file[len(folder) :].partition(os.sep)[0]) in _installed_in(folder):
            return name
    return None


def package_of_file(file: str, users_packages: Sequence[str] = ()) -> str | None:
    """Return the library that a file belongs to, or None if it is the user's. Generated code gives an empty name."""
    if file.startswith(_OURS):
        return "jitfuse"
    if file.startswith("<") and not file.startswith("<ipython-input"):
        return "importlib" if file.startswith("<frozen importlib") else ""
    if installed := _installed_package(file):
        package = installed.removesuffix(".py")
        return None if package in users_packages else package
    return PurePath(file[len(_STANDARD) :]).parts[0].removesuffix(".py") if file.startswith(_STANDARD) else None
