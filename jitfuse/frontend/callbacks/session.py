"""Runs the callbacks of one call of a plan.

Python gets the caller's own objects, and is lent real copies of those that the plan has made. Afterwards the plan takes
back what is in the arrays, and goes on. It exits instead if Python has raised, has kept a lent object that is still in
use, or has changed anything else that the plan rests on. The rest of the call then has the very objects that were lent.
"""

from __future__ import annotations

import collections
import contextlib
import math
import operator
import sys
import time
import types
import weakref
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from jitfuse._runtime import MISSING
from jitfuse.base.attributes import dict_of
from jitfuse.base.errors import Reason
from jitfuse.codegen.records import structure
from jitfuse.frontend.callbacks import results
from jitfuse.frontend.callbacks.sites import Site
from jitfuse.frontend.guards.script import Runnable
from jitfuse.frontend.inspection.cells import contents
from jitfuse.frontend.inspection.instances import slots_of
from jitfuse.target import costs

RESULT, ERROR, FIRST_LENT = range(3)  # in the list from which an exit goes on
KEPT = ".kept"  # the parameter of the code that runs the rest of a statement
_FIRST_RUNS = 2  # after which a callback has been of use, though it then ends the plan
_TIMED_RUNS = 4
_CONTAINERS = (list, tuple, set, collections.deque)


@structure
class Stub:
    """All that is known of one callback once its plan has been traced."""

    site: Site
    reason: Reason
    form: results.Form | None  # of its result, if that is used
    samples: Sequence[Any]  # of what the plan takes from it, after the flag that ends the plan
    held: frozenset[int] = frozenset()  # the keys of the objects that it or later code needs
    watched: Sequence[int] = ()  # the places, among what is lent, of what must be neither kept nor changed
    returned: Sequence[int] = ()  # those of the arrays that the plan takes back
    anchored: Sequence[int] = ()  # those of the iterators that must be there before the call
    contexts: Sequence[Callable[[], Any]] = ()  # each makes a context manager that is open around it
    cost_ns: float = 0
    turn_ns: float = math.inf  # what the plan saves in each turn of the loop around it
    needs_distinct: bool = False  # whether the function could tell if a held object were one that it has already
    # The first takes the plan's values. It makes the stores, and gives what makes the call and then what is lent.
    scripts: list[Runnable] = field(default_factory=list)  # then: what to compare before and after; the guards


def _state(value: Any) -> tuple[Any, ...]:
    """Return objects that are all the same ones for as long as a lent object does not change."""
    kind = type(value)
    if kind is np.ndarray:
        return ((value.shape, value.strides, value.dtype, value.flags.writeable, weakref.getweakrefcount(value)),)
    if kind is types.CellType:
        return (contents(value),)
    if issubclass(kind, dict):
        return *value, *value.values()
    if issubclass(kind, _CONTAINERS):
        return tuple(value)
    return *_state(dict_of(value)), *(getattr(value, name, MISSING) for name in slots_of(kind))


def _is_as_it_was(value: Any, before: tuple[Any, ...]) -> bool:
    now = _state(value)
    return (
        now == before if type(value) is np.ndarray else len(now) == len(before) and all(map(operator.is_, now, before))
    )


def _is_same_read(a: Any, b: Any) -> bool:
    if type(a) is type(b) is np.ndarray and a is not b:
        return False
    return a is b or (type(a) is type(b) and type(a) in (int, bytes, tuple, frozenset) and a == b)


class Session:
    """The guards make one for each call. `held` and `left` are theirs too, so that scripts can read them."""

    __slots__ = ("_debts", "_held", "_left", "_retire", "_runs", "_slots", "_stubs")

    def __init__(self, stubs: list[Stub], retire: Callable[[], None], held: dict[int, Any], left: list[Any]) -> None:
        """`retire` keeps the plan from serving further calls."""
        self._stubs, self._retire, self._held, self._left = stubs, retire, held, left
        self._runs: dict[int, int] = {}
        self._debts: dict[int, tuple[int, float]] = {}  # for each callback, its latest turn and the time that is lost

    def bind(self, *slots: Any) -> None:
        """Take what the guards have read. Holding itself would keep the call's arrays until a collection."""
        self._slots = tuple(None if slot is self else slot for slot in slots)

    def run(self, number: int, used: Sequence[int], turn: np.ndarray, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """Make a callback, and return those that the plan uses of its flag and its data. It raises nothing."""
        stub, left = self._stubs[number], self._left
        try:
            if (data := self._data(stub, number, values)) is not None and self._pays(stub, number, turn):
                found = tuple([data[position] for position in used])
                del left[:]  # not by a call, after which a signal's handler could run
                return found
            if stub.site.refusal:
                self._retire()
        except BaseException as error:
            if not left:  # a signal's handler has raised, before the call
                left[:] = None, None, *self._lend(stub, values)[1:]
            left[ERROR] = error.with_traceback(_from_the_callee(error.__traceback__))
        return (1,) * len(used)

    def _lend(self, stub: Stub, values: tuple[Any, ...]) -> tuple[Any, ...]:
        self._keep_only(stub.held)
        return stub.scripts[0](self._slots, values)

    def _keep_only(self, keys: frozenset[int]) -> None:
        """Let go of the objects that no variable holds any longer, as a file that is then closed."""
        if self._held and not self._held.keys() <= keys:
            for key in self._held.keys() - keys:
                del self._held[key]

    def _data(self, stub: Stub, number: int, values: tuple[Any, ...]) -> list[Any] | None:
        """Make the call, and return what the plan takes from it, or None if the plan has to end."""
        (_, compared, guards), slots, left = stub.scripts, self._slots, self._left
        call, *lent = self._lend(stub, values)
        left[:] = None, None, *lent
        watched, before = [lent[at] for at in stub.watched], compared(slots)
        for at in stub.anchored:
            lent[at].start()
        states = list(map(_state, watched))
        counts = list(map(sys.getrefcount, watched))
        start = time.perf_counter_ns() if stub.site.timed_runs < _TIMED_RUNS else 0
        left[RESULT] = _in_contexts(stub.contexts, call) if stub.contexts else call()
        if start:
            stub.site.note_time(time.perf_counter_ns() - start)
        if stub.form is None:
            left[RESULT] = None
        if watched and (list(map(sys.getrefcount, watched)) != counts or not all(map(_is_as_it_was, watched, states))):
            stub.site.refusal = "it keeps or changes an object that the function goes on using"
            return None
        data: list[Any] = [False, *[lent[at] for at in stub.returned]]
        fits = stub.form is None or results.take(stub.form, left, RESULT, data, self._held)
        if not fits or (stub.needs_distinct and not self._are_distinct(lent)):
            stub.site.note_other_result()
            self._retire()
        elif guards(slots) is not MISSING and _are_same_reads(before, compared(slots)):
            return data
        elif self._runs.get(number, 0) < _FIRST_RUNS:
            stub.site.note_change()
        return None

    def _are_distinct(self, lent: list[Any]) -> bool:
        held = set(map(id, self._held.values()))
        return len(held) == len(self._held) and held.isdisjoint(map(id, (*self._slots, *lent)))

    def _pays(self, stub: Stub, number: int, turn: np.ndarray) -> bool:
        """Count a run, and return False if the turns between the runs have been saving too little."""
        self._runs[number] = self._runs.get(number, 0) + 1
        if stub.turn_ns >= stub.cost_ns:
            return True
        last, debt = self._debts.get(number, (-1, 0.0))
        turns = now - last if (now := int(turn)) > last else now + 1
        debt = max(debt + stub.cost_ns - turns * stub.turn_ns, -costs.LOOP_CREDIT_NS)
        self._debts[number] = now, debt
        if debt > costs.LOOP_DEBT_NS:
            stub.site.refusal = "it comes too often for the work around it"
        return debt <= costs.LOOP_DEBT_NS


def _from_the_callee(step: types.TracebackType | None) -> types.TracebackType | None:
    """Skip the frames that lead to a callback. The function's own lines are added when it goes on in Python."""
    while step and (step.tb_frame.f_globals is globals() or _only_passes_on(step.tb_frame.f_code)):
        step = step.tb_next
    return step


def _only_passes_on(code: types.CodeType) -> bool:
    return code.co_varnames[:3] == ("function", "args", "kwargs") or code.co_varnames[:1] == (KEPT,)


def _in_contexts(contexts: Sequence[Callable[[], Any]], call: Callable[[], Any]) -> Any:
    with contextlib.ExitStack() as stack:
        for make in contexts:
            stack.enter_context(make())
        return call()


def _are_same_reads(before: Any, after: Any) -> bool:
    return before is not MISSING and after is not MISSING and all(map(_is_same_read, before, after))


class Samples:
    """Takes the place of a session while a call is traced, and calls nothing."""

    def __init__(self, stubs: list[Stub]) -> None:
        self._stubs = stubs

    def run(self, number: int, used: None, turn: np.ndarray, values: tuple[Any, ...]) -> tuple[Any, ...]:
        return np.False_, *self._stubs[number].samples


def call_back(number: int, used: Sequence[int], session: Any, turn: np.ndarray, *values: Any) -> Any:
    """Serve as the function of a plan's step. It holds nothing, since the collector cannot see into a plan."""
    return session[()].run(number, used, turn, values)


def going_on(left: list[Any], continuation: Callable[[BaseException | None], Any]) -> Callable[..., Any]:
    """Return the continuation of an exit after a callback, in which the callback's exception is raised."""
    errors = [left[ERROR]]  # which must not outlast its raising, as its traceback would hold it
    left[:] = ()
    return lambda cause: continuation(errors.pop() or cause)
