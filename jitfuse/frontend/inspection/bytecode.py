"""What a function's bytecode tells. It is only read, and where it is unclear the answer is the cautious one."""

import dis
import functools
import inspect
import itertools
from types import CodeType, FrameType
from typing import Literal

# Of a name: f(...), f.x, isinstance(..., f), and `is f` or the like, which reads nothing of it.
Role = Literal["called", "owner", "instance test", "compared", "other"]

_SEES_THE_FRAME = frozenset({"globals", "locals", "vars", "eval", "exec", "dir", "breakpoint"})
CALLS = frozenset({"CALL", "CALL_KW", "CALL_FUNCTION_EX", "PRECALL", "KW_NAMES"})
LONGEST_EXPRESSION = 400  # instructions
_BEFORE_A_CALL = ("LOAD_CONST", "PUSH_NULL")  # the names of its keywords, or that it has none; both have its span
_LOADS = ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD", "LOAD_DEREF", "LOAD_FAST")


def nested(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _assignment(instruction: dis.Instruction, outside: frozenset[str]) -> str | None:
    name, argument = instruction.opname, instruction.argval
    if name in ("STORE_GLOBAL", "DELETE_GLOBAL"):
        return f"assigns the global {argument}"
    return (
        f"assigns the nonlocal {argument}" if name in ("STORE_DEREF", "DELETE_DEREF") and argument in outside else None
    )


@functools.lru_cache(maxsize=2048)
def assigns_outside(code: CodeType) -> str | None:
    """Say which global or free variable the code assigns, if any. Only a trace of every path can follow that."""
    outside = frozenset(code.co_freevars)
    return next(filter(None, (_assignment(instruction, outside) for instruction in all_instructions(code))), None)


def _bypass(code: CodeType, outside: frozenset[str], is_inner: bool = False) -> str | None:
    for before, instruction in itertools.pairwise(instructions_of(code)):
        name, argument = instruction.opname, instruction.argval
        is_own_statement = name.startswith("STORE") and not is_inner and (before.opname, before.arg) != ("COPY", 1)
        if not is_own_statement and (how := _assignment(instruction, outside)):
            return how
        if name == "LOAD_BUILD_CLASS":
            return "defines a class"
        if name == "LOAD_GLOBAL" and argument in _SEES_THE_FRAME:
            return f"uses {argument}()"
        if name in ("LOAD_ATTR", "LOAD_METHOD") and argument in (
            "__globals__",
            "__closure__",
            "_getframe",
            "currentframe",
        ):
            return f"uses {argument}"
    return next(filter(None, (_bypass(inner, outside & set(inner.co_freevars), True) for inner in nested(code))), None)


@functools.lru_cache(maxsize=2048)
def bypass(code: CodeType) -> str | None:
    """Return how this code would get round the membrane, or None if it would not."""
    return _bypass(code, frozenset(code.co_freevars))


def span_of(instruction: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]] | None:
    if instruction.positions is None:
        return None
    line, last_line, column, last_column = instruction.positions
    if line is None or last_line is None or column is None or last_column is None:
        return None
    return (line, column), (last_line, last_column)


def enclosing(instructions: list[dis.Instruction], at: int) -> tuple[int, bool] | None:
    """Return the instruction of the next larger expression in the source, and whether the two start together.

    Source positions mean the same in every version of Python.
    """
    span = span_of(instructions[at])
    for position, parent in enumerate(instructions[at + 1 : at + LONGEST_EXPRESSION], at + 1):
        outer = None if parent.opname in _BEFORE_A_CALL else span_of(parent)
        if span and outer and outer != span and outer[0] <= span[0] and span[1] <= outer[1]:
            return position, outer[0] == span[0]
    return None


def _role(instructions: list[dis.Instruction], at: int) -> Role:
    """Return the role of an instruction's result."""
    if instructions[at + 1].opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"):
        return "owner"
    if not (found := enclosing(instructions, at)):
        return "other"
    position, is_first = found
    parent = instructions[position]
    if parent.opname in CALLS and is_first:
        return "called"
    if parent.opname in CALLS and (call := span_of(parent)):
        loads = (i for i in instructions[:at] if i.opname == "LOAD_GLOBAL")
        callee = [i.argval for i in loads if (span := span_of(i)) and span[0] == call[0]]
        return "instance test" if callee == ["isinstance"] else "compared" if callee == ["issubclass"] else "other"
    if parent.opname == "BUILD_TUPLE" or parent.argrepr == "|":
        return "other" if _role(instructions, position) in ("called", "owner", "other") else "compared"
    return "compared" if parent.opname in ("IS_OP", "COMPARE_OP", "MATCH_CLASS") else "other"


@functools.lru_cache(maxsize=512)
def all_instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


@functools.lru_cache(maxsize=512)
def instructions_of(code: CodeType) -> list[dis.Instruction]:
    return [instruction for instruction in all_instructions(code) if instruction.opname != "EXTENDED_ARG"]


@functools.lru_cache(maxsize=4096)
def role_at(code: CodeType, offset: int, of_result: bool) -> Role:
    """Return the role of what the instruction at this offset loads, or of the result of the call there."""
    instructions = instructions_of(code)
    at = max(position for position, instruction in enumerate(instructions) if instruction.offset <= offset)
    if instructions[at].opname == "MATCH_CLASS":  # which asks its subject for `__class__`
        return "compared"
    if instructions[at].opname == "PRECALL":
        at += 1
    return (
        _role(instructions, at) if instructions[at].opname.startswith(("CALL",) if of_result else _LOADS) else "other"
    )


@functools.lru_cache(maxsize=4096)
def role_of(code: CodeType, variable: str) -> Role:
    """Return the role that a parameter or a cell has wherever it is read."""
    if variable == "__class__":  # which is there for super()
        return "owner"
    instructions = instructions_of(code)
    roles = {role_of(inner, variable) for inner in nested(code) if variable in inner.co_freevars}
    for at, instruction in enumerate(instructions):
        if "LOAD_FAST" in instruction.opname or instruction.opname == "LOAD_DEREF":
            loaded = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
            if variable in loaded[:-1]:  # one of two loads in one instruction, whose place in the source is lost
                return "other"
            if variable == loaded[-1]:
                role = _role(instructions, at)
                roles.add(role if len(loaded) == 1 or role == "owner" else "other")
    if roles and roles <= {"instance test", "compared"}:
        return "compared"
    return "owner" if roles <= {"called", "owner", "instance test"} else "other"


def is_comparison(code: CodeType, offset: int) -> bool:
    return any(i.offset == offset and i.opname == "COMPARE_OP" for i in instructions_of(code))


def loads_a_global(code: CodeType, offset: int) -> bool:
    return dis.opname[code.co_code[offset]] == "LOAD_GLOBAL"


def is_in_place(code: CodeType, offset: int) -> bool:
    return any(
        i.offset == offset and i.opname == "BINARY_OP" and i.argrepr.endswith("=") for i in instructions_of(code)
    )


@functools.lru_cache(maxsize=2048)
def compares_identity(code: CodeType) -> bool:
    """Return whether the code uses `is` on something other than a literal."""
    pairs = itertools.pairwise(instructions_of(code))
    found = any(test.opname == "IS_OP" and operand.opname != "LOAD_CONST" for operand, test in pairs)
    return found or any(map(compares_identity, nested(code)))


@functools.lru_cache(maxsize=2048)
def compares_with_a_bool(code: CodeType) -> bool:
    """Return whether it uses `is True` or `is False`."""
    pairs = itertools.pairwise(instructions_of(code))
    return any(test.opname == "IS_OP" and type(operand.argval) is bool for operand, test in pairs)


def has_handler(frame: FrameType) -> bool:
    """Return whether an exception raised now would meet an `except`, `finally` or `with` in this frame."""
    code, offset = frame.f_code, frame.f_lasti
    if not code.co_exceptiontable:
        return False
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    for _ in entries:  # Python has handlers of its own, which tidy up and raise again
        offset = next((entry.target for entry in entries if entry.start <= offset < entry.end), -1)
        if offset < 0:
            return False
        if dis.opname[code.co_code[offset]] == "PUSH_EXC_INFO":
            return True
    return False


@functools.lru_cache(maxsize=2048)
def handles_exceptions(code: CodeType) -> bool:
    """Return whether it, or a function inside it, has an `except`, `finally` or `with`."""
    return any(i.opname == "PUSH_EXC_INFO" for i in instructions_of(code)) or any(map(handles_exceptions, nested(code)))


@functools.lru_cache(maxsize=2048)
def has_generator_with_handler(code: CodeType) -> bool:
    """Return whether it is or holds a generator that could run a `finally` when it is dropped."""
    is_generator = code.co_flags & inspect.CO_GENERATOR
    return handles_exceptions(code) if is_generator else any(map(has_generator_with_handler, nested(code)))


def _catches_everything(code: CodeType) -> bool:
    pairs = ((a.opname, b.opname) for a, b in itertools.pairwise(instructions_of(code)))
    is_bare = ("PUSH_EXC_INFO", "POP_TOP") in pairs or _follows_other_clauses(code)
    return is_bare or "BaseException" in code.co_names or any(map(_catches_everything, nested(code)))


def _follows_other_clauses(code: CodeType) -> bool:
    """Return whether a bare `except` comes after one that names a class."""
    instructions = instructions_of(code)
    next_clauses = {b.argval for a, b in itertools.pairwise(instructions) if a.opname == "CHECK_EXC_MATCH"}
    return any(i.offset in next_clauses and i.opname == "POP_TOP" for i in instructions)


@functools.lru_cache(maxsize=2048)
def may_retry(code: CodeType) -> bool:
    """Return whether a loop in it could catch a `BaseException` and try again for ever."""
    return has_loop(code) and _catches_everything(code)


def _adds_to_target(sum_: list[dis.Instruction], target: list[dis.Instruction]) -> bool:
    """Return whether an expression's left operand is what the target names, as in `a.n = a.n + 1`."""
    *owner, store = target
    if len(sum_) < len(target) + 2 or any((a.opname, a.argval) != (b.opname, b.argval) for a, b in zip(owner, sum_)):
        return False
    load, *right, _ = sum_[len(owner) :]
    is_item = store.opname == "STORE_SUBSCR" and (load.opname == "BINARY_SUBSCR" or load.argrepr == "[]")
    is_attribute = (store.opname, load.opname, load.argval) == ("STORE_ATTR", "LOAD_ATTR", store.argval)
    depths = itertools.accumulate(dis.stack_effect(i.opcode, i.arg) for i in right)
    return (is_item or is_attribute) and min(depths) > 0 and not any(i.opcode in dis.hasjrel for i in right)


@functools.lru_cache(maxsize=4096)
def is_accumulating(code: CodeType, offset: int, with_calls: bool) -> bool:
    """Return whether the store at this offset adds to its target or subtracts from it, with no call unless allowed."""
    earlier = [i for i in instructions_of(code) if i.offset <= offset]
    at = next((k for k in reversed(range(len(earlier))) if earlier[k].argrepr in ("+=", "-=", "+", "-")), None)
    if at is None or earlier[at].opname != "BINARY_OP" or not (span := span_of(earlier[at])):
        return False
    inside = itertools.takewhile(lambda i: (own := span_of(i)) and own[0] >= span[0], reversed(earlier[: at + 1]))
    operation, target = list(inside)[::-1], earlier[at + 1 :]
    if earlier[at].argrepr.endswith("="):
        adds = {i.opname for i in target[:-1]} == {"SWAP"}
    else:
        adds = _adds_to_target(operation, target)
    return adds and (with_calls or not any(i.opname in CALLS for i in operation))


@functools.lru_cache(maxsize=512)
def assigned_names(code: CodeType) -> frozenset[object]:
    """Return the attributes, the constant keys and the variables from outside that the code assigns."""
    instructions = instructions_of(code)
    keys = [
        first.argval
        for first, second in itertools.pairwise(instructions)
        if first.opname == "LOAD_CONST" and type(first.argval) is str
        if second.opname == "STORE_SUBSCR" or (second.opname, second.arg) == ("COPY", 2)
    ]
    return frozenset(
        [*keys, *(i.argval for i in instructions if i.opname in ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF"))]
    )


@functools.lru_cache(maxsize=4096)
def is_discarded(code: CodeType, offset: int) -> bool:
    """Return whether nothing is done with the result of the call at this offset."""
    later = [i.opname for i in instructions_of(code) if i.offset > offset][:2]
    return later[0] == "POP_TOP" or (later == ["CALL", "POP_TOP"] and dis.opname[code.co_code[offset]] == "PRECALL")


@functools.lru_cache(maxsize=4096)
def place_at(code: CodeType, offset: int) -> tuple[str, int, int]:
    """Return the file, line and column at which an instruction's expression ends. A loop's next item has column -1."""
    instruction = next(i for i in reversed(instructions_of(code)) if i.offset <= offset)
    start, end = span_of(instruction) or ((0, 0), (0, 0))
    return (code.co_filename, start[0], -1) if instruction.opname == "FOR_ITER" else (code.co_filename, *end)


def attribute_after(code: CodeType, offset: int) -> str | None:
    """Return the attribute that the next larger expression reads, if it does, of the result of the call here."""
    instructions = instructions_of(code)
    found = enclosing(instructions, max(at for at, each in enumerate(instructions) if each.offset <= offset))
    parent = instructions[found[0]] if found and found[1] else None
    return parent.argval if parent and parent.opname in ("LOAD_ATTR", "LOAD_METHOD") else None


def text_at(code: CodeType, offset: int) -> str:
    """Return the name of the instruction at an offset, and after a space its argument."""
    instruction = next(i for i in reversed(instructions_of(code)) if i.offset <= offset)
    return f"{instruction.opname} {instruction.argrepr}"


@functools.lru_cache(maxsize=2048)
def names_in(code: CodeType) -> frozenset[str]:
    """Return the names by which the code, or a function inside it, may read attributes."""
    strings = (constant for constant in code.co_consts if type(constant) is str and constant.isidentifier())
    return frozenset([*code.co_names, *strings]).union(*map(names_in, nested(code)))


def has_jump(code: CodeType) -> bool:
    return any(instruction.opcode in dis.hasjrel for instruction in instructions_of(code))


def has_loop(code: CodeType) -> bool:
    return any("JUMP_BACKWARD" in i.opname for i in instructions_of(code)) or any(map(has_loop, nested(code)))


@functools.lru_cache(maxsize=4096)
def is_in_loop(code: CodeType, offset: int) -> bool:
    """Return whether an instruction is in a loop.

    The first test of a `while` counts, though it lies just before the loop. It has the same place in the source as the
    last.
    """
    instructions = instructions_of(code)
    here = next(i for i in reversed(instructions) if i.offset <= offset)
    spans = [
        (i.argval, i.offset) for i in instructions if "JUMP_BACKWARD" in i.opname and "NO_INTERRUPT" not in i.opname
    ]
    inside = [i for i in instructions if any(first <= i.offset <= last for first, last in spans)]
    return any(i is here or (span_of(i) and span_of(i) == span_of(here)) for i in inside)


@functools.lru_cache(maxsize=4096)
def loops_around(code: CodeType, offset: int) -> tuple[str, ...]:
    """Return "for" or "while" for each loop that an instruction is in."""
    instructions = [i for i in instructions_of(code) if i.opname != "EXTENDED_ARG"]
    jumps = [i for i in instructions if "JUMP_BACKWARD" in i.opname and "NO_INTERRUPT" not in i.opname]
    starts = {jump.argval for jump in jumps if jump.argval <= offset <= jump.offset}
    heads = (next(i for i in instructions if i.offset >= start) for start in starts)
    return tuple("for" if head.opname == "FOR_ITER" else "while" for head in heads)


def may_name_a_caller(code: CodeType) -> bool:
    """Return whether the code calls something named `warn`, or passes a `stacklevel`."""
    keywords = (constant for constant in code.co_consts if type(constant) is tuple)
    return "warn" in code.co_names or any("stacklevel" in names for names in keywords)
