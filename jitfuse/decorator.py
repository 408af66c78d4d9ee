"""The `compile` decorator, and the interface of what it returns."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from jitfuse.base.options import Options, checked_options
from jitfuse.base.rules import Rule
from jitfuse.cache import Cache, CacheInfo, watchers

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class Compiled(Protocol[P, R]):
    @property
    def __wrapped__(self) -> Callable[P, R]: ...
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Compiled[..., R]: ...
    def cache_info(self) -> CacheInfo: ...
    def cache_clear(self) -> None: ...


def _compiled(function: Any, options: Options) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_compiled(function.__func__, options))
    if not callable(function):
        raise TypeError(f"jitfuse.compile takes a function, not {function!r}")
    cache = Cache(function, options)
    wrapper: Any = cache.dispatcher
    functools.update_wrapper(wrapper, function, updated=("__dict__",) if hasattr(function, "__name__") else ())
    wrapper.cache_info, wrapper.cache_clear, wrapper._cache = cache.info, cache.clear, cache
    for watcher in watchers:
        watcher(cache)
    return wrapper


@overload
def compile(
    function: Callable[P, R],
    /,
    *,
    strict: bool = ...,
    fastmath: bool = ...,
    disable: Iterable[str] = ...,
    rules: Iterable[Rule] = ...,
    device: str = ...,
) -> Compiled[P, R]: ...
@overload
def compile(
    *,
    strict: bool = ...,
    fastmath: bool = ...,
    disable: Iterable[str] = ...,
    rules: Iterable[Rule] = ...,
    device: str = ...,
) -> Callable[[Callable[P, R]], Compiled[P, R]]: ...
def compile(
    function: Any = ...,
    /,
    *,
    strict: bool = False,
    fastmath: bool = False,
    disable: Iterable[str] = (),
    rules: Iterable[Rule] = (),
    device: str = "cpu",
) -> Any:
    """Compile a NumPy function on its first call with each kind of argument. It behaves as it did before.

    strict: raise `Unsupported` unless the whole call is one plan with no NumPy step.
    fastmath: allow fused multiply-adds, reassociation and inexact post-ops.
    disable: names of passes or rules to switch off, such as "fusion" or "step_aside".
    rules: rewrites of your own, each a `Rule`.
    device: "cuda" runs the array work on an NVIDIA GPU.
    """
    options = checked_options(strict, fastmath, disable, rules, device)
    return functools.partial(_compiled, options=options) if function is ... else _compiled(function, options)
