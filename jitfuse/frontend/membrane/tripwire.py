"""Catches what the membrane overlooked: traced code calling Python code that is neither a clone nor ours."""

from __future__ import annotations

import gc
from collections.abc import Callable
from types import FrameType

import numpy as np

from jitfuse import _runtime
from jitfuse.frontend.base_trace import BaseTrace
from jitfuse.frontend.inspection.frames import Scope, replace_locals
from jitfuse.frontend.inspection.kinds import is_inert
from jitfuse.frontend.phase import EAGER

# These compute from their arguments alone, or are ours.
_TRUSTED = frozenset({
    "abc", "collections", "collections.abc", "_collections_abc", "enum", "typing", "weakref", "_weakrefset",
    "numpy._core._dtype", "numpy._core._internal", "numpy._core.getlimits", "numpy._core.arrayprint",
    "jitfuse.ops.core.array", "jitfuse.ops.core.registry",
})  # fmt: skip


def _is_collecting() -> bool:
    """Return whether the collector is running, and so may run finalisers on top of any frame.

    While it runs, it ignores a request to collect.
    """
    before = gc.get_stats()[0]["collections"]
    gc.collect(0)
    return gc.get_stats()[0]["collections"] == before


def _reduces_a_constant(frame: FrameType) -> bool:
    """Return whether a frame is NumPy's, for a method such as `.any()` of a scalar that is known while compiling."""
    if frame.f_globals.get("__name__") != "numpy._core._methods" or frame.f_code.co_name not in ("_any", "_all"):
        return False
    scalar, *options = frame.f_locals.values()  # of which NumPy has made an array with no axes
    return type(scalar) is np.ndarray and not scalar.ndim and all(map(is_inert, options))


class Tripwire:
    __slots__ = ("_hook", "_revisit", "_trace")

    def __init__(self, trace: BaseTrace, revisit: Callable[[FrameType], None]) -> None:
        """Start disarmed. `revisit` will be given each traced frame that trips the wire."""
        self._trace, self._revisit = trace, revisit
        self._hook: _runtime.Tripwire | None = None

    def arm(self) -> None:
        if self._trace.phase is not EAGER:
            self.watch()

    def watch(self) -> None:
        """Arm the wire even if the call is eager, for the sake of the stand-ins that foreign code might be given."""
        if not self._hook:
            self._hook = _runtime.Tripwire(Scope, "jitfuse.frontend", self._trip)
            self._hook.arm()

    def disarm(self) -> None:
        if self._hook:
            self._hook.disarm()
            self._hook = None

    def _trip(self, frame: FrameType) -> None:
        module = str(frame.f_globals.get("__name__"))
        trace, name = self._trace, frame.f_code.co_qualname
        is_ndindex = module.startswith("numpy.") and name.startswith("ndindex.")
        if module in _TRUSTED or module.startswith("namedtuple_") or is_ndindex or _reduces_a_constant(frame):
            return
        if trace.phase is EAGER or not _is_collecting():
            trace.consider_flow(f"{name} was reached in a way that jitfuse cannot follow")
            trace.go_eager(f"{name} was reached in a way that jitfuse cannot follow")
            replace_locals(frame, trace.outbound.unwrap)
            self._revisit(frame.f_back or frame)
