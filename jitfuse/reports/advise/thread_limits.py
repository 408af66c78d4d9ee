"""Applies the numbers of threads that a program sets before it imports NumPy, which the observer has loaded already."""

from __future__ import annotations

import copy
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _settings() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.endswith("_NUM_THREADS")}


def _apply(settings: dict[str, str]) -> None:
    import threadpoolctl

    for library in threadpoolctl.ThreadpoolController().lib_controllers:
        count = settings.get(f"{library.internal_api.upper()}_NUM_THREADS") or settings.get("OMP_NUM_THREADS", "")
        if count.isdecimal() and int(count):
            library.set_num_threads(int(count))


class _FirstImport:
    """Holds NumPy back from `sys.modules` until the program asks for it."""

    def __init__(self) -> None:
        self._numpy, self._settings = sys.modules.pop("numpy"), _settings()

    def find_spec(self, name: str, *where: object) -> ModuleSpec | None:
        if name != "numpy":
            return None
        spec: Any = copy.copy(self._numpy.__spec__)
        spec.loader = self
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules["numpy"] = self._numpy
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
        if (settings := _settings()) != self._settings:
            _apply(settings)


def follow_at_import_of_numpy() -> None:
    sys.meta_path.insert(0, _FirstImport())
