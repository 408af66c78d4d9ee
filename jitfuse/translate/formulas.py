"""What NumPy's elementwise functions do to one item, taken from their definitions in `ops`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import arithmetic
from jitfuse.codegen.builder import I64, Vec
from jitfuse.codegen.costs import cost_of
from jitfuse.ir import evaluate
from jitfuse.ir.node import Check, Constant, Elementwise, Input, Node, Reduce, Reindex
from jitfuse.ops import assignment, registry
from jitfuse.ops.array import Array, Weak, from_caller
from jitfuse.ops.program import Program
from jitfuse.translate import kinds
from jitfuse.translate.flow import Flow
from jitfuse.translate.values import Parts, part_dtype


class Operand(NamedTuple):
    type: type  # of the number, or of the array's items
    ndim: int | None = None  # of an array: 1 stands for any more than 0
    literal: Any = ...
    text: str = ""  # which tells -0.0 from 0.0

    def sample(self) -> Any:
        if self.literal is not ...:
            return self.literal
        return self.type(1) if self.ndim is None else np.ones((2,) * self.ndim, self.type)


class Cast(NamedTuple):
    """In place of a function: as `astype` converts, or as a store to an array does."""

    dtype: np.dtype
    is_store: bool = False


@dataclass(frozen=True)
class Formula:
    nodes: tuple[Node, ...]
    result: Node
    is_scalar: bool
    ranges: tuple[tuple[int, int, int], ...]  # the position of a Python int, and the least and most that it may be

    @property
    def cost(self) -> int:
        return sum(cost_of(node.op, node.dtype) for node in self.nodes if isinstance(node, Elementwise))

    def emit(self, flow: Flow, operands: Sequence[Parts]) -> Parts:
        for position, low, high in self.ranges:
            _require_within(flow, operands[position][0], low, high)
        known: dict[Node, Parts] = {}
        for node in self.nodes:
            args = [known[operand] for operand in node.operands]
            if isinstance(node, Input):
                known[node] = operands[node.slot]
            elif isinstance(node, Constant):
                value = node.value[()]
                parts = (value.real, value.imag) if node.dtype.kind == "c" else (value,)
                known[node] = tuple(flow.const(part, part_dtype(node.dtype)) for part in parts)
            elif isinstance(node, Check):
                _require_within(flow, args[0][0].to(I64), node.low, node.high)
            else:  # a broadcast, or the extreme that a check looks at, is the item itself
                known[node] = _elementwise(flow, node, args) if isinstance(node, Elementwise) else args[0]
        return known[self.result]


def _require_within(flow: Flow, number: Vec, low: int, high: int) -> None:
    if low > -(2**63) or high < 2**63 - 1:
        flow.back_out_if((number < max(low, -(2**63))) | (number > min(high, 2**63 - 1)))


def compute(flow: Flow, op: str, dtype: np.dtype, *args: Vec) -> Vec:
    known = {} if flow.computed is None else flow.computed
    if (key := (op, dtype, *((arg.ref, arg.dtype) for arg in args))) not in known:
        known[key] = arithmetic.compute(op, dtype, *args)
    return known[key]


def _elementwise(flow: Flow, node: Node, args: list[Parts]) -> Parts:
    if node.op in ("real", "imag"):
        return (args[0][node.op == "imag"],)
    if node.op == "complex":
        return args[0][0], args[1][0]
    parts = range(1 + (node.dtype.kind == "c"))
    return tuple(compute(flow, node.op, part_dtype(node.dtype), *(arg[k % len(arg)] for arg in args)) for k in parts)


def _refuse_to_pin(*slot: int) -> None:
    raise Unsupported("a number that must be constant")


def _argument(program: Program, position: int, operand: Operand, ranges: list[tuple[int, int, int]]) -> Any:
    def within(low: int, high: int) -> bool:
        ranges.append((position, low, high))
        return True

    sample = operand.sample()
    if operand.literal is not ...:
        return sample
    if type(sample) in (int, float):
        return Weak(operand.type, program.number(position, sample), _refuse_to_pin, within)
    return from_caller(position, sample if operand.ndim is not None else np.array(sample)[()])


def _defined(function: Any, args: list[Any]) -> Any:
    if not isinstance(function, Cast):
        return registry.call(function, *args)
    return (assignment.packed if function.is_store else assignment.converted)(args[0], function.dtype)


def _agrees(function: Callable[..., Any], operands: tuple[Operand, ...], result: Array) -> bool:
    real = function(*(operand.sample() for operand in operands))
    return type(real) is (result.dtype.type if result.is_scalar else np.ndarray) and real.dtype == result.dtype


@functools.lru_cache(maxsize=4096)
def formula(function: Any, *operands: Operand) -> Formula:
    program, ranges = Program(_refuse_to_pin, lambda: False), list[tuple[int, int, int]]()
    refusal = Unsupported(f"{registry.name_of(function)} of {', '.join(o.type.__name__ for o in operands)}")
    try:
        with program.active(), np.errstate(all="ignore"):
            result = _defined(function, [_argument(program, *pair, ranges) for pair in enumerate(operands)])
            if type(result) is not Array or not (isinstance(function, Cast) or _agrees(function, operands, result)):
                raise refusal
            node = result.node
    except (TypeError, ValueError, ArithmeticError):  # which NumPy raises too
        raise refusal from None
    nodes = evaluate.pending([*(check for check in program.graph if isinstance(check, Check)), node], ())
    allowed = Input | Elementwise | Reindex | Reduce | Check
    if node.dtype.num not in kinds.DTYPES or not all(isinstance(n, allowed) or n.literal is not None for n in nodes):
        raise refusal
    return Formula(tuple(nodes), node, result.is_scalar, tuple(ranges))
