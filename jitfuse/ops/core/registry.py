"""Which NumPy callables compile, and how their arguments reach a definition."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from jitfuse.base.errors import Unsupported
from jitfuse.codegen.records import record

F = TypeVar("F", bound=Callable[..., Any])


@record
class Method:
    """The call `x.name(...)` on an array or a NumPy scalar."""

    name: str

    def __call__(self, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(receiver, self.name)(*args, **kwargs)


@record
class Attribute:
    """The attribute `x.name` of an array or a NumPy scalar."""

    name: str

    def __call__(self, receiver: Any) -> Any:
        return getattr(receiver, self.name)


@record
class Member:
    """The call `owner.name(...)` on one of NumPy's own objects, such as `np.add.reduce` or `np.mgrid.__getitem__`."""

    owner: Any
    name: str

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.owner, self.name)(*args, **kwargs)


def resolved(function: Any, args: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """Return the same call with no frame of ours in it, which a warning would name as its cause."""
    if type(function) is Method:
        return getattr(args[0], function.name), args[1:]
    return getattr(function.owner, function.name) if type(function) is Member else function, args


def name_of(function: Any) -> str:
    if isinstance(function, Member):
        return f"{name_of(function.owner)}.{function.name}"
    if isinstance(function, Method | Attribute):
        return f"ndarray.{function.name}"
    return str(getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__))


DEFINITIONS: dict[Any, Callable[..., Any]] = {}

# Each gives the definition of a callable that is not in the table, such as one of SciPy's, or None.
FINDERS: list[Callable[[Any], Callable[..., Any] | None]] = []

# From the text of a parameter's annotation to what converts its argument; "" serves all the others.
CONVERSIONS: dict[str, Callable[[Any], Any]] = {}


def implements(*functions: Any) -> Callable[[F], F]:
    """Register a definition. Its parameters have NumPy's names and order, and leave out what it does not handle.

    Annotations say how arguments arrive:

    - `Array`, `Array | None`, `Sequence[Array]`: as arrays, made as `np.asarray` would;
    - `Operand`, `Operand | None`: the same, but a Python number stays one, or is a `Weak`;
    - `int`, `int | None`: as below, but a NumPy integer becomes a Python one;
    - `Raw`: untouched;
    - any other: as plain Python and NumPy values, pinned if need be.

    A definition may raise anything for arguments that NumPy refuses: NumPy then runs the call and raises its own error.
    For arguments that NumPy accepts it returns NumPy's result or raises `Unsupported`, before it has written anything.
    """

    def register(definition: F) -> F:
        for function in functions:
            assert function not in DEFINITIONS, function
            DEFINITIONS[function] = definition
        return definition

    return register


def definition_of(function: Any) -> Callable[..., Any] | None:
    return DEFINITIONS.get(function) or next(filter(None, (find(function) for find in FINDERS)), None)


@functools.lru_cache(maxsize=2048)
def _parameters(definition: Callable[..., Any]) -> tuple[inspect.Signature, dict[str, Callable[[Any], Any]]]:
    signature = inspect.signature(definition)
    conversions = {}
    for name, parameter in signature.parameters.items():
        assert isinstance(parameter.annotation, str), f"{definition} needs `from __future__ import annotations`"
        conversions[name] = CONVERSIONS.get(parameter.annotation) or CONVERSIONS["dtype" if name == "dtype" else ""]
    return signature, conversions


@functools.lru_cache(maxsize=2048)
def _is_positional(definition: Callable[..., Any]) -> bool:
    return all(each.kind <= each.POSITIONAL_OR_KEYWORD for each in _parameters(definition)[0].parameters.values())


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Add a call of a NumPy callable to the current program."""
    definition = definition_of(function)
    if definition is None:
        raise Unsupported(f"{name_of(function)} is not compiled")
    signature, conversions = _parameters(definition)
    if "out" in kwargs and "out" not in conversions and kwargs["out"] is None:
        del kwargs["out"]
    if not kwargs and len(args) == len(conversions) and _is_positional(definition):  # as operators are; binding is slow
        return definition(*(convert(arg) for convert, arg in zip(conversions.values(), args)))
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise Unsupported(f"{name_of(function)} is not compiled with these arguments ({error})") from None
    for name, value in bound.arguments.items():
        convert, kind = conversions[name], signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL:
            bound.arguments[name] = tuple(map(convert, value))
        elif kind is inspect.Parameter.VAR_KEYWORD:
            bound.arguments[name] = {key: convert(item) for key, item in value.items()}
        else:
            bound.arguments[name] = convert(value)
    return definition(*bound.args, **bound.kwargs)
