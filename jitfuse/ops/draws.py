"""Random draws. Each is a step that calls the real generator, so the stream is NumPy's.

While tracing, a copy of the generator gives the result's dtype and shape, and the values that checks look at.
"""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.graph import layout
from jitfuse.graph.graph import broadcast_shapes
from jitfuse.graph.node import Node, Shape
from jitfuse.graph.symbols import symbols_in
from jitfuse.ops import convert
from jitfuse.ops.array import Array, Raw, Weak, as_python, compiles, new
from jitfuse.ops.program import current
from jitfuse.ops.registry import FINDERS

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

NAMES = frozenset({*_SIZE_AT, *_BY_EXTENTS, "permutation", "seed", "shuffle"})


@dataclass(frozen=True)
class Draw:
    """`generator.name(...)`"""

    name: str

    def __call__(self, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(generator, self.name)(*args, **kwargs)

    @property
    def __name__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Generator:
    """What a definition gets for a `Generator` or a `RandomState`."""

    node: Node


class _Arguments:
    """Those that the plan computes are its step's operands. The others are part of the step."""

    def __init__(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.operands: list[Array] = []
        self.size: Any = None
        at = _SIZE_AT.get(name, len(args))
        roles = ["data"] * at + ["size"] + (["option", "data"] if name == "choice" else [])
        if name in (*_BY_EXTENTS, "permutation", "shuffle"):
            roles = ["size"] * len(args) if name in _BY_EXTENTS else ["data" if type(args[0]) is Array else "size"]
        if "out" in kwargs or (name in _FILLING and len(args) > 2):
            raise Unsupported(f"{name} with out=")
        self.args = [self._taken(value, role) for value, role in zip(args, roles + ["option"] * len(args))]
        self.kwargs = {
            key: self._taken(value, "size" if key == "size" else "option" if key in _OPTIONS else "data")
            for key, value in kwargs.items()
        }
        if name in _BY_EXTENTS:
            self.size = convert.static(args)

    def _taken(self, value: Raw, role: str) -> Callable[[tuple[Any, ...]], Any]:
        """A function from the step's operands to the argument."""
        value = value if role == "data" else convert.static(value)
        self.size = value if role == "size" else self.size
        if not any(type(item) in (Array, Weak, ix.Expr) for item in convert.leaves(value)):
            fixed = copy.deepcopy(value)
            return lambda operands: fixed
        if role == "option":
            raise Unsupported("an option of a draw that is symbolic")
        if role == "size" and isinstance(value, list | tuple):
            parts = [self._taken(item, "data") for item in value]
            return lambda operands: tuple([part(operands) for part in parts])
        position, array = len(self.operands), convert.asarray(value)
        self.operands.append(array)
        if convert.is_number(value):
            return lambda operands: operands[position].item()
        return (lambda operands: operands[position][()]) if array.is_scalar else operator.itemgetter(position)

    def call(self, name: str) -> Callable[..., Any]:
        args, kwargs = self.args, self.kwargs
        if not self.operands:
            return operator.methodcaller(name, *(arg(()) for arg in args), **{k: arg(()) for k, arg in kwargs.items()})

        def draw(generator: Any, *operands: Any) -> Any:
            first = [arg(operands) for arg in args]
            if name == "shuffle":  # in place, where a step only reads
                first[0] = first[0].copy()
            result = getattr(generator, name)(*first, **{key: arg(operands) for key, arg in kwargs.items()})
            return first[0] if name == "shuffle" else result

        return draw

    def shape(self, name: str, drawn: Shape) -> Shape:
        """Of the result, given the one that it has in this call."""
        shapes = [operand.shape for operand in self.operands]
        size = tuple(self.size) if isinstance(self.size, list | tuple) else (self.size,)
        if not (free := set(symbols_in((size, *shapes)))):
            return drawn
        if any(symbol.slot is None for symbol in free) or (name in _OF_ROWS and any(symbols_in(tuple(shapes)))):
            raise Unsupported(f"{name} of a symbolic shape")
        if self.size is None:
            return broadcast_shapes(*shapes)
        if any(type(extent) not in (int, ix.Expr) for extent in size):
            raise Unsupported(f"{name} of a symbolic shape")
        return (*size, *drawn[len(size) :])


def _fill(name: str, options: dict[str, Any], generator: Any, out: np.ndarray) -> None:
    getattr(generator, name)(dtype=out.dtype, out=out, **options)


def _draw(name: str, generator: Raw, /, *args: Raw, **kwargs: Raw) -> Any:
    program = current()
    if name == "shuffle" and not (args and type(args[0]) is Array and args[0].writeable and args[0].size):
        raise Unsupported("a shuffle of anything but an array")
    if name == "permutation" and (not args or not (type(args[0]) is Array or convert.is_number(args[0]))):
        raise Unsupported("a permutation of a sequence")
    arguments = _Arguments(name, args, kwargs)
    if (
        any(operand.is_scalar and operand.dtype.kind in "iu" for operand in arguments.operands)
        and name == "permutation"
    ):
        convert.static(args[0])  # it decides the shape
    arguments.shape(name, ())  # if this refuses, the copy has not been drawn from
    if arguments.operands:
        program.before_fallible()
    nodes, call = [generator.node, *(operand.node for operand in arguments.operands)], arguments.call(name)
    stand_in, *values = map(program.peek, nodes)
    with ix.judged_by(None):
        result = call(stand_in[()], *values)
    attrs: dict[str, Any] = {"call": call, "draws": True}
    if name in _FILLING and isinstance(stand_in[()], np.random.Generator) and not arguments.operands:
        attrs["fill"] = functools.partial(_fill, name, {key: kwargs[key] for key in kwargs.keys() & {"method"}})
    array = np.asarray(0 if result is None else result)
    if not compiles(array.dtype) or type(result) is complex or (array.dtype.kind == "u" and type(result) is int):
        raise Unsupported(f"{name} gives a dtype that is not compiled")
    program.changes += 1
    step = program.graph.add("host", nodes, (), bool, name, **attrs)
    if result is None:
        return None
    order = layout.c_order(array.ndim) if array.flags.c_contiguous else layout.order_of(array.strides)
    node = program.graph.add("item", [step], arguments.shape(name, array.shape), array.dtype, position=0, order=order)
    program.remember(node, array)
    if name == "shuffle":
        return args[0].assign(new(node))
    drawn = new(node, order, scalar=not isinstance(result, np.ndarray))
    return as_python(drawn) if type(result) in (bool, int, float) else drawn


@functools.cache
def _definition(name: str) -> Callable[..., Any]:
    return functools.partial(_draw, name)


FINDERS.append(lambda function: _definition(function.name) if type(function) is Draw else None)
