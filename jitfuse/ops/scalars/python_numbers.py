"""Python's own arithmetic, on numbers that are known only in mid-plan. Where Python would raise, a check does."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ir.node import COMPARISONS, LIBM, Node
from jitfuse.ops.core import conditions, convert, fp_errors, primitives
from jitfuse.ops.core.array import Array, Raw, Weak, as_python, new
from jitfuse.ops.core.numeric import refuse, xp
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import Attribute, Method, call, implements
from jitfuse.ops.scalars import python_ints
from jitfuse.ops.scalars.python_ints import EXACT_IN_FLOATS, bounds_of

_FLOAT, _COMPLEX = np.dtype(np.float64), np.dtype(np.complex128)
_DIVISIONS: dict[Any, Any] = {
    np.divide: operator.truediv, np.floor_divide: operator.floordiv, np.remainder: operator.mod,
}  # fmt: skip
_TOTAL = frozenset({"add", "subtract", "multiply", "negative", "positive", "absolute", *COMPARISONS})
_LOGICAL = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)

# By their names in `math`. Those of the second set raise OverflowError where the others raise ValueError.
_FUNCTIONS = {
    "sqrt": np.sqrt, "sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos,
    "log": np.log, "log2": np.log2, "log10": np.log10, "log1p": np.log1p, "acosh": np.arccosh, "atanh": np.arctanh,
}  # fmt: skip
_OVERFLOWING = {"exp": np.exp, "exp2": np.exp2, "expm1": np.expm1, "sinh": np.sinh, "cosh": np.cosh}
_NEVER_RAISING = {
    "atan": np.arctan, "tanh": np.tanh, "asinh": np.arcsinh, "cbrt": np.cbrt, "fabs": np.fabs, "atan2": np.arctan2,
    "copysign": np.copysign, "hypot": np.hypot, "isnan": np.isnan, "isinf": np.isinf, "isfinite": np.isfinite,
    "degrees": np.degrees, "radians": np.radians,
}  # fmt: skip


def _kind(x: Raw) -> type:
    return x.type if type(x) is Weak else type(x)


def _real(x: Raw) -> Array:
    """Return `float(x)` as a float64."""
    x = convert.weak(x)
    if isinstance(x, Array | np.generic) and not x.ndim and x.dtype.kind in "biuf":
        return convert.asarray(x, _FLOAT)
    if _kind(x) in (float, bool) or (_kind(x) is int and max(map(abs, bounds_of(x))) < 2**1000):
        return convert.number_as(x, _FLOAT)
    raise Unsupported("Python arithmetic on something other than a real number")


def _exactly_real(x: Raw) -> Array:
    """Python compares and divides ints without rounding them first."""
    low, high = -EXACT_IN_FLOATS, EXACT_IN_FLOATS
    if _kind(x) is int and not (x.within(low, high) if type(x) is Weak else low <= x <= high):
        raise Unsupported("Python needs the value of an int that a float may not hold")
    return _real(x)


def _message(function: Any, *args: Any) -> str:
    """Return Python's own words for an error, which differ between its versions."""
    try:
        function(*args)
    except ArithmeticError as error:
        return str(error).replace("{", "{{")
    raise AssertionError(function)


def _refuse(condition: Array, error: type[Exception], message: str) -> None:
    if not current().is_constant(condition.node) or convert.static(condition):
        refuse(condition, error, message)


def check_divisor(function: Any, number: Raw, divisor: Array, where: Node | None = None, left: type = float) -> None:
    """Raise as Python's `function(left(1), number)` does, if the number, which `divisor` holds, is zero."""
    kind = _kind(number) if convert.is_number(number) else float
    if kind is int and not bounds_of(number)[0] <= 0 <= bounds_of(number)[1]:
        return
    is_zero = conditions.all_of([(divisor == 0).node, *[where] * bool(where)])  # type: ignore[list-item]
    _refuse(new(is_zero), ZeroDivisionError, _message(function, left(1), kind(0)))


def _from_library(op: str, *args: Array) -> Array:
    """Under control flow, a last bit can change the way that the program takes, so it is the C library's."""
    result = primitives.elementwise(op, *args)
    result.storage.value.libm = current().control is not None  # type: ignore[attr-defined]
    return result


def _power(base: Raw, exponent: Raw) -> Array:
    x, y = _real(base), _real(exponent)
    is_square = type(exponent) in (int, float) and exponent == 2
    result = x * x if is_square else _from_library("power", x, y) if current().control else xp.power(x, y)
    fails = ~xp.isfinite(result) & xp.isfinite(x) & xp.isfinite(y)
    if (type(base) in (int, float) and base > 0) or is_square or (type(exponent) is int and exponent >= 0):
        _refuse(fails, OverflowError, _message(pow, 1e300, 2))
    else:
        leave = current().exit_if if current().control else current().leave_to_python
        leave(fails.node, "a power of a Python float that may be complex or divide by zero")
    return result


def _on_complex(ufunc: Any, *operands: Raw) -> Array:
    if ufunc is np.power and type(operands[1]) is int and operands[1] in (2, 3):
        z = new(convert.asarray(operands[0]).node, scalar=True)
        result = z * z if operands[1] == 2 else z * (z * z)
    elif ufunc.__name__ in _TOTAL - {"less", "less_equal", "greater", "greater_equal"} or ufunc is np.divide:
        arrays = [new(convert.number_as(x, _COMPLEX).node, scalar=True) for x in operands]
        if ufunc is np.divide:
            check_divisor(operator.truediv, operands[1], arrays[1], left=complex)
        result = call(operator.mul if ufunc is np.multiply else ufunc, *arrays)
    else:
        raise Unsupported(f"{ufunc.__name__} of a Python complex")
    if ufunc in (np.power, np.absolute):
        current().exit_if(xp.isinf(result).node, "a Python complex that may overflow")
    return result


def operate(ufunc: Any, *operands: Raw) -> Any:
    """Apply an operator to Python numbers alone."""
    kinds, compares = set(map(_kind, operands)), ufunc.__name__ in COMPARISONS
    is_late = current().control or any(type(x) is Weak and x.is_late for x in operands)
    if ufunc is np.divmod:
        return operate(np.floor_divide, *operands), operate(np.remainder, *operands)
    if kinds == {bool} and ufunc in _LOGICAL:
        return as_python(call(ufunc, *map(convert.asarray, operands)))
    if kinds <= {int, bool} and ufunc is not np.divide:
        if compares:
            return as_python(call(ufunc, *(convert.number_as(x, np.dtype(np.int64)) for x in operands)))
        if not is_late:
            raise Unsupported("an operator on Python numbers alone")
        if ufunc in _DIVISIONS:
            check_divisor(_DIVISIONS[ufunc], operands[1], convert.asarray(operands[1]), left=int)
        return python_ints.operate(ufunc, *operands)
    with fp_errors.unwatched():
        if complex in kinds or ufunc is np.power:
            return as_python(_on_complex(ufunc, *operands) if complex in kinds else _power(*operands))
        reals = list(map(_exactly_real if compares or float not in kinds else _real, operands))
        if ufunc in _DIVISIONS:
            check_divisor(_DIVISIONS[ufunc], operands[1], reals[1], left=_kind(operands[0]))
        elif ufunc.__name__ not in _TOTAL:
            raise Unsupported(f"Python needs the value of a float, for {ufunc.__name__}")
        return as_python(call(ufunc, *reals))


def member(name: Method | Attribute, x: Weak) -> Array:
    """Return `x.real`, `x.imag` or `x.conjugate()` for a Python float or complex."""
    if name not in (Attribute("real"), Attribute("imag"), Method("conjugate")) or x.type not in (float, complex):
        raise Unsupported(f".{name.name} of a Python {x.type.__name__}")
    return as_python(call(name, convert.asarray(x)))


def carried(number: Any) -> Any:
    """Return the same number, as a value of the plan that a loop can change."""
    return number


@implements(carried)
def _carried(number: Raw, /) -> Array:
    return convert.asarray(number) if isinstance(number, np.generic) else as_python(_real(number))


@implements(float)
def _float(x: Raw, /) -> Array:
    return as_python(_real(x))


@implements(bool)
def _bool(x: Array, /) -> Array:
    if x.size != 1:
        raise Unsupported("the truth of an array that does not have exactly one item")
    return as_python(primitives.cast(x, bool).viewed((), [0] * x.ndim))


@implements(complex)
def _complex(real: Raw, imag: Raw = 0.0, /) -> Array:
    if (value := convert.asarray(real)).dtype.kind == "c" and not value.ndim and type(imag) is float and not imag:
        return as_python(primitives.cast(value, _COMPLEX))
    return as_python(primitives.from_parts(_real(real), _real(imag)))


def whole(rounding: str, x: Raw, /) -> Array:
    """Return a real scalar as a Python int.

    Without control flow it is only a count or the like, since any other int is likely to decide a shape.
    """
    if type(x := convert.weak(x)) is Weak and x.type in (int, bool):
        return python_ints.operate(np.positive, x)
    value = convert.asarray(x)
    is_integer = value.dtype.kind in ("biu" if rounding == "trunc" else "iu")
    is_count = is_integer and python_ints.magnitude(value.node) <= EXACT_IN_FLOATS
    if value.ndim or not (is_count or (current().control and (is_integer or value.dtype.kind == "f"))):
        raise Unsupported("int() needs the value of an array")
    return python_ints.from_integer(value) if is_integer else python_ints.from_float(_real(value), rounding)


implements(int)(partial(whole, "trunc"))


def _rounded(rounding: str, x: Raw, /) -> Array:
    """NumPy's scalars have no methods of their own for these, so `math` takes them as floats."""
    if type(x := convert.weak(x)) is Weak and x.type is not float:
        return whole(rounding, x)
    if rounding == "trunc" and type(x) is not Weak and convert.asarray(x).dtype != np.float64:
        raise Unsupported("math.trunc of a NumPy scalar")
    return whole(rounding, _real(x))


for _name in ("floor", "ceil", "trunc"):
    implements(getattr(math, _name))(partial(_rounded, _name))


def rounded_to_digits(x: Weak, digits: int) -> Array:
    """Return `round(x, digits)`, for a power of ten that a float holds exactly.

    Python rounds the exact product. The rounded one goes the same way, unless it has come to lie on a tie.
    """
    with fp_errors.unwatched():
        scaled = _real(x) * 10.0**digits
        nearest = xp.rint(scaled)
        is_unclear = (abs(scaled - nearest) == 0.5) | ~(abs(scaled) < 2.0**51)
        current().exit_if(is_unclear.node, "round() of a tie or of a large number")
        return as_python(nearest / 10.0**digits)


@implements(Method("item"))
def _item(x: Array, /) -> Array:
    if x.size == 1 and x.dtype.kind in "iu":
        return whole("trunc", x.reshape(()))
    if x.size != 1 or x.dtype.kind not in "bf":
        raise Unsupported("Python needs the value of an array")
    return as_python(x.reshape(()) if x.dtype == bool else _real(x.reshape(())))


def _maths(name: str, ufunc: Any, /, *args: Raw) -> Array:
    if name == "log" and len(args) == 2:
        return operate(np.divide, *(convert.weak(_maths(name, ufunc, x)) for x in args))
    if len(args) != ufunc.nin:
        raise Unsupported(f"math.{name} with these arguments")
    reals = list(map(_real, args))
    with fp_errors.unwatched():
        result = _from_library(ufunc.__name__, *reals) if ufunc.__name__ in LIBM else call(ufunc, *reals)
    if name not in _NEVER_RAISING:
        (x,) = reals
        if name in ("sqrt", "sin", "cos", "tan"):  # a test of the argument need not wait for the result
            fails = x < 0 if name == "sqrt" else xp.isinf(x)
        else:
            fails = (xp.isnan(result) & ~xp.isnan(x)) | (xp.isinf(result) & xp.isfinite(x))
        _refuse(
            fails, *((OverflowError, "math range error") if name in _OVERFLOWING else (ValueError, "math domain error"))
        )
    return as_python(result)


for _name, _ufunc in (_FUNCTIONS | _OVERFLOWING | _NEVER_RAISING).items():
    implements(getattr(math, _name))(partial(_maths, _name, _ufunc))


def _error_function(op: str, x: Raw, /) -> Array:
    return as_python(_from_library(op, _real(x)))


for _name in ("erf", "erfc"):
    implements(getattr(math, _name))(partial(_error_function, _name))


@implements(math.pow)
def _pow(x: Raw, y: Raw, /) -> Array:
    reals = _real(x), _real(y)
    result = _from_library("power", *reals)
    current().exit_if((~xp.isfinite(result)).node, "a math.pow that may raise")
    return as_python(result)
