"""Estimates how long each turn of a loop must wait for the one before it, however many instructions run at once."""

from jitfuse.codegen.instructions import instructions_of
from jitfuse.codegen.loops import Assign, Body, Compute, Load, Read, Store, Variable, walk

INSTRUCTIONS_A_CYCLE = 3
_OF_FLOATS = {"divide": 13, "sqrt": 18, "where": 2, "negative": 1, "absolute": 1}
_THROUGH_MEMORY = 8  # to load the lanes of a vector that were stored one by one


def _cycles(statement: Compute) -> int:
    count = instructions_of(statement.op, statement.dtype)
    if statement.dtype.kind == "f":
        return _OF_FLOATS.get(statement.op, 3 if count == 1 else 2 * count)
    return 3 if statement.op == "multiply" else count


def carried_cycles(body: Body, in_lanes: bool = False) -> int:
    """Return the cycles of the longest chain from what an earlier turn has left to what this one leaves."""
    statements = list(walk(body))
    own = {statement for statement in statements if isinstance(statement, Variable)}
    stored = {statement.buffer for statement in statements if isinstance(statement, Store)}
    held = {s.variable: 0 for s in statements if isinstance(s, Assign) and s.variable not in own}
    carried, ready, longest = set(held), dict[str, int](), 0
    reloaded = {statement.buffer for statement in statements if isinstance(statement, Load)} & stored
    for statement in statements:
        match statement:
            case Read(name, variable) if variable in held:
                ready[name] = held[variable]
            case Load(name, buffer) if buffer in stored:
                ready[name] = _THROUGH_MEMORY if in_lanes else 0
            case Compute(name, _, _, args) if waits := [ready[arg] for arg in args if arg in ready]:
                ready[name] = max(waits) + _cycles(statement)
            case Assign(variable, value) if value in ready:
                held[variable] = ready[value]
                longest = max(longest, ready[value] if variable in carried else 0)
            case Store(buffer, _, value) if buffer in reloaded:
                longest = max(longest, ready.get(value, 0))
    return longest
