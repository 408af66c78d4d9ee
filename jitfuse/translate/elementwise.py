"""Operators and NumPy's elementwise functions, on numbers and arrays."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen.builder import Vec
from jitfuse.translate import arrays, kinds, numbers, values, worth
from jitfuse.translate.choices import for_each_type, split
from jitfuse.translate.flow import Flow
from jitfuse.translate.formulas import Cast, Formula, Operand, formula
from jitfuse.translate.values import NONE, Either, Lazy, Number, Parts, Value


def _operand(value: Value) -> Operand:
    if values.is_array(value):
        return Operand(value.dtype.type, min(len(value.shape), 1))
    if value == NONE:
        return Operand(type(None), literal=None)
    if not isinstance(value, Number):
        raise Unsupported(f"{values.describe(value)} as an operand")
    literal = value.literal
    return Operand(value.type) if literal is None else Operand(value.type, None, literal, repr(literal))


def _formula(function: Any, args: Sequence[Value]) -> Formula:
    operands = list(map(_operand, args))
    if isinstance(function, Cast) and function.dtype.kind == "i" and operands[0] == Operand(float):
        return formula(Cast(function.dtype, is_store=True), Operand(np.float64))  # which raises in the same cases
    return formula(function, *operands)


def _on_numbers(flow: Flow, function: Any, *args: Value) -> Value:
    found = _formula(function, args)
    parts = found.emit(flow, [getattr(arg, "parts", ()) for arg in args])
    if found.is_scalar or isinstance(function, Cast):
        return Number(found.result.dtype.type, parts)
    return arrays.repeated(flow, found.result.dtype, (), parts)


def _on_arrays(flow: Flow, function: Any, *args: Value) -> Value:
    operands = [arrays.lazy(flow, arg) if values.is_array(arg) else arg for arg in args]
    choices = itertools.product(*([option for _, option in values.options(arg)] for arg in operands))
    formulas = [_formula(function, choice) for choice in choices]
    if len({found.result.dtype for found in formulas}) > 1:
        return split(flow, lambda *options: _on_arrays(flow, function, *options), *args, numbers_too=True)
    sources, dtype = [arg for arg in operands if isinstance(arg, Lazy)], formulas[0].result.dtype

    def item(index: Sequence[Vec], lanes: int) -> Parts:
        items = {id(source): source.item(index, lanes) for source in sources}

        def of(*options: Value) -> Number:
            parts = _formula(function, options).emit(flow, [items.get(id(x), getattr(x, "parts", ())) for x in options])
            return Number(dtype.type, tuple(part.spread(lanes) for part in parts))

        return for_each_type(flow, of, *operands).parts

    shape = arrays.broadcast(flow, [source.shape for source in sources])
    if not shape and formulas[0].is_scalar and not isinstance(function, Cast):
        return Number(dtype.type, item([], 1))
    has_vectors = dtype.kind != "c" and all(source.dtype.kind != "c" for source in sources)
    worth.save(flow, worth.AN_ARRAY_OPERATION)
    return Lazy(
        dtype,
        frozenset().union(*(source.roots for source in sources)),
        shape,
        item,
        arrays.all_of(flow, [source.is_dense for source in sources]) & has_vectors,
        arrays.all_of(flow, [source.is_c_ordered for source in sources]),
        formulas[0].cost + sum(source.cost for source in sources),
        flow.writes,
    )


def apply(flow: Flow, function: Any, *args: Value) -> Value:
    """A function that NumPy computes, whatever its arguments."""
    if any(map(values.is_array, args)):
        return _on_arrays(flow, function, *args)
    worth.save(flow, worth.AN_OPERATION if getattr(function, "__module__", "") == "_operator" else worth.A_CALL)
    if function is np.where:  # which gives an array with no axes
        return split(flow, lambda *options: _on_numbers(flow, function, *options), *args, numbers_too=True)
    return for_each_type(flow, lambda *options: _on_numbers(flow, function, *options), *args)


def _is_python_variable(value: Value) -> bool:
    if isinstance(value, Either):
        return any(kind.tag < kinds.SCALAR for kind in value.type)
    return isinstance(value, Number) and value.is_python and value.literal is None


def operate(flow: Flow, function: Any, *args: Value) -> Value:
    """A function of the `operator` module."""

    def on_numbers(*operands: Value) -> Value:
        if all(isinstance(x, Number) and x.is_python for x in operands):
            return numbers.operate(flow, function, *operands)
        if [getattr(x, "type", None) for x in operands] == [complex, np.float64]:  # which is a float to Python
            return numbers.operate(flow, function, operands[0], values.python_float(*operands[1].parts))
        return _on_numbers(flow, function, *operands)

    if not any(map(values.is_array, args)):
        worth.save(flow, worth.AN_OPERATION)
        return for_each_type(flow, on_numbers, *args)
    if function is operator.pow and _is_python_variable(args[1]) and args[0].dtype == np.float64:
        return apply(flow, np.power, args[0], Number(np.float64, (numbers.real(flow, args[1]),)))
    return apply(flow, function, *args)


def converted(flow: Flow, value: Value, dtype: np.dtype, is_store: bool = False) -> Value:
    """An array, or a NumPy scalar, of this dtype."""
    if values.is_array(value):
        return value if value.dtype == dtype else _on_arrays(flow, Cast(dtype), value)
    return for_each_type(flow, lambda number: _on_numbers(flow, Cast(dtype, is_store), number), value)
