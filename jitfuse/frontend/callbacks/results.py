"""The forms of what a callback gives back. A plan is compiled for one form, and tests each result against it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jitfuse._runtime import MISSING
from jitfuse.base.errors import Unsupported
from jitfuse.frontend.inspection import kinds
from jitfuse.ir import layout
from jitfuse.ops.core.array import INT64, PYTHON_DTYPES

_LONGEST_TUPLE = 16
_OPTIONS = (bool, int, str)  # which are taken for constants until they are seen to change
_UNSHARED = 2  # references to an object that one holder has, as `sys.getrefcount` counts them


class Constant(NamedTuple):
    value: Any


class Scalar(NamedTuple):
    kind: type


class Dense(NamedTuple):
    """An array that nothing else can reach, so that the plan may take a copy in its place."""

    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Items(NamedTuple):
    kind: type  # of the tuple
    forms: tuple[Form, ...]


class Held(NamedTuple):
    """Any other object. The call keeps it under a key, for later callbacks."""

    key: int = -1


class Same(NamedTuple):
    """An object that others hold too, as a registry does. Tracing reads it as any other object from outside."""

    value: Any


class Unusable(NamedTuple):
    """Data that a plan could neither copy nor leave to Python without losing the work on it."""

    why: str


Form = Constant | Scalar | Dense | Items | Held | Same | Unusable


def _is_unshared(holder: Sequence[Any], at: int) -> bool:
    """Return whether only the holder can reach the memory of one of its arrays."""
    if sys.getrefcount(holder[at]) > _UNSHARED or not holder[at].flags.writeable:
        return False
    array = holder[at]
    if array.base is None:
        return array.flags.owndata
    return type(array.base) is np.ndarray and array.base.flags.owndata and sys.getrefcount(array.base) == _UNSHARED


def form_like(array: Any) -> Dense | Unusable:
    """Return the form of a new array that is like this one, or like the one that a tracer stands for."""
    dtype, shape, strides = array.dtype, tuple(map(int, array.shape)), tuple(map(int, array.strides))
    if not dtype.isnative or kinds.objection(np.empty(0, dtype)):
        return Unusable(f"an array of dtype {dtype}")
    if 0 in shape:
        return Unusable("an empty array")
    is_dense = layout.is_dense(shape, strides, layout.order_of(strides), dtype.itemsize)
    return Dense(dtype, shape, strides) if is_dense else Unusable("an array with gaps between its items")


def form_of(holder: Sequence[Any], at: int, is_shared: bool = False) -> Form:
    """Return the form of one item of a sequence, which the caller must hold in no other way."""
    kind = type(holder[at])
    if kind is np.ndarray:
        if is_shared or not _is_unshared(holder, at):
            return Same(holder[at])
        return form_like(holder[at])
    if (kind is tuple or kinds.is_namedtuple(kind)) and len(holder[at]) <= _LONGEST_TUPLE:
        is_shared = is_shared or sys.getrefcount(holder[at]) > _UNSHARED
        return Items(kind, tuple(form_of(holder[at], k, is_shared) for k in range(len(holder[at]))))
    is_shared, value = is_shared or sys.getrefcount(holder[at]) > _UNSHARED, holder[at]
    if kind in (float, complex) or (issubclass(kind, np.generic) and not kinds.objection(value)):
        return Scalar(kind)
    if value is MISSING or kinds.is_inert(value):
        return Constant(value)
    return Same(value) if is_shared and not kinds.is_array_like(kind) else _of_object(value)


def _of_object(value: Any) -> Form:
    is_data = kinds.is_array_like(kind := type(value)) or (kind in (list, dict) and bool(value))
    return Unusable(f"{kinds.with_article(kind.__name__)} that compiled code cannot use") if is_data else Held()


def loosened(form: Form) -> Form:
    """Return the form of results like this one whose numbers and strings change."""
    if type(form) is Items:
        return Items(form.kind, tuple(map(loosened, form.forms)))
    if type(form) is Constant and type(form.value) in _OPTIONS:
        return Held() if type(form.value) is str else Scalar(type(form.value))
    return _of_object(form.value) if type(form) is Same else form


def joined(a: Form, b: Form) -> Form:
    """Return a form for the results of one place that has given both."""
    if _is_same(a, b):
        return a
    if type(a) is Items and type(b) is Items and (a.kind, len(a.forms)) == (b.kind, len(b.forms)):
        return Items(a.kind, tuple(map(joined, a.forms, b.forms)))
    return loosened(a) if _is_same(loosened(a), loosened(b)) else Unusable("results of several kinds")


def _is_same(a: Form, b: Form) -> bool:
    if type(a) is Items and type(b) is Items:
        return a.kind is b.kind and len(a.forms) == len(b.forms) and all(map(_is_same, a.forms, b.forms))
    if type(a) is Same or type(b) is Same:
        return type(a) is type(b) and a[0] is b[0]
    return type(a) is type(b) and list(map(type, a)) == list(map(type, b)) and a == b


def objection(form: Form) -> str:
    """Return why a plan cannot take a result of this form, or an empty string if it can."""
    if type(form) is Items:
        return next(filter(None, map(objection, form.forms)), "")
    return form.why if type(form) is Unusable else ""


def example(form: Form) -> Any:
    """Return some value of a form. Arrays have none, as each result must be a new one."""
    if type(form) is Items:
        return tuple.__new__(form.kind, map(example, form.forms))
    if type(form) is Dense or type(form) is Unusable:
        raise Unsupported("a loop over arrays that Python gives")
    return form.kind(0) if type(form) is Scalar else form.value if type(form) is Constant else object()


def dtype_of(form: Scalar) -> np.dtype:
    return np.dtype(PYTHON_DTYPES.get(form.kind, form.kind))


def take(form: Form, holder: Sequence[Any], at: int, data: list[Any], held: dict[int, Any]) -> bool:
    """Add the parts of an item to the plan's data and to the objects that it holds. Return whether it has the form."""
    if type(form) is Dense:
        if type(holder[at]) is not np.ndarray or not _is_unshared(holder, at):
            return False
        data.append(array := holder[at])
        return (array.dtype, array.shape, array.strides) == form
    if type(form) is Items:
        if type(holder[at]) is not form.kind or len(holder[at]) != len(form.forms):
            return False
        if sys.getrefcount(holder[at]) > _UNSHARED and any(type(item) is np.ndarray for item in holder[at]):
            return False
        return all(take(part, holder[at], k, data, held) for k, part in enumerate(form.forms))
    value: Any = holder[at]
    if type(form) is Scalar:
        data.append(value)
        return type(value) is form.kind and (not isinstance(value, int) or INT64[0] <= value <= INT64[1])
    if type(form) is Held:
        held[form.key] = value
        return value is not None and value is not MISSING and type(value) is not bool  # `is` has taken it for none
    return value is form[0] or (
        type(form) is Constant
        and type(value) is type(form[0])
        and kinds.is_inert(value)
        and repr(value) == repr(form[0])
    )
