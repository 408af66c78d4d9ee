"""The copies of a call's arguments on which it is timed."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from jitfuse.base.copying import arrays_in, copy_exactly
from jitfuse.base.flags import is_writeable
from jitfuse.target import gpu


class WorkingCopy:
    """A working copy of the arguments. If the function writes to its arrays, `reset` puts their first values back."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = copy_exactly((args, kwargs))
        arrays = [array for array in arrays_in((self.args, self.kwargs)) if is_writeable(array)]
        self._first = [(array, array.copy("K")) for array in arrays]

    def bind(self, function: Callable[..., Any]) -> Callable[[], Any]:
        return functools.partial(function, *self.args, **self.kwargs)

    def resetter(self) -> Callable[[], None] | None:
        """Return the function that undoes the call that has just run, or None if that changed nothing."""
        self._first = [(array, first) for array, first in self._first if array.tobytes() != first.tobytes()]
        return self._reset if self._first else None

    def _reset(self) -> None:
        for array, first in self._first:
            array[...] = first


class ResidentCopy:
    """A working copy of arguments whose arrays are on the GPU."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._given = args, kwargs
        self.reset()

    def bind(self, function: Callable[..., Any]) -> Callable[[], None]:
        """Return a call that ends only when the GPU has finished."""

        def call() -> None:
            function(*self._args, **self._kwargs)
            gpu.runtime().synchronize()

        return call

    def reset(self) -> None:
        self._args, self._kwargs = copy_exactly(self._given)
        gpu.runtime().synchronize()
