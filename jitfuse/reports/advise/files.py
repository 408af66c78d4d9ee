"""Tells the user's files from those of libraries."""

from __future__ import annotations

import os
import sysconfig
from collections.abc import Sequence
from pathlib import PurePath

import jitfuse.codegen

_INSTALLED = ("site-packages", "dist-packages")
_OURS = tuple(os.path.join(os.path.dirname(str(package.__file__)), "") for package in (jitfuse, jitfuse.codegen))
_STANDARD = os.path.join(sysconfig.get_path("stdlib"), "")


def package_of_file(file: str, users_packages: Sequence[str] = ()) -> str | None:
    """Return the library that a file belongs to, or None if it is the user's. Generated code gives an empty name."""
    if file.startswith(_OURS):
        return "jitfuse"
    if file.startswith("<") and not file.startswith("<ipython-input"):
        return "importlib" if file.startswith("<frozen importlib") else ""
    parts = PurePath(file).parts
    if installed := [at for at, part in enumerate(parts[:-1]) if part in _INSTALLED]:
        package = parts[installed[-1] + 1].removesuffix(".py")
        return None if package in users_packages else package
    return PurePath(file[len(_STANDARD) :]).parts[0].removesuffix(".py") if file.startswith(_STANDARD) else None
