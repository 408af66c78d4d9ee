"""The phases through which a trace moves, in one direction, and what moves it."""

import enum


class Phase(enum.Enum):
    PLANNING = enum.auto()  # nothing has run yet, every read is guarded, and the call may become one plan
    SEGMENTS = enum.auto()  # operations wait on a tape, which runs whenever Python needs a value or has an effect
    EAGER = enum.auto()  # traced code holds real arrays, so NumPy runs each operation at once


# The phase is tested at every operation, and a global is quicker to read than a member of an enum.
PLANNING, SEGMENTS, EAGER = Phase


class Need(enum.Enum):
    """Something that only Python can do, and that a callback of the plan may do."""

    EFFECT = enum.auto()  # anything on an object, or a call, of which nothing is known
    TEXT = enum.auto()  # formatting a value
    ARRAYS = enum.auto()  # a call of NumPy that does not compile
