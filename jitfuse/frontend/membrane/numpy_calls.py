"""Traces the calls of NumPy's functions and scalar types. Nearly all go to the tape."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jitfuse.frontend.base_trace import BaseTrace
from jitfuse.frontend.inspection import frames, kinds
from jitfuse.frontend.phase import EAGER
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.ops.core.registry import DEFINITIONS
from jitfuse.ops.elementwise.pointwise import Truth

_TRUTHS = {key.function: key for key in DEFINITIONS if isinstance(key, Truth)}


def _has_error(function: Any, args: Sequence[Any]) -> bool:
    """Return whether a call on constants has a floating-point error, which a checked plan must meet on every call."""
    errors = []
    with np.errstate(all="call", call=lambda error, _: errors.append(error)):
        function(*args)
    return bool(errors)


def call_numpy(trace: BaseTrace, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if function in _TRUTHS and trace.phase is not EAGER:
        truth = trace.apply(_TRUTHS[function], args, kwargs)
        return trace.apply(bool, (truth,)) if trace.flow else bool(truth)
    if function is copy.copy or function is copy.deepcopy:
        if len(args) != 1 or kwargs or type(args[0]) is not Tracer:
            return trace.effect("a copy of an object", function, args, kwargs)
        return args[0].__copy__()
    if args and type(args[0]) is not Tracer and not kwargs and isinstance(function, np.ufunc | type):
        scalars = all(type(arg) in kinds.ATOMS or issubclass(type(arg), np.generic) for arg in args)
        if scalars and function is not np.ndarray and not (trace.error_state and _has_error(function, args)):
            return frames.call_from_traced_line(function, args, {})
    return trace.apply(function, args, kwargs)
