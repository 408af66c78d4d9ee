"""The protocol by which the containers of arrays compile: take the arrays out, guard the labels, put the results back.

An adapter is a subclass of `Wrapper`, written in NumPy. While a call is traced, one of its instances stands for each of
the library's objects, and what the user's code does with that object is done by the wrapper. Wherever the adapter has
no such method, or raises `Unsupported`, the library does that one step on the real objects.

A wrapper is *given* if it stands for an object that exists, and *made* if the adapter has constructed it. The functions
of this module work only while an adapter is running. The arrays and numbers that it gets are stand-ins, for which
`isinstance` (but see `is_a`), `.dtype`, `.ndim`, `.shape`, operators and NumPy's functions work as usual.
"""

from __future__ import annotations

import contextvars
import functools
import importlib
import inspect
import operator
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.base.loading import LOADING

W = TypeVar("W", bound="Wrapper")
F = TypeVar("F", bound=Callable[..., Any])

ABSENT: Any = object()  # in place of an attribute that an object lacks, or of a store that has not been made


class Fields(Protocol):
    """The state of a wrapper, which the tracer keeps so that it can merge branches and carry it through loops."""

    @property
    def local(self) -> bool: ...

    def field(self, name: str) -> Any: ...

    def set_field(self, name: str, value: Any) -> None: ...

    notes: dict[str, Any]


class Tracing(Protocol):
    """The tracer's side of the protocol. The functions below say what each method does."""

    def fields_for(self, wrapper: Wrapper) -> Fields: ...

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...

    def call_ufunc(self, ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...

    def constant(self, value: Any) -> Any: ...

    def types_of(self, value: Any) -> tuple[type, ...]: ...

    def ask(self, function: Callable[..., Any], args: Sequence[Any]) -> Any: ...

    def read(self, function: Callable[..., Any], args: Sequence[Any]) -> Any: ...

    def read_data(self, function: Callable[..., Any], args: Sequence[Any]) -> Any: ...

    def store(self, wrapper: Wrapper, key: Hashable, value: Any) -> None: ...

    def stored(self, wrapper: Wrapper, key: Hashable) -> Any: ...

    def stored_keys(self, wrapper: Wrapper) -> list[Any]: ...

    def stretch(self) -> Hashable: ...

    def made(self, cls: type[W]) -> list[W]: ...

    def follow(self, function: Callable[..., Any], args: Sequence[Any]) -> Any: ...


TRACING: contextvars.ContextVar[Tracing] = contextvars.ContextVar("tracing")


class Wrapper:
    """Stands for one of a library's objects. This class itself stands for any, and leaves everything to the library.

    The public methods and properties of a subclass are those of the library's class, with its names and parameters.
    Its instance attributes are *fields*, which the user's code does not see. They hold arrays, numbers, other wrappers,
    tuples of those, and constants that nothing changes; never a list or a dict. A method that raises `Unsupported` must
    have changed nothing, so it writes last.
    """

    __slots__ = ("__weakref__", "_fields_")

    _fields_: Fields
    _type_: Any = None  # the class that a made wrapper stands for. `register` sets it, and it may be a property
    _overhead_ns_: ClassVar[float] = 0  # what the library spends on an operation, beyond NumPy's work on the arrays
    _tracing_ns_: ClassVar[float] = 40_000  # what the adapter spends on one, which segments pay on every call

    def __new__(cls: type[W], *args: Any, **kwargs: Any) -> W:
        wrapper = object.__new__(cls)
        object.__setattr__(wrapper, "_fields_", TRACING.get().fields_for(wrapper))
        return wrapper

    def __getattr__(self, name: str) -> Any:
        return self._fields_.field(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._fields_.set_field(name, value)

    def _unwrap_(self) -> None:
        """Set the fields of a given wrapper, from `ask`, `read` and `read_data` of itself, with no work on arrays.

        It is called at the first use of a field, and again after Python may have changed the object. Nothing else may
        set the fields of a given wrapper: to change the object, write to its arrays, or use `store`.
        """
        raise Unsupported

    def _rewrap_(self) -> tuple[Any, ...]:
        """Return a function that makes the real object for a made wrapper, and then its arguments, with no array work.

        The arguments are what a field may hold. The function gets the real ones, after the plan has run.
        """
        raise NotImplementedError

    @property
    def _is_view_(self) -> bool:
        """Whether a made wrapper shares with another object, and so has to exist before Python may change that one."""
        return False

    def _as_number_(self) -> tuple[Any, ...] | None:
        """For an object that cannot change, return the constructor's arguments: constants, and last a scalar.

        Branches and loops then treat the object as they do a number, whoever else holds it, and even if it is given.
        """
        return None

    @classmethod
    def _apply_(cls, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Return the result of a call that has a wrapper of this class among its arguments, or in a list that is one.

        The function is one of NumPy's, one of `operator`'s (indexing too) with the operands in their written order, or
        `len`, `bool`, `int`, `float`, `complex`, `round`, `divmod`, `copy.copy`, or `iter`, for which it gives a
        tuple, or another wrapper that has `_item_`. It may also be the `Member` for a ufunc's method, or the `Method`
        of a plain array. Of several classes, each is asked in turn.
        """
        raise Unsupported

    def _getattr_(self, name: str) -> Any:
        """Return an attribute that neither this class nor the library's defines, or `ABSENT` if there is none."""
        raise Unsupported

    def _setattr_(self, name: str, value: Any) -> None:
        """Do what the user's assignment to an attribute does."""
        raise Unsupported

    def _item_(self, position: Any) -> Any:
        """Return what a loop over the object gets at a position below its `len`. For None, only refuse or not.

        It may not use `unless`, nor anything else that can raise. The real object must give the same for an index.
        """
        raise Unsupported

    @staticmethod
    def _store_(real: Any, key: Any, value: Any) -> None:
        """Make a change that `store` was asked for. It gets real objects, and may be repeated with a later value."""
        raise NotImplementedError

    # An adapter may compute with the wrappers of another as with arrays.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return TRACING.get().call_ufunc(ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise Unsupported

    def __iter__(self) -> Any:
        raise Unsupported

    if TYPE_CHECKING:

        def _operator(self, *others: Any) -> Any: ...

        __getitem__ = __setitem__ = __add__ = __sub__ = __mul__ = __truediv__ = __neg__ = __invert__ = _operator


def _operator(function: Callable[..., Any], step: int = 1) -> Callable[..., Any]:
    return lambda *operands: call(function, *operands[::step])


for _name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split():  # noqa: SIM905
    setattr(Wrapper, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))
    setattr(Wrapper, f"__r{_name}__", _operator(getattr(operator, f"__{_name}__"), -1))
for _name in "lt le gt ge eq ne neg pos abs invert getitem setitem".split():  # noqa: SIM905
    setattr(Wrapper, f"__{_name}__", _operator(getattr(operator, _name)))


class Later(Wrapper):
    """The result of `function(*args)`, which is called after the plan has run, and only if the result is needed."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self.function, self.args = function, args

    def _rewrap_(self) -> tuple[Any, ...]:
        return self.function, *self.args


# Reading given objects. Each function is called now, and again by the guards of every call of the plan, on the real
# objects. So it is quick, changes nothing, and is the same object each time, not a new lambda. It must not raise for
# any objects that have passed the earlier questions. Its arguments are given wrappers and hashable constants.


def ask(function: Callable[..., Any], *args: Any) -> Any:
    """Return a plain fact, such as a bool or a tuple of names. The plan holds only while the answer is equal."""
    return TRACING.get().ask(function, args)


def read(function: Callable[..., Any], *args: Any) -> Any:
    """Return a given wrapper for an object, such as a label, that may be another on each call. Nothing is guarded.

    It is a plain `Wrapper`. If it is returned to the user's code, that gets it as any other object from outside.
    """
    return TRACING.get().read(function, args)


def read_data(function: Callable[..., Any], *args: Any) -> Any:
    """Return an array, a number or a registered container, as if it were an argument. Writes to it reach its memory.

    If the function gives anything else, such as None, this raises `Unsupported`.
    """
    return TRACING.get().read_data(function, args)


def is_given(wrapper: Wrapper) -> bool:
    return not wrapper._fields_.local


def notes(wrapper: Wrapper) -> dict[str, Any]:
    """Return what an adapter has noted of a wrapper while tracing, for knowledge that it can do without.

    Unlike fields, notes are neither merged nor carried, so the values in one hold only for the `stretch` in which it
    was made. They are lost when Python takes a step.
    """
    return wrapper._fields_.notes


def stretch() -> Hashable:
    """Return a value that changes whenever tracing may have passed a branch, or the start or the end of a turn."""
    return TRACING.get().stretch()


def store(wrapper: Wrapper, key: Hashable, value: Any) -> None:
    """Have `_store_` change a given object, in its place among the call's effects. The key is a plain constant."""
    TRACING.get().store(wrapper, key, value)


def stored(wrapper: Wrapper, key: Hashable) -> Any:
    """Return the value of a store that waits to be made, and that reads therefore do not see, or else `ABSENT`."""
    return TRACING.get().stored(wrapper, key)


def stored_keys(wrapper: Wrapper) -> list[Any]:
    """Return the keys of the stores that wait, in their order."""
    return TRACING.get().stored_keys(wrapper)


# Computing


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Trace a call that would not reach a stand-in by itself, such as `np.zeros(n)`, `np.asarray(x)` or `len(w)`."""
    return TRACING.get().call(function, args, kwargs)


def constant(value: Any) -> Any:
    """Return the plain value of an option such as an axis, with tuples for lists. The plan holds for it alone."""
    return TRACING.get().constant(value)


def types_of(number: Any) -> tuple[type, ...]:
    """Return the types that a number may have. They are several if it comes from the arms of a branch."""
    return TRACING.get().types_of(number)


def is_a(value: Any, cls: Any) -> bool:
    """Return `isinstance(value, cls)`, and refuse a number for which the data decide that."""
    if len(answers := {issubclass(kind, cls) for kind in types_of(value)}) > 1:
        raise Unsupported("with a number whose type depends on the data")
    return answers.pop()


@functools.lru_cache(maxsize=4096)
def _binds(function: Callable[..., Any], count: int, names: tuple[str, ...]) -> bool:
    try:
        inspect.signature(function).bind(*range(count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True


def takes(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Return whether a function of an adapter has the parameters for these arguments."""
    return _binds(getattr(function, "__func__", function), len(args) + inspect.ismethod(function), tuple(kwargs))


def require(condition: Any) -> None:
    """Leave the step to the library unless a plain condition holds."""
    if not condition:
        raise Unsupported


def refuse_if(condition: Any, reason: str) -> None:
    """Do what `unless` does, on real values."""
    if condition:
        raise Unsupported(f"where {reason}")


def unless(condition: Any, reason: str) -> None:
    """Leave the step to the library on the calls where a condition on the data holds anywhere, which should be rare."""
    if type(condition) in (bool, np.bool_):
        return refuse_if(condition, reason)
    call(refuse_if, condition.any() if condition.ndim else condition, reason)


def made(cls: type[W]) -> list[W]:
    """Return the made wrappers of a class that are still in use."""
    return TRACING.get().made(cls)


def follow(function: Callable[..., Any], *args: Any) -> Any:
    """Trace a plain Python function as if the user had written it, with its loops and all that it calls."""
    return TRACING.get().follow(function, args)


# Registering

_CLASSES: dict[type, list[tuple[Callable[[Any], bool] | None, type[Wrapper]]]] = {}
_FUNCTIONS: dict[int, tuple[Any, Callable[..., Any]]] = {}

# The adapters that come with jitfuse, by the packages whose objects they load for.
_ADAPTERS = {
    "pandas": "pandas",
    "xarray": "xarray",
    "numpy.ma": "masked",
    "scipy.sparse": "sparse",
    "dask.array": "dask",
}


def register(*classes: type, when: Callable[[Any], bool] | None = None) -> Callable[[type[W]], type[W]]:
    """Return a decorator that makes a wrapper stand for the instances of just these classes.

    With `when`, it stands for those instances of them and of their subclasses for which that is true. Of an object's
    classes the nearest wins, and of one class's wrappers the first.
    """

    def add(wrapper: type[W]) -> type[W]:
        for cls in classes:
            _CLASSES.setdefault(cls, []).append((when, wrapper))
        wrapper._type_ = wrapper._type_ or classes[0]
        return wrapper

    return add


def implements(*functions: Any) -> Callable[[F], F]:
    """Return a decorator that has a function traced in place of a library's functions or constructors."""

    def add(definition: F) -> F:
        _FUNCTIONS.update({id(function): (function, definition) for function in functions})
        return definition

    return add


@functools.cache
def _load(adapter: str) -> None:
    with LOADING:
        importlib.import_module(f"jitfuse.adapters.{adapter}")


def _load_for(module: object) -> bool:
    """Load the adapter for a module's package, and return whether there is one."""
    parts = module.split(".", 2) if type(module) is str else [""]
    if adapter := _ADAPTERS.get(parts[0]) or _ADAPTERS.get(".".join(parts[:2])):
        _load(adapter)
    return bool(adapter)


def dtype_of(array: np.ndarray | np.generic) -> np.dtype:
    """Return the dtype of an array or a NumPy scalar, without running any code of its class."""
    base: Any = np.ndarray if issubclass(type(array), np.ndarray) else np.generic
    return base.dtype.__get__(array)


def table_of(array: np.ndarray) -> str | None:
    """Return what an array of objects holds, if its first item shows that it is not one for arithmetic."""
    first = type(array.flat[0]) if array.dtype == object and array.size else None
    return "strings" if first is str else "sequences" if first in (np.ndarray, list) else None


def wrapper_for(value: Any) -> type[Wrapper] | None:
    """Return the class that stands for an object. That is `Wrapper` for any array or container of a known library."""
    kind = type(value)
    is_known = any(_load_for(base.__module__) for base in kind.__mro__[:-1]) and (
        hasattr(kind, "__array__") or hasattr(kind, "__array_priority__")
    )
    if issubclass(kind, np.ndarray | np.generic):
        if (dtype := dtype_of(value)).hasobject:  # no adapter may have it, as NumPy could put a stand-in there, unseen
            return Wrapper if kind is np.ndarray and table_of(value) else None
        _load("times" if dtype.kind in "mM" else "records" if dtype.names else "subclasses")
    for base in kind.__mro__:
        for when, wrapper in _CLASSES.get(base, ()):
            if when(value) if when else base is kind:
                return wrapper
    return Wrapper if is_known or issubclass(kind, np.ndarray | np.generic) else None


def definition_of(function: Any) -> Callable[..., Any] | None:
    """Return what is traced in place of a library's function or class, if anything."""
    is_named = type(function) is types.FunctionType or issubclass(type(function), type)
    _load_for((function if is_named else type(function)).__module__)
    if function is np.datetime64 or function is np.timedelta64:
        _load("times")
    return found[1] if (found := _FUNCTIONS.get(id(function))) else None


__all__ = [
    "ABSENT",
    "Later",
    "Unsupported",
    "Wrapper",
    "ask",
    "call",
    "constant",
    "follow",
    "implements",
    "is_a",
    "is_given",
    "made",
    "notes",
    "read",
    "read_data",
    "register",
    "require",
    "store",
    "stored",
    "stored_keys",
    "stretch",
    "takes",
    "types_of",
    "unless",
]  # fmt: skip
