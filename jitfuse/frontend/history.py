"""What the calls of one compiled function have shown so far."""

from __future__ import annotations

import sys
import threading
import warnings
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from jitfuse.base import limits
from jitfuse.base.errors import CompilerWarning
from jitfuse.base.options import Options
from jitfuse.base.rules import RuleError
from jitfuse.frontend.inspection import kinds
from jitfuse.frontend.tape.steps import Step

if TYPE_CHECKING:
    from jitfuse.frontend.loops.hooks import Loops

_VALUES_OF_AN_OPTION = 3
_FLOW_FAILURES = 2
_SIZES_OF_THEIR_OWN, _SIZES_OF_A_SWEEP = 4, 8


class History:
    def __init__(self, name: str, package: str, options: Options, loops: Loops) -> None:
        self.name, self.options = name, options
        self.package = package  # the one library whose code is traced
        self.tapes: dict[int, Step] = defaultdict(Step)  # for each error state
        self.running: set[int] = set()  # the threads that are tracing it
        self.loops = loops
        self.compiles_loops = options.enabled("translation") and not options.strict  # by themselves
        self.flow_plans = self.flow_failures = 0  # of the calls whose control flow was to be captured
        self.tape_steps = 0
        self.segment_plans = self.segment_bytes = self.branching_plans = 0
        self._first_values: dict[str, Any] = {}
        self._varying: set[str] = set()
        self._seen: dict[str, set[Any]] = defaultdict(set)
        self._sizes: dict[str, set[int]] = defaultdict(set)
        self._changing: set[str] = set()
        self._warned = False

    @staticmethod
    def package_of(function: Any) -> str:
        package = kinds.package_of(getattr(function, "func", function))
        return "" if package in ("numpy", "scipy", *sys.stdlib_module_names) else package

    @property
    def tries_flow(self) -> bool:
        """Whether capturing a call's control flow is still worth a try."""
        return self.flow_failures < _FLOW_FAILURES + self.flow_plans or self.options.strict

    def is_running(self) -> bool:
        """Whether this thread is inside a trace of the function. A recursion that was not traced then stays plain."""
        return threading.get_ident() in self.running

    def varies(self, name: str, number: float) -> bool:
        """Whether the number that is read from this place has ever been another."""
        if self._first_values.setdefault(name, repr(number)) != repr(number):
            self._varying.add(name)
        return name in self._varying

    def expect_to_vary(self, name: str) -> None:
        self._varying.add(name)

    def may_branch(self) -> bool:
        """Whether to make one more plan with late guards. A call may have to start each before it finds its own."""
        return self.options.enabled("late_guards") and (self.branching_plans < limits.OUTCOMES or self.options.strict)

    def keeps_changing(self, name: str, size: int) -> bool:
        """Whether a size had better be a symbol. Those that lie far apart share no plan, and so wait longer."""
        seen = self._sizes[name]
        if name not in self._changing and size not in seen and self.options.enabled("symbolic_sizes"):
            is_near = any(other < 2 * size and size < 2 * other for other in seen)
            if len(seen) >= (_SIZES_OF_THEIR_OWN if is_near else _SIZES_OF_A_SWEEP):
                self._changing.add(name)
            seen.add(size)
        return name in self._changing

    def _is_among_first(self, name: str, value: Any, count: int) -> bool:
        seen = self._seen[name]
        if len(seen) < count:
            seen.add(value)
        return value in seen

    def may_pin(self, name: str, value: Any) -> bool:
        """Whether one more plan for one more value is likely to be used again."""
        return self._is_among_first(name, value, limits.PINNED_VALUES) or self.options.strict

    def has_settled(self, name: str, value: Any) -> bool:
        """Whether it has had so few values that it is an option, and not data."""
        return self._is_among_first(name, repr(value), _VALUES_OF_AN_OPTION)

    def report_fault(self, fault: Exception) -> None:
        if isinstance(fault, RuleError):  # found in a segment, and held back so as not to pass through the user's code
            raise fault
        if not self._warned:
            self._warned = True
            message = f"jitfuse failed to compile {self.name}, so NumPy runs it: {fault!r}. strict=True shows where."
            warnings.warn(message, CompilerWarning, stacklevel=2)
