"""The loop IR: loops and branches over scalar statements, each of which names at most one value.

A value is visible from its statement to the end of the body that holds it. What must outlive that, or pass from one
turn to the next, is assigned to a `Variable`. An int64 value may appear in an address, as an index variable or a symbol
of the same name. Addresses count items, or in a packed buffer bytes.

Inside a loop with several lanes, each lane takes its own way through `If` and `While`, under a mask.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from jitfuse.codegen.formats import PLAIN, ItemFormat
from jitfuse.codegen.index import Extent, Index, Symbol, Var, symbols, variables
from jitfuse.codegen.records import record

# In a loop's `share`, these are the running thread's number and the number of threads.
PART, PARTS = Var("part"), Var("parts")


@record
class Buffer:
    name: str
    dtype: np.dtype
    scratch: int = 0  # if not 0, the buffer is no argument, but this many items private to the thread
    private: int = 0  # the same, but plain memory: where vectors run across rows, each lane has its own scratch
    format: ItemFormat = PLAIN

    @property
    def unit(self) -> int:
        """The bytes that its addresses count in."""
        return self.format.unit(self.dtype.itemsize)

    @property
    def is_argument(self) -> bool:
        return not (self.scratch or self.private)


@record
class Immediate:
    name: str
    dtype: np.dtype
    value: Any

    def __str__(self) -> str:
        sign = "-" if self.value != self.value and np.signbit(self.value) else ""
        return f"{self.name}: {self.dtype} = {sign}{self.value.item()!r}"


@record
class Position:
    name: str
    index: Index
    dtype = np.dtype(np.int64)

    def __str__(self) -> str:
        return f"{self.name}: int64 = {self.index}"


@record
class Load:
    name: str
    buffer: Buffer
    address: Index

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype} = {self.buffer.name}[{self.address}]"


@record
class Compute:
    name: str
    dtype: np.dtype
    op: str
    args: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype} = {self.op}({', '.join(self.args)})"


@record
class Fold:
    """Folds `value` over the loop that this stands in. `name` is the result so far, and after the loop the total."""

    name: str
    dtype: np.dtype  # of `value`
    op: str
    value: str

    def __str__(self) -> str:
        return f"{self.name} = fold {self.op}({self.value})"


@record
class Store:
    buffer: Buffer
    address: Index
    value: str
    streaming: bool = False  # past the caches; the buffer is then aligned to a vector
    mask: str = ""  # a bool value; where it is false, the item is not touched
    op: str = ""  # combines the old item with the value. Lanes take turns at that, so they may share an address

    def __str__(self) -> str:
        notes = (f" where {self.mask}" if self.mask else "") + (" streaming" if self.streaming else "")
        return f"{self.buffer.name}[{self.address}] {self.op}= {self.value}{notes}"


@record
class Prefetch:
    """A hint that items are loaded soon. They need not exist."""

    buffer: Buffer
    address: Index

    def __str__(self) -> str:
        return f"prefetch {self.buffer.name}[{self.address}]"


@record
class Copy:
    """Copies consecutive items between two places, which may overlap."""

    destination: tuple[Buffer, int]
    source: tuple[Buffer, int]
    items: Index

    def __str__(self) -> str:
        (to, at), (source, start) = self.destination, self.source
        return f"copy {self.items} items to {to.name}[{at}] from {source.name}[{start}]"


@record
class Clear:
    """Sets the first items of a buffer to zero. It must be the plan's own memory, and not the caller's."""

    buffer: Buffer
    items: Index

    def __str__(self) -> str:
        return f"clear {self.items} items of {self.buffer.name}"


@record
class Variable:
    """Holds one value at a time, from here to the end of the body. It is zero until it is assigned.

    One that is declared inside a loop with several lanes has a value for each lane.
    """

    name: str
    dtype: np.dtype

    def __str__(self) -> str:
        return f"var {self.name}: {self.dtype}"


@record
class Read:
    name: str
    variable: Variable

    @property
    def dtype(self) -> np.dtype:
        return self.variable.dtype

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype} = {self.variable.name}"


@record
class Assign:
    variable: Variable
    value: str

    def __str__(self) -> str:
        return f"{self.variable.name} := {self.value}"


@record
class Invoke:
    """Calls the C function whose address is the int64 value `function`. It must touch none of the kernel's buffers.

    The exception is a buffer that it `fills`, whose address it gets as a last argument.
    """

    name: str
    dtype: np.dtype
    function: str
    args: tuple[str, ...]
    fills: Buffer | None = None

    def __str__(self) -> str:
        args = [*self.args, *([self.fills.name] if self.fills else [])]
        return f"{self.name}: {self.dtype} = invoke {self.function}({', '.join(args)})"


@record
class Callback:
    """Has the runtime run one of the steps that the kernel owns, counted from 1, or for 0 look for signals.

    The step may read and write the kernel's exposed buffers. If it ends the plan, the kernel returns.
    """

    step: int = 0
    is_final: bool = False  # whether it is sure to end the plan

    def __str__(self) -> str:
        return f"{'leave by' if self.is_final else 'run'} step {self.step}" if self.step else "look for signals"


@record
class Loop:
    var: Var
    body: Body
    ordered: bool = False  # its turns depend on one another. It has lanes only if all its stores combine
    lanes: int = 1  # turns done at once, in vectors. Of loops inside one another, at most one has several
    share: tuple[Index, Index] | None = None  # (k, n): only the k-th of n nearly equal stretches of the turns
    count: Index | None = None  # the number of turns, if `var` is a symbol, whose own extent is only a bound

    @property
    def extent(self) -> Extent:
        return self.var.extent if self.count is None else self.count

    @property
    def folds(self) -> list[Fold]:
        return [statement for statement in self.body if isinstance(statement, Fold)]

    def __str__(self) -> str:
        notes = ["ordered"] if self.ordered else []
        notes += [f"lanes {self.lanes}"] if self.lanes > 1 else []
        notes += [f"share {self.share[0]} of {self.share[1]}"] if self.share else []
        return f"{' '.join([f'for {self.var} in {self.extent}', *notes])}:\n{_indented(self.body)}"


@record
class If:
    condition: str
    body: Body
    is_rare: bool = False

    def __str__(self) -> str:
        return f"if {self.condition}{' (rare)' if self.is_rare else ''}:\n{_indented(self.body)}"


@record
class While:
    """Runs its body once, and then again for as long as `test`, a value of the body, holds. `counter` counts from 0."""

    counter: Symbol
    body: Body
    test: str

    def __str__(self) -> str:
        return f"do, counting {self.counter}:\n{_indented(self.body)}\nwhile {self.test}"


Block: TypeAlias = Loop | If | While
Statement: TypeAlias = (
    Immediate | Position | Load | Compute | Fold | Store | Prefetch | Copy | Clear
    | Variable | Read | Assign | Invoke | Callback | Block
)  # fmt: skip
Body: TypeAlias = tuple[Statement, ...]


def _indented(body: Body) -> str:
    return "\n".join("  " + line for statement in body for line in str(statement).splitlines())


def walk(body: Body) -> Iterator[Statement]:
    """Yield every statement, with those inside loops and branches, in the order of the text."""
    stack = [iter(body)]
    while stack:
        for statement in stack[-1]:
            yield statement
            if isinstance(statement, Block):
                stack.append(iter(statement.body))
                break
        else:
            stack.pop()


def sizes_in(*bodies: Body) -> tuple[Symbol, ...]:
    """Return the symbols in the addresses and extents of these bodies."""
    found: set[Symbol] = set()
    for statement in itertools.chain.from_iterable(map(walk, bodies)):
        match statement:
            case Position(_, index) | Load(_, _, index) | Store(_, index) | Prefetch(_, index) | Copy(_, _, index):
                found |= symbols(index)
            case Clear(_, index):
                found |= symbols(index)
            case Loop():
                found |= symbols(statement.extent)
    return tuple(sorted(found, key=str))


def own_buffers(body: Body) -> list[Buffer]:
    """Return the buffers that the body uses and that are not arguments."""
    found: list[Buffer] = []
    for statement in walk(body):
        if isinstance(statement, Load | Store):
            found.append(statement.buffer)
        elif isinstance(statement, Copy):
            found += statement.destination[0], statement.source[0]
        elif isinstance(statement, Invoke) and statement.fills:
            found.append(statement.fills)
    return [buffer for buffer in dict.fromkeys(found) if not buffer.is_argument]


def describe_sizes(sizes: Iterable[Var]) -> list[str]:
    """Return the sizes with their ranges, on which generated code may depend."""
    return [f"{size.low} <= {size} <= {size.high}" for size in sizes]


def is_threaded(body: Body) -> bool:
    return any(isinstance(loop, Loop) and loop.share and PART in variables(loop.share[0]) for loop in walk(body))


@record
class Kernel:
    """A function of the buffers, and then of the address of an int64 for each of `sizes`. Its text is its key."""

    buffers: tuple[Buffer, ...]
    phases: tuple[Body, ...]  # each is an entry point, and starts when all threads have finished the one before
    sizes: tuple[Var, ...] = ()
    fastmath: bool = False
    # A nest holds whole loops of the user's program. No buffer that it writes overlaps another, it takes the runtime's
    # callback as a last argument, and it goes through LLVM's optimiser.
    is_nest: bool = False
    own_symbols: tuple[Symbol, ...] = ()  # those that its own statements give values to
    exposed: tuple[Buffer, ...] = ()  # the buffers that the steps which it owns, or Python meanwhile, may touch

    def __str__(self) -> str:
        scratch = dict.fromkeys(buffer for body in self.phases for buffer in own_buffers(body))
        parameters = [*(f"{b.name}: {b.dtype}{b.format}" for b in self.buffers), *describe_sizes(self.sizes)]
        head = f"{'nest' if self.is_nest else 'kernel'}({', '.join(parameters)})"
        lines = [f"{head} fastmath" if self.fastmath else head]
        lines += [f"symbol {text}" for text in describe_sizes(self.own_symbols)]
        lines += [f"exposed {', '.join(buffer.name for buffer in self.exposed)}"] if self.exposed else []
        lines += [f"scratch {b.name}: {b.dtype}[{b.scratch or b.private}]" for b in scratch]
        return "\n".join(lines + [f"phase {number}:\n{_indented(body)}" for number, body in enumerate(self.phases)])
