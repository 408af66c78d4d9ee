"""What a `for` statement gets in place of `range`, and of `enumerate`, `zip` and `reversed` of ranges and arrays.

A range of a symbolic length that is passed on, as to NumPy, has a stand-in too.
"""

from __future__ import annotations

import functools
import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.records import structure
from jitfuse.frontend.base_trace import BaseTrace
from jitfuse.frontend.inspection import frames, loop_variables, uses
from jitfuse.frontend.phase import EAGER, PLANNING
from jitfuse.frontend.rolling import turns
from jitfuse.frontend.stand_ins.facades import Cursor, for_a_loop
from jitfuse.frontend.stand_ins.number import Number, number_for, size_of, symbolic
from jitfuse.frontend.stand_ins.proxy import WrapperProxy, handler_of
from jitfuse.frontend.stand_ins.ranges import Range
from jitfuse.frontend.stand_ins.tracer import Tracer

_LONG = 32  # items
_ROWS = type(iter(np.empty(0)))


@structure
class Indexed:
    """An iterable with items by position. Only a `for` statement gets it, or the builtins below on the way to one."""

    trace: BaseTrace
    count: ix.Index
    item: Callable[[ix.Index], Any]
    arrays: tuple[Any, ...] = ()  # the tracers and the containers that it goes over
    rows_of: Tracer | None = None  # if these are an array's rows, which any code may ask for
    real_items: Callable[[range], Iterable[Any]] | None = None  # at some positions, with no work of ours for each

    def of_eager_call(self, positions: range) -> Iterable[Any]:
        return self.real_items(positions) if self.real_items else map(self.item, positions)

    def _at(self, positions: Iterator[ix.Index | range]) -> Iterator[Any]:
        runs = (self.of_eager_call(each) if type(each) is range else map(self.item, (each,)) for each in positions)
        return itertools.chain.from_iterable(runs)

    def __iter__(self) -> Iterator[Any]:
        return self.iterated_by(sys._getframe(1))

    def iterated_by(self, frame: FrameType) -> Iterator[Any]:
        trace = self.trace
        is_ours = type(frame.f_globals) is frames.Scope and frame.f_globals.membrane is trace.membrane
        if is_ours and (variables := loop_variables.loop_at(frame.f_code, frame.f_lasti)):
            if frames.is_looked_into(frame):
                variables = variables._replace(kept=frozenset(frame.f_code.co_varnames) - variables.carried)
            return self._at(turns.turns(trace, frame, variables, self.count, self.arrays))
        count = range(trace.symbols.pin(self.count))
        trace.estimate.writes_out_a_range |= len(count) > _LONG
        if self.rows_of is None:
            return self._at(turns.until_eager(trace, count))
        return for_a_loop(trace, Cursor(trace, self.rows_of, map(self.item, count), _ROWS, iter))


def rows(trace: BaseTrace, array: Tracer) -> Indexed:
    def row(position: ix.Index) -> Any:
        is_real = trace.phase is EAGER and type(position) is int
        return array._real[position] if is_real else array[number_for(trace, position)]

    return Indexed(
        trace, size_of(array.shape[0]), row, (array,), array, lambda positions: map(array._real.__getitem__, positions)
    )


def of_wrapper(trace: BaseTrace, value: Any) -> Indexed | None:
    """Return the items of a container of arrays, if its adapter has them by position."""
    if not (found := type(value) is WrapperProxy and handler_of(value).by_position()) or type(found[0]) is Tracer:
        return None
    count, item, holder = found
    return Indexed(trace, size_of(count), lambda position: item(number_for(trace, position)), (holder,))


def _feeds_a_loop(trace: BaseTrace) -> bool:
    frame = next(frames.traced(), None)
    if frame is None or trace.phase is EAGER or trace.finished:
        return False
    wrappers = loop_variables.wrappers_at(frame.f_code, frame.f_lasti)
    return wrappers is not None and all(name in _WRAPPERS and name not in frame.f_globals.real for name in wrappers)  # type: ignore[attr-defined]


def _integer(value: Any) -> ix.Index:
    return size_of(value) if type(value) is Number and value.__class__ is int else operator.index(value)


def _may_stay_symbolic(trace: BaseTrace, ends: tuple[Any, ...]) -> bool:
    """Return whether a range's ends are ints and sizes of the call, and the running line only passes it on."""
    if trace.phase is not PLANNING or Number not in map(type, ends) or not (frame := next(frames.traced(), None)):
        return False
    sizes = [end if type(end) is int else symbolic(end) for end in ends]
    are_sizes = all(size is not None and not trace.symbols.has_counter(size) for size in sizes)
    return are_sizes and uses.of_result(frame.f_code, frame.f_lasti) == {"passed on"}


def _scaled(trace: BaseTrace, start: ix.Index, step: int, positions: range) -> range:
    """Return `start + step * position` for each position."""
    first = trace.symbols.value(start)
    return range(first + step * positions.start, first + step * positions.stop, step * positions.step)


def _range(trace: BaseTrace, *args: Any, **kwargs: Any) -> Any:
    if kwargs or not 1 <= len(args) <= 3:
        return range(*args, **kwargs)
    if not _feeds_a_loop(trace):
        if not _may_stay_symbolic(trace, args[:2]):
            found = range(*args)
            trace.estimate.writes_out_a_range |= bool(found[_LONG:])
            return found
        first, last = (0, args[0]) if len(args) == 1 else args[:2]
        return Range(first, last, range(0, 0, *args[2:]).step)
    start, stop = (0, _integer(args[0])) if len(args) == 1 else map(_integer, args[:2])
    step = range(0, 0, *args[2:]).step
    count = (stop - start + step - 1) // step if step > 0 else (start - stop - step - 1) // -step
    count = 0 if trace.symbols.is_negative(count) else count
    real_items = functools.partial(_scaled, trace, start, step)
    return Indexed(trace, count, lambda position: number_for(trace, start + step * position), real_items=real_items)


def _may_have_rows(value: Any) -> bool:
    return type(value) in (Indexed, WrapperProxy) or (
        type(value) is Tracer and value.__class__ is np.ndarray and value.ndim
    )


def _indexed(trace: BaseTrace, values: tuple[Any, ...]) -> list[Indexed] | None:
    """Return the values as `Indexed`, or None unless they all have items by position and go to a loop."""
    if not (values and all(map(_may_have_rows, values)) and _feeds_a_loop(trace)):
        return None
    found = [v if type(v) is Indexed else rows(trace, v) if type(v) is Tracer else of_wrapper(trace, v) for v in values]
    return found if all(found) else None  # type: ignore[return-value]


def _reversed(trace: BaseTrace, *args: Any, **kwargs: Any) -> Any:
    if kwargs or len(args) != 1 or type(args[0]) is WrapperProxy or not (found := _indexed(trace, args)):
        return reversed(*args, **kwargs)
    (items,) = found

    def real_items(positions: range) -> Iterable[Any]:
        return items.of_eager_call(_scaled(trace, items.count - 1, -1, positions))

    return Indexed(trace, items.count, lambda at: items.item(items.count - 1 - at), items.arrays, None, real_items)


def _enumerate(trace: BaseTrace, *args: Any, **kwargs: Any) -> Any:
    starts = [*args[1:], *kwargs.values()]
    if len(starts) > 1 or set(kwargs) - {"start"} or not (found := _indexed(trace, args[:1])):
        return enumerate(*args, **kwargs)
    (items,), start = found, _integer(*starts or [0])

    def item(position: ix.Index) -> Any:
        return number_for(trace, start + position), items.item(position)

    def real_items(positions: range) -> Iterable[Any]:
        return zip(_scaled(trace, start, 1, positions), items.of_eager_call(positions))

    return Indexed(trace, items.count, item, items.arrays, None, real_items)


def _zip(trace: BaseTrace, *args: Any, **kwargs: Any) -> Any:
    if not (found := _indexed(trace, args)):
        return zip(*args, **kwargs)
    with ix.using_shape_env(trace.symbols):
        count = min(items.count for items in found)
        if kwargs and (set(kwargs) != {"strict"} or any(items.count != count for items in found)):
            return zip(*args, **kwargs)
    arrays = tuple(array for items in found for array in items.arrays)

    def real_items(positions: range) -> Iterable[Any]:
        return zip(*(items.of_eager_call(positions) for items in found))

    return Indexed(trace, count, lambda at: tuple([items.item(at) for items in found]), arrays, None, real_items)


_WRAPPERS = ("reversed", "enumerate", "zip")
CONSTRUCTORS: dict[Any, Callable[..., Any]] = {range: _range, reversed: _reversed, enumerate: _enumerate, zip: _zip}
