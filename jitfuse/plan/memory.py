"""The kinds of memory that steps work on, before it has a place."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.records import record, structure
from jitfuse.ir.node import Constant, Input, Node

_ROOMY_BYTES = 1 << 16


@structure
class Workspace:
    """Memory that one step alone needs."""

    nbytes: int


@structure
class Fixed:
    """Memory that is filled when the plan is built."""

    array: np.ndarray


@record
class Address:
    """An int64 that linking fills with the address of a random distribution of NumPy's, or of a ufunc."""

    name: str


@record
class Size:
    """An int64 that holds an expression of symbols: of the call's sizes, of counters, or of what a step has defined."""

    index: ix.Index

    @property
    def is_given(self) -> bool:
        return all(symbol.slot is not None for symbol in ix.symbols(self.index))


# A node stands for its buffer, and is the first version of that.
Memory: TypeAlias = Node | Workspace | Fixed | Address | Size
Place: TypeAlias = tuple[int, int]  # a buffer's number, and an offset
Layout: TypeAlias = tuple[np.dtype, tuple[ix.Extent, ...], tuple[ix.Extent, ...]]  # dtype, shape, strides in bytes


class Use(enum.IntEnum):
    """What a step does with some memory. The values are those of the runtime."""

    READ = 0
    UPDATE = 1  # some of its items
    OVERWRITE = 2  # all, with no need of the old ones
    REWRITE = 3  # all
    DISCARD = 4  # nothing yet, but neither side has anything of value


def is_temporary(memory: Memory) -> bool:
    return isinstance(memory, Workspace) or (isinstance(memory, Node) and not isinstance(memory, Input | Constant))


def nbytes_of(memory: Memory) -> int:
    if isinstance(memory, Node):
        return memory.most_items * memory.dtype.itemsize
    if isinstance(memory, Size | Address):
        return 8
    return memory.nbytes if isinstance(memory, Workspace) else memory.array.nbytes


def late_bytes(memory: Memory) -> Size | None:
    """Return the bytes in use of some memory that has room for more, as when the data decide its shape."""
    if not isinstance(memory, Node) or isinstance(memory.size, int) or nbytes_of(memory) < _ROOMY_BYTES:
        return None
    if isinstance(memory, Input) and not memory.owned:  # its strides may leave gaps
        return None
    return Size(memory.size * memory.dtype.itemsize)


class Window(NamedTuple):
    """An array in some memory, with its offset and strides in bytes."""

    memory: Memory
    offset: int = 0
    layout: Any = None  # (dtype, shape, strides), for a step that hands the array to Python
