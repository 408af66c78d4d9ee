"""Converts between what traced code holds and what definitions take, and merges the values of different paths."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.codegen.records import structure
from jitfuse.frontend.effects.choices import Choice
from jitfuse.frontend.effects.journal import Undecided
from jitfuse.frontend.flow.copied_arrays import CopiedArrays
from jitfuse.frontend.inspection.kinds import is_inert, is_namedtuple
from jitfuse.frontend.stand_ins.number import Number, symbolic
from jitfuse.frontend.stand_ins.proxy import SequenceProxy, WrapperProxy, handler_of
from jitfuse.frontend.stand_ins.tracer import AbstractValue, Tracer, is_pending
from jitfuse.frontend.trace import Trace
from jitfuse.ir.node import Node
from jitfuse.ops.core import conditions, convert
from jitfuse.ops.core.array import Array, new
from jitfuse.ops.core.program import Storage
from jitfuse.ops.dynamic import extents, unions
from jitfuse.ops.dynamic.unions import Case
from jitfuse.ops.scalars.python_ints import python_int

MOST_ALTERNATIVES = 6


@structure
class Alternatives(Undecided):
    """Values that no one tracer can stand for, such as None and an array. Exactly one of the conditions holds.

    Traced code never sees it: a statement that reads such a variable is traced once for each value.
    """

    cases: list[tuple[Array, Any]]

    def recipe(self) -> Choice:
        flags, options = zip(*self.cases)
        return Choice(flags[:-1], options)


def is_tuple(value: Any) -> bool:
    return type(value) is tuple or is_namedtuple(type(value))


class Structure(NamedTuple):
    """What values have in common that are merged and carried item by item."""

    cls: Any  # a class of tuples, or what makes a list in a pool, or a wrapper of a scalar, from its handle
    length: int

    def of(self, items: Sequence[Any]) -> Any:
        return tuple.__new__(self.cls, items) if isinstance(self.cls, type) else self.cls(*items)


def structure_of(value: Any) -> Structure | None:
    if is_tuple(value):
        return Structure(type(value), len(value))
    family = getattr(handler_of(value), "family", None) if type(value) in (SequenceProxy, WrapperProxy) else None
    return family and Structure(family, 1)


def items_in(value: Any) -> Sequence[Any]:
    """Return the items of a value that has a structure."""
    return value if is_tuple(value) else [handler_of(value).handle]  # type: ignore[attr-defined]


def is_same(a: Any, b: Any) -> bool:
    """Return whether two values are the same on every call."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is Number:
        sizes = symbolic(a), symbolic(b)
        return a._slot == b._slot if sizes[0] is None and sizes[1] is None else ix.same_form(*sizes)
    if issubclass(type(a), np.generic):
        return a.tobytes() == b.tobytes()
    return type(a) in (int, float, complex, str, bytes, range, slice) and is_inert((a, b)) and repr(a) == repr(b)


def arrays_of(value: Any) -> tuple[Array, ...]:
    return (value,) if type(value) is Array else getattr(value, "arrays", ())


class Values:
    """Its methods need the program to be active."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self._segment, self._recorder = trace, trace.segment, trace.recorder()
        self.program = self._recorder.program
        self.copied = CopiedArrays(self.program)

    def computed(self, tracer: Tracer) -> tuple[Array, ...]:
        """Return the arrays behind a tracer, but for one that came from outside and so needs no care."""
        return arrays_of(self._recorder.values[tracer._index]) if is_pending(tracer) else ()

    def storages(self, value: Any) -> set[Storage]:
        return {array.storage for array in self.computed(value)} if type(value) is Tracer else set()

    def operand(self, value: Any) -> Any:
        """Return what a definition would get for a tracer or a number. Anything else stays as it is."""
        if type(value) is Number and (size := symbolic(value)) is not None:
            return size
        if type(value) not in (Tracer, Number):
            return value
        if type(self._segment.encode(value)) is not int:
            self._recorder.catch_up()
        if type(value) is Number and abs(value._real) >= 2**62 and value.__class__ is int:
            return value._real  # which the tape has pinned
        found = self._recorder.values[value._index if type(value) is Tracer else -1]
        for array in arrays_of(found):
            self.program.enter(array.storage)
        return found

    def traced(self, value: Any) -> Tracer:
        """Return a tracer for an array or a union that no operation on the tape has made."""
        self._recorder.catch_up()
        self._recorder.values.append(value)
        self._segment.count += 1
        return Tracer(self.trace, AbstractValue.of(value), self._segment, self._segment.count - 1)

    def is_late(self, key: Any) -> bool:
        """Return whether only the plan knows an index, some end of a slice, or some item of a tuple."""
        if type(key) is slice:
            return any(map(self.is_late, (key.start, key.stop)))
        if is_tuple(key):
            return any(map(self.is_late, key))
        return type(key) is Tracer or ((size := symbolic(key)) is not None and self.trace.symbols.has_counter(size))

    def late(self, value: Any) -> Any:
        """Return a number that holds a loop's counter as a value of the plan, which can outlive the turn."""
        if type(value) is Alternatives and any(self.late(option) is not option for _, option in value.cases):
            return Alternatives([(condition, self.late(option)) for condition, option in value.cases])
        if is_tuple(value) and not all(map(operator.is_, items := list(map(self.late, value)), value)):
            return tuple.__new__(type(value), items)
        return value if (array := self.counted(value)) is None else self.traced(array)

    def counted(self, value: Any) -> Array | None:
        """Return the scalar of a number that holds a counter or a size of the data, and None for anything else."""
        size = symbolic(value)
        if size is None or not self.trace.symbols.has_counter(size):
            return None
        return python_int(convert.asarray(size), self.trace.symbols.bounds(size))

    def node(self, condition: Array) -> Node:
        self.program.enter(condition.storage)
        return condition.node

    def cases(self, value: Any) -> Iterator[Case]:
        if type(value) is Alternatives:
            return ((self.node(condition), option) for condition, option in value.cases)
        return iter([(conditions.known(True), value)])

    def likeliest(self, value: Any) -> Any:
        """Return one kind of value for an expression to go on with. The plan exits for the others."""
        if type(value) is not Alternatives:
            return value
        with self.program.active():
            condition, option = max(self.cases(value), key=lambda case: (type(case[1]) is Tracer, case[1] is not None))
            self.program.exit_if(conditions.negated(condition), "an expression gives values of several kinds")
        return option

    def _group_of(self, value: Any) -> object:
        operand = self.operand(value)
        if unions.types_of(operand):
            return "scalar"
        if found := structure_of(value):
            return found
        return unions.layout_of(operand) or (type(value), repr(value) if is_inert(value) else id(value))

    def _merged(self, cases: list[Case], is_private: Callable[[Array], bool]) -> list[Case]:
        """Return one case for values of one group, or the cases as they are if they are tuples that differ in kind."""
        first, condition = cases[0][1], conditions.any_of(condition for condition, _ in cases)
        if all(is_same(first, value) for _, value in cases):
            return [(condition, first)]
        if found := structure_of(first):
            columns = zip(*(items_in(value) for _, value in cases))
            items = [self.select([(c, x) for (c, _), x in zip(cases, column)], is_private) for column in columns]
            return cases if Alternatives in map(type, items) else [(condition, found.of(items))]
        operands = [(c, self.operand(value)) for c, value in cases]
        if unions.types_of(operands[0][1]):
            return [(condition, self.traced(unions.choose_scalar(operands)))]
        if not unions.layout_of(operands[0][1]):
            return [(condition, first)]
        chosen = unions.choose_array(operands, is_private)
        for _, operand in operands:
            moved = [array.storage for array in arrays_of(operand) if is_private(array)]
            self.copied.note_move(moved, [array.storage for array in arrays_of(chosen)[-2:]])
        return [(condition, self.traced(chosen))]

    def _with_one_extent(self, cases: list[Case], is_private: Callable[[Array], bool]) -> list[Case]:
        """Merge the arrays that differ only in the sizes that the data decide, and in memory that no one else sees."""
        groups: dict[object, list[Case]] = {}
        for at, (condition, value) in enumerate(cases):
            array = self.operand(value) if len(cases) > 1 and type(value) is Tracer else None
            key = extents.likeness(array, is_private) if type(array) is Array else None
            groups.setdefault(key or at, []).append((condition, value))

        def merged(group: list[Case]) -> Case:
            array = extents.choose(choices := [(condition, self.operand(value)) for condition, value in group])
            self.copied.note_move([each.storage for _, each in choices], [array.storage])
            return conditions.any_of(condition for condition, _ in group), self.traced(array)

        return [merged(group) if len(group) > 1 else group[0] for group in groups.values()]

    def select(self, choices: Sequence[Case], is_private: Callable[[Array], bool] = lambda array: False) -> Any:
        """Return the value whose condition holds. No other holder can see an array that is private."""
        groups: dict[object, list[Case]] = {}
        for outer, value in choices:
            for inner, option in self.cases(value):
                groups.setdefault(self._group_of(option), []).append((conditions.all_of([outer, inner]), option))
        cases = [case for group in groups.values() for case in self._merged(group, is_private)]
        cases = self._with_one_extent(cases, is_private)
        if len(cases) > MOST_ALTERNATIVES:
            raise Unsupported(f"a variable that may hold more than {MOST_ALTERNATIVES} kinds of value")
        return cases[0][1] if len(cases) == 1 else Alternatives([(new(c, scalar=True), value) for c, value in cases])
