"""Python's own arithmetic, on numbers that are known only in mid-plan. Where Python would raise, a check does."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ir.node import COMPARISONS, Constant, Elementwise, Node, Reduce, Reindex
from jitfuse.ops import convert
from jitfuse.ops.array import Array, Raw, Weak, as_python, new
from jitfuse.ops.numeric import refuse, xp
from jitfuse.ops.program import current
from jitfuse.ops.registry import Method, call, implements

_FLOAT = np.dtype(np.float64)
_EXACT_INTS, _LARGEST_COUNT = 2**53, 2**44
_DIVISIONS = {
    np.divide: operator.truediv, np.floor_divide: operator.floordiv, np.remainder: operator.mod,
}  # fmt: skip
# By their names in `math`. Those of the second set raise OverflowError where the others raise ValueError.
_FUNCTIONS = {
    "sqrt": np.sqrt, "sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos,
    "log": np.log, "log2": np.log2, "log10": np.log10, "log1p": np.log1p, "acosh": np.arccosh, "atanh": np.arctanh,
}  # fmt: skip
_OVERFLOWING = {"exp": np.exp, "exp2": np.exp2, "expm1": np.expm1, "sinh": np.sinh, "cosh": np.cosh}
_NEVER_RAISING = {
    "atan": np.arctan, "tanh": np.tanh, "asinh": np.arcsinh, "cbrt": np.cbrt, "fabs": np.fabs, "atan2": np.arctan2,
    "copysign": np.copysign, "hypot": np.hypot, "isnan": np.isnan, "isinf": np.isinf, "isfinite": np.isfinite,
}  # fmt: skip


def _real(x: Raw) -> Array:
    """As `float(x)`."""
    x = convert.weak(x)
    if type(x) is Array and not x.ndim and x.dtype.kind in "biuf":
        return convert.asarray(x, _FLOAT)
    if type(x) is Weak and x.type is int and not x.is_late and not x.within(-_EXACT_INTS, _EXACT_INTS):
        x = x.pin()
    if type(x) in (Weak, float, bool) or (type(x) is int and abs(x) <= _EXACT_INTS):
        return convert.number_as(x, _FLOAT)
    raise Unsupported("Python arithmetic on something other than a real number")


def _message(function: Any, *args: Any) -> str:
    """Python's own words for the error, which differ between its versions."""
    try:
        function(*args)
    except ArithmeticError as error:
        return str(error).replace("{", "{{")
    raise AssertionError(function)


def _refuse(condition: Array, error: type[Exception], message: str) -> None:
    if not current().is_constant(condition.node) or convert.static(condition):
        refuse(condition, error, message)


def _power(base: Raw, exponent: Raw) -> Array:
    if not (type(base) in (int, float) and base > 0) and not (type(exponent) is int and exponent >= 0):
        raise Unsupported("a power of a Python float that may be complex or divide by zero")
    x, y = _real(base), _real(exponent)
    result = xp.power(x, y)
    _refuse(xp.isinf(result) & xp.isfinite(x) & xp.isfinite(y), OverflowError, _message(pow, 1e300, 2))
    return result


def _magnitude(node: Node) -> int:
    """A bound on the items of an integer value."""
    whole = 1 if node.dtype == bool else int(np.iinfo(node.dtype).max) + 1
    if isinstance(node, Elementwise) and node.magnitude:
        return node.magnitude
    if node.op.startswith("arg"):
        return node.operands[0].most_items
    if isinstance(node, Reindex) or (node.op in ("copy", "cast") and node.operands[0].dtype.kind in "biu"):
        inner = _magnitude(node.operands[0]) if isinstance(node, Reindex | Elementwise) else whole
        return whole if node.dtype.kind == "u" else min(whole, inner)
    if isinstance(node, Elementwise) and node.op in ("floor_divide", "remainder"):
        return _magnitude(node.operands[node.op == "remainder"])
    if isinstance(node, Constant):
        return max(abs(int(node.value.min(initial=0))), int(node.value.max(initial=1)))
    if isinstance(node, Reduce) and node.op == "add":
        return min(whole, _magnitude(node.operands[0]) * node.operands[0].most_items)
    return whole


def _on_ints(ufunc: Any, *operands: Raw) -> Array:
    """Where bounds show that int64 holds the result, as they do for counts."""
    bounds = []
    for x in operands:
        if type(x) is Weak and not x.is_late and not x.within(-_LARGEST_COUNT, _LARGEST_COUNT):
            raise Unsupported("a Python int that may leave int64")
        bounds.append(abs(x) if type(x) is not Weak else _magnitude(x.node) if x.is_late else _LARGEST_COUNT)
    bound = math.prod(bounds) if ufunc is np.multiply else sum(bounds)
    if bound >= 2**62 or ufunc not in (np.add, np.subtract, np.multiply, np.negative, np.absolute):
        raise Unsupported(f"Python needs the value of an int, for {ufunc.__name__}")
    result = call(ufunc, *(convert.number_as(x, np.dtype(np.int64)) for x in operands))
    return as_python(new(current().graph.elementwise("copy", result.node, magnitude=max(bound, 1))))


def operate(ufunc: Any, *operands: Raw) -> Any:
    """An operator on Python numbers alone."""
    kinds = [x.type if type(x) is Weak else type(x) for x in operands]
    late_ints = [x for x in operands if type(x) is Weak and x.is_late and x.type is int]
    compares = ufunc.__name__ in COMPARISONS
    if compares and set(kinds) == {int}:
        return as_python(call(ufunc, *(convert.number_as(x, np.dtype(np.int64)) for x in operands)))
    if late_ints and set(kinds) == {int} and ufunc is not np.divide:
        return _on_ints(ufunc, *operands)
    if float not in kinds and ufunc is not np.divide:
        raise Unsupported("an operator on Python numbers alone")
    if (compares or float not in kinds) and any(_magnitude(x.node) > _EXACT_INTS for x in late_ints):
        raise Unsupported(f"Python needs the value of an int, for {ufunc.__name__}")
    if ufunc is np.power:
        return as_python(_power(*operands))
    reals = list(map(_real, operands))
    if ufunc in _DIVISIONS:
        _refuse(reals[1] == 0, ZeroDivisionError, _message(_DIVISIONS[ufunc], kinds[0](1), kinds[1](0)))
    elif ufunc.__name__ not in {"add", "subtract", "multiply", "negative", "positive", "absolute", *COMPARISONS}:
        raise Unsupported(f"Python needs the value of a float, for {ufunc.__name__}")
    return as_python(call(ufunc, *reals))


def carried(number: Any) -> Any:
    """The same number, as a value of the plan that a loop can change."""
    return number


@implements(carried)
def _carried(number: Raw, /) -> Array:
    return convert.asarray(number) if isinstance(number, np.generic) else as_python(_real(number))


@implements(float)
def _float(x: Raw, /) -> Array:
    return as_python(_real(x))


@implements(int)
def _int(x: Array, /) -> Array:
    """Only of a count or the like. Any other int is likely to decide a shape, or to need its value soon."""
    if x.ndim or x.dtype.kind not in "biu" or _magnitude(x.node) > _EXACT_INTS:
        raise Unsupported("int() needs the value of an array")
    return as_python(convert.asarray(x, np.int64))


@implements(Method("item"))
def _item(x: Array, /) -> Array:
    if x.size == 1 and x.dtype.kind in "iu":
        return _int(x.reshape(()))
    if x.size != 1 or x.dtype.kind not in "bf":
        raise Unsupported("Python needs the value of an array")
    return as_python(x.reshape(()) if x.dtype == bool else _real(x.reshape(())))


def _maths(name: str, ufunc: Any, /, *args: Raw) -> Array:
    if len(args) != ufunc.nin:
        raise Unsupported(f"math.{name} with these arguments")
    reals = list(map(_real, args))
    result = call(ufunc, *reals)
    if name not in _NEVER_RAISING:
        (x,) = reals
        fails = (xp.isnan(result) & ~xp.isnan(x)) | (xp.isinf(result) & xp.isfinite(x))
        _refuse(
            fails, *((OverflowError, "math range error") if name in _OVERFLOWING else (ValueError, "math domain error"))
        )
    return as_python(result)


for _name, _ufunc in (_FUNCTIONS | _OVERFLOWING | _NEVER_RAISING).items():
    implements(getattr(math, _name))(partial(_maths, _name, _ufunc))
