"""The table taken apart into single calls, each with real arguments and the Python statement that makes it."""

import collections
import contextlib
import dataclasses
import functools
import operator
from unittest import mock

import harness
import numpy as np
from ops.table import CASES

from jitfuse.base.errors import Unsupported
from jitfuse.ops.core import array, registry
from jitfuse.ops.core.array import Array, Weak
from jitfuse.ops.core.program import current

_BINARY = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**", "matmul": "@",
    "and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>",
}  # fmt: skip
_RELATIONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_SYNTAX = {
    **{getattr(operator, f"__{name}__"): f"result = {{}} {sign} {{}}" for name, sign in (_BINARY | _RELATIONS).items()},
    **{getattr(operator, f"__i{name}__"): f"result = {{}}; result {sign}= {{}}" for name, sign in _BINARY.items()},
    operator.neg: "result = -{}", operator.pos: "result = +{}", operator.invert: "result = ~{}",
    operator.abs: "result = abs({})", operator.getitem: "result = {}[{}]", operator.setitem: "{}[{}] = {}",
}  # fmt: skip


@dataclasses.dataclass
class Call:
    function: object
    args: tuple
    kwargs: dict
    ulps: int
    strides: bool
    compiles: bool  # as one plan, outside a loop

    def written_out(self):
        """Return the statement that leaves the call's value in `result`, its variables, and its constants."""
        variables, constants = {}, {}

        def named(value, names):
            names[name := f"{'x' if names is variables else 'C'}{len(names)}"] = value
            return name

        def text(value, is_key=False):
            if isinstance(value, np.ndarray | np.generic | float):
                return named(value, variables)
            if type(value) is slice and is_key:
                return ":".join("" if x is None else text(x) for x in (value.start, value.stop, value.step))
            if type(value) is tuple and value:
                items = "".join(f"{text(item, is_key)}, " for item in value)
                return items if is_key else f"({items})"
            if type(value) is list:
                return f"[{', '.join(map(text, value))}]"
            if value is None or value is ... or type(value) in (bool, int, str, tuple):
                return "..." if value is ... else f"({value!r})"
            return named(value, constants)

        function = self.function
        has_key = function in (operator.getitem, operator.setitem)
        args = [text(arg, has_key and position == 1) for position, arg in enumerate(self.args)]
        args += [f"{name}={text(value)}" for name, value in self.kwargs.items()]
        if function in _SYNTAX:
            statement = _SYNTAX[function].format(*args)
        elif isinstance(function, registry.Attribute):
            statement = f"result = {args[0]}.{function.name}"
        elif isinstance(function, registry.Method):
            statement = f"result = {args[0]}.{function.name}({', '.join(args[1:])})"
        elif isinstance(function, registry.Member) and function.name == "__getitem__":
            statement = f"result = {named(function.owner, constants)}[{args[0]}]"
        elif isinstance(function, registry.Member):
            statement = f"result = {named(function.owner, constants)}.{function.name}({', '.join(args)})"
        else:
            statement = f"result = {named(function, constants)}({', '.join(args)})"
        return statement, variables, constants


def _real(value):
    """Return what a traced argument holds now. An array keeps the order of its axes in memory."""
    if type(value) in (list, tuple):
        return type(value)(map(_real, value))
    if type(value) is slice:
        return slice(*_real((value.start, value.stop, value.step)))
    if type(value) is harness.Routed:
        return value.target
    if type(value) not in (Array, Weak):
        return value
    items = np.asarray(current().peek(value.node))
    if type(value) is Weak or value.is_python:
        return items.item()
    order = np.argsort([-abs(stride) for stride in value.strides], kind="stable").astype(int)
    items = items.transpose(order).copy().transpose(np.argsort(order))
    items.flags.writeable = value.writeable
    return items[()] if value.is_scalar else items


@functools.cache
def calls_by_name():
    """Return the calls that the cases make, and for an operation that none names, one that a definition makes."""
    direct, nested, call, depth = collections.defaultdict(list), {}, registry.call, 0

    def record(function, /, *args, **kwargs):
        nonlocal depth
        name = registry.name_of(function)
        if not depth or (name not in direct and name not in nested):
            with contextlib.suppress(Unsupported):  # values are not at hand after a write to overlapping arrays
                options = {key: _real(value) for key, value in kwargs.items()}
                found = Call(function, _real(args), options, case.ulps, case.strides, case.outcome != "raises")
                (nested.setdefault(name, []) if depth else direct[name]).append(found)
        depth += 1
        try:
            return call(function, *args, **kwargs)
        finally:
            depth -= 1

    with contextlib.ExitStack() as stack, np.errstate(all="ignore"):
        for module in (array, harness, registry):
            stack.enter_context(mock.patch.object(module, "call", record))
        for case in CASES.values():
            if case.outcome != "unsupported":
                with contextlib.suppress(*[Exception] * (case.outcome != "same")):
                    harness.traced(case.function, *case.args)
    return nested | direct
