"""The ways to write each post-op. `x` is the value so far; other parameters match anything that is not made from it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitfuse.ir.node import Node
from jitfuse.ops.core.numeric import xp
from jitfuse.ops.core.primitives import elementwise
from jitfuse.passes.chains import Stage
from jitfuse.passes.matcher import Pattern, pattern_of


class Spelling(NamedTuple):
    pattern: Pattern
    stages: Callable[..., Sequence[Stage]]  # of the other arguments; none if they do not qualify
    loose: bool = False


def _number(node: Node) -> float:
    """Return the node's value if it is a finite literal, and otherwise NaN, which fails every test."""
    return math.nan if node.literal is None or not np.isfinite(node.literal) else float(node.literal)


def _linear(alpha: float, beta: float = -0.0) -> list[Stage]:
    """Return the stage for `alpha * x + beta`. Adding -0.0 changes nothing, not even the sign of a zero."""
    return [Stage("linear", alpha, beta)]


def _arithmetic(name: str, by_number: Callable[[float], list[Stage]]) -> Callable[[Node], list[Stage]]:
    return lambda y: by_number(_number(y)) if abs(_number(y)) > 0 else [Stage(name, operand=y)]


def _always(name: str, alpha: float = 0.0) -> Callable[[], list[Stage]]:
    return lambda: [Stage(name, alpha)]


def _clip(low: Node, high: Node) -> list[Stage]:
    return [Stage("clip", _number(low), _number(high))] if _number(low) < _number(high) else []


def _leaky(most: float) -> Callable[[Node], list[Stage]]:
    return lambda slope: [Stage("leaky_relu", _number(slope))] if 0 < _number(slope) < most else []


_plus = _arithmetic("add", lambda c: _linear(1, c))

# Each starts with its last operation. The first that matches wins.
_EXACT: list[tuple[str, Callable[..., Any], Callable[..., Sequence[Stage]]]] = [
    ("minimum", lambda x, low, high: xp.minimum(xp.maximum(x, low), high), _clip),
    ("maximum", lambda x, low, high: xp.maximum(xp.minimum(x, high), low), _clip),
    ("maximum", lambda x: xp.maximum(x, 0), _always("relu")),
    ("where", lambda x: xp.where(x < 0, 0, x), _always("relu")),
    ("where", lambda x: xp.where(x <= 0, 0, x), _always("relu")),
    ("where", lambda x: xp.where(x > 0, x, 0), _always("positive_part")),
    ("where", lambda x: xp.where(x >= 0, x, 0), _always("positive_part")),
    ("maximum", lambda x, a: xp.maximum(x, a * x), _leaky(1)),
    ("where", lambda x, a: xp.where(x > 0, x, a * x), _leaky(math.inf)),
    ("where", lambda x, a: xp.where(x >= 0, x, a * x), _leaky(math.inf)),
    ("where", lambda x, a: xp.where(x < 0, a * x, x), _leaky(math.inf)),
    ("where", lambda x, a: xp.where(x <= 0, a * x, x), _leaky(math.inf)),
    ("absolute", lambda x: abs(x), _always("absolute")),
    ("multiply", lambda x: x * x, _always("square")),
    ("tanh", lambda x: xp.tanh(x), _always("tanh")),
    ("negative", lambda x: -x, lambda: _linear(-1)),
    ("add", lambda x, y: x + y, _plus),
    ("subtract", lambda x, y: x - y, _arithmetic("subtract", lambda c: _linear(1, -c))),
    ("subtract", lambda x, y: y - x, lambda y: _linear(-1) + _plus(y)),
    ("multiply", lambda x, y: x * y, _arithmetic("multiply", _linear)),
    ("divide", lambda x, y: x / y, lambda y: [Stage("divide", operand=y)]),
    ("maximum", lambda x, y: xp.maximum(x, y), lambda y: [Stage("maximum", operand=y)]),
    ("minimum", lambda x, y: xp.minimum(x, y), lambda y: [Stage("minimum", operand=y)]),
]

_ROOT = math.sqrt(2 / math.pi)
_SIGMOIDS: list[Callable[[Any], Any]] = [
    lambda x: 1 / (1 + xp.exp(-x)),
    lambda x: xp.exp(x) / (1 + xp.exp(x)),
    lambda x: 0.5 * (1 + xp.tanh(0.5 * x)),
    lambda x: elementwise("expit", x),
]


def _swish(sigmoid: Callable[[Any], Any], alpha: float) -> Callable[[Any], Any]:
    return lambda x: x * sigmoid(alpha * x if alpha != 1 else x)


_APPROXIMATE: list[tuple[Callable[..., Any], Callable[..., Sequence[Stage]]]] = [
    (lambda x: 0.5 * x * (1 + xp.tanh(_ROOT * (x + 0.044715 * x * x * x))), _always("gelu_tanh")),
    (lambda x: 0.5 * x * (1 + xp.tanh(_ROOT * x * (1 + 0.044715 * x * x))), _always("gelu_tanh")),
    (lambda x: 0.5 * x * (1 + elementwise("erf", x / math.sqrt(2))), _always("gelu_erf")),
    *((_swish(sigmoid, alpha), _always("swish", alpha)) for sigmoid in _SIGMOIDS for alpha in (1.0, 1.702)),
    *((sigmoid, _always("sigmoid")) for sigmoid in _SIGMOIDS),
    (lambda x: x * (x > 0), _always("relu")),
]


@functools.cache
def _traced(function: Callable[..., Any]) -> Pattern:
    return pattern_of(function, *(np.ones(2, np.float32) for _ in range(function.__code__.co_argcount)))


def spellings(fastmath: bool, last_ops: Container[str]) -> Iterator[Spelling]:
    """Yield the spellings to try on values made by these operations. Each is traced when it is first needed."""
    if fastmath:
        yield from (Spelling(_traced(function), stages, loose=True) for function, stages in _APPROXIMATE)
    yield from (Spelling(_traced(function), stages) for op, function, stages in _EXACT if op in last_ops)
