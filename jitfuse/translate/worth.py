"""Keeps count, as the loop runs, of the time that it saves and of what its arrays cost. Counts are nanoseconds."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from jitfuse.codegen.builder import Vec
from jitfuse.translate import kinds
from jitfuse.translate.flow import BACKED_OUT, FINISHED, Flow

# What Python and NumPy take, on the low side.
AN_OPERATION, AN_INDEX, A_CALL, AN_ARRAY_OPERATION = 25, 50, 100, 600

_CREDIT, _BETWEEN_POLLS = 100_000, 10_000_000
_GAIN, _SPENT, _NEXT_POLL = ".gain", ".spent", ".next poll"
STATUS = ".status"
TOO_LARGE = "its arrays are large enough for NumPy or for segments"


def save(flow: Flow, nanoseconds: int) -> None:
    flow.saved += flow.likelihood * nanoseconds


@contextmanager
def conditional(flow: Flow, is_so: bool = True) -> Iterator[None]:
    flow.likelihood /= 1 + is_so
    yield
    flow.likelihood *= 1 + is_so


def _add(flow: Flow, counter: str, amount: Vec | int) -> Vec:
    flow.slot(counter).store(total := flow.slot(counter).load() + amount)
    return total


def spend(flow: Flow, nanoseconds: Vec, roots: kinds.Roots) -> None:
    """Comes before work on an array, which it calls off if the loop would then be the slower way."""
    flow.works_on_large_arrays |= kinds.LARGE in roots and flow.likelihood == 1
    flow.back_out_if(_add(flow, _SPENT, nanoseconds) > flow.slot(_GAIN).load() + _CREDIT, TOO_LARGE)


def net_gain(flow: Flow) -> Vec:
    return flow.slot(_GAIN).load() - flow.slot(_SPENT).load()


def end_turn(flow: Flow) -> None:
    """Now and then the runtime gets a look in, for signals and other threads."""
    gain, done = _add(flow, _GAIN, AN_OPERATION + int(flow.saved / flow.likelihood)), flow.label()
    status = flow.variable(flow.index(FINISHED))
    with flow.when(gain > flow.slot(_NEXT_POLL).load(), rare=True):
        flow.slot(_NEXT_POLL).store(gain + _BETWEEN_POLLS)
        status.set(flow.ask_runtime("poll"))
        flow.back_out_if(status.value.eq(BACKED_OUT), "another thread changed what it reads")
        flow.slot(STATUS).store(status.value)
    flow.branch(status.value.eq(FINISHED), done, flow.exit)
    flow.go_on_at(done)
