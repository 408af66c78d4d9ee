"""Keeps the compiler, which recurses deeply in C and C++, from overflowing a small stack."""

import contextvars
import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from jitfuse import _runtime

P = ParamSpec("P")
R = TypeVar("R")


def on_large_stack(function: Callable[P, R]) -> Callable[P, R]:
    """Make `function` run on a new thread whenever the caller's stack is short of room.

    The caller waits meanwhile, so it must hold no lock that `function` takes.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if _runtime.stack_has_room():
            return function(*args, **kwargs)
        context, results, errors = contextvars.copy_context(), list[R](), list[BaseException]()

        def run() -> None:
            try:
                results.append(context.run(function, *args, **kwargs))
            except BaseException as error:
                errors.append(error)

        _runtime.call_on_new_thread(run)
        if errors:
            raise errors.pop()
        return results[0]

    return call
