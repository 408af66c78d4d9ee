"""The tests by which a checked plan finds that NumPy would have reported a floating-point error.

Each sets the program's alarm, and NumPy then runs the call. So a test may be too careful, but must miss nothing. The
processor's status flags would not do: generated maths selects a NaN without raising one, and computes unused lanes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from jitfuse import _runtime
from jitfuse.base.error_state import ErrorState
from jitfuse.base.filters import raising_warnings
from jitfuse.base.floats import real_dtype
from jitfuse.codegen import index as ix
from jitfuse.ir.node import COMPARISONS, Node, Reduce
from jitfuse.ops.core.array import Array
from jitfuse.ops.core.program import current

_ARITHMETIC = ErrorState.DIVIDE | ErrorState.OVER | ErrorState.INVALID
_OF_SUMS = ErrorState.OVER | ErrorState.INVALID
_NEVER_REPORTING = """absolute ceil conjugate copysign erf erfc expit fabs floor fmax fmin frexp heaviside isfinite
    isinf isnan logical_and logical_not logical_or logical_xor maximum minimum modf negative positive rint sign signbit
    trunc"""
_SILENT = COMPARISONS.union(_NEVER_REPORTING.split())
# NumPy's own steps inside these report more than their results show.
_ROUNDABOUT = frozenset({"divmod", "floor_divide", "logaddexp", "logaddexp2", "remainder", "spacing"})
_INTEGER_DIVISIONS = frozenset({"divmod", "floor_divide", "fmod", "reciprocal", "remainder"})
# An infinity from these is a division by zero: always, or else where the operand at this position is zero.
_POLES: dict[str, int | None] = {
    **dict.fromkeys(["arctanh", "log", "log10", "log1p", "log2"]),
    **{"divide": 1, "reciprocal": 0, "power": 0, "float_power": 0},
}


@contextmanager
def unwatched() -> Iterator[None]:
    """Add no tests for the steps of a formula, which are not NumPy's."""
    program = current()
    events, program.watched = program.watched, 0
    try:
        yield
    finally:
        program.watched = events


@contextmanager
def only_where(mask: Array | None, ndim: int, first_axis: int = 0) -> Iterator[None]:
    """Test only the items that NumPy computes. The mask's axes are those of `ndim` from `first_axis` on."""
    program = current()
    outer = program.watched_items
    if mask is not None and program.watched:
        shape = (*[1] * first_axis, *mask.shape, *[1] * (ndim - mask.ndim - first_axis))
        program.watched_items = program.graph.reindex(mask.node, shape, ix.axes(shape)[first_axis:][: mask.ndim])
    try:
        yield
    finally:
        program.watched_items = outer


@contextmanager
def computing_constants() -> Iterator[None]:
    """Silence what NumPy works out while tracing. An error in it would be reported on every call."""
    program, flags = current(), [0]
    with np.errstate(all="call", call=lambda _, flag: flags.append(flag)):
        yield
    if any(flag & program.watched for flag in flags):
        _alarm_if(program.graph.constant(True))


def _raise_would_warn(event: str, flag: int) -> None:
    raise _runtime.WouldWarn(event)


def watched_step(call: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function of a NumPy step, made to raise `WouldWarn` for the events that are watched now."""
    program = current()
    if not (events := program.watched & _ARITHMETIC):
        return call
    program.may_warn = True
    modes: Any = {str(event.name).lower(): "call" for event in ErrorState(events)}
    return np.errstate(**modes, call=_raise_would_warn)(functools.partial(_without_warnings, call))


def _without_warnings(call: Callable[..., Any], *arrays: np.ndarray) -> Any:
    """Leave the warnings of a NumPy step to NumPy's run of the call, which a later alarm would make give them again."""
    try:
        with raising_warnings():
            return call(*arrays)
    except Warning as warning:
        raise _runtime.WouldWarn(str(warning)) from None


def _op(name: str, *operands: Node | float) -> Node:
    graph = current().graph
    like = next(node for node in reversed(operands) if isinstance(node, Node))
    return graph.elementwise(name, *(x if isinstance(x, Node) else graph.constant(x, like.dtype) for x in operands))


def _cast(x: Node, dtype: Any) -> Node:
    return x if x.dtype == dtype else current().graph.elementwise("cast", x, dtype=dtype)


def _any_of(flags: Sequence[Node]) -> Node:
    return functools.reduce(functools.partial(_op, "bitwise_or"), flags)


def _fold(op: str, x: Node, axes: Sequence[int]) -> Node:
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
    return current().graph.add(Reduce([x], shape, x.dtype, op=op, axes=tuple(sorted(axes)))) if axes else x


def _alarm_if(flag: Node) -> None:
    program = current()
    assert program.alarm
    if 0 in flag.shape:
        return
    mask = program.watched_items
    fits = mask and mask.ndim == flag.ndim
    if mask and fits and all(ix.same_form(m, 1) or ix.same_form(m, n) for m, n in zip(mask.shape, flag.shape)):
        flag = program.graph.elementwise("where", mask, flag, program.graph.constant(False), selects=True)
    anywhere = program.graph.reindex(_fold("bitwise_or", flag, range(flag.ndim)), (), [0] * flag.ndim)
    so_far = program.alarm.value
    program.alarm.value = anywhere if so_far.literal == 0 else _op("bitwise_or", so_far, anywhere)


def _is_inexact(x: Array | Node) -> bool:
    return x.dtype.kind not in "biu"


def _reals(x: Node) -> list[Node]:
    """Return the value's real parts, in a dtype that can be computed in."""
    if x.dtype.kind == "c":
        return [current().graph.elementwise(part, x, dtype=real_dtype(x.dtype)) for part in ("real", "imag")]
    return [_cast(x, np.float32) if x.dtype.itemsize < 4 else x]


def _reaches(x: Node, limit: float) -> Node:
    return _op("greater_equal", _op("absolute", x), limit)


def _not_below(x: Node, limit: float) -> Node:
    """Return where the magnitude of `x` reaches the limit, or is NaN."""
    return _op("invert", _op("less", _op("absolute", x), limit))


def _makes(what: str, result: Node, operands: Sequence[Node]) -> Node:
    return current().graph.elementwise(f"makes_{what}", result, *operands, dtype=bool)


def _real_errors(name: str, result: Node, operands: Sequence[Node], events: int) -> Iterator[Node]:
    if events & ErrorState.INVALID:
        yield _makes("nan", result, operands)
    divide, over = events & ErrorState.DIVIDE, events & ErrorState.OVER
    if name not in _POLES or (pole := _POLES[name]) is None:
        if divide if name in _POLES else over:
            yield _makes("infinity", result, operands)
    elif divide or over:
        flag = _makes("infinity", result, operands)
        is_wanted = None if divide and over else _op("equal" if divide else "not_equal", operands[pole], 0)
        yield _op("bitwise_and", flag, is_wanted) if is_wanted else flag
    if name.endswith("power") and divide:  # zero to the power of minus infinity
        yield _op("bitwise_and", _op("equal", operands[0], 0), _op("less", operands[1], 0))
    if name.endswith("power") and over:  # NumPy's AVX-512 loop overflows on a huge base to the power of infinity
        yield _op("equal", operands[1], math.inf)


def _integer_errors(name: str, operands: Sequence[Node], events: int) -> Iterator[Node]:
    divisor = operands[-1]
    if events & ErrorState.DIVIDE or (name == "reciprocal" and events & ErrorState.INVALID):
        yield _op("equal", divisor, 0)
    if events & ErrorState.OVER and divisor.dtype.kind == "i":
        yield _op("bitwise_and", _op("equal", operands[0], np.iinfo(divisor.dtype).min), _op("equal", divisor, -1))


def watch_ufunc(name: str, results: Sequence[Array], operands: Sequence[Array]) -> None:
    """Test one call of a ufunc, whose operands and results have its loop's dtypes."""
    events = (watched := current().watched) and watched & _ARITHMETIC
    is_complex = operands[0].dtype.kind == "c"
    if not events or (name in _SILENT and not (is_complex and name == "absolute")):
        return
    if not _is_inexact(operands[0]):
        flags = list(_integer_errors(name, [x.node for x in operands], events)) if name in _INTEGER_DIVISIONS else []
    else:
        given = [part for x in operands if _is_inexact(x) for part in _reals(x.node)]
        made = [part for x in results if _is_inexact(x) for part in _reals(x.node)]
        if name in _ROUNDABOUT or (is_complex and name not in ("add", "subtract")):
            largest = float(np.finfo(given[0].dtype).max)
            if name.startswith("logaddexp"):  # to which minus infinity is an ordinary operand
                given, made = [_op("where", _op("equal", x, -math.inf), 0, x) for x in given], []
            flags = [*(_not_below(x, largest / 4) for x in given), *(_not_below(x, math.inf) for x in made)]
            if name in ("divmod", "floor_divide", "remainder"):
                flags.append(_not_below(_op("divide", *given), largest))
        else:
            given = given[:1] if name == "nextafter" else given  # whose other operand is only a direction
            pairs = [(part, given[k :: len(made)]) for k, part in enumerate(made)]
            flags = [flag for part, sources in pairs for flag in _real_errors(name, part, sources, events)]
    if flags:
        _alarm_if(_any_of(flags))


def watch_scalar_operator(name: str, operands: Sequence[Array]) -> None:
    """Test an operator on integer scalars, which reports an overflow where one on arrays wraps in silence."""
    dtype = operands[0].dtype
    if not current().watched & ErrorState.OVER or dtype.kind not in "iu":
        return
    nodes, info = [x.node for x in operands], np.iinfo(dtype)
    if dtype.kind == "u" and name == "subtract":
        _alarm_if(_op("less", *nodes))
    elif name in ("add", "subtract", "multiply", "negative", "absolute"):
        nearly, margin = _op(name, *(_cast(x, np.float64) for x in nodes)), 1 - 2.0**-48 * (dtype.itemsize == 8)
        _alarm_if(_op("bitwise_or", _op("greater", nearly, info.max * margin), _op("less", nearly, info.min * margin)))


def watch_cast(result: Array, source: Array) -> None:
    """Test a cast between real dtypes."""
    events = current().watched
    if not events or np.can_cast(source.dtype, result.dtype) or result.dtype == bool:
        return
    if _is_inexact(result):
        if events & ErrorState.OVER and (_is_inexact(source) or result.itemsize == 2):
            (narrow,) = _reals(result.node)
            wide = _reals(source.node)[0] if _is_inexact(source) else _cast(source.node, np.float32)
            _alarm_if(_makes("infinity", _cast(narrow, wide.dtype), [wide]))
    elif _is_inexact(source) and events & ErrorState.INVALID:
        # NumPy converts to the narrow types by way of int32.
        (x,), info = _reals(source.node), np.iinfo(result.dtype if result.itemsize >= 4 else np.int32)
        fits = _op("bitwise_and", _op("greater", x, info.min - 1.0), _op("less", x, float(info.max)))
        _alarm_if(_op("invert", fits))


def _most_terms(extents: Sequence[ix.Extent]) -> int:
    return min(max(math.prod(map(ix.most, extents)), 1), 2**40)


def watch_fold(op: str, x: Array, axes: Sequence[int]) -> None:
    """Test a real sum or product, running or not. NumPy takes the items in another order, so any order must be safe."""
    if not current().watched & _OF_SUMS or op not in ("add", "multiply") or not _is_inexact(x):
        return
    node, largest = x.node, float(np.finfo(x.dtype).max) / 2
    if op == "multiply":
        factors = _op("where", _reaches(node, 1), _op("absolute", node), 1)
        return _alarm_if(_op("greater", _fold("multiply", factors, axes), largest))
    # One bit for each sign of infinity, and both for an item that could make one.
    graph = current().graph
    none, negative, positive, both = (graph.constant(bits, np.int32) for bits in range(4))
    bits = _op("where", _reaches(node, largest / _most_terms([x.shape[axis] for axis in axes])), both, none)
    bits = _op("where", _op("equal", node, -math.inf), negative, bits)
    bits = _op("where", _op("equal", node, math.inf), positive, bits)
    _alarm_if(_op("equal", _fold("bitwise_or", bits, axes), both))


def watch_product(a: Array, b: Array, depth: Sequence[ix.Extent]) -> None:
    """Test a sum of products over axes of these extents."""
    if current().watched & _OF_SUMS and _is_inexact(a):
        limit = math.sqrt(float(np.finfo(a.dtype).max) / 4 / _most_terms(depth))
        for x in (a.node, b.node):
            _alarm_if(_any_of([_reaches(part, limit) for part in _reals(_fewest_items(x))]))


def _fewest_items(x: Node) -> Node:
    """Return what windows or a broadcast show, if that is smaller."""
    return min(x, x.viewed, key=lambda node: node.most_items)


def watch_finite(x: Array) -> None:
    """Test the result of arithmetic whose steps are not at hand."""
    if current().watched & _ARITHMETIC and _is_inexact(x):
        _alarm_if(_any_of([_not_below(part, math.inf) for part in _reals(x.node)]))


def reports_if(condition: Callable[[], Array]) -> None:
    """Note where NumPy may report a floating-point error. Only a checked plan works out the condition."""
    if current().watched & _ARITHMETIC:
        _alarm_if(condition().node)


def warns_if(condition: Array) -> None:
    """Note where NumPy calls `warnings.warn`, whatever `np.errstate` says."""
    if current().watched & ErrorState.WARNINGS:
        _alarm_if(condition.node)
