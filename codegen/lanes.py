"""Decides whether a loop with branches and loops inside it runs its independent turns in vector lanes, under masks."""

import dataclasses

from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.instructions import instructions_of
from jitfuse.codegen.latency import INSTRUCTIONS_A_CYCLE, carried_cycles
from jitfuse.codegen.loops import (
    Assign,
    Body,
    Compute,
    Copy,
    Fold,
    If,
    Load,
    Loop,
    Position,
    Read,
    Statement,
    Store,
    Variable,
    While,
    walk,
)

_TYPICAL_TURNS = 16  # of a `While`
_MOST_COUNTED = 1 << 32  # turns of one whose bound is taken for its count
_MISPREDICTION = 8  # what a branch on the data costs scalar code, on average
_DIVERGENCE = 1.5  # how much longer the slowest lane of a `While` runs than the average one
_LEAST_GAIN = 1.3
_MASKED_STORE = 8
_ALIASING_ITEMS = 256  # lanes that lie a multiple of this apart compete for a few sets of the cache
_SHORT_BODY = 60  # instructions, in which one vector leaves the processor waiting on its own results


def _varying(loop: Loop) -> set[str]:
    """Return the names of the values that may differ from lane to lane."""
    names, statements = {loop.var.text}, list(walk(loop.body))
    inner = [s for s in statements if isinstance(s, If | While | Loop)]
    declared = {s for s in statements if isinstance(s, Variable)}
    for block in inner:  # a variable that outlives the branch or turn that assigns it has a value for each lane
        own = {s for s in walk(block.body) if isinstance(s, Variable)}
        names.update(
            s.variable.name for s in walk(block.body) if isinstance(s, Assign) and s.variable in declared - own
        )
    for statement in statements:
        match statement:
            case Position(name, index) | Load(name, _, index):
                inputs = {var.text for var in ix.variables(index)}
            case Compute(name, _, _, args):
                inputs = set(args)
            case Read(name, variable):
                inputs = {variable.name}
            case Assign(variable, value):
                name, inputs = variable.name, {value}
            case Fold(name):
                inputs = names
            case _:
                continue
        if not names.isdisjoint(inputs):
            names.add(name)
    return names


def _is_possible(loop: Loop, varying: set[str], countdown: Variable) -> bool:
    for statement in walk(loop.body):
        match statement:
            case Copy():
                return False
            case Load(_, buffer) | Store(buffer) if buffer.scratch:
                return False
            case Store(_, address) if varying.isdisjoint(var.text for var in ix.variables(address)):
                return False  # each lane would need an array of its own
            case Store(buffer) if buffer.private:
                return False
            case Loop() if statement.lanes > 1 or any(size.text in varying for size in ix.symbols(statement.extent)):
                return False
            case Assign(variable, value) if variable == countdown and value in varying:
                return False
    return True


class _Estimate:
    """The cost of a turn of `width` lanes, of which one is plain scalar code."""

    def __init__(self, loop: Loop, varying: set[str], width: int) -> None:
        self.var, self.varying, self.width = loop.var, varying, width

    def _access(self, access: Load | Store) -> float:
        others = {var.text for var in ix.variables(access.address)} - {self.var.text}
        stride = ix.stride(access.address, self.var) if self.varying.isdisjoint(others) else None
        if self.width == 1 or (isinstance(access, Load) and stride in (0, 1)):
            return 1
        if stride == 1:
            return _MASKED_STORE
        is_plain = stride is not None and not (isinstance(access, Store) and access.mask)
        return (2 if is_plain else 4) * self.width

    def _statement(self, statement: Statement) -> float:
        is_scalar = self.width == 1
        match statement:
            case Compute(name, dtype, op) | Fold(name, dtype, op):
                by_lanes = op.startswith("libm_") or (dtype.kind in "iu" and op in ("floor_divide", "remainder"))
                return instructions_of(op, dtype) * (self.width if by_lanes and name in self.varying else 1)
            case Load() | Store():
                return self._access(statement)
            case If(is_rare=False):
                return (
                    _MISPREDICTION / 2 + self.body(statement.body) / 2 if is_scalar else 3 + self.body(statement.body)
                )
            case While():
                waiting = INSTRUCTIONS_A_CYCLE * carried_cycles(statement.body, in_lanes=not is_scalar)
                turn = max(2 + self.body(statement.body), waiting)
                if statement.test not in self.varying and statement.counter.extent <= _MOST_COUNTED:
                    return statement.counter.extent * turn
                turns = min(_TYPICAL_TURNS, statement.counter.extent) * (1 if is_scalar else _DIVERGENCE)
                return turns * turn + 2 * _MISPREDICTION
            case Loop():
                return ix.estimate(statement.extent) * (1 + self.body(statement.body))
        return 0.3 if isinstance(statement, Assign) and not is_scalar else 0

    def body(self, body: Body) -> float:
        return sum(map(self._statement, body))


def with_lanes(loop: Loop, countdown: Variable, cpu: Cpu) -> Loop:
    """Return the loop with several lanes if that is possible and pays. `countdown` is shared by all lanes."""
    width, varying = cpu.vector_bytes // 8, _varying(loop)
    if ix.estimate(loop.extent) < width or not _is_possible(loop, varying, countdown):
        return loop
    vector = _Estimate(loop, varying, width)
    if _LEAST_GAIN * vector.body(loop.body) >= width * _Estimate(loop, varying, 1).body(loop.body):
        return loop
    loops = [vector.body(s.body) for s in walk(loop.body) if isinstance(s, While)]
    is_waiting = bool(loops) and max(loops) <= _SHORT_BODY and ix.estimate(loop.extent) >= 8 * width
    steps = (ix.stride(s.address, loop.var) for s in walk(loop.body) if isinstance(s, Load | Store))
    crowds_a_set = any(isinstance(step, int) and step and step % _ALIASING_ITEMS == 0 for step in steps)
    return dataclasses.replace(loop, lanes=2 * width if is_waiting and not crowds_a_set else width)
