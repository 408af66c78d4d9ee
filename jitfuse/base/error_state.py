"""What `np.errstate` and the warnings filters ask of a call that meets a floating-point error."""

import enum
import re
import sys
import warnings
from collections.abc import Iterable

import numpy as np

from jitfuse import _runtime
from jitfuse.base.filters import ThisThread

_Filter = tuple[str, re.Pattern[str] | None, type[Warning], re.Pattern[str] | str | None, int]


class ErrorState(enum.IntFlag):
    """The events that a program has asked to raise or to hear of each time. The first four have NumPy's values."""

    DIVIDE = 1
    OVER = 2
    UNDER = 4
    INVALID = 8
    WARNINGS = 16  # any RuntimeWarning, such as that for the mean of no items
    CALLBACK = 32  # np.errstate calls, prints or logs
    RAISES = 64  # some of the events raise, and are not only shown


UNCHECKED = ErrorState.UNDER | ErrorState.CALLBACK  # no plan can serve these
UNCHECKED_REASON = "np.errstate asks for underflow, or calls, prints or logs"
_ACTIONS = {"error": ErrorState.WARNINGS | ErrorState.RAISES, "always": ErrorState.WARNINGS, "all": ErrorState.WARNINGS}


def _of_filters(filters: Iterable[_Filter]) -> ErrorState:
    """Return what the filters that some RuntimeWarning may meet ask for."""
    state = ErrorState(0)
    for action, message, category, module, line in filters:
        if issubclass(RuntimeWarning, category) and not isinstance(module, ThisThread):  # which are the compiler's
            state |= _ACTIONS.get(action, ErrorState(0))
            if message is None and module is None and not line:
                break
    return state


def _classify(filters: Iterable[_Filter]) -> int:
    state = _of_filters(filters)
    for event, mode in np.geterr().items():
        if mode == "raise":
            state |= ErrorState[event.upper()] | ErrorState.RAISES
        elif mode == "warn" and ErrorState.WARNINGS in state:
            state |= ErrorState[event.upper()]
        elif mode not in ("ignore", "warn"):
            state |= ErrorState.CALLBACK
    return state


# `_runtime.error_state()` gives the calling thread's state from here on. It is zero under the default settings.
_has_local_filters = getattr(sys.flags, "context_aware_warnings", False)  # from Python 3.14
_runtime.follow_error_state(_classify, vars(warnings)["_get_filters"] if _has_local_filters else None)
