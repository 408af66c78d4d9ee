"""Turns a GPU's kernel into LLVM IR. Arithmetic, maths functions and loops are those of the CPU, with one lane.

Neighbouring items are loaded one by one, each with the alignment that it is sure of, and LLVM joins them into vectors.
"""

from __future__ import annotations

from dataclasses import field

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.arithmetic import compute
from jitfuse.codegen.builder import (
    BOOL,
    F32,
    I32,
    I64,
    U8,
    U32,
    U64,
    Function,
    Module,
    Pointer,
    Vec,
    intrinsic,
    is_real,
    type_of,
    where,
)
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.emit import INDEX_CALLS, Emitter
from jitfuse.codegen.gpu.kernel import BLOCK, TEAM, THREAD, WARP, Argument, GpuKernel
from jitfuse.codegen.loops import Buffer, Load, Store
from jitfuse.codegen.records import structure

# The driver compiles PTX for Turing on every later GPU too.
NVPTX = Cpu("nvptx64-nvidia-cuda", "sm_75", frozenset({"ptx70"}))

_MOST_BLOCKS = 2**31 - 1
_ATOMICS = {
    "add": ("add", "add"), "maximum": ("max", "umax"), "minimum": ("min", "umin"),
    "bitwise_and": ("and", "and"), "bitwise_or": ("or", "or"), "bitwise_xor": ("xor", "xor"),
}  # fmt: skip



def _is_narrow(index: ix.Index) -> bool:
    parts = [side for atom in ix.atoms_in(index) if isinstance(atom, ix.Compound) for side in (atom.left, atom.right)]
    return not isinstance(index, int) and all(abs(end) < 2**31 for part in (index, *parts) for end in ix.bounds(part))


def is_atomic(op: str, dtype: np.dtype) -> bool:
    """Return whether threads can combine values with one item, and get the same bits in any order."""
    return op in _ATOMICS and dtype.kind in "iu" and dtype.itemsize >= 4


def _unsigned(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"u{dtype.itemsize}")


def _as_bits(value: Vec) -> Vec:
    return value.to(U8) if value.dtype == BOOL else value.bits(_unsigned(value.dtype))


def _from_bits(bits: Vec, dtype: np.dtype) -> Vec:
    narrowed = bits.to(_unsigned(dtype))
    return narrowed.to(BOOL) if dtype == BOOL else narrowed.bits(dtype)


def _load(pointer: Pointer, alignment: int) -> Vec:
    dtype = U8 if pointer.dtype == BOOL else pointer.dtype
    return pointer.fn.value(f"load {type_of(dtype)}, ptr {pointer.ref}, align {alignment}", dtype, 1).to(pointer.dtype)


def _store(pointer: Pointer, value: Vec, alignment: int) -> None:
    pointer.fn.do(f"store {value.to(U8) if value.dtype == BOOL else value}, ptr {pointer.ref}, align {alignment}")


def _as_on_x86(x: Vec, dtype: np.dtype) -> Vec:
    """Return a float that casts as this one does on x86, where one that is out of range gives the least integer."""
    if dtype == U64:
        return where(x > -(2.0**63), where(x < 2.0**64, x, 0), -(2.0**63))
    limit = 2.0 ** (63 if dtype in (U32, I64) else 31)
    return where(abs(x) < limit, x, -limit)


def _wide_shift(op: str, x: Vec, count: Vec) -> Vec:
    """Shift in two halves. LLVM 22 would drop a test for a long count, and then keep only that count's low 32 bits."""
    if count.constant is not None:
        return compute(op, x.dtype, x, count)
    clamped = compute("minimum", U64, count.bits(U64), count.fn.const(64, U64))
    for part in (clamped >> 1, clamped - (clamped >> 1)):
        x = x << part.bits(x.dtype) if op == "left_shift" else x >> part.bits(x.dtype)
    return x


class _Entry(Function):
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
        return _from_bits(other, value.dtype)

    def __str__(self) -> str:
        lines = [*self._prologue, *self._lines]
        head = (
            f'define ptx_kernel void @{self.name}({", ".join(self.parameters)}) #0 "nvvm.maxntid"="{self.threads}" {{'
        )
        return "\n".join([head, "entry:", *lines, "  ret void", "}"])


@structure
class _ThreadEmitter(Emitter):
    arguments: dict[Buffer, Argument] = field(default_factory=dict)
    scalars: dict[Buffer, Vec] = field(default_factory=dict)
    team: int = 1

    def index(self, index: ix.Index, first_lane: bool = False) -> Vec:
        """Work out an index in 32 bits if it fits, as a GPU has no wider integers."""
        return self._narrow(index).to(I64) if _is_narrow(index) else super().index(index)

    def _narrow(self, index: ix.Index) -> Vec:
        total = self.fn.const(ix.offset_of(index), I32)
        for atom, weight in ix.terms_of(index):
            if isinstance(atom, ix.Compound):
                left, right = self._narrow(atom.left), self._narrow(atom.right)
                is_divisor = atom.name in ("div", "mod") and ix.bounds(atom.right)[0] < 1  # of an empty loop
                value = INDEX_CALLS[atom.name](left, intrinsic("smax", right, 1) if is_divisor else right)
            else:
                value = self.values[atom.text].to(I32)
            total += value * weight
        return total

    def _load(self, load: Load) -> Vec:
        if load.buffer in self.scalars:
            return self.scalars[load.buffer]
        return _load(self._first(load), self.arguments[load.buffer].alignment(load.address))

    def _store(self, store: Store) -> None:
        assert not store.mask, "a thread branches instead"
        value, pointer = self.values[store.value], self._first(store)
        if store.op:
            opcode = _ATOMICS[store.op][value.dtype.kind == "u"]
            self.fn.emit(f"atomicrmw {opcode} ptr {pointer.ref}, {value} monotonic")
        else:
            _store(pointer, value, self.arguments[store.buffer].alignment(store.address))

    def _compute(self, op: str, dtype: np.dtype, *args: Vec) -> Vec:
        if op.startswith(TEAM):
            return self._fold_team(op.removeprefix(TEAM), args[0])
        if op == "cast" and args[0].dtype.kind not in "biu" and dtype.kind in "iu":
            args = (_as_on_x86(args[0] if is_real(args[0].dtype) else compute("cast", F32, args[0]), dtype),)
        if op.endswith("_shift") and dtype.itemsize == 8:
            return _wide_shift(op, *args)
        return compute(op.removeprefix("libm_"), dtype, *args)

    def _fold_lanes(self, op: str, value: Vec, lanes: int) -> Vec:
        assert isinstance(self.fn, _Entry)
        while lanes := lanes // 2:
            value = compute(op, value.dtype, value, self.fn.exchanged(value, lanes))
        return value

    def _fold_team(self, op: str, value: Vec) -> Vec:
        """Fold within each warp, and then over the warps of a team that fills its block."""
        assert isinstance(self.fn, _Entry)
        value, warps = self._fold_lanes(op, value, min(self.team, WARP)), self.team // WARP
        if warps < 2:
            return value
        thread, totals = self.values[THREAD], self.fn.shared(value.dtype, warps)
        with self.fn.when((thread & (WARP - 1)).eq(0)):
            _store(totals.at(thread >> 5), value, value.dtype.itemsize)
        self.fn.barrier()
        return self._fold_lanes(op, _load(totals.at(thread & (warps - 1)), value.dtype.itemsize), warps)


def _scalar(fn: _Entry, pointer: Pointer) -> Vec:
    value = fn.variable(_from_bits(Vec(fn, fn.parameter("i64"), U64, 1), pointer.dtype))
    with fn.when(fn.value(f"icmp ne ptr {pointer.ref}, null", BOOL, 1)):
        value.set(_load(pointer, pointer.dtype.itemsize))
    return value.value


def to_llvm(kernel: GpuKernel) -> str:
    fn = (module := Module(NVPTX)).function(kernel.fastmath, _Entry)
    assert isinstance(fn, _Entry)
    fn.threads, pointers, scalars = kernel.threads, {}, {}
    for argument in kernel.arguments:
        buffer = argument.buffer
        pointers[buffer] = Pointer(fn, fn.parameter("ptr" if kernel.may_overlap else "ptr noalias"), buffer.dtype)
        if argument.is_scalar:
            scalars[buffer] = _scalar(fn, pointers[buffer])
    values = {}
    for size in kernel.sizes:
        is_bounded = size.low >= -(2**63) and size.high < 2**63 - 1
        kind = f"i64 range(i64 {size.low}, {size.high + 1})" if is_bounded else "i64"
        values[size.text] = Vec(fn, fn.parameter(kind), I64, 1)
    values[BLOCK] = fn.register("ctaid", min(max(kernel.most_blocks, 1), _MOST_BLOCKS))
    values[THREAD] = fn.register("tid", kernel.threads)
    arguments = {argument.buffer: argument for argument in kernel.arguments}
    _ThreadEmitter(fn, pointers, values, arguments=arguments, scalars=scalars, team=kernel.team).body(kernel.body)
    return str(module)
