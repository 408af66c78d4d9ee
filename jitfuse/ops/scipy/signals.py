"""The filters of `scipy.signal`: convolutions of matrices, and recursive filters along one axis."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ir.graph import Graph
from jitfuse.ir.layout import c_order
from jitfuse.ir.node import Node, Order
from jitfuse.ops.core import fp_errors
from jitfuse.ops.core.array import Array
from jitfuse.ops.core.convert import asarray
from jitfuse.ops.core.numeric import fresh, leave_to_python, refuse, xp
from jitfuse.ops.core.primitives import cast, constant, filled
from jitfuse.ops.core.registry import Foreign, implements
from jitfuse.ops.scipy.images import one_axis
from jitfuse.ops.scipy.neighbours import Neighbours, Window, by_rows
from jitfuse.ops.scipy.recurrences import recurrence
from jitfuse.ops.scipy.weighted_sums import as_weights, over_block
from jitfuse.ops.shapes.views import at_least, with_item

_BOUNDARIES = {
    "fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap", "symm": "symmetric",
    "symmetric": "symmetric",
}  # fmt: skip
_LARGEST_STATE = 24  # numbers, each of which a loop carries by itself


def _common_dtype(allowed: str, *arrays: Array | None) -> np.dtype:
    given = [x for x in arrays if x is not None]
    if any(x.size == 0 or x.dtype.char not in "bBhHiIlLqQfd" for x in given):
        raise Unsupported("a filter of an empty array, or of this dtype")
    dtype = functools.reduce(np.promote_types, [x.dtype for x in given])
    if dtype.char not in allowed or dtype != np.result_type(*(x.dtype for x in given)):
        raise Unsupported(f"a filter in {dtype}")
    return dtype


def _window(size: int, mode: str, boundary: str, flipped: bool) -> Window:
    if mode == "same":
        return Window(size, size // 2 if flipped else (size - 1) // 2, boundary)
    return Window(size, size - 1, boundary, size - 1) if mode == "full" else Window(size, 0, boundary, 1 - size)


def _slide(flipped: bool, in1: Array, in2: Array, mode: Any, boundary: Any, fillvalue: Any) -> Array:
    dtype = _common_dtype("bBhHiIlLfd", in1, in2)
    if (in1.ndim, in2.ndim) != (2, 2) or mode not in ("full", "same", "valid") or boundary not in _BOUNDARIES:
        raise Unsupported("a convolution of matrices with these arguments")
    if mode == "valid" and any(map(operator.lt, in1.shape, in2.shape)):
        raise Unsupported("a valid convolution whose second array is the larger")
    with np.errstate(all="ignore"):
        if type(fillvalue) not in (int, float) or (fill := np.array(fillvalue).astype(dtype)).item() != fillvalue:
            raise Unsupported(f"a convolution whose fill value is not a {dtype}")
    with fp_errors.unwatched():
        weights = as_weights(in2, dtype)
        windows = {axis: _window(n, mode, _BOUNDARIES[boundary], flipped) for axis, n in enumerate(weights.shape)}
        return fresh(over_block(Neighbours(by_rows(in1), windows, constant(fill)), weights, flipped=flipped))


@implements(Foreign("scipy.signal", "convolve2d"))
def convolve2d(in1: Array, in2: Array, mode: Any = "full", boundary: Any = "fill", fillvalue: Any = 0) -> Array:
    return _slide(True, in1, in2, mode, boundary, fillvalue)


@implements(Foreign("scipy.signal", "correlate2d"))
def correlate2d(in1: Array, in2: Array, mode: Any = "full", boundary: Any = "fill", fillvalue: Any = 0) -> Array:
    return _slide(False, in1, in2, mode, boundary, fillvalue)


def _time_last(ndim: int, axis: int) -> Order:
    return *(other for other in range(ndim) if other != axis), axis


def _laid_out(x: Array, order: Order) -> Array:
    """Return a loop's results in a memory order. A copy changes that faster than the loop's own stores would."""
    return fresh(by_rows(x.transpose(order)).transpose(np.argsort(order).tolist()), order)


def _state_size(size: Any) -> int:
    if size > _LARGEST_STATE:
        raise Unsupported("a recursive filter of a high order")
    return operator.index(size)


def _direct_form(graph: Graph, x: Node, state: list[Node], coefficients: list[Node]) -> list[Node]:
    """Add a step of the transposed direct form II. The coefficients are all of b, and then a from its second on."""
    op, (first, *rest), size = graph.elementwise, coefficients, len(state)
    y = op("add", state[0], op("multiply", first, x))
    fed = [op("multiply", x, b) for b in rest[:size]]
    fed[:-1] = [op("add", later, term) for later, term in zip(state[1:], fed)]
    return [y, *(op("subtract", term, op("multiply", y, a)) for term, a in zip(fed, rest[size:]))]


def _sections(graph: Graph, x: Node, state: list[Node], coefficients: list[Node]) -> list[Node]:
    """Add a step of second-order sections in series, each with five coefficients and two parts of the state."""
    op, after = graph.elementwise, []
    for section in range(len(state) // 2):
        (b0, b1, b2, a1, a2), (near, far) = coefficients[5 * section :][:5], state[2 * section :][:2]
        y = op("add", op("multiply", b0, x), near)
        first, second = (op("subtract", op("multiply", b, x), op("multiply", a, y)) for b, a in ((b1, a1), (b2, a2)))
        x = y
        after += [op("add", first, far), second]
    return [x, *after]


def _without_feedback(b: Array, a: Array, x: Array, axis: int) -> Array:
    taps = b / a
    # SciPy pads with no zeros, which an infinite tap would turn into NaN.
    leave_to_python(~xp.isfinite(taps), "a filter's coefficients are not finite")
    weights = as_weights(taps, x.dtype)
    window = Window(len(weights), len(weights) - 1, "constant")
    near = Neighbours(
        by_rows(x.transpose(order := _time_last(x.ndim, axis))), {x.ndim - 1: window}, constant(0, x.dtype)
    )
    return fresh(over_block(near, weights[::-1]).transpose(np.argsort(order).tolist()), order)


@implements(Foreign("scipy.signal", "lfilter"))
def lfilter(b: Array, a: Array, x: Array, axis: int = -1, zi: Array | None = None) -> Any:
    dtype, axis = _common_dtype("fd", b, a, x, zi), one_axis(axis, x.ndim)
    if max(b.ndim, a.ndim) > 1 or (a.size == 1 and zi is not None):
        raise Unsupported("lfilter with these coefficients")
    with fp_errors.unwatched():
        b, a, x = cast(at_least(b, 1), dtype), cast(at_least(a, 1), dtype), cast(x, dtype)
        if a.size == 1:
            return _without_feedback(b, a, x, axis)
        size = _state_size(max(len(b), len(a)) - 1)
        if zi is not None and zi.shape != with_item(x.shape, axis, size):
            raise Unsupported("lfilter with a zi of another shape than its state's")
        refuse(a[0] == 0, ValueError, "BUG: filter coefficient a[0] == 0 not supported yet")
        b, a = (xp.pad(each, (0, size + 1 - len(each))) / a[0] for each in (b, a))
        if zi is None:
            start = filled((size, *with_item(x.shape, axis, 1)), constant(0, dtype))
        else:
            start = cast(zi, dtype)[None].swapaxes(0, axis + 1)
        y, last = recurrence(_direct_form, x, axis, start, [*b, *a[1:]])
    y = _laid_out(y, c_order(x.ndim))
    return y if zi is None else (y, fresh(last.swapaxes(0, axis + 1)[0]))


@implements(Foreign("scipy.signal", "sosfilt"))
def sosfilt(sos: Array, x: Array, axis: int = -1, zi: Array | None = None) -> Any:
    dtype, axis, sos = _common_dtype("fd", sos, x, zi), one_axis(axis, x.ndim), at_least(sos, 2)
    if sos.shape[1:] != (6,) or (zi is not None and zi.shape != (len(sos), *with_item(x.shape, axis, 2))):
        raise Unsupported("sosfilt with arguments of these shapes")
    if not (sos.writeable and sos.is_contiguous()):
        raise Unsupported("sosfilt with sections that are read-only or not in C order, which SciPy may refuse")
    size, one_moment = _state_size(2 * len(sos)), with_item(x.shape, axis, 1)
    with fp_errors.unwatched():
        refuse(sos[:, 3] != 1, ValueError, "sos[:, 3] should be all ones")
        start = asarray(0, dtype) if zi is None else cast(zi, dtype)[:, None].swapaxes(1, axis + 2)
        start = xp.broadcast_to(start, (len(sos), 2, *one_moment)).reshape(size, *one_moment)
        coefficients = [section[k] for section in cast(sos, dtype) for k in (0, 1, 2, 4, 5)]
        y, last = recurrence(_sections, cast(x, dtype), axis, start, coefficients)
    y = _laid_out(y, order := _time_last(x.ndim, axis))
    if zi is None:
        return y
    last = last.reshape(len(sos), 2, *one_moment).swapaxes(1, axis + 2)[:, 0]
    return y, fresh(last, (*(1 + other for other in order[:-1]), 0, axis + 1))
