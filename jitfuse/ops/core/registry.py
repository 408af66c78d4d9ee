"""Which NumPy callables compile, and how their arguments reach a definition."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from jitfuse.base.errors import NeedsFlow, Unsupported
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


@record
class Foreign:
    """A function of a package that jitfuse does not import, such as SciPy."""

    module: str
    name: str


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
    name = str(getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__))
    is_pybinds = name.startswith(("pybind11_", "PyCapsule."))  # which binds each function to a record of its own
    return name.rpartition(".")[2] if is_pybinds else name


DEFINITIONS: dict[Any, Callable[..., Any]] = {}

FOREIGN: dict[str, dict[str, Callable[..., Any]]] = {}  # the definitions of such functions, by name and then by module

# Each gives the definition of a callable that has none above, or whose own has refused a call, or else None.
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
            if type(function) is Foreign:
                FOREIGN.setdefault(function.name, {})[function.module] = definition
            else:
                assert function not in DEFINITIONS, function
                DEFINITIONS[function] = definition
        return definition

    return register


def _foreign(function: Any) -> Callable[..., Any] | None:
    name = getattr(function, "__name__", "")
    own = FOREIGN.get(name, {}) if type(name) is str else {}
    return next((own[module] for module in own if getattr(sys.modules.get(module), name, None) is function), None)


def found_definition(function: Any) -> Callable[..., Any] | None:
    return next(filter(None, (find(function) for find in FINDERS)), None)


def definition_of(function: Any) -> Callable[..., Any] | None:
    return DEFINITIONS.get(function) or _foreign(function) or found_definition(function)


Conversion = Callable[[Any], Any]


@functools.lru_cache(maxsize=4096)
def _conversions(definition: Callable[..., Any], count: int, names: tuple[str, ...]) -> list[Conversion]:
    """Return what converts each argument of a call with this many by position, and then these by name."""
    signature, found = inspect.signature(definition), dict[int | str, Conversion]()
    for name, places in signature.bind(*range(count), **{name: name for name in names}).arguments.items():
        annotation = signature.parameters[name].annotation
        assert isinstance(annotation, str), f"{definition} needs `from __future__ import annotations`"
        convert = CONVERSIONS.get(annotation) or CONVERSIONS["dtype" if name == "dtype" else ""]
        found |= dict.fromkeys(places if isinstance(places, tuple | dict) else [places], convert)
    return [found[place] for place in (*range(count), *names)]


@functools.lru_cache(maxsize=2048)
def _takes_out(definition: Callable[..., Any]) -> bool:
    return "out" in inspect.signature(definition).parameters


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Add a call of a NumPy callable to the current program. One that its definition refuses may be a NumPy step."""
    definition = definition_of(function)
    if definition is None:
        raise Unsupported(f"{name_of(function)} is not compiled")
    try:
        return _defined_call(function, definition, args, dict(kwargs))
    except Unsupported as refusal:
        if type(refusal) is NeedsFlow or (second := found_definition(function)) in (None, definition):
            raise
    return _defined_call(function, second, args, kwargs)


def _defined_call(function: Any, definition: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if "out" in kwargs and kwargs["out"] is None and not _takes_out(definition):
        del kwargs["out"]
    try:
        conversions = _conversions(definition, len(args), tuple(kwargs))
    except TypeError as error:
        raise Unsupported(f"{name_of(function)} is not compiled with these arguments ({error})") from None
    values = [convert(value) for convert, value in zip(conversions, (*args, *kwargs.values()))]
    return definition(*values[: len(args)], **dict(zip(kwargs, values[len(args) :]))) if kwargs else definition(*values)
