"""Writes the statements of a nest, and keeps track of where it holds each memory."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.builder import BOOL, I64
from jitfuse.codegen.formats import PLAIN
from jitfuse.codegen.loops import Buffer, Callback, Compute, Copy, If, Immediate, Position, Statement, Variable
from jitfuse.ir.node import Node
from jitfuse.lower.expressions import part_dtype
from jitfuse.lower.regions.inlining import Home, load, store
from jitfuse.lower.regions.weight import is_small
from jitfuse.plan.memory import Memory, Size, Window, Workspace, nbytes_of
from jitfuse.plan.steps import Step


class Owned(NamedTuple):
    """A step that the runtime runs when the nest asks, with where it then finds each of its memories."""

    step: Step
    windows: dict[Memory, Window]


def item_dtype(memory: Memory) -> np.dtype:
    """Return the type in which kernels read a node's items. A generator is its address."""
    assert isinstance(memory, Node)
    return I64 if memory.dtype.kind == "O" else part_dtype(memory.dtype)


class NestWriter:
    def __init__(self) -> None:
        self.statements: list[Statement] = []  # of the body that is being written
        self.arguments: dict[Buffer, Memory] = {}
        self.own_symbols: dict[ix.Symbol, None] = {}
        self.owned: list[Owned] = []
        self._buffers: dict[Memory, Buffer] = {}
        self._spills: dict[np.dtype, Workspace] = {}
        self._numbers = itertools.count()
        self._fits_the_stack: Callable[[Memory], bool] = is_small

    def fresh(self, prefix: str = "v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def add(self, *statements: Statement) -> None:
        self.statements += statements

    @contextmanager
    def block(self) -> Iterator[list[Statement]]:
        """Collect what is added inside, for the body of a loop or a branch."""
        outer, self.statements = self.statements, []
        yield self.statements
        self.statements = outer

    @contextmanager
    def when(self, condition: str, is_rare: bool = False) -> Iterator[None]:
        with self.block() as body:
            yield
        self.add(If(condition, tuple(body), is_rare))

    # Values

    def constant(self, value: float, dtype: np.dtype = I64) -> str:
        self.add(Immediate(name := self.fresh(), dtype, dtype.type(value)))
        return name

    def position(self, index: ix.Index) -> str:
        self.add(Position(name := self.fresh(), index))
        return name

    def compute(self, op: str, dtype: np.dtype, *args: str) -> str:
        self.add(Compute(name := self.fresh(), dtype, op, args))
        return name

    def less(self, a: str, b: str) -> str:
        return self.compute("less", BOOL, a, b)

    def load(self, home: Home, address: ix.Index = 0) -> str:
        self.add(load(name := self.fresh(), home, address))
        return name

    # Homes

    @contextmanager
    def on_the_stack(self, fits: Callable[[Memory], bool]) -> Iterator[None]:
        """Give the new homes of these memories to each thread, and not a place in the arena."""
        outer, self._fits_the_stack = self._fits_the_stack, fits
        yield
        self._fits_the_stack = outer

    def argument(self, memory: Memory, dtype: np.dtype) -> Buffer:
        if memory not in self._buffers:
            format = memory.format if isinstance(memory, Node) else PLAIN
            self._buffers[memory] = Buffer(f"a{len(self._buffers)}", dtype, format=format)
            self.arguments[self._buffers[memory]] = memory
        return self._buffers[memory]

    def new_home(self, memory: Memory, dtype: np.dtype) -> Home:
        """Return a place with room for this memory: a variable, the stack, or failing those the arena."""
        items = nbytes_of(memory) // dtype.itemsize
        if not self._fits_the_stack(memory):
            return self.argument(Workspace(nbytes_of(memory)), dtype)
        if items > 1:
            return Buffer(self.fresh("stack"), dtype, private=items)
        self.add(variable := Variable(self.fresh("x"), dtype))
        return variable

    def copy(self, destination: Home, source: Home, items: ix.Index, at: int = 0, start: int = 0) -> None:
        if isinstance(destination, Buffer) and isinstance(source, Buffer):
            self.add(Copy((destination, at), (source, start), items))
        else:
            self.add(store(destination, at, self.load(source, start)))

    # Steps of the runtime

    def call_back(self, step: Step, homes: dict[Memory, Home], writes: bool, is_final: bool = False) -> None:
        """Have the runtime run a step. What the nest holds is spilled first, and read back if the step `writes`."""
        windows: dict[Memory, Window] = {}
        spilled: list[tuple[Home, Buffer, int, int]] = []
        used = dict.fromkeys(self._spills, 0)

        def slot(memory: Memory, dtype: np.dtype, items: int) -> tuple[Buffer, int]:
            area, at = self._spills.setdefault(dtype, Workspace(0)), used.get(dtype, 0)
            used[dtype] = at + items
            area.nbytes = max(area.nbytes, used[dtype] * dtype.itemsize)
            windows[memory] = Window(area, at * dtype.itemsize)
            return self.argument(area, dtype), at

        for memory in dict.fromkeys(window.memory for window in step.windows):
            home = homes.get(memory)
            if isinstance(memory, Size) and not memory.is_given:
                self.add(store(*slot(memory, I64, 1), self.position(memory.index)))
            elif home is None or home in self.arguments:
                windows[memory] = Window(self.arguments[home] if isinstance(home, Buffer) else memory)
            else:
                items = home.private if isinstance(home, Buffer) else 1
                area, at = slot(memory, home.dtype, items)
                self.copy(area, home, items, at=at)
                spilled.append((home, area, items, at))
        self.owned.append(Owned(step, windows))
        self.add(Callback(len(self.owned), is_final))
        for home, area, items, at in spilled if writes else ():
            self.copy(home, area, items, start=at)
