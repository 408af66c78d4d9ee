"""The phases through which a trace moves, in one direction."""

import enum


class Phase(enum.Enum):
    PLANNING = enum.auto()  # nothing has run yet, every read is guarded, and the call may become one plan
    SEGMENTS = enum.auto()  # operations wait on a tape, which runs whenever Python needs a value or has an effect
    EAGER = enum.auto()  # traced code holds real arrays, so NumPy runs each operation at once


# The phase is tested at every operation, and a global is quicker to read than a member of an enum.
PLANNING, SEGMENTS, EAGER = Phase
