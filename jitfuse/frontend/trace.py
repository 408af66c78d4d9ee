"""One call under capture: its tape and its membrane, from its start through any restarts to its end."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from types import CellType, FrameType
from typing import Any

import numpy as np

from jitfuse.base.errors import Reason
from jitfuse.frontend import spending
from jitfuse.frontend.account import Bill
from jitfuse.frontend.base_trace import BaseTrace
from jitfuse.frontend.guards.script import Script
from jitfuse.frontend.history import History, OfferedLoop
from jitfuse.frontend.inspection import frames
from jitfuse.frontend.lessons import Lessons
from jitfuse.frontend.membrane.inbound import Inbound
from jitfuse.frontend.membrane.outbound import Outbound
from jitfuse.frontend.membrane.tripwire import Tripwire
from jitfuse.frontend.phase import PLANNING
from jitfuse.frontend.profit import CostEstimate
from jitfuse.frontend.rolling import iterables
from jitfuse.frontend.stand_ins.tracer import Tracer

# Finishes a call that has left its plan, given the exit's reason, what runs the rest, and the outermost variables.
OnExit = Callable[[Reason | None, Callable[[], Any], dict[str, CellType]], Any]


class Trace(BaseTrace):
    membrane: Inbound
    outbound: Outbound
    on_exit: OnExit  # is set before control flow is captured

    def __init__(
        self,
        history: History,
        guards: Script | None,
        bill: Bill,
        lessons: Lessons | None = None,
        always_compiles: bool = False,
    ) -> None:
        super().__init__(history, guards, bill, lessons or Lessons(), always_compiles)
        history.running.add(threading.get_ident())
        self.sites: dict[OfferedLoop, None] = {}  # the loops that it came to
        self.tripwire = Tripwire(self, lambda frame: self.membrane.release.revisit(frame))
        self._start()

    def _start(self) -> None:
        self.bill.start_trace()
        self.membrane = Inbound(self, self.tripwire)
        self.outbound = Outbound(self.membrane)
        self._start_segment()

    @staticmethod
    def of(scope: frames.Scope) -> Trace:
        """Return the trace that has cloned the functions with these globals."""
        trace = scope.membrane.trace
        assert isinstance(trace, Trace)
        return trace

    def _release_frames(self) -> None:
        self.tripwire.disarm()
        self.membrane.release.begin()

    @property
    def is_suspended(self) -> bool:
        return self.membrane.release.hot.is_suspended

    def released(self, value: Any, frame: FrameType) -> Any:
        return self.membrane.release.result(value, frame)

    def traced_numpy(self, module: Any) -> Any:
        return self.membrane.wrap(module, self.membrane.constant(np, "numpy"))

    def rows(self, tracer: Tracer, frame: FrameType) -> Iterator[Any]:
        return iterables.rows(self, tracer).iterated_by(frame)

    def offers(self, site: OfferedLoop) -> bool:
        """Return whether a loop that is about to start should be compiled by itself."""
        if self.finished or self.flow:
            return False
        self.sites[site] = None
        self.history.loops.callers.update(list(frames.sources())[1:])
        wanted = (file == site.source.file and line in site.lines for file, line in self.wanted_flow)
        return self.phase is not PLANNING or any(wanted)

    def restart(self) -> None:
        """Forget the body's first run, once `Restart` has unwound it."""
        assert self.restarts_in
        self._forget()
        self.history.planning_lock.release()
        self.may_want_flow = False
        self.phase, self.restarts_in, self.estimate = self.restarts_in, None, CostEstimate(self.estimate.is_busy)

    def plan_again(self) -> None:
        """Forget the graph, but not what is known of the sizes, once the body has been unwound."""
        self._forget()
        self.phase, self.symbols.is_guarding = PLANNING, True
        self.estimate = CostEstimate()
        self._start()

    def plan_afresh(self, arguments: Sequence[str]) -> None:
        """Forget the guards and the sizes too."""
        self._forget()
        self._use_guards(Script(arguments))
        self.plan_again()

    def end(self) -> None:
        """Make the stand-ins that outlive the call forward to real objects, and cut cycles to free arrays at once."""
        self.history.running.discard(threading.get_ident())
        self.finished = True
        self._forget()
        self.journal.arrays_read.clear()

    def _forget(self) -> None:
        self.tripwire.disarm()
        spending.note_time(self)
        if self.flow:
            self.flow.close()
        self.flow = self.symbols.refuse = self.symbols.exit_if_negative = None
        self.stop_planning()
        self.symbols.is_guarding = False
        self._close(self.segment, self.last_recorder)
        self._start_segment()
        self.membrane.forget()
        self.journal.forget()
        self.sharing.release()
        self.outbound.escaped.clear()
