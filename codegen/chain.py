"""The kernel of a chain, which calls other kernels in turn for each of its thread's blocks. Its text is its key."""

from __future__ import annotations

from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.codegen.builder import I32, I64, U8, Function, Module, Pointer, Vec, where
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.emit import Emitter, load_sizes
from jitfuse.codegen.loops import describe_sizes
from jitfuse.codegen.records import record
from jitfuse.codegen.tasks import divide, only_if, private_memory

COUNTER_BYTES = 8  # the counters lie at the start of the private memory
_OUT_OF_MEMORY = 1  # the only way in which a generated kernel fails


class Call(NamedTuple):
    """A call of a kernel on one thread, for all of its work."""

    places: tuple[tuple[int, int], ...]  # of its arguments: one of the chain's, or 0 for private memory, and an offset
    depth: int  # how many of the counters its result depends on; while those stay the same, it is not repeated


@record
class ChainKernel:
    """A function of a table with the address of each call's kernel, then of other memory, and then of `sizes`."""

    counts: tuple[ix.Index, ...]  # of the counters, outermost first
    overlaps: bool  # whether the innermost counter's last block may write items of the one before it
    is_uneven: bool  # whether the work of its blocks may grow steadily, so that it should take them from both ends
    calls: tuple[Call, ...]
    arguments: int  # with the table, and without the sizes
    private_bytes: int

    @property
    def blocks(self) -> ix.Index:
        total: ix.Index = 1
        for count in self.counts:
            total *= count
        return total

    @property
    def sizes(self) -> list[ix.Symbol]:
        return sorted({symbol for count in self.counts for symbol in ix.symbols(count)}, key=str)

    def to_llvm(self, cpu: Cpu) -> str:
        return _to_llvm(self, cpu)

    def __str__(self) -> str:
        head = f"chain({', '.join([f'{self.arguments} arguments', *describe_sizes(self.sizes)])})"
        blocks = " x ".join(map(str, self.counts)) + (" overlapping" if self.overlaps else "")
        blocks += " uneven" if self.is_uneven else ""
        calls = (f"  call {n} at depth {call.depth} on {call.places}" for n, call in enumerate(self.calls))
        return "\n".join([head, f"private {self.private_bytes} bytes", f"for {blocks} blocks:", *calls])


def _first_block(kernel: ChainKernel, part: Vec, blocks: Vec, inner: Vec) -> Vec:
    """Return where a thread's share begins. Two blocks that overlap go to the same thread."""
    first = divide(part * blocks, part.fn.parts)[0]
    if not kernel.overlaps:
        return first
    return where(divide(first + 1, inner)[1].eq(0) & (inner > 1), first + 1, first)


def _from_both_ends(number: Vec, count: Vec) -> Vec:
    """Return the block to do at this place in the order. The last two, which may overlap, stay neighbours."""
    half = number >> 1
    return where(number < count - 2, where((number & 1).eq(0), half, count - 3 - half), number)


def _arguments(fn: Function, call: Call, private: Pointer) -> Pointer:
    table = fn.allocate(I64, len(call.places))
    for number, (argument, offset) in enumerate(call.places):
        memory = fn.argument(argument, U8) if argument else private
        fn.do(f"store ptr {memory.at(offset).ref}, ptr {table.at(number).ref}")
    return table


def _to_llvm(kernel: ChainKernel, cpu: Cpu) -> str:
    module = Module(cpu)
    fn = module.function()
    scope = Emitter(fn, {}, load_sizes(fn, kernel.sizes, kernel.arguments))
    counts, blocks = list(map(scope.index, kernel.counts)), scope.index(kernel.blocks)
    first, end = (_first_block(kernel, part, blocks, counts[-1]) for part in (fn.part, fn.part + 1))
    failure = fn.variable(fn.const(0, I32))
    with private_memory(fn, kernel.private_bytes) as private:
        tables = [_arguments(fn, call, private) for call in kernel.calls]
        with fn.loop(first, end) as block:
            rest, is_new, inner = block, dict[int, Vec](), fn.index(0)
            for depth in reversed(range(len(counts))):
                rest, counter = divide(rest, counts[depth])
                alternates = kernel.is_uneven and depth == len(counts) - 1
                Pointer(fn, private.ref, I64).at(depth).store(
                    _from_both_ends(counter, counts[-1]) if alternates else counter
                )
                inner = inner | counter
                is_new[depth] = inner.eq(0) | block.eq(first)
            for number, (call, table) in enumerate(zip(kernel.calls, tables)):
                with only_if(is_new.get(call.depth)):
                    callee = fn.emit(f"load ptr, ptr {fn.argument(0, I64).at(number).ref}")
                    failure.set(failure.value | fn.value(f"call i32 {callee}(ptr {table.ref}, i64 0, i64 1)", I32, 1))
    fn.return_if(failure.value.ne(0), _OUT_OF_MEMORY)
    return str(module)
