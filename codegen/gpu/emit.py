"""Turns a GPU's kernel into LLVM IR. Arithmetic, maths functions and loops are those of the CPU, with one lane.

Neighbouring items are loaded one by one, each with the alignment that it is sure of, and LLVM joins them into vectors.
"""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import field

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.arithmetic import compute
from jitfuse.codegen.builder import (
    BOOL,
    F32,
    I32,
    I64,
    U32,
    U64,
    Module,
    Pointer,
    Vec,
    intrinsic,
    is_real,
    where,
)
from jitfuse.codegen.emit import Emitter
from jitfuse.codegen.gpu.entry import NVPTX, Entry, from_bits, load_aligned, store_aligned
from jitfuse.codegen.gpu.kernel import BLOCK, TEAM, THREAD, WARP, Argument, GpuKernel, WrittenKernel
from jitfuse.codegen.loops import Buffer, Load, Store, own_buffers
from jitfuse.codegen.records import structure
from jitfuse.codegen.scope import INDEX_CALLS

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

    def _alignment(self, access: Load | Store) -> int:
        argument = self.arguments.get(access.buffer)
        return argument.alignment(access.address) if argument else access.buffer.dtype.itemsize

    def _load(self, load: Load) -> Vec:
        if load.buffer in self.scalars:
            return self.scalars[load.buffer]
        return load_aligned(self._first(load), self._alignment(load))

    def _store(self, store: Store) -> None:
        value, pointer, alignment = self.values[store.value], self._first(store), self._alignment(store)
        with self.fn.when(self.values[store.mask]) if store.mask else nullcontext():
            if not store.op:
                store_aligned(pointer, value, alignment)
            elif store.buffer.is_argument and is_atomic(store.op, value.dtype):
                opcode = _ATOMICS[store.op][value.dtype.kind == "u"]
                self.fn.emit(f"atomicrmw {opcode} ptr {pointer.ref}, {value} monotonic")
            else:
                store_aligned(
                    pointer, compute(store.op, value.dtype, load_aligned(pointer, alignment), value), alignment
                )

    def _compute(self, op: str, dtype: np.dtype, *args: Vec) -> Vec:
        if op.startswith(TEAM):
            return self._fold_team(op.removeprefix(TEAM), args[0])
        if op == "cast" and args[0].dtype.kind not in "biu" and dtype.kind in "iu":
            args = (_as_on_x86(args[0] if is_real(args[0].dtype) else compute("cast", F32, args[0]), dtype),)
        if op.endswith("_shift") and dtype.itemsize == 8:
            return _wide_shift(op, *args)
        return compute(op.removeprefix("libm_"), dtype, *args)

    def _fold_lanes(self, op: str, value: Vec, lanes: int) -> Vec:
        assert isinstance(self.fn, Entry)
        while lanes := lanes // 2:
            value = compute(op, value.dtype, value, self.fn.exchanged(value, lanes))
        return value

    def _fold_team(self, op: str, value: Vec) -> Vec:
        """Fold within each warp, and then over the warps of a team that fills its block."""
        assert isinstance(self.fn, Entry)
        value, warps = self._fold_lanes(op, value, min(self.team, WARP)), self.team // WARP
        if warps < 2:
            return value
        thread, totals = self.values[THREAD], self.fn.shared(value.dtype, warps)
        with self.fn.when((thread & (WARP - 1)).eq(0)):
            store_aligned(totals.at(thread >> 5), value, value.dtype.itemsize)
        self.fn.barrier()
        return self._fold_lanes(op, load_aligned(totals.at(thread & (warps - 1)), value.dtype.itemsize), warps)


def _scalar(fn: Entry, pointer: Pointer) -> Vec:
    value = fn.variable(from_bits(Vec(fn, fn.parameter("i64"), U64, 1), pointer.dtype))
    with fn.when(fn.value(f"icmp ne ptr {pointer.ref}, null", BOOL, 1)):
        value.set(load_aligned(pointer, pointer.dtype.itemsize))
    return value.value


def to_llvm(kernel: GpuKernel | WrittenKernel) -> str:
    if isinstance(kernel, WrittenKernel):
        return kernel.ir
    fn = (module := Module(NVPTX)).function(kernel.fastmath, Entry)
    assert isinstance(fn, Entry)
    fn.threads, pointers, scalars = kernel.threads, {}, {}
    for argument in kernel.arguments:
        buffer = argument.buffer
        pointers[buffer] = Pointer(fn, fn.parameter("ptr" if kernel.may_overlap else "ptr noalias"), buffer.dtype)
        if argument.is_scalar:
            scalars[buffer] = _scalar(fn, pointers[buffer])
    pointers |= {own: fn.allocate(own.dtype, own.scratch or own.private) for own in own_buffers(kernel.body)}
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
