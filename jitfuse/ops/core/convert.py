"""Turns what users pass into what definitions take."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ir.node import Elementwise, Iota, Node
from jitfuse.ops.core import fp_errors, primitives
from jitfuse.ops.core.array import INT64, Array, Bounds, Operand, Weak, compiles, new
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import CONVERSIONS, call


def is_number(value: Any) -> bool:
    """Return whether a value is a Python number, whose dtype gives way to an array's."""
    return type(value) in (Weak, int, float, complex, bool, ix.Expr)


def _is_within(node: Node, bounds: Bounds, low: int, high: int) -> bool:
    """Return whether an int of the plan is in a range. With control flow it is, as the plan exits where it is not."""
    program, graph = current(), current().graph
    ends = [("less", low, bounds[0] < low), ("greater", high, bounds[1] > high)]
    for op, end, may_pass in ends if program.control else ():
        if may_pass:
            program.exit_if(graph.elementwise(op, node, graph.constant(end, np.int64)), "a Python int is out of range")
    return bool(program.control) or not any(may_pass for *_, may_pass in ends)


def weak(value: Any) -> Any:
    """Return a size, or a Python number of the plan, as an operand. Anything else stays as it is."""
    if type(value) is ix.Expr:
        node: Node = current().graph.add(Iota((), (), np.int64, expr=value))
        return Weak(int, node, value.__index__, lambda low, high: low <= value <= high, bounds=ix.bounds(value))
    if type(value) is Array and value.is_python:
        node, bounds = value.node, (0, 1) if value.dtype == bool else value.bounds or INT64
        within = functools.partial(_is_within, node, bounds)
        return Weak(value.scalar_type, node, lambda: static(value), within, True, bounds)
    return value


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def result_type(*operands: Operand) -> np.dtype:
    return np.result_type(
        *(x.dtype if type(x) is Array else x.type(1) if type(x) is Weak else x for x in map(weak, operands))
    )


def number_as(number: Operand, dtype: np.dtype) -> Array:
    """Convert a Python number to a 0-d array. An int that does not fit raises, as in NumPy."""
    if type(number := weak(number)) is not Weak:
        if dtype.char in "fd" and type(number) in (int, float) and (not number or 1e-30 < abs(number) < 1e30):
            return new(current().graph.constant(dtype.type(number)))  # of which NumPy has nothing to report
        with fp_errors.computing_constants():
            return primitives.constant(dtype.type(number), dtype)
    if isinstance(number.node, Elementwise) and number.node.may_wrap:  # NumPy would refuse it beyond 64 bits
        number.node.may_wrap = False
    if number.type is complex:
        return primitives.cast(new(number.node), dtype)
    if dtype.kind in "iu" and number.type is float and number.is_late and current().control:
        return number_as(weak(call(int, number)), dtype)
    if dtype.kind in "iu" and (number.type is float or not number.within(np.iinfo(dtype).min, np.iinfo(dtype).max)):
        return number_as(number.pin(), dtype)
    value = new(number.node)
    if value.dtype == dtype and value.dtype.num != dtype.num:  # `longlong`, which a result takes its name from
        return primitives.elementwise("cast", value, dtype=dtype)
    return primitives.cast(value if dtype.kind in "biu" else primitives.cast(value, np.float64), dtype)


def as_dtype(operand: Operand, dtype: np.dtype) -> Array:
    return number_as(operand, dtype) if is_number(operand) else primitives.cast(operand, dtype)


def asarray(value: Any, dtype: Any = None) -> Array:
    """Convert a value as `np.asarray` does, except that a NumPy scalar stays one."""
    if type(value) is Array:
        return value if dtype is None else primitives.cast(value, dtype)
    if type(value := weak(value)) is Weak:
        return number_as(value, np.dtype(value.type if dtype is None else dtype))
    items = list(leaves(value))
    if not all(is_number(item) or isinstance(item, Array | np.generic | np.ndarray | range) for item in items):
        raise Unsupported(f"an array made from {type(value).__name__}")
    if not any(type(item) in (Array, Weak, ix.Expr) for item in items):
        return dataclasses.replace(primitives.constant(value, dtype), is_scalar=isinstance(value, np.generic))
    if dtype is None:
        dtype = np.result_type(*{x.dtype if type(x) is Array else asarray(x).dtype for x in items})
    elif np.dtype(dtype).kind in "iu" and any(
        type(x) is Array and x.is_scalar and not np.can_cast(x.dtype, dtype) for x in items
    ):
        raise Unsupported("a list of scalars converted to an integer type, which NumPy checks one by one")
    widths = {len(item) if isinstance(item, list | tuple) else 0 for item in value}
    if len(widths) == 1 and 0 < widths.pop() * primitives.SHORTEST_RUN <= len(value):  # a column may be one run
        columns = [asarray(column, dtype) for column in zip(*value)]
        return primitives.concatenate([column[:, None] for column in columns], 1)
    rows = [asarray(item, dtype) for item in value]
    return primitives.concatenate([row.viewed((1, *row.shape), ix.axes((1, *row.shape))[1:]) for row in rows], 0)


def operand(value: Any) -> Operand:
    return weak(value) if is_number(value) else asarray(value)


def is_known(x: Array) -> bool:
    """Return whether the items of `x` are the same on every call."""
    return current().is_constant(x.node)


def static(value: Any) -> Any:
    """Return a plain value, for a shape, an axis or an option. A symbolic size stays one."""
    if type(value) is Weak:
        return value.pin()
    if type(value) is Array:
        array = current().static(value.node)
        array = array if value.dtype.isnative else array.astype(value.dtype)
        if value.is_python or value.is_scalar:
            return array.item() if value.is_python else array[()]
        order = value.order_for("K")
        return array if order == tuple(sorted(order)) else array.transpose(order).copy().transpose(np.argsort(order))
    if type(value) in (list, tuple):
        return type(value)(map(static, value))
    if type(value) is slice:
        return slice(static(value.start), static(value.stop), static(value.step))
    if hasattr(type(value), "recipe"):
        raise Unsupported("a shape or an option that depends on the data")
    return value


def _integer(value: Any) -> Any:
    """Return a NumPy integer as a Python one, which neither wraps round nor changes the dtype of what it meets."""
    value = static(value)
    is_integer = isinstance(value, np.integer | np.ndarray) and value.dtype.kind in "iu" and not value.ndim
    return int(value) if is_integer else value


def _dtype(value: Any) -> Any:
    if value is not None and not compiles(dtype := np.dtype(static(value))):
        raise Unsupported(f"dtype {dtype} is not compiled")
    return static(value)


def _arrays(value: Any) -> list[Array]:
    if not isinstance(value, list | tuple | Array):
        raise Unsupported(f"a {type(value).__name__} as a sequence of arrays")
    return [asarray(item) for item in value]


def _optional(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None else convert(value)


CONVERSIONS.update({
    "Array": asarray,
    "Array | None": _optional(asarray),
    "Sequence[Array]": _arrays,
    "Operand": operand,
    "Operand | None": _optional(operand),
    "int": _integer,
    "int | None": _integer,
    "Raw": lambda value: value,
    "dtype": _dtype,  # by the parameter's name
    "": static,
})  # fmt: skip
