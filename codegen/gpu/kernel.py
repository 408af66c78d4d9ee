"""A kernel for a GPU: scalar loop IR that each thread runs, knowing only its own number and its block's.

The threads of a block form teams of one size. An operation named "team_" and then a fold gives every member of a team
the fold of all their values, so all must reach it together. A store with an `op` is atomic if it can be.
"""

from __future__ import annotations

import math

from jitfuse.codegen import index as ix
from jitfuse.codegen.loops import Body, Buffer, describe_sizes, own_buffers
from jitfuse.codegen.records import record

THREAD, BLOCK = "thread", "block"  # the names of the two values that a body starts with
TEAM = "team_"
WARP = 32
VECTOR_BYTES = 16  # of the widest load


@record
class Argument:
    buffer: Buffer
    is_aligned: bool = False  # to a vector, and not only to an item
    is_scalar: bool = False  # whether it is one item that may come by value, after a null address

    def __str__(self) -> str:
        notes = " aligned" if self.is_aligned else ""
        return f"{self.buffer.name}: {self.buffer.dtype}{' scalar' if self.is_scalar else notes}"

    def alignment(self, address: ix.Index) -> int:
        """Return a number of bytes of which this address is sure to be a multiple."""
        itemsize = self.buffer.dtype.itemsize
        step = math.gcd(ix.offset_of(address), *(weight for _, weight in ix.terms_of(address)))
        return math.gcd(step * itemsize, VECTOR_BYTES) if self.is_aligned else itemsize


@record
class GpuKernel:
    """A function of the arguments, and then of the values of `sizes`. Its text is its key."""

    arguments: tuple[Argument, ...]
    body: Body
    sizes: tuple[ix.Symbol, ...]
    most_blocks: int
    threads: int  # in a block
    team: int
    fastmath: bool = False
    may_overlap: bool = False  # whether two arguments may
    own_symbols: tuple[ix.Symbol, ...] = ()  # those that its statements give values to

    def __str__(self) -> str:
        parameters = ", ".join([*map(str, self.arguments), *describe_sizes(self.sizes)])
        notes = [note for note, holds in (("fastmath", self.fastmath), ("overlapping", self.may_overlap)) if holds]
        shape = f"up to {self.most_blocks} blocks of {self.threads} threads in teams of {self.team}"
        own = [f"symbol {text}" for text in describe_sizes(self.own_symbols)]
        own += [f"scratch {b.name}: {b.dtype}[{b.scratch or b.private}]" for b in own_buffers(self.body)]
        lines = (f"  {line}" for statement in self.body for line in str(statement).splitlines())
        return "\n".join([" ".join([f"gpu kernel({parameters}), {shape}", *notes]) + ":", *own, *lines])


@record
class WrittenKernel:
    """A kernel that is written as LLVM IR, with no loop IR before it. Its text is its key."""

    ir: str
    threads: int  # in a block
    team: int

    def __str__(self) -> str:
        return self.ir
