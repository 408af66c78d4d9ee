"""What traced code holds in place of an array or a NumPy scalar."""

from __future__ import annotations

import copy
import math
import operator
import sys
from collections.abc import Callable, Iterator
from types import FrameType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from jitfuse._runtime import Exporter
from jitfuse.base.flags import warns_on_write
from jitfuse.frontend.stand_ins.facades import Facade, name_methods
from jitfuse.frontend.stand_ins.owner import Owner
from jitfuse.ir import layout
from jitfuse.ops.core.array import Array, define_operators
from jitfuse.ops.core.registry import Attribute, Member, Method
from jitfuse.ops.dynamic.unions import Either, OneOf
from jitfuse.ops.indexing.masked import Masked

_MEMORY_PROTOCOLS = ("__array_interface__", "__array_struct__", "__dlpack__", "__dlpack_device__", "__array_wrap__")
_SIZES = ("shape", "strides", "size", "nbytes")


class AbstractValue(NamedTuple):
    """All that is known of an array before it is computed. What a mask selects has None for each of `_SIZES`."""

    kind: type
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    ndim: int
    size: int
    itemsize: int
    nbytes: int
    writeable: bool
    kinds: tuple[type, ...] = ()  # if the data decide its type, all that it may have; the other facts are of one

    @staticmethod
    def of(a: Array | Masked | Either | OneOf) -> AbstractValue:
        if isinstance(a, Either):
            return AbstractValue.of(a.payloads[-1])._replace(kind=a.types.members[-1], kinds=tuple(a.types.members))
        if isinstance(a, OneOf):
            return AbstractValue.of(a.options[0])
        if isinstance(a, Masked):
            unknown: dict[str, Any] = dict.fromkeys(_SIZES)
            return AbstractValue.of(a.dense)._replace(ndim=a.ndim, **unknown)
        kind = a.scalar_type if a.is_scalar else np.ndarray
        writeable = a.writeable and not a.is_scalar
        nbytes = a.size * a.itemsize
        return AbstractValue(kind, a.dtype, a.shape, a.strides, a.ndim, a.size, a.itemsize, nbytes, writeable)


class _Lone:
    @staticmethod
    def references() -> int:
        """Return how many references a method counts to an object that one variable holds, in this Python."""
        variable = _Lone()
        return variable.count()

    def count(self) -> int:
        return sys.getrefcount(self)


class TracerOwner(Owner, Protocol):
    """Does whatever traced code asks of a tracer."""

    def concretise(self, function: Callable[..., Any], tracer: Tracer, *args: Any, foldable: bool = True) -> Any: ...

    def expose(self, function: Callable[[Any], Any], tracer: Tracer) -> Any: ...

    def read_size(self, tracer: Tracer, name: str) -> Any: ...

    def rows(self, tracer: Tracer, frame: FrameType) -> Iterator[Any]: ...

    def traced_numpy(self, module: Any) -> Any: ...

    def effect(self, what: str, function: Any, args: tuple[Any, ...]) -> Any: ...

    def give_up_plan(self, what: str) -> None: ...

    def flush(self) -> None: ...


class Tracer(Exporter):
    """Stands for an array. `_real` is an `AbstractValue` until its segment has run, and then the array itself.

    C code cannot read it unseen, and its own names start with `_` to stay clear of NumPy's.
    """

    __slots__ = ("__weakref__", "_index", "_real", "_segment", "_slot", "_trace")

    def __init__(self, trace: TracerOwner, real: Any, segment: object = None, index: int = -1) -> None:
        self._trace, self._real = trace, real
        self._slot = -1  # among the guards, if it came from outside
        self._segment, self._index = segment, index  # it is that segment's value of this number

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        real = self._real
        return real.kind if type(real) is AbstractValue else type(real)

    @property
    def flags(self) -> Any:
        return _Flags(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self._trace.expose(lambda real: np.array(real, dtype, copy=copy), self)

    def _exported(self) -> Any:
        return self._trace.expose(lambda real: real, self)

    def __array_namespace__(self, **options: Any) -> Any:
        return self._trace.traced_numpy(np.empty(0).__array_namespace__(**options))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._trace.apply(ufunc if method == "__call__" else Member(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._trace.apply(function, args, kwargs)

    def __len__(self) -> int:
        shape = self.shape if self.__class__ is np.ndarray else ()
        return shape[0] if shape else len(look_alike(self))

    def __iter__(self) -> Iterator[Any]:
        if self.__class__ is not np.ndarray or not self._real.ndim:
            return iter(look_alike(self))
        return self._trace.rows(self, sys._getframe(1))

    def __getitem__(self, key: Any) -> Any:
        return self._trace.apply(operator.getitem, (self, key))

    def __setitem__(self, key: Any, value: Any) -> None:
        self._trace.apply(operator.setitem, (self, key, value))

    def __round__(self, digits: Any = None) -> Any:
        if digits is None and not self._trace.flow:
            return self._trace.concretise(round, self)
        return self._trace.apply(round, (self,) if digits is None else (self, digits))

    def resize(self, *shape: Any, refcheck: bool = True) -> None:
        """Resize the array. NumPy refuses one that has other holders, and would count ours, so we count them for it."""
        self._trace.give_up_plan("ndarray.resize")
        is_shared = sys.getrefcount(self._real) > 2 or sys.getrefcount(self) > _Lone.references()
        self._trace.apply(Method("resize"), (self, *shape), {"refcheck": refcheck and is_shared})

    def __copy__(self) -> Any:
        return self._trace.apply(copy.copy, (self,))

    def __deepcopy__(self, memo: Any) -> Any:
        return self._trace.apply(copy.copy, (self,))


def is_pending(tracer: Tracer) -> bool:
    return type(tracer._real) is AbstractValue


def type_of(tracer: Tracer) -> type:
    """Return the type that a tracer stands for, or give up the plan if the data decide it."""
    if is_pending(tracer) and tracer._real.kinds:
        tracer._trace.give_up_plan("Python needs the type of a number, which depends on the data")
    return tracer.__class__


def possible_types(tracer: Tracer) -> tuple[type, ...]:
    return (is_pending(tracer) and tracer._real.kinds) or (tracer.__class__,)


def look_alike(tracer: Tracer) -> Any:
    """Return a real value of a tracer's type, with no axes."""
    if type_of(tracer) in (bool, int, float, complex):
        return tracer.__class__()
    zero = np.zeros((), tracer._real.dtype)
    return zero if tracer.__class__ is np.ndarray else zero[()]


def _member(name: str) -> property:
    """Return the property for one of NumPy's names. A `__getattr__` would slow every access to a tracer."""
    method, attribute = Method(name), Attribute(name)

    def call(self: Tracer, /, *args: Any, **kwargs: Any) -> Any:
        return self._trace.apply(method, (self, *args), kwargs)

    call.__name__, call.__qualname__ = name, f"ndarray.{name}"
    call.__doc__ = getattr(np.ndarray, name, None).__doc__

    def get(self: Tracer) -> Any:
        found = getattr(self.__class__, name, None)
        if found is None:
            return getattr(look_alike(self), name)
        if name.startswith("__"):  # whoever asks is about to read or write the memory
            return self._trace.expose(attribute, self)
        if callable(found):
            return MethodType(call, self)
        return self._trace.apply(attribute, (self,))

    def size(self: Tracer) -> Any:
        return self._trace.read_size(self, name)

    def assign(self: Tracer, value: Any) -> None:
        self._trace.effect(f"an assignment to .{name} of an array", setattr, (self, name, value))

    def of_items(self: Tracer) -> Any:
        return getattr(self._real if type_of(self) not in (bool, int, float, complex) else look_alike(self), name)

    if name in (*_SIZES, "dtype", "itemsize"):
        return property(size if name in _SIZES else of_items, assign)
    return property(operator.attrgetter(f"_real.{name}") if name in AbstractValue._fields else get, assign)


def _operator(function: Callable[..., Any], reflected: bool) -> Callable[..., Any]:
    if reflected:
        return lambda self, other: self._trace.apply(function, (other, self))
    return lambda *operands: operands[0]._trace.apply(function, operands)


def concretising(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: self._trace.concretise(function, self, *args)


# Through these, Python needs the value itself.
CONCRETISERS: dict[str, Callable[..., Any]] = {
    "bool": bool, "int": int, "float": float, "complex": complex, "index": operator.index, "hash": hash,
    "floor": math.floor, "ceil": math.ceil, "trunc": math.trunc, "str": str, "repr": repr, "format": format,
    "bytes": bytes, "reduce_ex": Method("__reduce_ex__"),
}  # fmt: skip

_ON_ITEMS: dict[str, Callable[..., Any]] = {"contains": operator.contains, "delitem": operator.delitem}

for _name, _function in (CONCRETISERS | _ON_ITEMS).items():
    setattr(Tracer, f"__{_name}__", concretising(_function))
for _name in {name for kind in (np.ndarray, np.float64, np.int64, np.complex128) for name in dir(kind)}:
    if not hasattr(Tracer, _name) and (_name[0] != "_" or _name in _MEMORY_PROTOCOLS):
        setattr(Tracer, _name, _member(_name))
define_operators(Tracer, _operator)
name_methods(Tracer)
Tracer.__name__ = "numpy.ndarray"  # as Python's own errors call it


class _Flags(Facade):
    """Stands for `x.flags`. A flag that the strides tell needs no value."""

    __slots__ = ("_owner",)

    def __init__(self, tracer: Tracer) -> None:
        object.__setattr__(self, "_owner", tracer)

    def _of(self, real: Any) -> Any:
        return real.flags

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(np.empty(0).flags)

    def _concretise(self, function: Callable[..., Any], *args: Any) -> Any:
        trace = self._owner._trace
        return trace.concretise(
            lambda x, *args: trace.outbound.call_outside(function, (x.flags, *args), {}, keeps=False),
            self._owner, *args, foldable=False,
        )  # fmt: skip

    def _flag(self, function: Callable[..., Any], name: Any) -> Any:
        shape = self._owner.shape  # first, since it may flush
        real, flag = self._owner._real, _LAYOUT_FLAGS[function].get(name) if type(name) is str else None
        if flag and type(real) is not AbstractValue and (flag != "W" or not warns_on_write(real)):
            return function(real.flags, name)
        if flag and type(real) is AbstractValue:
            order = layout.c_order(real.ndim)[:: 1 if flag == "C" else -1]
            return real.writeable if flag == "W" else layout.is_dense(shape, self._owner.strides, order, real.itemsize)
        return self._concretise(function, name)

    def __getattr__(self, name: str) -> Any:
        return self._flag(getattr, name)

    def __getitem__(self, name: str) -> Any:
        return self._flag(operator.getitem, name)

    def _change(self, function: Callable[..., Any], name: str, value: Any) -> None:
        self._owner._trace.effect("a change to an array's flags", function, (self, name, value))

    def __setattr__(self, name: str, value: Any) -> None:
        self._change(setattr, name, value)

    def __setitem__(self, name: str, value: Any) -> None:
        self._change(operator.setitem, name, value)

    def __eq__(self, other: object) -> bool:
        return self._concretise(operator.eq, other)

    def __repr__(self) -> str:
        return self._concretise(repr)


# The order or the flag that each attribute, and each key, stands for.
_LAYOUT_FLAGS: dict[Any, dict[str, str]] = {
    getattr: {"c_contiguous": "C", "contiguous": "C", "f_contiguous": "F", "fortran": "F", "writeable": "W"},
    operator.getitem: {
        "C_CONTIGUOUS": "C", "CONTIGUOUS": "C", "C": "C", "F_CONTIGUOUS": "F", "FORTRAN": "F", "F": "F",
        "WRITEABLE": "W", "W": "W",
    },
}  # fmt: skip
