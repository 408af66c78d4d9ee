"""Operations on values that may be of several kinds, and branches that each give a value."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

from jitfuse.base.errors import Unsupported
from jitfuse.translate import arrays, lists, values
from jitfuse.translate.flow import Flow
from jitfuse.translate.values import Display, Either, Lazy, Value


def settled(flow: Flow, value: Value) -> Value:
    """As a variable can hold it."""
    if isinstance(value, Lazy):
        return arrays.in_memory(flow, value)
    if isinstance(value, Display):
        made = lists.new(flow)
        for item in value.items:
            lists.append(flow, made, item)
        return made
    return tuple(settled(flow, item) for item in value) if type(value) is tuple else value


class Meeting:
    def __init__(self, flow: Flow) -> None:
        self.flow, self._variable, self._label = flow, flow.fresh_name(), flow.label()

    def arrive(self, value: Value) -> None:
        self.flow.assign(self._variable, settled(self.flow, value))
        self.flow.jump(self._label)

    def value(self, failures: Sequence[Unsupported] = ()) -> Value:
        if not self.flow.go_on_at(self._label):
            raise failures[-1] if failures else Unsupported("an expression that always raises")
        value = self.flow.read(self._variable)
        self.flow.unbind(self._variable)
        return value


def _by_branches(flow: Flow, function: Callable[..., Value], args: Sequence[Value], position: int) -> Value:
    meeting, failures = Meeting(flow), list[Unsupported]()
    for condition, option in list(values.options(args[position])):
        assert condition is not None
        flow.go_on_if(condition, otherwise := flow.label())
        with flow.attempt(failures):
            meeting.arrive(function(*args[:position], option, *args[position + 1 :]))
        flow.go_on_at(otherwise)
    flow.finish(flow.index(flow.status("a value of an unknown kind")))
    return meeting.value(failures)


def split(flow: Flow, function: Callable[..., Value], *args: Value, numbers_too: bool = False) -> Value:
    """`function(*args)`, with a branch for each kind that an argument may be, unless all its kinds are numbers."""
    for position, arg in enumerate(args):
        if isinstance(arg, Either) and (numbers_too or not values.is_number(arg)):
            rest = functools.partial(split, flow, function, numbers_too=numbers_too)
            return _by_branches(flow, rest, args, position)
    return function(*args)


def for_each_type(flow: Flow, function: Callable[..., Value], *args: Value) -> Value:
    """`function(*args)` for each type that its numbers may have, with no branch.

    It must have no effect, and be safe on numbers of any value.
    """
    if not any(isinstance(arg, Either) for arg in args):
        return function(*args)
    outer, result, failures = (flow.premise, flow.computed), None, list[Unsupported]()
    flow.computed = {}
    for choice in itertools.product(*map(values.options, args)):
        conditions = [condition for condition, _ in choice if condition is not None]
        flow.premise = arrays.all_of(flow, conditions if outer[0] is None else [*conditions, outer[0]])
        try:
            value = function(*(option for _, option in choice))
            result = value if result is None else values.choose(flow.premise, value, result)
        except Unsupported as failure:
            failures.append(failure)
            flow.back_out_if(flow.premise, str(failure))
    flow.premise, flow.computed = outer
    if result is None:
        raise failures[-1]
    return result
