"""Lets the reports work on calls whose arrays are on the GPU, by lending them as a compiled call does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from jitfuse import _runtime
from jitfuse.base.copying import copy_exactly
from jitfuse.cache import Cache
from jitfuse.frontend.entries.entry import Entry
from jitfuse.target import gpu

T = TypeVar("T")
Args = tuple[Any, ...]
Kwargs = dict[str, Any]


def _dispatcher(cache: Cache, on_miss: Callable[..., Any]) -> _runtime.Dispatcher:
    dispatcher = _runtime.dispatcher(cache.function, on_miss)
    if cache.lending:
        cache.lending.attach(dispatcher)
    return dispatcher


def as_numpy(
    cache: Cache,
    action: Callable[[Any, Args, Kwargs], T],
    args: Args,
    kwargs: Kwargs,
    result_of: Callable[[T], Any] = lambda _: None,
) -> T:
    """Return what an action makes of the function and its arguments, with NumPy arrays for those on the GPU.

    If the action runs the function, `result_of` finds the result, which is copied to the GPU as a call's would be.
    """
    if not cache.lending:
        return action(cache.function, args, kwargs)
    cache.lending.widen(args, kwargs)
    made: list[T] = []

    def act(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        made.append(action(function, args, kwargs))
        return result_of(made[0])

    _dispatcher(cache, act)(*args, **kwargs)
    return made[0]


def host_copy(cache: Cache, args: Args, kwargs: Kwargs) -> tuple[Any, Args, Kwargs] | None:
    """Return a copy of the function and its arguments that holds only NumPy arrays, or None if they do already."""

    def copy(function: Any, seen: Args, named: Kwargs) -> tuple[Any, Args, Kwargs] | None:
        pairs = zip((function, *seen, *named.values()), (cache.function, *args, *kwargs.values()))
        return None if all(lent is given for lent, given in pairs) else copy_exactly((function, seen, named))

    return as_numpy(cache, copy, args, kwargs)


def copies_outside_plans(cache: Cache) -> int:
    """Return how often this process has copied an array of another library's because Python needed it."""
    return gpu.runtime().boundary_transfers() if cache.options.is_for_gpu else 0


def run(cache: Cache, entry: Entry, args: Args, kwargs: Kwargs) -> None:
    """Run a call by one entry, if that serves it."""
    dispatcher = _dispatcher(cache, lambda *args, **kwargs: None)
    _runtime.set_entries(dispatcher, [entry])
    dispatcher(*args, **kwargs)
