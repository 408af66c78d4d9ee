"""What bytecode tells of a `for` statement. It is only read, and where it is unclear a variable counts as needed."""

import dis
import functools
import inspect
from types import CodeType
from typing import NamedTuple

from jitfuse.frontend.inspection.bytecode import all_instructions

_ENDS_A_PATH = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")
_ITERATES = frozenset({"enumerate", "zip"})
_COLLECTS = ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Variables(NamedTuple):
    """The variables that are live at the head of a loop."""

    carried: frozenset[str]  # a turn may read them before it assigns them
    kept: frozenset[str]  # only code after the loop may
    appended: frozenset[str]  # carried, and a turn does nothing with them but call `append`
    has_exit: bool  # whether a turn can leave the loop


@functools.lru_cache(maxsize=256)
def _flow(code: CodeType) -> tuple[list[dis.Instruction], list[list[int]]]:
    """Return the code's instructions, and for each the positions of those that can run next."""
    instructions = all_instructions(code)
    position = {instruction.offset: at for at, instruction in enumerate(instructions)}
    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    following = []
    for at, instruction in enumerate(instructions):
        targets = [entry.target for entry in handlers if entry.start <= instruction.offset < entry.end]
        targets += [instruction.argval] if instruction.opcode in dis.hasjrel else []
        goes_on = not instruction.opname.startswith(_ENDS_A_PATH) and at + 1 < len(instructions)
        following.append([position[target] for target in targets] + ([at + 1] if goes_on else []))
    return instructions, following


@functools.lru_cache(maxsize=256)
def _accesses(code: CodeType) -> tuple[list[str], list[tuple[int, int]]]:
    """Return the code's variables, and for each instruction the bits of those that it reads and that it assigns."""
    bits: dict[str, int] = {}
    found = []
    for instruction in _flow(code)[0]:
        is_access = instruction.opcode in dis.haslocal or "_FAST" in instruction.opname
        names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
        own = [bits.setdefault(name, 1 << len(bits)) for name in names] if is_access else []
        stores = instruction.opname.count("STORE_FAST")  # an instruction that does both stores first
        found.append((sum({*own[stores:]}), sum({*own[:stores]})))
    return list(bits), found


def _needed(code: CodeType, head: int, among: set[int]) -> frozenset[str]:
    """Return the variables that some path from `head`, through these instructions, reads before it assigns them."""
    following, (names, accesses) = _flow(code)[1], _accesses(code)
    needed = dict.fromkeys(sorted(among, reverse=True), 0)
    changed = True
    while changed:
        changed = False
        for at, known in needed.items():
            bits, assigned = accesses[at]
            for later in following[at]:
                bits |= needed.get(later, 0)
            needed[at] = bits & ~assigned
            changed |= needed[at] != known
    return frozenset(name for bit, name in enumerate(names) if needed[head] >> bit & 1)


def _turn(code: CodeType, entry: int, head: int) -> set[int]:
    """Return the instructions from which the head can be reached without entering the loop anew."""
    following, found, size = _flow(code)[1], {head}, 0
    while size < len(found):
        size = len(found)
        found.update(at for at in reversed(range(len(following))) if at != entry and found.intersection(following[at]))
    return found


def _only_appended(code: CodeType, turn: set[int]) -> set[str]:
    instructions, uses = _flow(code)[0], dict[bool, set[str]]({True: set(), False: set()})
    for at in turn:
        if "_FAST" in (instruction := instructions[at]).opname:
            *others, last = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
            then = instructions[at + 1]
            loads = instruction.opname.removesuffix("_BORROW").removesuffix("_CHECK").endswith("LOAD_FAST")
            uses[loads and then.opname in ("LOAD_METHOD", "LOAD_ATTR") and then.argval == "append"].add(last)
            uses[False].update(others)
    return uses[True] - uses[False]


def _head(instructions: list[dis.Instruction], at: int) -> int | None:
    """Return the position of the FOR_ITER that takes the iterator which this instruction makes, if there is one."""
    head = next((k for k in range(at + 1, len(instructions)) if instructions[k].opname != "EXTENDED_ARG"), at)
    return head if (instructions[at].opname, instructions[head].opname) == ("GET_ITER", "FOR_ITER") else None


def _is_comprehension(instructions: list[dis.Instruction], head: int) -> bool:
    """Return whether a loop's turns add to a collection that lies on the stack below its iterator."""
    ends: list[int] = []
    for instruction in instructions[head:]:
        ends = [end for end in ends if end > instruction.offset]
        ends += [instruction.argval] if instruction.opname == "FOR_ITER" else []
        if instruction.offset >= instructions[head].argval:
            break
        if instruction.opname in _COLLECTS and (instruction.arg or 0) > len(ends):
            return True
    return False


def _position(instructions: list[dis.Instruction], offset: int) -> int:
    return max(at for at, instruction in enumerate(instructions) if instruction.offset <= offset)


@functools.lru_cache(maxsize=1024)
def loop_at(code: CodeType, offset: int) -> Variables | None:
    """Return the variables of the `for` that asks for its iterator at this offset, or None if it cannot be rolled."""
    instructions = _flow(code)[0]
    entry = _position(instructions, offset)
    head = _head(instructions, entry)
    if head is None or code.co_flags & _SUSPENDS or _is_comprehension(instructions, head):
        return None
    # Inner functions read cells, and super() reads the first argument, with no instruction here.
    unseen = {*code.co_cellvars, *code.co_freevars, *(code.co_varnames[:1] if "__class__" in code.co_freevars else ())}
    carried = _needed(code, head, turn := _turn(code, entry, head)) | unseen
    kept = _needed(code, head, set(range(len(instructions)))) - carried
    has_exit = any("JUMP_" in instructions[at].opname and not turn.issuperset(_flow(code)[1][at][-2:]) for at in turn)
    return Variables(carried, kept, frozenset(_only_appended(code, turn) - unseen), has_exit)


def _start(instruction: dis.Instruction) -> object:
    return instruction.positions and (instruction.positions.lineno, instruction.positions.col_offset)


@functools.lru_cache(maxsize=1024)
def wrappers_at(code: CodeType, offset: int) -> tuple[str, ...] | None:
    """Return the globals that take the result of the call at this offset to a `for`, or None if it goes elsewhere."""
    instructions = _flow(code)[0]
    at = _position(instructions, offset)
    at += instructions[at].opname == "PRECALL"
    if not instructions[at].opname.startswith("CALL"):
        return None
    above = 0  # how many values lie on top of the result
    for later, instruction in enumerate(instructions[at + 1 :], at + 1):
        if _head(instructions, later) is not None and not above:
            return () if loop_at(code, instruction.offset) else None
        if instruction.opcode in dis.hasjrel:
            return None
        above += dis.stack_effect(instruction.opcode, instruction.arg)
        if above < 0 and instruction.opname in ("PRECALL", "CALL", "CALL_KW"):
            callees = [
                i.argval for i in instructions[:at] if i.opname == "LOAD_GLOBAL" and _start(i) == _start(instruction)
            ]
            further = wrappers_at(code, instruction.offset)
            return None if further is None or len(callees) != 1 else (*callees, *further)
        takes_the_top = not above and not instruction.opname.startswith(("EXTENDED_ARG", "KW_NAMES", "NOP"))
        if above < 0 or takes_the_top:
            return None
    return None


@functools.lru_cache(maxsize=1024)
def feeds_a_loop(code: CodeType, offset: int) -> bool:
    """Return whether this instruction starts a loop, or is a call of `enumerate` or `zip` whose result does."""
    instructions = _flow(code)[0]
    at = _position(instructions, offset)
    at += instructions[at].opname == "PRECALL"
    if instructions[at].opname == "GET_ITER":
        return True
    callees = {
        i.argval for i in instructions[:at] if i.opname == "LOAD_GLOBAL" and _start(i) == _start(instructions[at])
    }
    if not (instructions[at].opname.startswith("CALL") and callees and callees <= _ITERATES):
        return False
    wrappers = wrappers_at(code, offset)
    return instructions[at + 1].opname == "GET_ITER" or (wrappers is not None and _ITERATES.issuperset(wrappers))
