"""Turns graphs and plans into what JSON can hold, and plans back again.

A value is a JSON scalar, or a list that starts with a tag. Only the classes that are listed here can be made from one.
What a plan takes over from its graph, such as the function that a step calls or a large constant, is given by its
number among the graph's `borrowed` objects.
"""

from __future__ import annotations

import base64
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitfuse.base.errors import InsideBuiltin, Source
from jitfuse.codegen import index as ix
from jitfuse.ir import evaluate, node, onednn
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Node
from jitfuse.passes.frozen_work import Compiler, FrozenWork
from jitfuse.plan import data
from jitfuse.plan.memory import Size

_SCALARS = frozenset({bool, int, float, str, type(None)})
_RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for module in (data, node, onednn)
    for kind in (*vars(module).values(), Source, InsideBuiltin)
    if isinstance(kind, type) and issubclass(kind, tuple)
}
_NODES = {kind.__name__: kind for kind in vars(node).values() if isinstance(kind, type) and issubclass(kind, Node)}


class NotData(Exception):
    """A value has no encoding."""


def _dtype(dtype: np.dtype) -> str:
    name = dtype.char if dtype.isbuiltin == 1 else dtype.name
    if np.dtype(name) != dtype:
        raise NotData(dtype)
    return name


class Encoder:
    """Encodes values. `borrow` gives the encoding of an array or a function that is not to be written out, or None."""

    def __init__(self, borrow: Callable[[object], Any]) -> None:
        self._borrow = borrow
        self._numbers: dict[Node, int] = {}

    def _node(self, value: Node) -> list[Any]:
        fields = [self(getattr(value, name)) for name in value.defaults]
        if isinstance(value, node.Host):  # its line is in a message
            fields.append(self(value.source))
        operands = [self._numbers[operand] for operand in value.operands]
        self._numbers[value] = len(self._numbers)
        return [type(value).__name__, operands, self(value.shape), _dtype(value.dtype), fields]

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return value
        if kind is tuple or kind is list or kind is range:
            return ["", *[item if type(item) is int else self(item) for item in value]]
        if kind is ix.Expr:
            return ["sum", value.constant, *[[self(atom), weight] for atom, weight in value.terms]]
        if kind is ix.Var:
            return ["var", value.text, self(value.extent)]
        if kind is ix.Symbol:
            return ["symbol", value.text, value.extent, value.low, value.slot, value.usual]
        if kind is ix.Compound:
            return ["compound", value.name, self(value.left), self(value.right), value.low, value.high]
        if _RECORDS.get(kind.__name__) is kind:
            return ["record", kind.__name__, *map(self, value)]
        return self._borrow(value) or self._rare(value)

    def _rare(self, value: Any) -> Any:
        match value:
            case np.dtype():
                return ["dtype", _dtype(value)]
            case np.ndarray() | np.generic() if value.dtype != object:
                contents = base64.b64encode(value.tobytes()).decode()
                return ["array", _dtype(value.dtype), value.shape if type(value) is np.ndarray else None, contents]
            case Size():
                return ["size", self(value.index)]
            case FrozenWork():
                return ["work", self(value.node), self(value.order), value.may_compile]
            case Graph():
                return ["graph", [self._node(each) for each in value], [self(tuple(out)) for out in value.outputs]]
            case Node():
                new = [self._node(each) for each in evaluate.pending([value], self._numbers)]
                return ["node", self._numbers[value], *new]
        raise NotData(value)


class Decoder:
    """Decodes values in the order in which they were encoded. `compile` is for work on frozen arrays."""

    def __init__(self, borrowed: Sequence[object], compile: Compiler) -> None:
        self._borrowed, self._compile = borrowed, compile
        self._nodes: list[Node] = []

    def __call__(self, value: Any) -> Any:
        if type(value) is not list:
            return value
        match value:
            case ["", *items]:
                return tuple([item if type(item) is int else self(item) for item in items])
            case ["record", name, *fields]:
                return _RECORDS[name](*map(self, fields))
            case ["dtype", name]:
                return np.dtype(name)
            case ["borrowed", number]:
                return self._borrowed[number]
            case ["sum", constant, *terms]:
                return ix.Expr(tuple((self(atom), weight) for atom, weight in terms), constant)
            case ["var", name, extent]:
                return ix.Var(name, self(extent))
            case ["symbol", *fields]:
                return ix.Symbol(*fields)
            case ["compound", *fields]:
                return ix.Compound(*map(self, fields))
            case ["size", index]:
                return Size(self(index))
            case ["array", dtype, shape, contents]:
                flat = np.frombuffer(base64.b64decode(contents), dtype)
                return flat[0] if shape is None else flat.reshape(shape).copy()
            case ["work", result, order, may_compile]:
                return FrozenWork(self(result), self(order), self._compile if may_compile else None)
            case ["node", number, *new]:
                for name, operands, shape, dtype, fields in new:
                    own = dict(zip(_NODES[name].defaults, map(self, fields), strict=True))
                    self._nodes.append(_NODES[name]([self._nodes[at] for at in operands], self(shape), dtype, **own))
                return self._nodes[number]
        raise ValueError(f"{value[0]!r} is no tag")
