"""How tracing stops where it cannot go on. Nothing has happened by then, so there is nothing to undo."""

from __future__ import annotations

from jitfuse.base.errors import Reason
from jitfuse.frontend.phase import Need


class Abort(BaseException):
    """The current operation cannot be part of a plan."""

    def __init__(
        self, reason: Reason, may_exit: bool = False, is_fatal: bool = False, fault: Exception | None = None
    ) -> None:
        self.reason = reason
        self.may_exit = may_exit  # whether Python could take over at the operation
        self.is_fatal = is_fatal  # whether tracing a loop in another way would be of no use
        self.fault = fault  # of the compiler
        self.need: Need | None = None  # if Python could meet it, and the plan then go on


class NoPath(BaseException):
    """Every path through a call has left the plan, so the call gives no value."""
