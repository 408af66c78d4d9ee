"""The loop IR: nests of loops over scalar statements, each of which names one value.

A value is visible from its statement to the end of its loop. An int64 value may appear in an address, as a
variable of the same name. Addresses count items.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from jitfuse.codegen.index import Index, Symbol, Var, symbols

# In a loop's `share`, these are the running thread's number and the number of threads.
PART, PARTS = Var("part"), Var("parts")


@dataclass(frozen=True)
class Buffer:
    name: str
    dtype: np.dtype
    scratch: int = 0  # if not 0, the buffer is no argument, but this many items private to the thread
    private: int = 0  # the same, but plain memory: where vectors run across rows, each lane has its own scratch

    @property
    def is_argument(self) -> bool:
        return not (self.scratch or self.private)


@dataclass(frozen=True)
class Constant:
    name: str
    dtype: np.dtype
    value: Any

    def __str__(self) -> str:
        sign = "-" if self.value != self.value and np.signbit(self.value) else ""
        return f"{self.name}: {self.dtype} = {sign}{self.value.item()!r}"


@dataclass(frozen=True)
class Position:
    name: str
    index: Index
    dtype = np.dtype(np.int64)

    def __str__(self) -> str:
        return f"{self.name}: int64 = {self.index}"


@dataclass(frozen=True)
class Load:
    name: str
    buffer: Buffer
    address: Index

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype} = {self.buffer.name}[{self.address}]"


@dataclass(frozen=True)
class Compute:
    name: str
    dtype: np.dtype
    op: str
    args: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype} = {self.op}({', '.join(self.args)})"


@dataclass(frozen=True)
class Fold:
    """Folds `value` over the loop that this stands in. `name` is the result so far, and after the loop the total."""

    name: str
    dtype: np.dtype  # of `value`
    op: str
    value: str

    def __str__(self) -> str:
        return f"{self.name} = fold {self.op}({self.value})"


@dataclass(frozen=True)
class Store:
    buffer: Buffer
    address: Index
    value: str
    streaming: bool = False  # past the caches; the buffer is then aligned to a vector

    def __str__(self) -> str:
        return f"{self.buffer.name}[{self.address}] = {self.value}" + " streaming" * self.streaming


@dataclass(frozen=True)
class Prefetch:
    """A hint that items are loaded soon. They need not exist."""

    buffer: Buffer
    address: Index

    def __str__(self) -> str:
        return f"prefetch {self.buffer.name}[{self.address}]"


@dataclass(frozen=True)
class Loop:
    var: Var
    body: Body
    ordered: bool = False  # its turns depend on one another
    lanes: int = 1  # turns done at once, in vectors. Of loops inside one another, at most one has several
    share: tuple[Index, Index] | None = None  # (k, n): only the k-th of n nearly equal stretches of the turns

    @property
    def folds(self) -> list[Fold]:
        return [statement for statement in self.body if isinstance(statement, Fold)]

    def __str__(self) -> str:
        notes = [" ordered" * self.ordered, f" lanes {self.lanes}" * (self.lanes > 1)]
        notes += [f" share {self.share[0]} of {self.share[1]}"] if self.share else []
        return f"for {self.var} in {self.var.extent}{''.join(notes)}:\n{_indented(self.body)}"


Statement: TypeAlias = Constant | Position | Load | Compute | Fold | Store | Prefetch | Loop
Body: TypeAlias = tuple[Statement, ...]


def _indented(body: Body) -> str:
    return "\n".join("  " + line for statement in body for line in str(statement).splitlines())


def walk(body: Body) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, Loop):
            yield from walk(statement.body)


def sizes_in(*bodies: Body) -> tuple[Symbol, ...]:
    found: set[Symbol] = set()
    for statement in itertools.chain.from_iterable(map(walk, bodies)):
        match statement:
            case Position(_, index) | Load(_, _, index) | Store(_, index) | Prefetch(_, index):
                found |= symbols(index)
            case Loop(var):
                found |= symbols(var.extent)
    return tuple(sorted(found, key=str))


def describe_sizes(sizes: Iterable[Var]) -> list[str]:
    """Code may depend on their ranges."""
    return [f"{size.low} <= {size} <= {size.high}" for size in sizes]


def is_threaded(body: Body) -> bool:
    return any(isinstance(loop, Loop) and loop.share and loop.share[0] == PART.index for loop in walk(body))


@dataclass(frozen=True)
class Kernel:
    """Its arguments are the buffers, and then the address of an int64 for each of `sizes`. Its text is its key."""

    buffers: tuple[Buffer, ...]
    phases: tuple[Body, ...]  # each is an entry point, and starts when all threads have finished the one before
    sizes: tuple[Var, ...] = ()
    fastmath: bool = False

    def __str__(self) -> str:
        scratch = {
            s.buffer: None
            for body in self.phases
            for s in walk(body)
            if isinstance(s, Store) and not s.buffer.is_argument
        }
        parameters = [*(f"{b.name}: {b.dtype}" for b in self.buffers), *describe_sizes(self.sizes)]
        lines = [f"kernel({', '.join(parameters)})" + " fastmath" * self.fastmath]
        lines += [f"scratch {b.name}: {b.dtype}[{b.scratch or b.private}]" for b in scratch]
        return "\n".join(lines + [f"phase {number}:\n{_indented(body)}" for number, body in enumerate(self.phases)])
