"""What a trial has in place of a file, a figure or anything else that belongs to the world."""

from __future__ import annotations

import dis
import functools
import sys
import traceback
from collections.abc import Iterator
from typing import Any, NoReturn

effects: dict[str, None] = {}  # what the trial's calls would have done to the world, as in "it prints"


class NeedsTheWorld(BaseException):
    """The function cannot go on without something real. No `except Exception` of the user's catches this."""


class Placeholder:
    """Takes any call, attribute or item and does nothing, but gives no value."""

    def __init__(self, name: str) -> None:
        vars(self)["_name"] = name

    def _used(self, *args: Any, **kwargs: Any) -> Placeholder:
        effects.setdefault(f"it uses {self._name}")
        return self

    def _needed(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NeedsTheWorld(f"it needs a value from {self._name}")

    def __getattr__(self, name: str) -> Placeholder:
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(self).setdefault(name, self)  # so that, as in a module, a later look-up runs no code

    def __setattr__(self, name: str, value: Any) -> None:
        self._used()

    def __exit__(self, *error: object) -> None:
        pass

    def __iter__(self) -> Iterator[Placeholder]:
        """Unpack into any number of names, as in `figure, axes = plt.subplots()`."""
        for frame, _ in traceback.walk_stack(sys._getframe(1)):  # the tracer's frames may lie between
            operation, count = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
            if dis.opname[operation] == "UNPACK_SEQUENCE":
                return iter([self] * count)
        self._needed()

    def __format__(self, specification: str) -> str:
        return ""

    def __mro_entries__(self, bases: object) -> tuple[type, ...]:
        return ()

    __call__ = __enter__ = __getitem__ = __setitem__ = _used
    __bool__ = __float__ = __index__ = __len__ = __next__ = __fspath__ = _needed
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _needed
    __lt__ = __le__ = __gt__ = __ge__ = __matmul__ = __rmatmul__ = __pow__ = __neg__ = _needed
    __abs__ = __round__ = __mod__ = __floordiv__ = __rpow__ = __and__ = __or__ = __invert__ = _needed


@functools.cache
def placeholder(name: str) -> Placeholder:
    return Placeholder(name)
