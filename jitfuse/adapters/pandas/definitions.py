"""The few operations on arrays that the adapter needs and NumPy lacks, each with its definition for the plan."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ops.core.array import Array, Raw
from jitfuse.ops.core.numeric import leave_to_python
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import implements
from jitfuse.ops.indexing import masked
from jitfuse.ops.indexing.masked import Masked
from jitfuse.ops.indexing.masked_equality import are_equal
from jitfuse.wrappers import call


def _holds(condition: Any) -> bool:
    return bool(condition)


@implements(_holds)
def _holds_in_this_call(condition: Array) -> bool:
    program, outcome = current(), False
    if program.control or program.is_quick_to_peek(condition.node):  # with control flow, it is only a guess
        with contextlib.suppress(Unsupported, LookupError, ValueError):
            outcome = bool(program.peek(condition.node))
    leave_to_python(~condition if outcome else condition, "a dtype depends on the data")
    return outcome


def holds(condition: Any) -> bool:
    """Return a 0-d condition as it seems to be in this call. Calls in which it differs are left to pandas."""
    return call(_holds, condition)


def _read_only(values: np.ndarray) -> np.ndarray:
    (view := values.view()).flags.writeable = False
    return view


@implements(_read_only)
def _read_only_in_the_plan(values: Array) -> Array:
    return dataclasses.replace(values, writeable=False, is_view=True)


masked.VIEWS.add(_read_only)


def read_only(values: Any) -> Any:
    """Return a view of a column that cannot be written to."""
    return call(_read_only, values) if isinstance(values, np.ndarray) else np.broadcast_to(values, values.shape)


def _are_same_masks(a: np.ndarray, b: np.ndarray) -> bool:
    return np.array_equal(a, b)


@implements(_are_same_masks)
def _are_one_expression(a: Raw, b: Raw) -> bool:
    if type(a) is Masked or type(b) is Masked:
        raise Unsupported("a comparison of masks of a selection")
    return type(a) is type(b) is Array and are_equal(a, b)


def are_same_masks(a: Any, b: Any) -> bool:
    """Return whether two masks are sure to select the same items."""
    return a is b or call(_are_same_masks, a, b)
