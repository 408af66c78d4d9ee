"""Python's `min` and `max` of scalars, as selects.

They give one of their arguments, so of `max(x[i], 0.0)` even the type depends on the data. Such a value is an `Either`,
and takes part only in operations that come out the same for both types. For any other, the tape runs.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ops import convert, primitives, registry
from jitfuse.ops.array import ARITHMETIC, RELATIONS, Array, Raw, Weak, as_python
from jitfuse.ops.numeric import fresh


def _operators(names: Sequence[str]) -> frozenset[Any]:
    return frozenset(getattr(operator, f"__{prefix}{name}__", None) for name in names for prefix in ("", "i")) - {None}


_BINARY = _operators([name for name in (*ARITHMETIC, *RELATIONS) if name not in ("pow", "matmul")])
_SUMS, _PRODUCTS, _QUOTIENTS = _operators(["add", "sub"]), _operators(["mul"]), _operators(["truediv"])


@dataclasses.dataclass(eq=False)
class Either:
    value: Array  # as a NumPy scalar
    is_python: Array
    kind: type  # that it has where it is Python's

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.value, self.is_python

    def recipe(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        """The call that makes the real number, once the plan has run."""
        return _chosen, (*self.arrays, self.kind)


def _chosen(value: np.generic, is_python: np.bool, kind: type) -> Any:
    return kind(value) if is_python else value


def _python_type(x: Any) -> Any:
    return x.kind if type(x) is Either else x.type if type(x) is Weak else None if type(x) is Array else type(x)


def _parts(x: Any, dtype: np.dtype) -> tuple[Array, Array]:
    """Its value, which the dtype must hold exactly, and whether it is Python's."""
    if type(x) in (Array, Either):
        value, is_python = x.arrays if type(x) is Either else (x, primitives.constant(False))
        is_exact = value.is_scalar and value.dtype == dtype
    elif type(x) is Weak:
        is_exact = dtype == (np.float64 if x.type is float else np.int64)
        if not is_exact and not x.is_late:
            most = 2 ** np.finfo(dtype).nmant if dtype.kind == "f" else np.iinfo(dtype).max
            if x.type is float or not x.within(0 if dtype.kind == "u" else -most, most):
                return _parts(x.pin(), dtype)
            is_exact = True
    elif dtype.kind == "f":
        is_exact = type(x) in (int, float) and (
            math.isinf(x) or (abs(x) <= np.finfo(dtype).max and float(dtype.type(x)) == x)
        )
    else:
        is_exact = type(x) is int and dtype.kind in "iu" and np.iinfo(dtype).min <= x <= np.iinfo(dtype).max
    if not is_exact:
        raise Unsupported("min or max of numbers of these types")
    return (
        (value, is_python) if type(x) in (Array, Either) else (convert.number_as(x, dtype), primitives.constant(True))
    )


def _extreme(is_better: Any, /, *args: Raw) -> Any:
    numbers = [x if type(x) is Either else convert.operand(x) for x in args]
    typed = [_value(x) for x in numbers if type(x) in (Array, Either)]
    kinds = set(map(_python_type, numbers)) - {None}
    dtype = typed[0].dtype if typed else np.dtype(np.float64 if float in kinds else np.int64)
    if len(kinds) > 1 or dtype.kind not in "iuf":
        raise Unsupported("min or max of numbers of these types")
    best, *others = (_parts(x, dtype) for x in numbers)
    for other in others:
        wins = is_better(other[0], best[0])
        best = (
            primitives.elementwise("where", wins, other[0], best[0]),
            primitives.elementwise("where", wins, other[1], best[1]),
        )
    return as_python(best[0]) if not typed else Either(*best, kinds.pop()) if kinds else best[0]


registry.implements(min)(functools.partial(_extreme, np.less))
registry.implements(max)(functools.partial(_extreme, np.greater))


def _value(x: Any) -> Any:
    return x.value if type(x) is Either else x


def _among_numbers(function: Any, left: Any, right: Any) -> Either:
    """Python's arithmetic and NumPy's agree on sums of ints, and on float64 short of dividing by zero."""
    dtype, kinds = (left if type(left) is Either else right).value.dtype, {_python_type(left), _python_type(right)}
    is_safe = function in _PRODUCTS or (function in _QUOTIENTS and type(right) in (int, float) and right)
    if dtype not in (np.float64, np.int64) or not (function in _SUMS or (is_safe and float in kinds)):
        raise Unsupported("this operation on the result of min or max")
    (a, p), (b, q) = _parts(left, dtype), _parts(right, dtype)
    return Either(registry.call(function, a, b), fresh(p & q), float if float in kinds else int)


def concerns(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    takes_one = any(type(leaf) is Either for leaf in convert.leaves([args, list(kwargs.values())]))
    return takes_one and function not in (min, max)


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """As `registry.call`, for the calls that `concerns` picks."""
    plain = list(map(_value, args))
    if function in (int, float) or getattr(function, "__module__", "") == "math":
        return registry.call(function, *plain)
    if function in (operator.getitem, operator.setitem) and type(args[0]) is Array:
        key, stored = args[1] if type(args[1]) is tuple else (args[1],), [x for x in args[2:] if type(x) is Either]
        is_same = all(args[0].dtype == x.value.dtype or args[0].dtype.kind in "fc" for x in stored)
        is_whole = all(x.value.dtype.kind in "iu" for x in key if type(x) is Either)
        plain[1] = tuple(map(_value, key))
        if is_same and is_whole and not concerns(function, plain, {}):
            return registry.call(function, *plain)
    elif not kwargs and len(args) == 2 and (function in _BINARY or isinstance(function, np.ufunc)):
        either, other = args if type(args[0]) is Either else args[::-1]
        other = other if type(other) is Either else convert.operand(other)
        if type(other) is not Array:
            return _among_numbers(function, *args)
        if convert.result_type(either.kind(1), other) == convert.result_type(either.value, other):
            return registry.call(function, *plain)
    raise Unsupported(f"{registry.name_of(function)} of the result of min or max, whose type depends on the data")
