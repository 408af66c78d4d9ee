"""What a long loop checks now and then: whether the objects that its guards read still hold what they did."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from jitfuse._runtime import MISSING, pack
from jitfuse.frontend.guards.script import Script
from jitfuse.frontend.inspection.cells import contents
from jitfuse.frontend.inspection.kinds import is_descriptor
from jitfuse.ops.core.program import Program
from jitfuse.target import gpu

_MOST_FLAG_BYTES = 128

Reader = Callable[[Any], Any]


def _element(position: int, sequence: Sequence[Any]) -> Any:
    return sequence[position] if -len(sequence) <= position < len(sequence) else MISSING


def flag_on_host(array: np.ndarray) -> bytes:
    """Return an array's contents, unless it stands for one on the GPU, for which the call would have to wait."""
    return b"" if gpu.runtime().is_lent(array) else array.tobytes()


def _reader(op: str, constant: Any) -> tuple[Reader, Any] | None:
    """Return what reads a place again, and the key under which a store to it is noted."""
    if op == "item":
        return lambda mapping: dict.get(mapping, constant, MISSING), constant
    if op == "element":
        return functools.partial(_element, constant), constant
    if op == "cell":
        return lambda function: contents(function.__closure__[constant]), MISSING
    if op == "call" and is_descriptor(descriptor := getattr(constant, "__self__", None)):
        return constant, descriptor
    if op == "call" and getattr(constant, "func", None) is pack:
        return constant, None
    return (constant, None) if op == "call" and constant in (len, bool, np.ndarray.tobytes, flag_on_host) else None


def _is_same(now: Any, stored: Any, is_packed: bool) -> bool:
    if is_packed:
        return now is not None and (now.dtype, now.tobytes()) == (stored.dtype, stored.tobytes())
    return now is stored or (type(now) is type(stored) in (int, bytes) and now == stored)


def is_unchanged(readers: list[tuple[Reader, Any]], committed: Any, owners: Any, values: Any) -> bool:
    for (read, key), owner, value in zip(readers, owners, values):
        stored = committed.get((id(owner), key), value) if committed else value
        if key is None and stored is not value:
            continue  # the length of a list that the call appends to
        if not _is_same(read(owner), stored, is_packed=getattr(read, "func", None) is pack):
            return False
    return True


def watch_flags(program: Program, guards: Script, is_for_gpu: bool) -> None:
    """Have the guards note what is in the small arrays that the plan only reads, since one may be a stop flag."""
    for storage in program.inputs.values():
        if not storage.last_write and not storage.is_scalar and storage.array.nbytes <= _MOST_FLAG_BYTES:
            guards.read("call", [storage.slot], flag_on_host if is_for_gpu else np.ndarray.tobytes)


def recheck(guards: Script, committed: int | None, exempt: Container[int | None]) -> Callable[[Script], int]:
    """Return what adds to a script the making of the function that says whether the plan may go on."""
    readers, owners, values = [], [], []
    for op, slots, constant, slot in guards.reads():
        if len(slots) == 1 and (reader := _reader(op, constant)) and slot not in exempt:
            readers.append(reader), owners.append(slots[0]), values.append(slot)  # type: ignore[func-returns-value]
    lengths = [(slots[0], length) for op, slots, length in guards.instructions if op == "length"]

    def build(script: Script) -> int:
        make = functools.partial(functools.partial, is_unchanged, readers + [(len, None)] * len(lengths))
        found = [*owners, *(slot for slot, _ in lengths)], [*values, *(script.constant(n) for _, n in lengths)]
        given = script.constant(None) if committed is None else committed
        return script.build("call", [given, *(script.build("tuple", slots) for slots in found)], make)

    return build
