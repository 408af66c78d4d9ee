"""Turns a list, tuple or range of numbers into one array where NumPy would, so that its items cost no guard or node.

The guards pack a sequence from outside on each call. One that the body made is a constant, or a gather from its few
distinct items. Any other sequence goes onto the tape item by item.
"""

from __future__ import annotations

import enum
import functools
import inspect
import operator
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jitfuse import _runtime
from jitfuse.base.errors import Reason
from jitfuse.frontend.base_trace import BaseTrace
from jitfuse.frontend.guards import layouts
from jitfuse.frontend.inspection import frames, kinds
from jitfuse.frontend.membrane import containers
from jitfuse.frontend.phase import PLANNING
from jitfuse.frontend.stand_ins.number import Number
from jitfuse.frontend.stand_ins.proxy import SequenceProxy, handler_of
from jitfuse.frontend.stand_ins.ranges import Range
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.ops import hosted
from jitfuse.ops.core.array import ARITHMETIC, INT64, PYTHON_DTYPES, RELATIONS, Bounds, compiles
from jitfuse.ops.core.registry import Method, definition_of
from jitfuse.ops.scalars.python_ints import EXACT_IN_FLOATS
from jitfuse.ops.shapes.tables import from_bytes

LONG = 64  # items, beyond which a sequence that is a constant is taken whole
_DEAR = 4096  # items, beyond which a list is not packed for calls that may not need it

_SEQUENCES = frozenset({list, tuple, SequenceProxy, Range})
_CONVERSIONS = frozenset({np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray})
_OPERATORS = frozenset(getattr(operator, f"__{name}__") for name in (*ARITHMETIC, *RELATIONS))
_IN_PLACE = frozenset(getattr(operator, f"__i{name}__") for name in ARITHMETIC)
# These compile without control flow only if their arrays are constants.
_OF_CONSTANTS = frozenset(
    {np.argwhere, np.bincount, np.compress, np.extract, np.flatnonzero, np.nonzero, Method("compress")}
)


class _Use(enum.Enum):
    """What NumPy makes of a sequence in some place."""

    ARRAY = enum.auto()
    INDEX = enum.auto()
    PIECES = enum.auto()  # an array of each of its items


_BY_ANNOTATION = {
    **dict.fromkeys(["Array", "Array | None", "Operand", "Operand | None"], _Use.ARRAY),
    "Sequence[Array]": _Use.PIECES,
}


@functools.lru_cache(maxsize=1024)
def _uses(function: Any) -> dict[int | str, _Use]:
    """Return how a function takes sequences, by the positions and names of its parameters."""
    if isinstance(function, np.ufunc):
        return dict.fromkeys(range(function.nin), _Use.ARRAY)
    if function is np.concatenate:
        return {0: _Use.PIECES}
    if kinds.package_of(function) in ("builtins", "copy") or not (definition := definition_of(function)):
        return {}
    if samples := hosted.sample_parameters(function):
        return dict.fromkeys(samples, _Use.ARRAY)
    found: dict[int | str, _Use] = {}
    for position, (name, parameter) in enumerate(inspect.signature(definition).parameters.items()):
        if use := _BY_ANNOTATION.get(parameter.annotation):
            more = LONG if parameter.kind is parameter.VAR_POSITIONAL else parameter.kind is not parameter.KEYWORD_ONLY
            found |= dict.fromkeys([name, *range(position, position + more)], use)
    return found


def needs_constants(function: Any) -> bool:
    """Return whether a function's first argument is an array, but is left as a sequence so that it stays a constant."""
    return function in _OF_CONSTANTS or function is np.where


@functools.cache
def _packer(bounds: Bounds) -> Callable[[Any], np.ndarray | None]:
    return functools.partial(_runtime.pack, *bounds)


def _exact_integers(dtype: np.dtype | None) -> Bounds:
    """Return the range of the integers that a cast converts to a dtype just as NumPy converts a list's items."""
    if dtype is None:
        return INT64
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min), min(int(np.iinfo(dtype).max), INT64[1])
    return -EXACT_IN_FLOATS, EXACT_IN_FLOATS


def _packed(sequence: Any, use: _Use, dtype: np.dtype | None) -> np.ndarray | None:
    """Return a real sequence as an array, unless NumPy would treat that array otherwise than the sequence."""
    array = _packer(_exact_integers(dtype))(sequence)
    if array is None or kinds.objection(array) or (use is _Use.INDEX and array.dtype.kind not in "biu"):
        return None
    sources = "biufc" if dtype is None or dtype.kind == "c" else "biu" if dtype.kind in "iu" else "biuf"
    return array if array.dtype.kind in sources else None


def _is_array(value: Any) -> bool:
    return type(value) is Tracer and value.__class__ is np.ndarray


def _is_numpy_number(value: Any) -> bool:
    is_union = type(value) is Tracer and getattr(value._real, "is_union", False)
    return issubclass(value.__class__ if type(value) is Tracer else type(value), np.number) and not is_union


def _is_scalar(value: Any) -> bool:
    kind = type(value)
    return kind is Number or kind in PYTHON_DTYPES or issubclass(kind, np.number) or (kind is Tracer and not value.ndim)


def _plain_dtype(given: Any) -> np.dtype | None:
    """Return the dtype that an argument names, if that is one of NumPy's own numeric ones."""
    try:
        dtype = np.dtype(given) if kinds.is_inert(given) else None
    except (TypeError, ValueError):
        return None
    return dtype if dtype is not None and dtype.kind in "biufc" and compiles(dtype) else None


class Sequences:
    """Converts the sequences in the operations of one trace."""

    def __init__(self, trace: BaseTrace) -> None:
        self._trace = trace
        self._inputs: dict[int, Tracer] = {}  # by slot
        self.tuples: dict[int, tuple[Any, str]] = {}  # by the id of a tuple from outside, as traced: it, and its place

    def as_arrays(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None
    ) -> tuple[Sequence[Any], Mapping[str, Any] | None]:
        """Return an operation's arguments, with a new array in place of each sequence that had better be one."""
        if _SEQUENCES.isdisjoint(map(type, (*args, *kwargs.values()) if kwargs else args)):
            return args, kwargs
        if function is operator.getitem or function is operator.setitem:
            return self._subscript(*args), kwargs
        if function in _CONVERSIONS:
            return self._conversion(args, kwargs or {}), kwargs
        if function in _OPERATORS or function in _IN_PLACE:
            is_numpys = _is_array(args[0]) or (_is_array(args[1]) and function in _OPERATORS)
            if function in _OPERATORS and function is not operator.mul and any(map(_is_numpy_number, args)):
                args = [self._beside_a_number(arg) for arg in args]
            return [self._converted(arg, _Use.ARRAY) for arg in args] if is_numpys else args, kwargs
        uses = {} if function in _OF_CONSTANTS or (function is np.where and len(args) == 1) else _uses(function)

        def converted(place: int | str, value: Any) -> Any:
            return self._converted(value, uses[place]) if place in uses else value

        named = kwargs and {name: converted(name, value) for name, value in kwargs.items()}
        return [converted(*each) for each in enumerate(args)], named

    def _beside_a_number(self, value: Any) -> Any:
        """Return an array for a list of numbers, as one of NumPy's scalars makes of the other operand."""
        is_numbers = type(value) is list and all(map(_is_scalar, value))
        is_planned = type(value) is SequenceProxy and hasattr(handler_of(value), "as_array")
        return self._copy(value, None) if is_planned or (is_numbers and self._trace.phase is PLANNING) else value

    def _subscript(self, array: Any, key: Any, *values: Any) -> Sequence[Any]:
        if type(key) is tuple:
            key = tuple(self._converted(part, _Use.INDEX) for part in key)
        elif type(key) is not SequenceProxy or key.__class__ is list:
            key = self._converted(key, _Use.INDEX)
        dtype = _plain_dtype(array.dtype) if values and _is_array(array) else None
        if dtype is not None and dtype.kind != "b":  # a single bool takes the truth of a sequence
            converted = self._converted(values[0], _Use.ARRAY, dtype)
            if type(converted) is Tracer and converted.ndim == 1:  # an array may have axes to spare, and a list not
                return array, key, converted
        return array, key, *values

    def _conversion(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        given = args[1] if len(args) > 1 else kwargs.get("dtype")
        dtype = None if given is None else _plain_dtype(given)
        if not args or (dtype is None and given is not None) or type(kwargs.get("copy")) not in (bool, type(None)):
            return args
        return args if kwargs.get("copy") is False else [self._converted(args[0], _Use.ARRAY, dtype), *args[1:]]

    def _converted(self, value: Any, use: _Use, dtype: np.dtype | None = None, is_inner: bool = False) -> Any:
        """Return a new array for a sequence, or else the sequence, in which other sequences may have become arrays."""
        kind = type(value)
        if kind not in _SEQUENCES:
            return value
        array = None if use is _Use.PIECES else self._array(value, use, dtype)
        # NumPy promotes the items one by one, which for narrow types is not the same as row by row.
        if array is not None and (not is_inner or dtype is not None or array.dtype in PYTHON_DTYPES.values()):
            return array
        if kind not in (list, tuple) or is_inner or len(value) > LONG or _SEQUENCES.isdisjoint(map(type, value)):
            return value
        is_pieces = use is _Use.PIECES
        return kind(self._converted(item, _Use.ARRAY if is_pieces else use, dtype, not is_pieces) for item in value)

    def _array(self, value: Any, use: _Use, dtype: np.dtype | None) -> Any:
        if type(value) is Range:
            return self._range(value, dtype)
        if type(value) is SequenceProxy:
            if hasattr(handler := handler_of(value), "as_array"):  # a list that the plan holds
                return handler.as_array(dtype, is_index=use is _Use.INDEX)
            return self._from_outside(handler, use, dtype) if isinstance(handler, containers.List) else None
        if id(value) in self.tuples:
            self._trace.history.variation.packed_tuples.add(self.tuples[id(value)][1])
        if (repeated := self._repeated(value, use, dtype)) is not None:
            return repeated
        array = _packed(value, use, dtype)
        return None if array is None or array.size <= LONG else self._unguarded(array, use, dtype)

    def _range(self, value: Range, dtype: np.dtype | None) -> Any:
        start, stop, step = value._owner
        low, high = _exact_integers(dtype)
        is_long = start < stop if step > 0 else stop < start  # an empty one gives floats
        if not is_long or not all(low <= end <= high for end in (start, stop)):
            return None
        return self._copy(self._trace.apply(np.arange, (start, stop, step)), dtype)

    def _copy(self, array: Any, dtype: np.dtype | None) -> Any:
        return self._trace.apply(np.array, (array, dtype))

    def _unguarded(self, array: np.ndarray, use: _Use, dtype: np.dtype | None) -> Any:
        """Return an array that no guard makes. A segment takes it as an input, unless it selects items."""
        trace = self._trace
        if trace.phase is PLANNING or use is _Use.INDEX or array.dtype == bool:
            return self._copy(trace.apply(from_bytes, (array.tobytes(), array.dtype, array.shape)), dtype)
        return self._copy(Tracer(trace, array), dtype)

    def _repeated(self, items: Sequence[Any], use: _Use, dtype: np.dtype | None) -> Any:
        """Return an array for a long sequence that has a few objects over and over, as `[value] * n` has."""
        if len(items) <= containers.SHORT:
            return None
        trace, first = self._trace, items[0]
        if all(map(functools.partial(operator.is_, first), items)):
            row = self._converted(first, use, dtype)
            is_flat = type(row) in (list, tuple) and all(map(_is_scalar, row))
            if not (is_flat or type(row) is Tracer or (_is_scalar(row) and len(items) > LONG)) or (is_flat and not row):
                return None
            return trace.apply(np.repeat, (self._copy([row], dtype), len(items), 0))
        if len(items) <= LONG or {Number, Tracer}.isdisjoint(map(type, items)):
            return None
        distinct = dict(zip(map(id, items), items))
        if 2 * len(distinct) > len(items) or not all(map(_is_scalar, distinct.values())):
            return None
        positions = {key: position for position, key in enumerate(distinct)}
        picks = np.fromiter(map(positions.__getitem__, map(id, items)), np.intp, len(items))
        return self._copy(list(distinct.values()), dtype)[self._unguarded(picks, _Use.INDEX, None)]

    def _from_outside(self, handler: containers.List, use: _Use, dtype: np.dtype | None) -> Any:
        trace, stores = self._trace, self._trace.journal.stores.values()
        if trace.journal.keys_of(handler.real) or (array := _packed(handler.real, use, dtype)) is None:
            return None
        if array.ndim > 1 and (trace.flow or any(type(store.owner.real) is list for store in stores)):
            return None  # no guard tells its rows from the lists that the call changes
        if not trace.still_planning():
            return self._unguarded(array, use, dtype) if array.size > containers.SHORT else None
        if handler.slot is None or (use is _Use.INDEX and (array.dtype == bool or frames.has_handler())):
            return None  # these compile only as constants
        guards, variation = trace.guards, trace.history.variation
        name = f"np.array({guards.names[handler.slot]})"
        if not variation.varies(name, zlib.crc32(array.data)) and array.size <= containers.SHORT:
            layouts.changing_axes(variation, name, array)
            return None
        if trace.flow and array.size > _DEAR and trace.flow.may_be_skipped() and trace.may_step_aside:
            raise trace.flow.abort(Reason("only one side of a branch needs a long list", frames.source()))
        slot = guards.read("call", [handler.slot], _packer(_exact_integers(dtype)), name)
        if slot not in self._inputs:
            self._inputs[slot] = Tracer(trace, array)
            self._inputs[slot]._slot = slot
            layouts.guard_layout(trace.symbols, variation, slot, array)
        return self._copy(self._inputs[slot], dtype)

    def forget(self) -> None:
        self._inputs.clear()
        self.tuples.clear()
