"""Warnings filters for the NumPy calls that the compiler makes itself.

Unlike `warnings.catch_warnings`, these leave other threads alone, and do not make Python forget what it has shown.
"""

import contextlib
import re
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from jitfuse.base.errors import Unsupported

_OWN_MODULES = re.compile(r"jitfuse\.(ops|frontend)\.")


class ThisThread:
    """A pattern for the modules of a warnings filter, which matches only in the thread that made it."""

    def __init__(self, modules: re.Pattern[str] | None) -> None:
        self._thread, self._modules = threading.get_ident(), modules

    def match(self, module: str) -> bool:
        return threading.get_ident() == self._thread and (self._modules is None or bool(self._modules.match(module)))


@contextlib.contextmanager
def _filtered(action: str, modules: re.Pattern[str] | None = None) -> Iterator[None]:
    filters: Any = getattr(warnings, "_get_filters", lambda: warnings.filters)()
    filters.insert(0, rule := (action, None, Warning, ThisThread(modules), 0))
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # another thread has reset them
            filters.remove(rule)


def ignoring_warnings() -> contextlib.AbstractContextManager[None]:
    return _filtered("ignore")


def raising_warnings() -> contextlib.AbstractContextManager[None]:
    return _filtered("error")


@contextlib.contextmanager
def refusing_what_warns() -> Iterator[None]:
    """Leave an operation to NumPy if NumPy warns of it while it is defined, since a plan would not warn again."""
    try:
        with _filtered("error", _OWN_MODULES):
            yield
    except Warning as warning:
        raise Unsupported(f"a call of which NumPy warns ({type(warning).__name__})") from None
