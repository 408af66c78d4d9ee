"""Catches what the membrane overlooked: traced code calling Python code that is neither a clone nor ours."""

from __future__ import annotations

import gc
from types import FrameType
from typing import TYPE_CHECKING

from jitfuse import _runtime
from jitfuse.capture.frames import Scope

if TYPE_CHECKING:
    from jitfuse.capture.trace import Trace

# These compute from their arguments alone, or are ours.
_TRUSTED = frozenset({
    "abc", "collections", "collections.abc", "_collections_abc", "enum", "typing", "weakref", "_weakrefset",
    "numpy._core._dtype", "numpy._core._internal", "numpy._core.getlimits", "numpy._core.arrayprint",
    "jitfuse.ops.array", "jitfuse.ops.registry",
})  # fmt: skip


def _is_collecting() -> bool:
    """The collector runs finalisers on top of any frame. While it does, it ignores a request to collect."""
    before = gc.get_stats()[0]["collections"]
    gc.collect(0)
    return gc.get_stats()[0]["collections"] == before


class Tripwire:
    __slots__ = ("_hook", "_trace")

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._hook: _runtime.Tripwire | None = None

    def arm(self) -> None:
        if not (self._hook or self._trace.eager):
            self._hook = _runtime.Tripwire(Scope, __package__, self._trip)
            self._hook.arm()

    def disarm(self) -> None:
        if self._hook:
            self._hook.disarm()
            self._hook = None

    def _trip(self, frame: FrameType) -> None:
        module = str(frame.f_globals.get("__name__"))
        if module not in _TRUSTED and not module.startswith("namedtuple_") and not _is_collecting():
            self._trace.go_eager(f"{frame.f_code.co_qualname} was reached in a way that cannot be traced")
            self._trace.exits.release_frame(frame)
