"""Loads object code into this process, and gives it the C functions that it calls."""

import functools
import itertools

import llvmlite.binding as llvm

from jitfuse import system
from jitfuse.codegen import jit
from jitfuse.codegen.cpu import Cpu

# A JIT keeps some kilobytes of every library that it ever held, so each serves this many and dies with the last.
_LIBRARIES_PER_JIT = 256

# Those that kernels call, or that LLVM calls for an instruction which the processor lacks.
_MATHS = """sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh exp exp2 expm1 log log2 log10 log1p
cbrt pow erf erfc fmod fma ceil floor rint trunc""".split()  # noqa: SIM905
C_FUNCTIONS = (*_MATHS, *(f"{name}f" for name in _MATHS), "malloc", "free", "memcpy", "memmove", "memset")

_library_numbers = itertools.count()
_c_functions = system.c_functions(C_FUNCTIONS)


@functools.lru_cache(maxsize=1)
def _jit(generation: int, cpu: Cpu) -> llvm.LLJIT:
    """Return a JIT that links with JITLink, except on Windows, where llvmlite lacks it.

    JITLink keeps a library in one block. The older linker maps code and constants apart, and a large array between
    them can put the constants out of the code's reach.
    """
    with jit.borrowed_machine(cpu) as machine:
        return llvm.create_lljit_compiler(machine, use_jit_link=not cpu.is_windows)


class Library:
    """Loaded machine code, which is freed with this object."""

    def __init__(self, code: bytes, cpu: Cpu, phases: int, helpers: "dict[str, Library] | None" = None) -> None:
        names = [f"phase{phase}" for phase in range(phases)]
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        self._helpers = helpers or {}  # which must outlive this code
        for name, helper in self._helpers.items():
            builder.import_symbol(name, helper.addresses[0])
        for name, address in _c_functions.items():
            if f"{name}\0".encode() in code:
                builder.import_symbol(name, address)
        for name in names:
            builder.export_symbol(name)
        with jit.LOCK:
            number = next(_library_numbers)
            owner = _jit(number // _LIBRARIES_PER_JIT, cpu)
            self._tracker = builder.link(owner, f"jitfuse{number}")
        self._tracker.jit = owner  # which must outlive the tracker
        self.addresses: list[int] = [self._tracker[name] for name in names]
