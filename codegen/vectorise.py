"""Chooses the loops that run in vectors, by estimating each choice."""

import dataclasses
import math

from jitfuse.codegen import access
from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.instructions import MATHS_COUNTS, instructions_of
from jitfuse.codegen.loops import Body, Compute, Fold, Immediate, Load, Loop, Position, Statement, Store, walk

_MOST_LANES = 64
_LARGEST_SCRATCH_OF_VECTORS = 128
_LONG_LOOP = 128
_MANY_ITEMS = 1 << 17
_LARGEST_UNROLLED = 400  # instructions


def _likely(extent: ix.Extent) -> int:
    if isinstance(extent, int):
        return extent
    if any(symbol.usual is not None for symbol in ix.symbols(extent)):
        return max(ix.estimate(extent), 1)
    return max(ix.most(extent) - 1, 0) // 2 + 1


def likely_iterations(loop: Loop) -> float:
    return _likely(loop.extent) / (_likely(loop.share[1]) if loop.share and ix.is_size(loop.share[1]) else 1)


def _varying(loop: Loop) -> tuple[set[str], list[Statement]]:
    """Return the names whose values differ from turn to turn, and the statements that would work on vectors."""
    names, statements = {loop.var.text}, []
    for statement in walk(loop.body):
        match statement:
            case Position(_, index) | Load(_, _, index):
                inputs = {var.text for var in ix.variables(index)}
                varies = not names.isdisjoint(inputs) or (isinstance(statement, Load) and statement.buffer.scratch > 0)
            case Compute(_, _, _, args):
                varies = not names.isdisjoint(args)
            case _:
                varies = isinstance(statement, Fold | Store)
        if varies:
            statements.append(statement)
            names.add(getattr(statement, "name", ""))
    return names, statements


def _itemsize(statement: Statement) -> int:
    assert isinstance(statement, Load | Store | Fold | Compute)
    return (statement.buffer if isinstance(statement, Store) else statement).dtype.itemsize


def _plain_cost(statement: Statement) -> float:
    if isinstance(statement, Compute | Fold):
        return 4 if statement.op.startswith("arg") else instructions_of(statement.op, statement.dtype)
    return 0 if isinstance(statement, Immediate) else 1 + _combines(statement)


def _combines(statement: Statement) -> bool:
    return isinstance(statement, Store) and bool(statement.op)


def _access_cost(statement: Load | Store, var: ix.Var, varying: set[str], width: int) -> float:
    picked = any(v != var and v.text in varying for v in ix.variables(statement.address))
    stride = None if picked else ix.stride(statement.address, var)
    if not isinstance(stride, int) or _combines(statement):
        return 3.0 * width
    if abs(stride) <= 1:
        return 1 + (stride < 0)
    return 2.0 + abs(stride) / 2 if abs(stride) <= access.WIDEST_SHUFFLED_STRIDE else 1.5 * width


def _vectors_at_once(loop: Loop, varying: list[Statement], size: float, cpu: Cpu) -> int:
    """Return how many vectors an iteration takes. Several hide latency, until they no longer fit the registers.

    A maths function is one long chain, so it gains from four even then. That is more code, which only many items repay.
    """
    accumulators = sum(1 + s.op.startswith("arg") for s in varying if isinstance(s, Fold))
    room = cpu.registers // 16
    if size > _LARGEST_UNROLLED or accumulators > 4 * room:
        return 1
    is_long = _likely(loop.extent) >= _MANY_ITEMS and likely_iterations(loop) >= 4 * _LONG_LOOP
    has_maths = any(isinstance(s, Compute) and s.op in MATHS_COUNTS for s in varying)
    is_contiguous = all(ix.stride(s.address, loop.var) == 1 for s in varying if isinstance(s, Load | Store))
    return 4 if accumulators <= 2 * room and (size <= 24 * room or (is_long and has_maths and is_contiguous)) else 2


def _as_vectors(loop: Loop, cpu: Cpu) -> tuple[Loop, float]:
    names, varying = _varying(loop)
    data = [s for s in varying if isinstance(s, Load | Store | Fold) or (isinstance(s, Compute) and s.dtype != "int64")]
    width = cpu.vector_bytes // max(map(_itemsize, data), default=8)
    vectors = set(map(id, varying))

    def cost(body: Body) -> float:
        total = 0.0
        for statement in body:
            if isinstance(statement, Loop):
                total += likely_iterations(statement) * cost(statement.body)
            elif isinstance(statement, Load | Store) and id(statement) in vectors:
                total += _access_cost(statement, loop.var, names, width)
            else:
                total += _plain_cost(statement)
        return total

    size = sum(
        _access_cost(s, loop.var, names, width) if isinstance(s, Load | Store) else _plain_cost(s) for s in varying
    )
    lanes = min(width * _vectors_at_once(loop, varying, size, cpu), _MOST_LANES)
    while lanes > width and lanes > likely_iterations(loop):
        lanes //= 2
    if isinstance(loop.var.extent, int):
        lanes = min(lanes, loop.var.extent)
    elif lanes > width:  # the last turn does the work of all its lanes, however few are left
        lanes = max(width, lanes // (2 if likely_iterations(loop) >= _LONG_LOOP else 4))
    finish = len(loop.folds) * 4 * math.log2(max(lanes, 2))
    return dataclasses.replace(loop, lanes=lanes), math.ceil(likely_iterations(loop) / width) * cost(loop.body) + finish


def vectorise(body: Body, cpu: Cpu) -> tuple[Body, float]:
    """Return the body with lanes on its best loops, and the instructions that it then takes."""
    statements: list[Statement] = []
    total = 0.0
    for statement in body:
        cost = _plain_cost(statement)
        if isinstance(statement, Loop):
            inner, cost = vectorise(statement.body, cpu)
            choices = [(dataclasses.replace(statement, body=inner), (cost + 1) * likely_iterations(statement))]
            if _may_be_vector(statement):
                choices.append(_as_vectors(statement, cpu))
            statement, cost = min(choices, key=lambda choice: choice[1])
        statements.append(statement)
        total += cost
    return tuple(statements), total


def _only_combines(loop: Loop) -> bool:
    """Return whether a loop's stores all combine and stand in its own body, so that lanes keep them in order."""
    stores = [statement for statement in walk(loop.body) if isinstance(statement, Store)]
    return bool(stores) and all(store.op and store in loop.body for store in stores)


def _may_be_vector(loop: Loop) -> bool:
    if (loop.ordered and not _only_combines(loop)) or loop.var.extent == 1:
        return False
    inner = [statement for statement in walk(loop.body) if isinstance(statement, Loop)]
    scratch = [s.buffer.scratch for nested in inner for s in nested.body if isinstance(s, Store)]
    return not any(nested.share for nested in inner) and max(scratch, default=0) <= _LARGEST_SCRATCH_OF_VECTORS
