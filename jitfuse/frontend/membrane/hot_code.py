"""Bounds what the membrane costs a call that has gone eager.

Such a call keeps proxies of the user's functions and objects, since they lead to loops that may be compiled. Each use
of one takes microseconds, which a long, light loop would pay in every iteration. So the uses are counted against what
the compiled loops have gained. Once they cost more, the membrane is *suspended*: the running frames get the real
objects, and the globals that have been read often are given as they are. It resumes when the loops have ended.
"""

from __future__ import annotations

import collections
import types
from collections.abc import Callable, Iterator
from typing import Any

from jitfuse.frontend.inspection import frames
from jitfuse.frontend.membrane.reads import Membrane
from jitfuse.frontend.stand_ins.facades import Cursor, Facade
from jitfuse.frontend.stand_ins.proxy import PROXIES
from jitfuse.target import costs

_HOT = 16  # reads of a global, or calls of a function
_SHARE_OF_GAIN = 1 / 4  # of the compiled loops, that the membrane may cost


def _is_kept(value: Any) -> bool:
    """Return whether a value is a stand-in that an eager call may have kept."""
    kind = type(value.__self__ if type(value) is types.MethodType else value)
    return kind in PROXIES or (issubclass(kind, Facade) and kind is not Cursor)


class HotCode:
    def __init__(self, membrane: Membrane, running: Callable[[], Iterator[types.FrameType]]) -> None:
        """`running` yields the frames of this membrane's clones."""
        self._membrane, self._trace, self._running = membrane, membrane.trace, running
        self.is_suspended = self.has_been_suspended = False
        self.plain_names: set[str] = set()
        self._uses = collections.Counter[str | types.CodeType]()
        self._taken: set[tuple[types.CodeType, str]] = set()  # the variables that have lost a proxy
        self._debt_ns = 0.0

    def note_use(self, used: str | types.CodeType) -> bool:
        """Count a read of a global or a call of a function, and return whether it now bypasses the membrane."""
        self._uses[used] += 1
        return self.is_suspended and self._uses[used] > _HOT

    def credit(self, gain_ns: float) -> None:
        self._debt_ns -= max(gain_ns, 0) * _SHARE_OF_GAIN

    def charge(self) -> bool:
        """Count a value that has come through the membrane, and return whether it is time to suspend that."""
        self._debt_ns += costs.MEMBRANE_CROSSING_NS
        return self._debt_ns > costs.EAGER_DEBT_NS

    def suspend(self) -> None:
        self.is_suspended = self.has_been_suspended = True
        self._debt_ns = 0
        self._trace.lessons.watch_returns(False)
        hot = (used for used, count in self._uses.items() if type(used) is str and count > _HOT)
        self.plain_names.update(name for name in hot if name != "super")  # which takes a proxy from its caller's frame
        for frame in self._running():
            kept = {name: value for name, value in frames.variables(frame).items() if _is_kept(value)}
            frames.assign_all(frame, {name: self._trace.outbound.unwrap(value) for name, value in kept.items()})
            self._taken.update((frame.f_code, name) for name in kept)

    def resume(self, wrap: Callable[[Any, types.FrameType, str], Any]) -> None:
        """Give the running frames their proxies again, unless a loop is still under way."""
        if not self.is_suspended or frames.is_in_loop() or frames.is_in_recursion():
            return
        self.is_suspended = False
        self.plain_names.clear()
        self._uses.clear()
        self._trace.lessons.watch_returns(True)
        for frame in self._running():
            taken = {name: x for name, x in frames.variables(frame).items() if (frame.f_code, name) in self._taken}
            frames.assign_all(frame, {name: wrap(value, frame, name) for name, value in taken.items()})
