"""Traces every path through a body, as often as it takes to learn its sizes and its lists."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitfuse.base.errors import RAISES, Reason
from jitfuse.frontend.flow.aborts import Abort, NoPath
from jitfuse.frontend.flow.callback_costs import callbacks_pay
from jitfuse.frontend.flow.interpreter import Interpreter
from jitfuse.frontend.flow.lists.usage import ListsChanged, Usages
from jitfuse.frontend.flow.reruns import reruns_are_safe
from jitfuse.frontend.lessons import Relearned
from jitfuse.frontend.tape.recorder import Respecialised
from jitfuse.frontend.trace import Trace

_MOST_PASSES = 100


def _check_gains(trace: Trace, flow: Interpreter) -> None:
    """Start again without reruns if one could come too late, and without callbacks if they cost more than they gain."""
    program, lessons, stubs = flow.values.program, trace.lessons, flow.callbacks.stubs
    polls_store = bool(trace.journal.all_stores()) or flow.lists.has_stores
    if program.has_rerun and not reruns_are_safe(program.graph, polls_store):
        lessons.allows_reruns = False
        raise Relearned
    if stubs and trace.may_step_aside and not callbacks_pay(program.graph, stubs, trace.symbols.value):
        lessons.allows_callbacks = False
        raise Relearned


def with_flow(trace: Trace, body: Callable[[Interpreter], Any]) -> Any:
    """Return what a body gives when every path through it is traced. Raises `Abort` if that is no plan."""
    usages: Usages = {}
    arguments = list(trace.guards.names)
    for _ in range(_MOST_PASSES):
        trace.flow = flow = Interpreter(trace, usages)
        try:
            value = body(flow)
            flow.callbacks.check_inputs()
            _check_gains(trace, flow)
            flow.lists.check_identities(value)
            return value
        except Respecialised:
            trace.plan_again()
        except (ListsChanged, Relearned):
            trace.plan_afresh(arguments)
        except (Abort, NoPath) as abort:
            if flow.lists.retreat(abort):
                trace.plan_afresh(arguments)
            elif isinstance(abort, Abort):
                raise
            else:
                raise Abort(Reason("every path through it needs Python")) from None
        except Exception as error:
            raise Abort(Reason(f"{RAISES} {error!r}")) from error
    raise Abort(Reason("what its containers hold keeps changing"))
