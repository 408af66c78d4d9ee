"""Tells an exception of the program's signal handler, which may be raised anywhere, from a failure of our own."""

from __future__ import annotations

import signal
import traceback
from types import FrameType


def _is_a_handlers(frame: FrameType) -> bool:
    """Return whether a frame is a signal handler's. One that has been unset is known by being given its own caller."""
    if any(getattr(signal.getsignal(number), "__code__", None) is frame.f_code for number in signal.valid_signals()):
        return True
    values = [each for value in frame.f_locals.values() for each in (value if type(value) is tuple else (value,))]
    return any(value is frame.f_back for value in values if type(value) is FrameType)


def pass_on(caught: BaseException) -> None:
    """Raise the handler's exception, if that is the one which has been caught, or the one which led to it."""
    assert caught.__traceback__
    _, *programs = (frame for frame, _ in traceback.walk_stack(caught.__traceback__.tb_frame))
    error: BaseException | None = caught
    # The chain may end with an exception that the program itself is dealing with.
    while error is not None and error.__traceback__ and error.__traceback__.tb_frame not in programs:
        if any(_is_a_handlers(frame) for frame, _ in traceback.walk_tb(error.__traceback__)):
            raise error
        error = error.__context__
