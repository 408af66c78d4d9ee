"""What the numeric families share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jitfuse.base.callers import caller_at
from jitfuse.base.errors import Source, Unsupported
from jitfuse.base.filters import ignoring_warnings, raising_warnings
from jitfuse.codegen import index as ix
from jitfuse.ir.node import Order
from jitfuse.ops.core import host_shapes, primitives
from jitfuse.ops.core.array import Array, Operand, Raw, Weak, new
from jitfuse.ops.core.program import current

# NumPy's own, untyped: its stubs do not know that they take an `Array`.
xp: Any = np

_Arguments = tuple[Sequence[Any], Mapping[str, Any]]

ABSENT: Any = object()  # an argument left out, where None means something


def is_half(dtype: np.dtype) -> bool:
    return dtype.kind in "fV" and dtype.itemsize == 2


def is_inexact(x: Array) -> bool:
    return x.dtype.kind not in "biu"


def widened(x: Array) -> Array:
    """Return `x` in a dtype that can be computed in: 16-bit floats are only stored."""
    return primitives.cast(x, np.float32) if is_half(x.dtype) else x


def fresh(x: Array, order: Order | None = None, scalar: bool = True) -> Array:
    """Return the items of `x` in an array of their own, in C order unless told otherwise."""
    return new(x.node, order, scalar)


def stand_in(x: Operand, value: Any = 1, extent: int = 1) -> Any:
    """Return a tiny real value of the same kind, on which NumPy itself can check arguments and choose dtypes."""
    if type(x) is not Array:
        return x.type(value) if type(x) is Weak else x
    array = np.full([min(n, extent) for n in x.shape], value, x.dtype)
    return array[()] if x.is_scalar else array


def destination(out: Raw) -> Array:
    if type(out) is tuple and len(out) == 1:
        out = out[0]
    if type(out) is not Array:
        raise Unsupported(f"out= of type {type(out).__name__}")
    out.require_writeable()
    return out


def delivered(result: Array, out: Raw) -> Array:
    """Return `result`, or `out` filled with it. Another dtype there can change how NumPy computes, so it is refused."""
    if out is None:
        return result
    out = destination(out)
    if (out.shape, out.dtype) != (result.shape, result.dtype):
        raise Unsupported("out= of another shape or dtype than the result's")
    out.assign(result)
    return out


def refuse(condition: Array, error: type[Exception], message: str) -> None:
    """Make the plan raise here if the condition holds anywhere."""
    primitives.check_range(primitives.cast(condition, np.uint8), 0, 0, error, message)


def leave_to_python(condition: Array, reason: str) -> None:
    """Have Python do the current operation if the condition holds anywhere, which it should for rare data only."""
    current().leave_to_python(condition.any().node, reason)


def _laid_out(array: np.ndarray, order: Order, repeated: Sequence[int] = ()) -> np.ndarray:
    """Return the array with its axes in this order in memory, which many NumPy functions pass on to their results."""
    if repeated:
        once = array[tuple(slice(1 if axis in repeated else None) for axis in range(array.ndim))]
        return np.broadcast_to(_laid_out(once, order), array.shape)
    turned = array.transpose(order)
    steps = [abs(stride) for stride, extent in zip(turned.strides, turned.shape) if extent > 1]
    if 0 not in steps and steps == sorted(steps, reverse=True):
        return array
    return turned.copy().transpose(np.argsort(order))


def repeated_axes(x: Array) -> list[int]:
    steps = enumerate(zip(x.shape, x.strides))
    return [axis for axis, (extent, step) in steps if ix.same_form(step, 0) and ix.bounds(extent)[0] > 1 and x.size]


def host_step(
    name: str, function: Callable[..., Any], operands: Sequence[Array], arrange: Callable[..., _Arguments]
) -> Any:
    """Add a call to the plan, whose arguments `arrange` makes from the operands' real arrays.

    It gives an array, or a tuple or list of them. If sizes are symbolic, `arrange` also gets the operands themselves.
    """
    program = current()
    from_its_line = caller_at(program.graph.source or Source("<unknown>", 1))
    runs_again = not all(program.is_constant(x.node) for x in operands)
    forms = [(x.is_scalar, (x.order_for("K"), repeated_axes(x))) for x in operands]
    kind: Any = None

    def run(*arrays: np.ndarray) -> tuple[Any, ...]:
        nonlocal kind
        arguments = [a[()] if is_scalar else _laid_out(a, *form) for a, (is_scalar, form) in zip(arrays, forms)]
        args, kwargs = arrange(*arguments)
        if kind is not None:
            result = from_its_line(function, args, kwargs)
        else:
            with ignoring_warnings() if runs_again else raising_warnings():
                result = function(*args, **kwargs)
        results = tuple(result) if isinstance(result, tuple | list) else (result,)
        if kind is None:  # the call while tracing
            if any(type(r) is np.ndarray and (r is a or np.may_share_memory(r, a)) for r in results for a in arguments):
                raise Unsupported(f"{name} gives a view of its argument")
            kind = type(result)
        return results

    results = primitives.host(name, run, operands, lambda: host_shapes.result_shapes(function, *arrange(*operands)))
    return getattr(kind, "_make", kind)(results) if issubclass(kind, tuple | list) else results[0]


def by_numpy(function: Callable[..., Any], *operands: Array, **options: Any) -> Any:
    return host_step(function.__name__, function, operands, lambda *arrays: (arrays, options))
