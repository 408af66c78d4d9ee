"""Machine code by the text of what it was made from. An entry lives as long as some plan holds it."""

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from jitfuse.codegen.cpu import Cpu

if TYPE_CHECKING:
    from jitfuse.codegen.jit import Library

_libraries: "weakref.WeakValueDictionary[tuple[str, Cpu], Library]" = weakref.WeakValueDictionary()


def library(key: str, cpu: Cpu, phases: int, to_llvm: Callable[[], str]) -> tuple["Library", bool]:
    """The code for `key`, and whether it had to be compiled."""
    from jitfuse.codegen import jit

    if found := _libraries.get((key, cpu)):
        return found, False
    made = _libraries[key, cpu] = jit.Library(jit.object_code(to_llvm(), cpu), phases)
    return made, True


def loaded_count() -> int:
    return len(_libraries)
