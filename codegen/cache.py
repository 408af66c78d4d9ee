"""Machine code by the text of what it was made from. In memory, an entry lives as long as some plan holds it."""

import functools
import re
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
        made = libraries[key, cpu] = linked(code, cpu, phases)
        return made, "loaded"
    code = jit.object_code(to_llvm(), cpu)
    made = libraries[key, cpu] = linked(code, cpu, phases)
    disk.store(name, code)  # only code that has linked
    return made, "compiled"


def linked(code: bytes, cpu: Cpu, phases: int) -> "Library":
    """Load object code, with the helpers that it calls."""
    from jitfuse.codegen import jit

    names = sorted({name.decode() for name in re.findall(rb"jitfuse_reduce_\w+", code)})
    helpers = {name: library(name, cpu, 1, functools.partial(_helper, name, cpu))[0] for name in names}
    return jit.Library(code, phases, helpers)


def _helper(name: str, cpu: Cpu) -> str:
    from jitfuse.codegen.maths import far_angles

    return far_angles.to_llvm(name, cpu)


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
