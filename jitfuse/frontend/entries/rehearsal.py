"""A checked plan that writes or draws before its last test runs on copies first, so that NumPy can still take over."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from jitfuse import _runtime
from jitfuse.base.copying import copy_exactly

# What a plan's own checks and NumPy steps raise. The real run raises it again, with the writes before it done.
_BAD_INPUT = (ArithmeticError, LookupError, ValueError, Warning)


class Rehearsal:
    def __init__(self, plan: _runtime.Plan, input_count: int, changed: Collection[int]) -> None:
        """Prepare a run that copies the `changed` inputs: those that the plan writes, draws from or sees a write in."""
        self._changed = sorted(changed)
        self._entry = _runtime.Entry(input_count, (), ())
        self._entry.set_plan(plan, range(1, input_count + 1), (), 0)

    def __call__(self, *inputs: Any) -> None:
        copies = dict(zip(self._changed, copy_exactly([inputs[position] for position in self._changed])))
        try:
            self._entry.call(None, tuple(copies.get(position, given) for position, given in enumerate(inputs)), ())
        except _runtime.WouldWarn:
            raise
        except _BAD_INPUT:
            pass
