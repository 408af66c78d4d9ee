"""A kernel's entry point in LLVM IR, with what only a GPU has: thread numbers, shared memory and exchanges."""

from __future__ import annotations

import numpy as np

from jitfuse.codegen.builder import BOOL, I32, I64, U8, U32, U64, Function, Module, Pointer, Vec, type_of
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.gpu.kernel import WARP

# The driver compiles PTX for Turing on every later GPU too.
NVPTX = Cpu("nvptx64-nvidia-cuda", "sm_75", frozenset({"ptx70"}))


def _unsigned(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"u{dtype.itemsize}")


def _as_bits(value: Vec) -> Vec:
    return value.to(U8) if value.dtype == BOOL else value.bits(_unsigned(value.dtype))


def from_bits(bits: Vec, dtype: np.dtype) -> Vec:
    narrowed = bits.to(_unsigned(dtype))
    return narrowed.to(BOOL) if dtype == BOOL else narrowed.bits(dtype)


def load_aligned(pointer: Pointer, alignment: int) -> Vec:
    dtype = U8 if pointer.dtype == BOOL else pointer.dtype
    return pointer.fn.value(f"load {type_of(dtype)}, ptr {pointer.ref}, align {alignment}", dtype, 1).to(pointer.dtype)


def store_aligned(pointer: Pointer, value: Vec, alignment: int) -> None:
    pointer.fn.do(f"store {value.to(U8) if value.dtype == BOOL else value}, ptr {pointer.ref}, align {alignment}")


class Entry(Function):
    """A kernel's entry point."""

    def __init__(self, module: Module, name: str) -> None:
        super().__init__(module, name)
        self.parameters: list[str] = []
        self.threads = 0
        self._shared = 0

    def parameter(self, kind: str) -> str:
        self.parameters.append(f"{kind} %p{len(self.parameters)}")
        return f"%p{len(self.parameters) - 1}"

    def register(self, name: str, limit: int) -> Vec:
        function = f"@llvm.nvvm.read.ptx.sreg.{name}.x()"
        self.module.declarations.add(f"declare i32 {function}")
        return self.value(f"call range(i32 0, {limit}) i32 {function}", U32, 1).to(I64)

    def shared(self, dtype: np.dtype, count: int) -> Pointer:
        """Allocate memory that the block's threads share."""
        self._shared += 1
        name, nbytes = f"@shared{self._shared}", count * dtype.itemsize
        self.module.declarations.add(f"{name} = internal addrspace(3) global [{nbytes} x i8] undef, align 8")
        return Pointer(self, self.emit(f"addrspacecast ptr addrspace(3) {name} to ptr"), dtype)

    def barrier(self) -> None:
        self.module.declarations.add("declare void @llvm.nvvm.barrier.cta.sync.aligned.all(i32)")
        self.do("call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)")

    def exchanged(self, value: Vec, distance: int) -> Vec:
        """Return the value of the thread in this warp whose number differs in just the bit `distance`."""

        def word(bits: Vec) -> Vec:
            everyone, bit, last = (self.const(number, I32) for number in (-1, distance, WARP - 1))
            return self.call("llvm.nvvm.shfl.sync.bfly.i32", [everyone, bits.to(U32), bit, last], U32, 1)

        bits = _as_bits(value)
        other = word(bits) if bits.dtype != U64 else word(bits).to(U64) | (word(bits >> 32).to(U64) << 32)
        return from_bits(other, value.dtype)

    def __str__(self) -> str:
        lines = [*self._prologue, *self._lines]
        head = (
            f'define ptx_kernel void @{self.name}({", ".join(self.parameters)}) #0 "nvvm.maxntid"="{self.threads}" {{'
        )
        return "\n".join([head, "entry:", *lines, "  ret void", "}"])
