"""A repeat and the kernels of its turns as one function. Its text is its key.

Only this goes through LLVM's optimiser, which keeps what passes between kernels and turns in registers.
"""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from jitfuse.codegen import emit
from jitfuse.codegen import index as ix
from jitfuse.codegen.builder import I64, U8, Function, Module, Pointer, Vec
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.loops import Kernel, describe_sizes

OPTIMISED = "; optimise"


class At(NamedTuple):
    """Some bytes into an argument, or for a negative number, into the stack memory `~number`."""

    number: int
    offset: int = 0

    def __repr__(self) -> str:
        return (f"a{self.number}" if self.number >= 0 else f"s{~self.number}") + f"+{self.offset}" * bool(self.offset)


class Run(NamedTuple):
    kernel: Kernel
    buffers: tuple[At, ...]

    def __str__(self) -> str:
        return f"on {', '.join(map(repr, self.buffers))}: {self.kernel}"


class Copy(NamedTuple):
    destination: At
    source: At
    nbytes: int


class Check(NamedTuple):
    """If an integer is outside the range, it goes to `report`, and the function returns."""

    item: At
    dtype: np.dtype
    low: int
    high: int
    report: At
    more: tuple[Copy, ...]  # of the report


class Turns(NamedTuple):
    counter: ix.Symbol
    first: ix.Index
    end: ix.Index
    body: tuple[Statement, ...]

    def __str__(self) -> str:
        head = f"for {describe_sizes([self.counter])[0]} from {self.first} to {self.end}:\n"
        return head + textwrap.indent("\n".join(map(str, self.body)), "  ")


Statement: TypeAlias = Run | Copy | Check | Turns


@dataclass(frozen=True)
class Nest:
    """Its arguments are buffers, of which none that it writes overlaps another, and then the addresses of `sizes`."""

    buffers: int
    sizes: tuple[ix.Symbol, ...]
    stack: tuple[int, ...]  # bytes
    body: tuple[Statement, ...]
    fastmath: bool

    def __str__(self) -> str:
        head = f"nest({', '.join([f'{self.buffers} buffers', *describe_sizes(self.sizes)])}), stack {list(self.stack)}"
        return "\n".join([head, *map(str, self.body)])


class _Exclusive(Function):
    """Tells LLVM that its arguments lie apart."""

    def __init__(self, module: Module, name: str) -> None:
        super().__init__(module, name)
        self._used: dict[int, None] = {}

    def argument(self, position: int, dtype: np.dtype) -> Pointer:
        self._used[position] = None
        return Pointer(self, f"%a{position}", dtype)

    def __str__(self) -> str:
        entry = Function(self.module, self.name)
        arguments = ", ".join(f"ptr {entry.argument(position, U8).ref}" for position in self._used)
        entry.emit(f"call i32 @nest({arguments})")
        parameters = ", ".join(f"ptr noalias %a{position}" for position in self._used)
        return "\n".join([OPTIMISED, self._definition(f"internal i32 @nest({parameters}) noinline"), str(entry)])


class _Emitter:
    def __init__(self, nest: Nest, fn: Function) -> None:
        self.fn, self.stack = fn, [fn.allocate(U8, nbytes) for nbytes in nest.stack]

    def _pointer(self, at: At, dtype: np.dtype = U8) -> Pointer:
        first = self.fn.argument(at.number, U8) if at.number >= 0 else self.stack[~at.number]
        return Pointer(self.fn, first.at(at.offset).ref, dtype)

    def body(self, body: tuple[Statement, ...], sizes: dict[str, Vec]) -> None:
        fn, scope = self.fn, emit.Scope(self.fn, {}, sizes)
        for statement in body:
            match statement:
                case Run(kernel, places):
                    pointers = {buffer: self._pointer(at, buffer.dtype) for buffer, at in zip(kernel.buffers, places)}
                    for phase in kernel.phases:
                        emit.run_phase(fn, phase, pointers, {"part": fn.index(0), "parts": fn.index(1)} | sizes)
                case Copy(destination, source, nbytes):
                    name = "@llvm.memcpy.p0.p0.i64"
                    fn.module.declarations.add(f"declare void {name}(ptr, ptr, i64, i1)")
                    to, start = self._pointer(destination).ref, self._pointer(source).ref
                    fn.do(f"call void {name}(ptr {to}, ptr {start}, i64 {nbytes}, i1 false)")
                case Check(item, dtype, low, high, report, more):
                    value = self._pointer(item, dtype).load().to(I64)
                    with fn.when((value < low) | (value > high), rare=True):
                        self._pointer(report, I64).store(value)
                        self.body(more, sizes)
                        fn.leave(0)
                case Turns(counter, first, end, inner):
                    with fn.loop(scope.index(first), scope.index(end)) as turn:
                        self.body(inner, sizes | {counter.text: turn})


def to_llvm(nest: Nest, cpu: Cpu) -> str:
    module = Module(cpu)
    fn = module.function(nest.fastmath, _Exclusive)
    _Emitter(nest, fn).body(nest.body, emit.load_sizes(fn, nest.sizes, nest.buffers))
    return str(module)
