"""Machine code by the name of what it was made from. In memory, an entry lives as long as some plan holds it."""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from jitfuse.codegen import disk
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.jit import Work, object_codes
from jitfuse.codegen.linker import Library

_KIND = "kernel"

_libraries: weakref.WeakValueDictionary[str, Library] = weakref.WeakValueDictionary()
_apart: ContextVar[dict[str, Library] | None] = ContextVar("libraries", default=None)


def _in_memory() -> weakref.WeakValueDictionary[str, Library] | dict[str, Library]:
    return _libraries if (apart := _apart.get()) is None else apart


def find(name: str) -> Library | None:
    """Return the code of this name if it is in memory."""
    return _in_memory().get(name)


def _helpers_named(code: bytes) -> list[str]:
    return sorted({symbol.decode() for symbol in re.findall(rb"jitfuse_(?:reduce|gemm)_\w+", code)})


def _cached_helper(symbol: str, cpu: Cpu) -> Library | None:
    return find(name := disk.name_of(symbol, cpu)) or load(name, 1, cpu)


def _helper_module(symbol: str, cpu: Cpu) -> dict[str, tuple[str, int]]:
    if symbol.startswith("jitfuse_gemm_"):
        from jitfuse.codegen.gemm.helpers import to_llvm
    else:
        from jitfuse.codegen.maths.far_angles import to_llvm
    return {disk.name_of(symbol, cpu): (to_llvm(symbol, cpu), 1)}


def _helper(symbol: str, cpu: Cpu) -> Library:
    return _cached_helper(symbol, cpu) or add(_helper_module(symbol, cpu), cpu).popitem()[1]


def linked(code: bytes, cpu: Cpu, phases: int) -> Library:
    """Load object code, with the helpers that it calls."""
    return Library(code, cpu, phases, {symbol: _helper(symbol, cpu) for symbol in _helpers_named(code)})


def load(name: str, phases: int, cpu: Cpu) -> Library | None:
    """Return the code of this name if it is on disk."""
    if is_cold() or not (code := disk.load(name, _KIND)):
        return None
    made = _libraries[name] = linked(code, cpu, phases)
    return made


def add(
    modules: Mapping[str, tuple[str, int]],
    cpu: Cpu,
    threads: int = 1,
    with_stack: Callable[[Work], Work] = lambda work: work,
) -> dict[str, Library]:
    """Compile, load and keep LLVM modules, given with their numbers of phases by name, and any helpers they lack."""
    symbols = _helpers_named(" ".join(ir for ir, _ in modules.values()).encode())
    helpers = {symbol: _cached_helper(symbol, cpu) for symbol in symbols}
    for symbol in (symbol for symbol, found in helpers.items() if not found):
        modules = {**_helper_module(symbol, cpu), **modules}  # first, so that it is linked before its callers
    codes = dict(zip(modules, object_codes([ir for ir, _ in modules.values()], cpu, threads, with_stack)))
    made = {}
    for name, (_, phases) in modules.items():
        made[name] = _in_memory()[name] = linked(codes[name], cpu, phases)
    disk.store(codes, _KIND)  # only code that has linked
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
