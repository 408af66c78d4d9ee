"""Says which of the functions that an entry's scripts call can do without the items of their arrays.

Any other has a call's arrays copied to the host first, if it can reach one. So an omission here costs only time.
"""

import enum
import functools
import operator
import types
from typing import Any

from jitfuse import _runtime
from jitfuse.base.flags import warn_on_write
from jitfuse.frontend.callbacks.session import Session
from jitfuse.frontend.effects import results
from jitfuse.frontend.flow import reporting
from jitfuse.frontend.guards import polls
from jitfuse.frontend.inspection.kinds import is_descriptor
from jitfuse.frontend.membrane.callables import PARTIAL_PARTS
from jitfuse.frontend.membrane.inbound import METHOD_PARTS
from jitfuse.frontend.tape import overlap


class Access(enum.IntEnum):
    """The values are those of `runtime/lending.hpp`, which describes them."""

    DEEP = 1
    SHALLOW = 2
    NONE = 3
    STORE = 4


_FUNCTIONS = {
    Access.SHALLOW: (len, bool, tuple, operator.contains, operator.getitem, tuple.__new__),
    Access.NONE: (
        _runtime.pack, overlap.offset_of, overlap.owner_of, polls.flag_on_host, polls.is_unchanged,
        reporting.has_standard_outlets, results.new_instance,
        Session.bind, warn_on_write, *METHOD_PARTS, *PARTIAL_PARTS,
    ),
    Access.STORE: (operator.setitem, list.extend, _runtime.accumulate, _runtime.commit),
}  # fmt: skip
_DESCRIPTOR_METHODS = {"__get__": Access.SHALLOW, "__set__": Access.STORE}


def access_of(function: Any) -> Access:
    if type(function) is functools.partial:
        called = function.args[0] if function.func is functools.partial else function.func
        return Access.NONE if access_of(called) is Access.NONE else Access.DEEP
    if type(function) is types.MethodWrapperType and is_descriptor(function.__self__):
        return _DESCRIPTOR_METHODS.get(function.__name__, Access.DEEP)
    return next((access for access, known in _FUNCTIONS.items() if any(function is f for f in known)), Access.DEEP)
