"""Traces every path through a body, as often as it takes to learn its sizes and its lists."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitfuse.base.errors import Reason
from jitfuse.frontend.flow.aborts import Abort, NoPath
from jitfuse.frontend.flow.interpreter import Interpreter
from jitfuse.frontend.flow.lists.usage import ListsChanged, Usages
from jitfuse.frontend.tape.recorder import Respecialised
from jitfuse.frontend.trace import Trace


def with_flow(trace: Trace, body: Callable[[Interpreter], Any]) -> Any:
    """Return what a body gives when every path through it is traced. Raises `Abort` if that is no plan."""
    usages: Usages = {}
    arguments = list(trace.guards.names)
    while True:
        trace.flow = flow = Interpreter(trace, usages)
        try:
            return body(flow)
        except Respecialised:
            trace.plan_again()
        except ListsChanged:
            trace.plan_afresh(arguments)
        except NoPath:
            raise Abort(Reason("every path through it needs Python")) from None
        except Exception as error:
            raise Abort(Reason(f"it raises {error!r}")) from error
