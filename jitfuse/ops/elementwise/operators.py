"""Python's operators, which are ufuncs but for a few turns that Python or NumPy takes first."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ops.core.array import Array, Operand, Raw
from jitfuse.ops.core.convert import is_number, operand
from jitfuse.ops.core.numeric import stand_in
from jitfuse.ops.core.primitives import cast
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import Method, implements
from jitfuse.ops.elementwise.ufuncs import FORMULAS, apply, pinned
from jitfuse.ops.scalars import python_numbers

_ARITHMETIC: dict[str, Any] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "pow": np.power, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "lshift": np.left_shift, "rshift": np.right_shift,
}  # fmt: skip
_RELATIONS: dict[str, Any] = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal, "ne": np.not_equal,
}  # fmt: skip
_UNARY: dict[str, Any] = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
_SPELLINGS = {ufunc: getattr(operator, f"__{name}__") for name, ufunc in (_ARITHMETIC | _UNARY).items()}


class _Spy(np.ndarray):
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return ufunc, args[0].dtype


def _short_cut(x: Array, exponent: Operand) -> tuple[Any, np.dtype]:
    """Return the ufunc that the installed NumPy calls for `x ** exponent`, and the dtype in which it passes `x`."""
    spy: Any = np.ones(1, x.dtype).view(_Spy)
    if type(exponent) is Array:
        if exponent.ndim or (spy ** stand_in(exponent, 2))[0] is np.power:
            return np.power, x.dtype
        value = current().static(exponent.node, with_floats=True)
        exponent = value[()] if exponent.is_scalar else value
    return spy ** pinned(exponent)


def _is_array(x: Operand) -> bool:
    return type(x) is Array and not x.is_scalar


def _operate(ufunc: Any, left: Raw, right: Raw, out: Array | None = None) -> Any:
    a, b = operand(left), operand(right)
    if type(a) is not Array and type(b) is not Array:
        return python_numbers.operate(ufunc, a, b)
    sequences = [isinstance(x, list | tuple | range) for x in (left, right)]
    if any(sequences) and not _is_array(b if sequences[0] else a):
        raise Unsupported("an operator on a scalar and a Python sequence")
    if type(a) is complex and b.is_scalar and b.dtype == np.float64:
        raise Unsupported("a Python complex on the left of a float64 scalar, which gives a Python number")
    if ufunc is np.power and _is_array(a):
        shorter, dtype = _short_cut(a, b)
        if shorter is not np.power and shorter in FORMULAS:
            return apply(shorter, shorter, cast(a, dtype), out=out)
    return apply(ufunc, _SPELLINGS.get(ufunc, ufunc), a, b, out=out)


def _binary(ufunc: Any, left: Raw, right: Raw, /) -> Any:
    return _operate(ufunc, left, right)


def _in_place(ufunc: Any, left: Raw, right: Raw, /) -> Any:
    if isinstance(left, list | np.ndarray):
        raise Unsupported(f"an in-place operator on a {type(left).__name__}")
    return _operate(ufunc, left, right, left if _is_array(left) else None)


def _unary(ufunc: Any, x: Raw, /) -> Array:
    if is_number(x):
        return python_numbers.operate(ufunc, operand(x))
    if not isinstance(x, Array | np.generic | np.ndarray):
        raise Unsupported(f"an operator on a {type(x).__name__}")
    return apply(ufunc, _SPELLINGS[ufunc], x)


for _name, _ufunc in (_ARITHMETIC | _RELATIONS).items():
    implements(getattr(operator, f"__{_name}__"))(partial(_binary, _ufunc))
for _name, _ufunc in _ARITHMETIC.items():
    implements(getattr(operator, f"__i{_name}__"))(partial(_in_place, _ufunc))
for _name, _ufunc in _UNARY.items():
    implements(getattr(operator, f"__{_name}__"))(partial(_unary, _ufunc))
implements(divmod)(partial(_binary, np.divmod))


@implements(Method("conj"), Method("conjugate"))
def conjugate(x: Array, /) -> Array:
    if x.dtype.kind == "V":
        raise Unsupported(f"the conjugate method of {x.dtype}")
    return apply(np.conjugate, np.conjugate, x) if x.dtype.kind == "c" else x
