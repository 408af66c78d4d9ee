"""Where compile time goes. The clock is read only inside `stopwatch`."""

import functools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_running: ContextVar[tuple[dict[str, float], str] | None] = ContextVar("stage", default=None)


@contextmanager
def stopwatch(name: str, seconds: dict[str, float]) -> Iterator[None]:
    """Add the block's time to `seconds[name]`, apart from the stages inside it, which get entries of their own."""
    outer, start = _running.get(), time.perf_counter()
    seconds.setdefault(name, 0.0)
    token = _running.set((seconds, name))
    try:
        yield
    finally:
        _running.reset(token)
        elapsed = time.perf_counter() - start
        seconds[name] += elapsed
        if outer:
            outer[0][outer[1]] -= elapsed


def stage(name: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def timed(*args: P.args, **kwargs: P.kwargs) -> R:
            if not (running := _running.get()):
                return function(*args, **kwargs)
            with stopwatch(name, running[0]):
                return function(*args, **kwargs)

        return timed

    return decorate
