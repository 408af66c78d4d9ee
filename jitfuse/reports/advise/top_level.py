"""Times the code that cannot take a decorator, such as a module's top level, by looking at the thread now and then."""

from __future__ import annotations

import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from jitfuse import _runtime
from jitfuse.reports.advise import libraries
from jitfuse.reports.advise.observation import Code, TopLevel

_EXPRESSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>", "<lambda>")
_ARRAY_PACKAGES = ("numpy", "pandas", "scipy", "xarray")
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_INPUT_AND_OUTPUT = re.compile(r"load|read|save|write|open|genfromtxt|to_(csv|json|pickle|excel|netcdf)|plot")


def _is_for_arrays(value: Any) -> bool:
    module = value.__name__ if type(value) is ModuleType else type(value).__module__
    return libraries.package_of(module) in _ARRAY_PACKAGES


class LineTimes:
    def __init__(self, thread: int, package_of_file: Callable[[str], str | None]) -> None:
        self._thread, self._package_of_file = thread, package_of_file
        self._seconds: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        self._globals: dict[str, dict[str, Any]] = {}
        self.undecoratable: dict[Code, float] = defaultdict(float)

    def sample(self, seconds: float) -> None:
        """Count this time for the line that the thread is at, if that line does work of its own."""
        frame: FrameType | None = sys._current_frames().get(self._thread)
        while frame and (package := self._package_of_file(frame.f_code.co_filename)) is not None:
            is_entry = self._is_users(frame.f_back)
            if package in ("importlib", "jitfuse") or libraries.is_outside(package):
                return
            if is_entry and (package in sys.stdlib_module_names or _INPUT_AND_OUTPUT.search(frame.f_code.co_name)):
                return
            frame = frame.f_back
        while frame and frame.f_code.co_name in _EXPRESSIONS and self._is_users(frame.f_back):
            frame = frame.f_back
        if not frame:
            return
        code = frame.f_code
        if code.co_name == "<module>":
            self._seconds[code.co_filename][frame.f_lineno or 0] += seconds
            self._globals[code.co_filename] = frame.f_globals
        elif code.co_name == "<lambda>" or (code.co_flags & _RESUMABLE and code.co_name not in _EXPRESSIONS):
            self.undecoratable[Code(code.co_name, code.co_filename, code.co_firstlineno)] += seconds

    def _is_users(self, frame: FrameType | None) -> bool:
        return frame is not None and self._package_of_file(frame.f_code.co_filename) is None

    def release(self) -> None:
        self._globals.clear()

    def top_levels(self) -> dict[str, TopLevel]:
        found = {}
        for file, names in self._globals.items():
            arrays = {name for name, value in names.copy().items() if _is_for_arrays(value)}
            compiled = {name for name, value in names.copy().items() if type(value) is _runtime.Dispatcher}
            found[file] = TopLevel(dict(self._seconds[file]), arrays, compiled)
        return found
