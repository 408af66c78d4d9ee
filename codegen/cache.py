"""Machine code by the name of what it was made from. In memory, an entry lives as long as some plan holds it."""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from jitfuse.codegen import disk
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.jit import Library, object_codes

_KIND = "kernel"

_libraries: weakref.WeakValueDictionary[str, Library] = weakref.WeakValueDictionary()
_apart: ContextVar[dict[str, Library] | None] = ContextVar("libraries", default=None)


def _in_memory() -> weakref.WeakValueDictionary[str, Library] | dict[str, Library]:
    return _libraries if (apart := _apart.get()) is None else apart


def find(name: str) -> Library | None:
    """Return the code of this name if it is in memory."""
    return _in_memory().get(name)


def _helper(symbol: str, cpu: Cpu) -> Library:
    if found := find(name := disk.name_of(symbol, cpu)) or load(name, 1, cpu):
        return found
    from jitfuse.codegen.maths import far_angles

    (code,) = object_codes([far_angles.to_llvm(symbol, cpu)], cpu, 1, lambda work: work)
    return add({name: (code, 1)}, cpu)[name]


def linked(code: bytes, cpu: Cpu, phases: int) -> Library:
    """Load object code, with the helpers that it calls."""
    symbols = sorted({symbol.decode() for symbol in re.findall(rb"jitfuse_reduce_\w+", code)})
    return Library(code, phases, {symbol: _helper(symbol, cpu) for symbol in symbols})


def load(name: str, phases: int, cpu: Cpu) -> Library | None:
    """Return the code of this name if it is on disk."""
    if is_cold() or not (code := disk.load(name, _KIND)):
        return None
    made = _libraries[name] = linked(code, cpu, phases)
    return made


def add(codes: Mapping[str, tuple[bytes, int]], cpu: Cpu) -> dict[str, Library]:
    """Load and keep new object code, given with its number of phases by name."""
    made = {name: linked(code, cpu, phases) for name, (code, phases) in codes.items()}
    _in_memory().update(made)
    disk.store({name: code for name, (code, _) in codes.items()}, _KIND)  # only code that has linked
    return made


@contextmanager
def cold() -> Iterator[None]:
    """Compile the block's plans as if nothing had been compiled before, which shows what that costs."""
    token = _apart.set({})
    try:
        yield
    finally:
        _apart.reset(token)


def is_cold() -> bool:
    return _apart.get() is not None


def loaded_count() -> int:
    return len(_libraries)
