"""What the calls of one compiled function have shown so far."""

from __future__ import annotations

import os
import re
import sys
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from types import CodeType, FunctionType
from typing import Any, Protocol

from jitfuse.base import limits
from jitfuse.base.errors import CompilerWarning, Reason, Source
from jitfuse.base.options import Options
from jitfuse.base.planning_lock import PlanningLock
from jitfuse.base.rules import RuleError
from jitfuse.frontend.account import Account, Bill
from jitfuse.frontend.callbacks.sites import new_sites
from jitfuse.frontend.guards.variation import Variation
from jitfuse.frontend.inspection import kinds
from jitfuse.frontend.syntax import trees
from jitfuse.frontend.syntax.routine import Routine
from jitfuse.frontend.tape.operations import Operation

_FLOW_FAILURES = 2
_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


class OfferedLoop(Protocol):
    """A loop that may be compiled by itself."""

    source: Source
    lines: range
    runs: int  # as a plan
    reason: Reason | None  # why Python last ran it, or a turn of it
    was_rolled: bool  # in a first call, whose like NumPy now runs

    @property
    def is_compiled(self) -> bool: ...

    @property
    def has_lost(self) -> bool: ...


class LoopRegistry(Protocol):
    """The loops of one compiled function, and the forms of its code that have a hook before each."""

    callers: set[Source]  # the lines through which loops have been reached
    traced: dict[CodeType, CodeType | None]

    @property
    def sites(self) -> Sequence[OfferedLoop]: ...

    def hook(self, routine: Routine, loop: trees.Loop) -> object: ...

    def lift(self, function: Any) -> Any: ...

    def for_tracing(self, function: FunctionType) -> CodeType: ...

    def run_plain(self, sites: Sequence[OfferedLoop], run: Callable[[Any], None]) -> None: ...


class History:
    def __init__(self, name: str, package: str, options: Options, loops: LoopRegistry, account: Account) -> None:
        self.name, self.options, self.account = name, options, account
        self.package = package  # whose code counts as the user's own
        self.tapes: dict[int, Operation] = defaultdict(Operation)  # for each error state
        self.running: set[int] = set()  # the threads that are tracing it
        self.planning_lock = PlanningLock()
        self.loops = loops
        self.compiles_loops = options.enabled("translation") and not options.strict  # by themselves
        self.flow_plans = self.flow_failures = 0  # of the calls whose control flow was to be captured
        self.tape_operations = 0
        self.segment_plans = self.segment_bytes = self.branching_plans = 0
        self.variation = Variation(options)
        self.callback_sites = new_sites()
        self.allows_reruns = True  # until calls have needed them though nothing was wrong
        self.has_stepped_aside = False  # for the last kind of call that was traced
        self.called_from: dict[
            Source, Source | None
        ] = {}  # for lines of other packages, the user's line that led there
        self._warned = False

    def is_foreign(self, file: str) -> bool:
        """Return whether a file is jitfuse's, Python's or another package's, so that a report should not name it."""
        if file.startswith(_OUR_FOLDER):
            return True
        return kinds.is_library(file) and not (self.package and self.package in re.split(r"[/\\]|\.py$", file))

    @staticmethod
    def package_of(function: Any) -> str:
        package = kinds.package_of(getattr(function, "func", function))
        return "" if package in ("numpy", *sys.stdlib_module_names) else package

    @property
    def tries_flow(self) -> bool:
        """True while capturing a call's control flow is still worth a try."""
        return self.flow_failures < _FLOW_FAILURES + self.flow_plans or self.options.strict

    def new_bill(self, subject: Hashable) -> Bill:
        """Start on one more kind of call. If that is dear or unlikely to gain, one trace is to serve many sizes."""
        self.variation.is_hurried = self.account.is_low or self.has_stepped_aside
        return Bill(self.account, subject)

    def is_running(self) -> bool:
        """Return whether this thread is tracing the function, so that a recursion that was not traced stays plain."""
        return threading.get_ident() in self.running

    def may_branch(self) -> bool:
        """Return whether there is room for one more plan with late guards. A call may have to start each in turn."""
        return self.options.enabled("late_guards") and (self.branching_plans < limits.OUTCOMES or self.options.strict)

    def report_fault(self, fault: Exception) -> None:
        if isinstance(fault, RuleError):  # found in a segment, and held back so as not to pass through the user's code
            raise fault
        if not self._warned:
            self._warned = True
            message = f"jitfuse failed to compile {self.name}, so NumPy runs it: {fault!r}. strict=True shows where."
            warnings.warn(message, CompilerWarning, stacklevel=2)
