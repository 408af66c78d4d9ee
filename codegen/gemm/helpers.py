"""Calls code that is compiled once and linked to every product that needs it, since most of LLVM's time goes there.

A helper's name says all that it is made from: the function that emits it, a dtype, and for each argument either its
value, or `i` or `p` for an integer or a pointer that is given when it runs.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from jitfuse.codegen.builder import I32, I64, Function, Module, Pointer, Vec
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.gemm import microkernels, packing, sparse

Argument: TypeAlias = Pointer | Vec | int
Emitting: TypeAlias = Callable[..., Vec | None]
Variant: TypeAlias = tuple[Vec | None, tuple[int, ...]]  # when it serves, and the values of the first arguments

_FUNCTIONS: dict[str, Emitting] = {
    function.__name__: function
    for function in (
        microkernels.outer_products, microkernels.dot_products, packing.copy_strips, packing.transpose_strips,
        sparse.find_nonzeros, sparse.skip_zeros,
    )
}  # fmt: skip


def _typed(args: Sequence[Argument]) -> list[str]:
    return [f"ptr {arg.ref}" if isinstance(arg, Pointer) else str(arg) for arg in args if not isinstance(arg, int)]


def call(function: Emitting, *args: Argument, variants: Sequence[Variant] = ((None, ()),)) -> Vec:
    """Call a helper, and return its result. It is the last of the variants that serves, or else the first."""
    first = next(arg for arg in args if isinstance(arg, Pointer))
    fn, given, callee = first.fn, _typed(args), ""
    for serves, constants in variants:
        words = [str(x) if isinstance(x, int) else "p" if isinstance(x, Pointer) else "i" for x in (*constants, *args)]
        name = "_".join(["@jitfuse_gemm", function.__name__, str(first.dtype), *words])
        fn.module.declarations.add(f"declare i32 {name}({', '.join(text.split()[0] for text in given)}) nounwind")
        callee = fn.emit(f"select {serves}, ptr {name}, ptr {callee}") if callee else name
    return fn.value(f"call i32 {callee}({', '.join(given)})", I32, 1)


class _Helper(Function):
    def __init__(self, module: Module, name: str) -> None:
        super().__init__(module, name)
        self.args: list[Argument] = []

    def __str__(self) -> str:
        return self._definition(f"i32 @{self.name}({', '.join(_typed(self.args))})")


def to_llvm(name: str, cpu: Cpu) -> str:
    """Return the helper of this name."""
    found = re.fullmatch(r"jitfuse_gemm_([a-z_]+)_([a-z]+\d+)_(\w+)", name)
    assert found, name
    module, dtype = Module(cpu), np.dtype(found[2])
    fn = module.function(kind=_Helper)
    assert isinstance(fn, _Helper)
    for number, word in enumerate(found[3].split("_")):
        ref = f"%a{number}"
        fn.args.append(Pointer(fn, ref, dtype) if word == "p" else Vec(fn, ref, I64, 1) if word == "i" else int(word))
    if (result := _FUNCTIONS[found[1]](*fn.args)) is not None:
        fn.do(f"ret {result}\nnever:")
    return str(module)


def called_in(ir: str, cpu: Cpu) -> list[str]:
    """Return the helpers that some LLVM IR calls, each with its name as that of its source."""
    names = dict.fromkeys(re.findall(r"jitfuse_gemm_\w+", ir))
    return [f'source_filename = "{name}"\n{to_llvm(name, cpu)}' for name in names]
