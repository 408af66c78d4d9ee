"""A product as terms over loops, before anything has been chosen for it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import Cpu
from jitfuse.ir.contraction import Loops, size, typical_size
from jitfuse.lower.sinks import Sink
from jitfuse.lower.terms import Term
from jitfuse.target import costs


class Problem(NamedTuple):
    a: tuple[Term, ...]  # its parts
    b: tuple[Term, ...]
    dtype: np.dtype
    batch: ix.Extent
    rows: Loops
    columns: Loops
    depth: Loops
    sinks: list[Sink]  # the epilogue
    prepared: bool  # whether B was laid out for the tiles beforehand
    skips_zeros: bool

    @property
    def transposed(self) -> Problem:
        return self._replace(a=self.b, b=self.a, rows=self.columns, columns=self.rows)

    @property
    def is_concrete(self) -> bool:
        return isinstance(self.batch * size((*self.rows, *self.columns, *self.depth)), int)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The rows, the columns and the depth, estimated where they hold a symbol."""
        return typical_size(self.rows), typical_size(self.columns), typical_size(self.depth)

    def time_ns(self, cpu: Cpu) -> float:
        """Return the time on one thread. With few rows, that goes into loading B."""
        rows, columns, depth = self.sizes
        vectors = ix.estimate(self.batch) * columns * self.dtype.itemsize / cpu.vector_bytes
        return vectors * (max(rows * len(self.a), 3) * depth / 2 + 2 * rows) * costs.INSTRUCTION_NS
