"""Hands SciPy the data for which a definition would not give its result."""

from __future__ import annotations

from jitfuse.base.errors import NeedsFlow, Unsupported
from jitfuse.ops.core.array import Array
from jitfuse.ops.core.program import current


def leave_to_scipy(condition: Array, reason: str) -> None:
    """Have SciPy do the call where a condition holds anywhere, and always if the plan has no way out here."""
    try:
        current().leave_to_python(condition.any().node, reason)
    except NeedsFlow:
        raise Unsupported(reason) from None
