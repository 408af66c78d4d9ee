"""Words the reasons why a trace stops planning, and finds the line that each is about."""

from __future__ import annotations

import operator
from typing import Any

from jitfuse.base.errors import LEFT_TO_NUMPY, Reason, Source
from jitfuse.frontend.history import History
from jitfuse.frontend.inspection import frames
from jitfuse.ops.core.registry import name_of

_USERS_OF_A_VALUE = {
    bool: "a branch", int: "int()", float: "float()", str: "text", repr: "text", format: "text",
    len: "the length of what a mask selects", sorted: "a builtin such as sorted()",
}  # fmt: skip


def placed(what: str, source: Source | None, history: History, foreign_name: str) -> Reason:
    """Return a reason for a line, or else for the running one.

    In another package's code, it is about the user's call of that. `foreign_name` is the function that was called.
    """
    source = source or frames.source()
    if not (source and history.is_foreign(source.file)):
        return Reason(what, source)
    source = next((line for line in frames.sources() if not history.is_foreign(line.file)), None)
    return Reason(f"a call of {foreign_name}", source, inside=what) if foreign_name else Reason(what, source)


def too_long(how: str, unrolled: Reason, is_in_flow: bool, is_first_plan: bool) -> tuple[str, Source | None]:
    """Return why a trace is longer than its code, and the line unless that is the running one.

    `how` ends the sentence, and `unrolled` is the loop to blame if there is no better cause.
    """
    if frames.is_in_recursion():
        return f"a recursion would have to be unrolled, {how}", None
    if not (is_in_flow or frames.is_in_loop()):
        return f"its calls of helpers would have to be inlined, {how}" if is_first_plan else LEFT_TO_NUMPY, None
    loop = "a loop over an iterator" if frames.mentions("combinations", "permutations") else unrolled.what
    return f"{loop} would have to be unrolled, {how}", unrolled.source


def needs_value(function: Any) -> str:
    """Return the reason for a function, such as `bool`, that is called on an array's value."""
    return f"{_USERS_OF_A_VALUE.get(function, 'Python')} needs the value of an array"


def keeps_changing(function: Any) -> str:
    if function is operator.getitem or function is operator.setitem:
        return "an index keeps changing in a loop that Python runs"
    return f"an option of {name_of(function)} keeps changing"
