"""What bytecode tells of where a value goes. Where it is unclear, a value counts as passed on."""

import bisect
import dis
import functools
import inspect
from types import CodeType
from typing import Literal, NamedTuple

from jitfuse.frontend.inspection.bytecode import CALLS, LONGEST_EXPRESSION, enclosing, instructions_of, nested, span_of


class Argument(NamedTuple):
    """The use of a value that goes straight to the function in this global."""

    callee: str


# "operated on": it is subscripted or iterated over, or one of its attributes is read or assigned.
Use = Literal["called", "operated on", "compared by identity", "returned", "passed on"] | Argument

_ON_THE_TOP = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "GET_ITER", "FOR_ITER", "IMPORT_FROM")
_SUBSCRIPTS = ("BINARY_SUBSCR", "STORE_SUBSCR")
_ENDS_A_STATEMENT = ("STORE_", "POP_TOP", "POP_JUMP", "RETURN_", "FOR_ITER")
_MAY_RETURN_OUTSIDE = inspect.CO_NESTED | inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def _names(instruction: dis.Instruction) -> tuple[str, ...]:
    return instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)


def _position(instructions: list[dis.Instruction], offset: int) -> int:
    at = bisect.bisect_right(instructions, offset, key=lambda instruction: instruction.offset) - 1
    return at + (instructions[at].opname == "PRECALL")


def _as_argument(instructions: list[dis.Instruction], call: int) -> Use:
    """Return the use of an argument of the call at this position."""
    whole = span_of(instructions[call])
    starts = [i for i in instructions[:call] if whole and (span := span_of(i)) and span[0] == whole[0] and span < whole]
    callee = [i for i in starts if i.opname != "PUSH_NULL"]
    return Argument(callee[0].argval) if [i.opname for i in callee] == ["LOAD_GLOBAL"] else "passed on"


def _use(code: CodeType, at: int) -> Use:
    """Return the use of this instruction's result, which the next larger expression in the source shows."""
    instructions = instructions_of(code)
    if instructions[at + 1].opname == "RETURN_VALUE":
        return "passed on" if code.co_flags & _MAY_RETURN_OUTSIDE else "returned"
    if instructions[at + 1].opname in _ON_THE_TOP:
        return "operated on"
    if not (found := enclosing(instructions, at)):
        return "passed on"
    position, is_first = found
    parent = instructions[position]
    if parent.opname in CALLS and is_first:
        return "called"
    if parent.opname in CALLS and parent.opname != "CALL_FUNCTION_EX":
        return _as_argument(instructions, position)
    if (parent.opname in _SUBSCRIPTS or parent.argrepr == "[]") and is_first:
        return "operated on"
    is_test = any(i.opname == "IS_OP" for i in instructions[position : position + 2] if span_of(i) == span_of(parent))
    is_literal = position - 1 > at and instructions[position - 1].opname == "LOAD_CONST"
    return "compared by identity" if is_test and not is_literal else "passed on"


@functools.lru_cache(maxsize=4096)
def of_variable(code: CodeType, variable: str) -> frozenset[Use]:
    """Return the uses of a variable wherever it is read, in inner functions too."""
    instructions = instructions_of(code)
    found = {use for inner in nested(code) if variable in inner.co_freevars for use in of_variable(inner, variable)}
    for at, instruction in enumerate(instructions):
        name = instruction.opname
        if name == "LOAD_DEREF" or ("LOAD_FAST" in name and variable not in code.co_cellvars + code.co_freevars):
            *others, last = _names(instruction)[name.startswith("STORE") :]
            if variable == last and (len(_names(instruction)) == 1 or instructions[at + 1].opname in _ON_THE_TOP):
                found.add(_use(code, at))
            elif variable in (*others, last):  # one of two in one instruction, whose places in the source are lost
                found.add("compared by identity" if instructions[at + 1].opname == "IS_OP" else "passed on")
    return frozenset(found)


@functools.lru_cache(maxsize=4096)
def of_result(code: CodeType, offset: int) -> frozenset[Use]:
    """Return the uses of what the instruction at this offset gives, or of the variable that it is assigned to."""
    instructions = instructions_of(code)
    at = _position(instructions, offset)
    if at + 1 == len(instructions):
        return frozenset({"passed on"})
    following = instructions[at + 1]
    if following.opname.startswith(("STORE_FAST", "STORE_DEREF")) and _names(following)[0] not in code.co_freevars:
        return of_variable(code, _names(following)[0])
    return frozenset({_use(code, at)})


@functools.lru_cache(maxsize=1024)
def names_a_numpy_bool(code: CodeType) -> bool:
    """Return whether the code may compare something with `np.True_` or `np.False_` by identity."""
    return bool({"True_", "False_"} & set(code.co_names)) and any(i.opname == "IS_OP" for i in instructions_of(code))


@functools.lru_cache(maxsize=1024)
def in_right_operand(code: CodeType, earlier: int, offset: int) -> Literal["part", "whole", None]:
    """Return how much of the right operand of an `is` this instruction gives, if the earlier one is in it too."""
    instructions = instructions_of(code)
    first, at = (_position(instructions, place) for place in (earlier, offset))
    parts = span_of(instructions[first]), span_of(instructions[at])
    for last in range(at, min(at + LONGEST_EXPRESSION, len(instructions) - 1)):
        whole = span_of(instructions[last]) if instructions[last + 1].opname == "IS_OP" else None
        if whole and all(part and whole[0] <= part[0] and part[1] <= whole[1] for part in parts):
            return "whole" if last == at else "part"
    return None


@functools.lru_cache(maxsize=1024)
def ends_a_statement(code: CodeType, start: int, end: int) -> bool:
    """Return whether a statement ends between these offsets, and leaves none of its operands on the stack."""
    between = [i for i in instructions_of(code) if start <= i.offset <= end and i.positions]
    lines = {i.positions.lineno for i in between if i.positions}
    return len(lines) > 1 and any(i.opname.startswith(_ENDS_A_STATEMENT) for i in between[:-1])
