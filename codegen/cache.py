"""Machine code by the text of what it was made from. In memory, an entry lives as long as some plan holds it."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Literal

from jitfuse.codegen import disk
from jitfuse.codegen.cpu import Cpu

if TYPE_CHECKING:
    from jitfuse.codegen.jit import Library

_libraries: "weakref.WeakValueDictionary[tuple[str, Cpu], Library]" = weakref.WeakValueDictionary()
_apart: "ContextVar[dict[tuple[str, Cpu], Library] | None]" = ContextVar("libraries", default=None)


def library(
    key: str, cpu: Cpu, phases: int, to_llvm: Callable[[], str]
) -> tuple["Library", Literal["compiled", "loaded", ""]]:
    """Return the code for `key`, and what was done to get it, if it was not in memory."""
    from jitfuse.codegen import jit

    apart = _apart.get()
    libraries = _libraries if apart is None else apart
    if found := libraries.get((key, cpu)):
        return found, ""
    name = disk.name_of(key, cpu)
    if apart is None and (code := disk.load(name)):
        made = libraries[key, cpu] = jit.Library(code, phases)
        return made, "loaded"
    code = jit.object_code(to_llvm(), cpu)
    made = libraries[key, cpu] = jit.Library(code, phases)
    disk.store(name, code)  # only code that has linked
    return made, "compiled"


@contextmanager
def cold() -> Iterator[None]:
    """Compile the block's kernels as if none had been compiled before, which shows what that costs."""
    token = _apart.set({})
    try:
        yield
    finally:
        _apart.reset(token)


def loaded_count() -> int:
    return len(_libraries)
