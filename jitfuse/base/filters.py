"""Warnings filters for the NumPy calls that the compiler makes itself.

Unlike `warnings.catch_warnings`, these leave other threads alone, and do not make Python forget what it has shown.
"""

import contextlib
import re
import threading
import warnings
from collections.abc import Callable
from typing import Any

from jitfuse.base.errors import Unsupported

_OWN_MODULES = re.compile(r"jitfuse\.(ops|frontend)\.")


_current_filters: Callable[[], Any] = getattr(warnings, "_get_filters", lambda: warnings.filters)


class ThisThread:
    """A pattern for the modules of a warnings filter, which matches only in the thread that made it."""

    def __init__(self, modules: re.Pattern[str] | None) -> None:
        self._thread, self._modules = threading.get_ident(), modules

    def match(self, module: str) -> bool:
        return threading.get_ident() == self._thread and (self._modules is None or bool(self._modules.match(module)))


class _Filtered:
    """A `with` block in which a filter comes first."""

    def __init__(self, action: str, modules: re.Pattern[str] | None = None) -> None:
        self._rule = action, None, Warning, ThisThread(modules), 0

    def __enter__(self) -> None:
        self._filters: Any = _current_filters()
        self._filters.insert(0, self._rule)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with contextlib.suppress(ValueError):  # another thread has reset them
            self._filters.remove(self._rule)


class _Refusing(_Filtered):
    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        super().__exit__(kind, error, traceback)
        if isinstance(error, Warning):
            raise Unsupported(f"a call of which NumPy warns ({type(error).__name__})") from None


def ignoring_warnings() -> contextlib.AbstractContextManager[None]:
    return _Filtered("ignore")


def raising_warnings() -> contextlib.AbstractContextManager[None]:
    return _Filtered("error")


def refusing_what_warns() -> contextlib.AbstractContextManager[None]:
    """Leave an operation to NumPy if NumPy warns of it while it is defined, since a plan would not warn again."""
    return _Refusing("error", _OWN_MODULES)
