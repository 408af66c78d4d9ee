"""Numpy mode for a function with loops that may be translated: it runs on real arrays, with a hook before each."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType, MethodType
from typing import Any

from jitfuse.base.callers import call_as_user
from jitfuse.base.errors import Source
from jitfuse.capture.hooks import Loops
from jitfuse.translate.site import Site


class _Relay:
    """A constant of lifted code, through which it calls the helpers that lead to a loop."""

    def __init__(self, loops: Loops, callers: Iterable[Source]) -> None:
        self._loops, self._callers = weakref.ref(loops), set(callers)
        self.codes: dict[CodeType, CodeType] = {}

    def _code(self, function: FunctionType) -> CodeType:
        code = function.__code__
        if (lifted := self.codes.get(code)) is None:
            if (loops := self._loops()) is None or not loops.has_traced(code):
                return code
            lines = {line for file, line in self._callers if file == code.co_filename}
            lifted = self.codes[code] = loops.lifted(function, self, lines)
        return lifted

    def lift(self, function: Any) -> Any:
        """Made afresh, since the defaults and the code of a function can change."""
        kind = type(function)
        if kind is FunctionType:
            if (code := self._code(function)) is function.__code__:
                return function
            twin = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
            twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
            return twin
        if kind is MethodType:
            return MethodType(self.lift(function.__func__), function.__self__)
        if kind is functools.partial:
            return functools.partial(self.lift(function.func), *function.args, **function.keywords)
        call = next((vars(base)["__call__"] for base in kind.__mro__ if "__call__" in vars(base)), None)
        return MethodType(self.lift(call), function) if type(call) is FunctionType else function


class Hooked:
    def __init__(self, function: Any, loops: Loops, sites: dict[Site, set[Source]], run: Callable[[Any], None]) -> None:
        """`sites` has the lines through which each is reached. `run` sets what later calls run."""
        self._function, self._loops, self._sites, self._run = function, loops, sites, run
        self._relay = _Relay(loops, set[Source]().union(*sites.values()))
        self._may_warn = loops.may_warn()
        weakref.finalize(self, self._relay.codes.clear)  # a cycle through code, which the collector cannot see

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            lifted = self._relay.lift(self._function)
            return call_as_user(lifted, args, kwargs) if self._may_warn else lifted(*args, **kwargs)
        finally:
            if any(site.has_lost for site in self._sites):
                run_plain(self._function, self._loops, self._sites, self._run)


def run_plain(function: Any, loops: Loops, sites: dict[Site, set[Source]], run: Callable[[Any], None]) -> None:
    """Keeps hooks only for as long as they may pay."""
    kept = {site: callers for site, callers in sites.items() if not site.has_lost}
    run(Hooked(function, loops, kept, run) if kept else function)
