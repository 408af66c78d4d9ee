"""Random draws. Each is a step that calls the real generator, so the stream is NumPy's.

The common distributions also say how generated code makes them, by NumPy's own C functions. Their computed parameters
are checked beforehand, with NumPy's own errors, so the draw itself cannot raise.

While tracing, a copy of the generator gives the result's dtype and shape, and the values that checks look at.
"""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jitfuse import _runtime
from jitfuse.base import distributions
from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.codegen.records import record
from jitfuse.ir import layout
from jitfuse.ir.graph import broadcast_shapes
from jitfuse.ir.node import Host, Item, NativeDraw, Node, ParallelDraw, Shape
from jitfuse.ir.symbols import symbols_in
from jitfuse.ops.core import convert
from jitfuse.ops.core.array import Array, Raw, Weak, as_python, compiles, new
from jitfuse.ops.core.numeric import refuse
from jitfuse.ops.core.primitives import cast, catching, constant, elementwise, sampled
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import FINDERS
from jitfuse.ops.dynamic import extents

# By the number of parameters that come before `size`.
_DISTRIBUTIONS = (
    "random random_sample standard_cauchy standard_exponential standard_normal",
    """chisquare choice dirichlet exponential geometric logseries pareto poisson power rayleigh standard_gamma
    standard_t weibull zipf""",
    """beta binomial f gamma gumbel integers laplace logistic lognormal multinomial multivariate_normal
    negative_binomial noncentral_chisquare normal randint uniform vonmises wald""",
    "hypergeometric noncentral_f triangular",
)
_SIZE_AT = {name: count for count, names in enumerate(_DISTRIBUTIONS) for name in names.split()}
_BY_EXTENTS = ("rand", "randn")
_OF_ROWS = ("choice", "dirichlet", "multinomial", "multivariate_normal")  # whose parameters add axes to `size`
_OPTIONS = ("axis", "check_valid", "dtype", "endpoint", "method", "replace", "shuffle", "tol")
_FILLING = ("random", "standard_exponential", "standard_normal")  # of a Generator, which take `out`
_SCALED = {"uniform": "random", "normal": "standard_normal", "exponential": "standard_exponential"}


class _Native(NamedTuple):
    """A distribution that generated code can draw from."""

    function: str  # for a `Generator`
    legacy: str  # for a `RandomState`, if it can
    parameters: tuple[tuple[str, float | None], ...] = ()  # with their defaults


_UNIFORM = _Native("random_standard_uniform", "random_standard_uniform")
_NORMAL = _Native("random_standard_normal", "legacy_standard_normal")
_INTEGERS = _Native("random_bounded_uint64", "random_interval", (("low", None), ("high", None)))
_NATIVE = {
    **dict.fromkeys(["random", "random_sample", "rand"], _UNIFORM),
    **dict.fromkeys(["standard_normal", "randn"], _NORMAL),
    **dict.fromkeys(["integers", "randint"], _INTEGERS),
    "normal": _Native("random_normal", "legacy_normal", (("loc", 0.0), ("scale", 1.0))),
    "uniform": _Native("random_uniform", "random_uniform", (("low", 0.0), ("high", 1.0))),
    "standard_exponential": _Native("random_standard_exponential", ""),
    "exponential": _Native("random_exponential", "legacy_exponential", (("scale", 1.0),)),
    "poisson": _Native("random_poisson", "random_poisson", (("lam", 1.0),)),
    "gamma": _Native("random_gamma", "", (("shape", None), ("scale", 1.0))),
    "beta": _Native("random_beta", "", (("a", None), ("b", None))),
}

NAMES = frozenset({*_SIZE_AT, *_BY_EXTENTS, "permutation", "seed", "shuffle"})


@record
class Draw:
    """The call `generator.name(...)`."""

    name: str

    def __call__(self, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(generator, self.name)(*args, **kwargs)

    @property
    def __name__(self) -> str:
        return self.name


@record
class Generator:
    """The stand-in that a definition gets for a `Generator` or a `RandomState`."""

    node: Node


class _OperandSlot(NamedTuple):
    position: int


def _filled(template: Any, operands: tuple[Any, ...]) -> Any:
    if type(template) is _OperandSlot:
        return operands[template.position]
    return tuple([_filled(item, operands) for item in template]) if type(template) is tuple else template


class _Arguments:
    """A draw's arguments. Those that the plan computes are its step's operands, and the others are part of the step."""

    def __init__(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.operands: list[Array] = []
        self.size: Any = None
        self._takes_late_sizes = name in _NATIVE
        if self._takes_late_sizes:
            current().needs_long = ""  # they may be 0 or 1
        roles = ["data"] * _SIZE_AT.get(name, len(args)) + ["size"] + (["option", "data"] if name == "choice" else [])
        if name in _BY_EXTENTS:
            roles, args = ["size"] * len(args), extents.as_shape(args)
        elif name in ("permutation", "shuffle"):
            roles = ["size" if convert.is_number(args[0]) or getattr(args[0], "is_scalar", False) else "data"]
        if "out" in kwargs or (name in _FILLING and len(args) > 2):
            raise Unsupported(f"{name} with out=")
        self.args = tuple(self._taken(value, role) for value, role in zip(args, roles + ["option"] * len(args)))
        self.kwargs = {
            key: self._taken(value, "size" if key == "size" else "option" if key in _OPTIONS else "data")
            for key, value in kwargs.items()
        }
        if name in _BY_EXTENTS:
            self.size = convert.static(args)

    def _taken(self, value: Raw, role: str) -> Any:
        value = extents.as_shape(value) if role == "size" and self._takes_late_sizes else value
        value = value if role == "data" else convert.static(value)
        self.size = value if role == "size" else self.size
        if not any(type(item) in (Array, Weak, ix.Expr) for item in convert.leaves(value)):
            return copy.deepcopy(value)
        if role == "option":
            raise Unsupported("an option of a draw that keeps changing")
        if role == "size" and isinstance(value, list | tuple):
            return tuple(self._taken(item, "data") for item in value)
        self.operands.append(convert.asarray(value))
        return _OperandSlot(len(self.operands) - 1)

    def has_items(self, least: int) -> bool:
        """Return whether each extent of the size is sure to be an int, and at least this."""
        sizes = self.size if isinstance(self.size, list | tuple) else [self.size]
        return all(n is None or (type(n) in (int, ix.Expr) and ix.bounds(n)[0] >= least) for n in sizes)

    def call(self, name: str, kind: type) -> Callable[..., Any]:
        """Return the draw as a function of the generator and the operands. One with no axes comes as a number."""
        args, kwargs, method = self.args, self.kwargs, getattr(kind, name)
        leading = tuple(map(_OperandSlot, range(len(self.operands))))
        if not leading:
            return operator.methodcaller(name, *args, **kwargs)
        if name == "shuffle":
            return lambda generator, items: (method(generator, own := items.copy(), *args[1:], **kwargs), own)[1]
        if all(type(arg) is _OperandSlot for arg in args[: len(leading)]) and args[: len(leading)] == leading:
            rest = args[len(leading) :]
            return lambda *operands: method(*operands, *rest, **kwargs)
        return lambda generator, *operands: method(
            generator, *_filled(args, operands), **{key: _filled(value, operands) for key, value in kwargs.items()}
        )

    def shape(self, name: str, drawn: Shape) -> Shape:
        """Return the shape of the result, given the one that it has in this call."""
        shapes = [operand.shape for operand in self.operands]
        size = tuple(self.size) if isinstance(self.size, list | tuple) else (self.size,)
        if not any(symbols_in((size, *shapes))):
            return drawn
        is_pick = (
            name == "choice"
            and all(len(shape) <= 1 for shape in shapes)
            and np.ndim(self.args[0] if self.args else self.kwargs["a"]) <= 1
        )
        adds_axes = name in _OF_ROWS and not is_pick and (name == "choice" or any(symbols_in(tuple(shapes))))
        if adds_axes:
            raise Unsupported(f"{name} of a shape that keeps changing")
        if self.size is None:
            return () if is_pick else broadcast_shapes(*shapes)
        if any(type(extent) not in (int, ix.Expr) for extent in size):
            raise Unsupported(f"{name} of a shape that keeps changing")
        return (*size, *drawn[len(size) :])


def _parameters(name: str, arguments: _Arguments) -> list[Any] | None:
    """Return a native draw's parameters, each a number or an `_OperandSlot` with no axes, or None if it has others."""
    native = _NATIVE[name]
    names = [*(key for key, _ in native.parameters), "size"]
    args = () if name in _BY_EXTENTS else arguments.args
    if len(args) > len(names) or not arguments.kwargs.keys() <= set(names[len(args) :]):
        return None
    given = dict(native.parameters) | dict(zip(names, args)) | arguments.kwargs
    values = [given[key] for key in names[:-1]]
    if native is _INTEGERS and values[1] is None:
        values = [0, values[0]]
    for value in values:
        item = arguments.operands[value.position] if type(value) is _OperandSlot else np.asarray(value)
        if item.shape or not np.can_cast(item.dtype, np.int64 if native is _INTEGERS else np.float64):
            return None
    return values


def _bad_parameters(name: str, kind: type, values: list[Array]) -> Iterator[tuple[Array, tuple[float, ...]]]:
    """Yield each test on which NumPy refuses the parameters, in its own order, with parameters that fail just it."""

    def compared(op: str, x: Array, limit: float) -> Array:
        return elementwise(op, x, constant(limit, x.dtype))

    def is_negative(x: Array) -> Array:  # as -0.0 is, and no NaN
        has_sign = compared("less", elementwise("bitcast", x, dtype=np.int64), 0)
        return elementwise("bitwise_and", has_sign, compared("less_equal", x, 0))

    def example(position: int, bad: float) -> tuple[float, ...]:
        return tuple(bad if other == position else 1.0 for other in range(len(values)))

    most = np.iinfo(np.long if kind is np.random.RandomState else np.int64).max  # a C long has 32 bits on Windows
    if name in ("integers", "randint"):
        if most < np.iinfo(np.int64).max:
            yield compared("less", values[0], -most - 1), (-most - 2, 0)
            yield compared("greater", values[1], most + 1), (0, most + 2)
        is_empty = elementwise("greater_equal", *values)
        yield elementwise("bitwise_and", is_empty, compared("equal", values[0], 0)), (0, 0)
        yield is_empty, (1, 1)
    elif name == "uniform":
        width = elementwise("subtract", values[1], values[0])
        yield elementwise("invert", compared("less", elementwise("absolute", width), np.inf)), (0.0, np.inf)
        yield is_negative(width), (1.0, 0.0)
    elif name == "poisson":
        yield elementwise("invert", compared("greater_equal", values[0], 0)), (-1.0,)
        yield compared("greater", values[0], most - most**0.5 * 10), (np.inf,)
    else:
        for position, value in list(enumerate(values))[name == "normal" :]:
            yield compared("less_equal", value, 0) if name == "beta" else is_negative(value), example(position, -1.0)


@functools.cache
def _numpys_error(name: str, kind: type, parameters: tuple[float, ...]) -> tuple[type[Exception], str] | None:
    try:
        getattr(kind(np.random.PCG64(0)), name)(*parameters)
    except (ValueError, OverflowError) as error:
        return type(error), str(error)
    return None


def _native(name: str, kind: type, arguments: _Arguments) -> NativeDraw | None:
    """Return how generated code makes this draw, if it can, after adding the checks on its computed parameters."""
    if name not in _NATIVE or (parameters := _parameters(name, arguments)) is None:
        return None
    function = _NATIVE[name].legacy if kind is np.random.RandomState else _NATIVE[name].function
    offset = distributions.legacy_offset() if function.startswith("legacy") else distributions.bits_offset(kind)
    if not function or not distributions.function_address(function) or offset is None:
        return None
    dtype = np.int64 if _NATIVE[name] is _INTEGERS else np.float64
    if not arguments.has_items(1 if dtype is np.int64 else 0):  # NumPy does not look at the range of no integers
        return None
    if any(type(value) is _OperandSlot for value in parameters):
        values = [
            cast(arguments.operands[value.position], dtype) if type(value) is _OperandSlot else constant(value, dtype)
            for value in parameters
        ]
        for is_bad, bad in _bad_parameters(name, kind, values):
            if error := _numpys_error(name, kind, bad):
                refuse(is_bad, *error)
    return NativeDraw(
        function, offset, tuple(1 + p.position if type(p) is _OperandSlot else dtype(p) for p in parameters)
    )


def _parallel(name: str, generator: Any, arguments: _Arguments, native: NativeDraw | None) -> ParallelDraw | None:
    if type(getattr(generator, "bit_generator", None)) is not np.random.PCG64:
        return None
    if name in _SCALED:
        return ParallelDraw(_SCALED[name], native.parameters) if native else None
    is_standard = name in _FILLING and arguments.kwargs.get("method", "zig") == "zig" and arguments.has_items(0)
    return ParallelDraw(name, ()) if is_standard else None


def _fill(name: str, options: dict[str, Any], generator: Any, out: np.ndarray) -> None:
    getattr(generator, name)(dtype=out.dtype, out=out, **options)


def _quick_fill(native: NativeDraw) -> Callable[..., Any] | None:
    """Return the runtime's function of the generator, the operands and the memory to fill, if it has one."""
    if not (name := distributions.fill_name(native.function)):
        return None
    method = distributions.FILLED[native.function]
    given = tuple(each if isinstance(each, int) else float(each) for each in native.parameters)
    recipe = native.state_offset, *distributions.shift_and_scale(method, given), method == "uniform"
    return functools.partial(_runtime.fill_with_draws, distributions.function_address(name), *recipe)


def _all_or_nothing(name: str, call: Callable[..., Any], generator: Any, *operands: Any) -> tuple[Any]:
    """Return a draw's result in a tuple. If it raises, the generator is as it was."""
    if name != "multivariate_normal":  # the others test their arguments first
        return (call(generator, *operands),)
    bits = getattr(generator, "bit_generator", None)
    state = bits.state if bits else generator.get_state(legacy=False)
    try:
        return (call(generator, *operands),)
    except Exception:
        if bits:
            bits.state = state
        else:
            generator.set_state(state)
        raise


def _draw(name: str, generator: Raw, /, *args: Raw, **kwargs: Raw) -> Any:
    program = current()
    if name == "shuffle" and not (args and type(args[0]) is Array and args[0].writeable and args[0].size):
        raise Unsupported("a shuffle of anything but an array")
    if name == "permutation" and not args:
        raise Unsupported("a permutation with its argument by name")
    arguments = _Arguments(name, args, kwargs)
    arguments.shape(name, ())  # if this refuses, the copy has not been drawn from
    native = _native(name, type(program.peek(generator.node).item()), arguments)
    is_fallible = bool(arguments.operands) and not native
    exits = is_fallible and program.control is not None and program.control.needs_python_to_raise()
    if is_fallible:
        program.before_fallible(exits)
    nodes = [generator.node, *(operand.node for operand in arguments.operands)]
    stand_in, *values = (value if value.ndim else value.item() for value in map(program.peek, nodes))
    call = arguments.call(name, type(stand_in))
    with ix.using_shape_env(None):
        result = sampled(call, stand_in, *values) if arguments.operands else call(stand_in)
    fill: Callable[..., Any] | None = None
    if name in _FILLING and isinstance(stand_in, np.random.Generator) and not arguments.operands:
        fill = functools.partial(_fill, name, {key: kwargs[key] for key in kwargs.keys() & {"method"}})
    array = np.asarray(0 if result is None else result)
    if native and array.ndim and isinstance(stand_in, np.random.Generator):
        fill = _quick_fill(native) or fill
    if (
        not compiles(array.dtype)
        or type(result) in (bool, complex)
        or (array.dtype.kind == "u" and type(result) is int)
    ):
        raise Unsupported(f"{name} gives a dtype that is not compiled")
    program.changes += 1
    shape = arguments.shape(name, array.shape)
    if native and isinstance(items := math.prod(shape), int):
        native = native._replace(items=items)
    if exits:
        call = catching(functools.partial(_all_or_nothing, name, call), [np.zeros((), array.dtype)])
    parallel = None if exits else _parallel(name, stand_in, arguments, native)
    host = Host(nodes, (), bool, op=name, call=call, draws=True, fill=fill, native=native, parallel=parallel)
    step = program.graph.add(host)
    if exits:
        program.exit_if(program.graph.add(Item([step], (), bool, position=1, order=())), f"{name} raised")
    if result is None:
        return None
    order = layout.c_order(array.ndim) if array.flags.c_contiguous else layout.order_of(array.strides)
    node = program.graph.add(Item([step], shape, array.dtype, position=0, order=order))
    program.remember(node, array)
    if name == "shuffle":
        return args[0].assign(new(node))
    drawn = new(node, order, scalar=not isinstance(result, np.ndarray))
    return as_python(drawn) if type(result) in (int, float) else drawn


@functools.cache
def _definition(name: str) -> Callable[..., Any]:
    return functools.partial(_draw, name)


FINDERS.append(lambda function: _definition(function.name) if type(function) is Draw else None)
