"""`in`, `is` and the comparisons of tuples, where only the plan knows the answer."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from jitfuse.frontend.flow.lists.planner import Lists
from jitfuse.frontend.flow.lists.stand_in import planned, real_container
from jitfuse.frontend.flow.lists.tables import viewed
from jitfuse.frontend.flow.values import Alternatives, Values, is_tuple, structure_of
from jitfuse.frontend.stand_ins.proxy import SequenceProxy
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.ir.node import Node
from jitfuse.ops.core import conditions
from jitfuse.ops.core.array import as_python, new
from jitfuse.ops.dynamic import ordering, unions

_MOST_COMPARED = 16  # items of a tuple or a real list that is searched


def _python(values: Values, truth: Node, holds: bool = True) -> Any:
    """Return a condition, or its opposite, as one of Python's bools. The program must be active."""
    truth = truth if holds else conditions.negated(truth)
    return values.traced(as_python(new(truth))) if truth.literal is None else bool(truth.literal)


def _truth(values: Values, value: Any) -> Node:
    return unions.truth(values.operand(value)) if type(value) is Tracer else conditions.known(bool(value))


def _pairs(values: Values, a: Any, b: Any) -> list[tuple[Any, Any]] | None:
    """Return the scalars that face one another in two values, or None unless the two are alike and hold only those."""
    if not is_tuple(a) or not is_tuple(b):
        return [(a, b)] if all(unions.types_of(values.operand(x)) for x in (a, b)) else None
    if not all(ordering.compares_as_a_tuple(type(x)) for x in (a, b)):
        return None
    found = [_pairs(values, x, y) for x, y in zip(a, b)]
    return [pair for each in found for pair in each or ()] if len(a) == len(b) and all(found) else None


def _is_equal(values: Values, a: Any, b: Any) -> Node:
    """Compare two scalars as the items of a container, where a NaN equals the very same object."""
    kinds = [unions.types_of(values.operand(x)) for x in (a, b)]
    if all(types and any(dtype.kind in "fc" for dtype in types.carriers) for types in kinds):
        are_nan = conditions.all_of(_truth(values, operator.ne(x, x)) for x in (a, b))
        values.program.exit_if(are_nan, "two NaNs are compared as the items of containers")
    return _truth(values, a == b)


def _relation(relation: Callable[[Any, Any], Any]) -> Callable[[Compared, Any], Any]:
    def compare(self: Compared, other: Any) -> Any:
        values, mine = self.values, self.items
        with values.program.active():
            pairs = _pairs(values, mine, other) if values.is_late((mine, other)) else None
            if pairs and relation in (operator.eq, operator.ne):
                found = conditions.all_of(_is_equal(values, *pair) for pair in pairs)
                return _python(values, found, relation is operator.eq)
        return _ordered(values, relation, pairs) if pairs else relation(mine, other)

    return compare


def _ordered(values: Values, relation: Callable[[Any, Any], Any], pairs: list[tuple[Any, Any]]) -> Any:
    """Return the relation between the first scalars that differ, which is NumPy's bool if one of them is NumPy's."""
    cases, so_far = [], None
    with values.program.active():
        for pair in pairs:
            is_equal, so_far = _is_equal(values, *pair), so_far or conditions.known(True)
            cases.append((conditions.all_of([so_far, conditions.negated(is_equal)]), relation(*pair)))
            so_far = conditions.all_of([so_far, is_equal])
        assert so_far
        return values.select([*cases, (so_far, relation(0, 0))])


class Compared:
    """A tuple on the left of a comparison."""

    def __init__(self, values: Values, items: tuple[Any, ...]) -> None:
        self.values, self.items = values, items

    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(
        _relation, (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
    )


def contains(lists: Lists, item: Any, items: Any, is_in: bool) -> Any:
    values, (owner, view) = lists.values, viewed(items)
    if (handler := planned(owner)) and view in ("", "keys"):
        found = handler.has(item)
        with values.program.active():
            return _python(values, _truth(values, found), is_in)
    is_short = (type(items) is list or is_tuple(items)) and len(items) <= _MOST_COMPARED
    if is_short and values.is_late((item, *items)):
        with values.program.active():
            options: list[Any] = [_pairs(values, item, option) for option in items]
            if all(options):
                is_equal = functools.partial(_is_equal, values)
                tests = (conditions.all_of(is_equal(*pair) for pair in pairs) for pairs in options)
                return _python(values, conditions.any_of(tests), is_in)
    if real_container(owner) is not None and values.is_late(item):
        lists.learn(owner, key=item)
    return (item in items) is is_in


def identical(lists: Lists, a: Any, b: Any, is_same: bool) -> Any:
    """Return `a is b` for what containers of the plan give out, and NotImplemented for anything else."""
    values = lists.values
    with values.program.active():
        if type(a) is Alternatives:
            return _python(values, conditions.any_of(c for c, option in values.cases(a) if option is b), is_same)
        are_pooled = all(type(x) is SequenceProxy and structure_of(x) for x in (a, b))
        storages = [values.storages(x) for x in (a, b) if type(x) is Tracer]
    is_copy = len(storages) == 2 and any(map(lists.may_be_an_item, storages[0] | storages[1]))
    if a is not b and (are_pooled or is_copy):
        values.trace.give_up_plan("`is` between the items of containers whose contents depend on the data")
    return NotImplemented
