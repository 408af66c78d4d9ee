"""Notes the constants that libraries' functions return in a run, so that any of them may later become a callback.

The membrane sees only what the calls give that it does not follow, and nothing once a call has gone eager.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from jitfuse.frontend.callbacks import results
from jitfuse.frontend.inspection import bytecode, frames, kinds
from jitfuse.frontend.lessons import Lessons

_MOST_CALLS = 20_000  # after which the run goes on at its own speed


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__package__")).startswith("jitfuse")


@contextlib.contextmanager
def watching_returns(lessons: Lessons) -> Iterator[None]:
    calls = 0

    def on_return(frame: FrameType, event: str, value: Any) -> Any:
        caller = frame.f_back
        while caller and _is_ours(caller):
            caller = caller.f_back
        if event == "return" and caller and type(value) in kinds.ATOMS:
            lessons.note_return(bytecode.place_at(caller.f_code, caller.f_lasti), results.form_of([value], 0))
        return on_return

    def on_call(frame: FrameType, event: str, value: Any) -> Any:
        nonlocal calls
        if (
            _is_ours(frame)
            or not kinds.is_library(frame.f_code.co_filename)
            or frame.f_code.co_flags & inspect.CO_GENERATOR
        ):
            return None
        if frame.f_back and _is_ours(frame.f_back) and type(frame.f_globals) is not frames.Scope:
            return None  # the compiler's own call
        if (calls := calls + 1) > _MOST_CALLS:
            sys.settrace(None)
        frame.f_trace_lines = False
        return on_return

    def watch(is_on: bool) -> None:
        if sys.gettrace() in (None, on_call):  # and not a debugger's or a coverage tool's
            sys.settrace(on_call if is_on and calls <= _MOST_CALLS else None)

    unwatched, lessons.watch_returns = lessons.watch_returns, watch
    watch(True)
    try:
        yield
    finally:
        watch(False)
        lessons.watch_returns = unwatched
