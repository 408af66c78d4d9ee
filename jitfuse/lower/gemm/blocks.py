"""Cuts the loops of a product into blocks that fit the caches.

A block is a box: one turn of the outer loops, a stretch of one loop, and all of the inner ones. So packing it is an
ordinary loop nest, with no division in it, however many loops make up the rows, the columns or the depth.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.codegen.gemm.kernel import Cut, OpenCut
from jitfuse.ir.contraction import Loops, joined, size, unjoined


class Box(NamedTuple):
    """A block, or a part of one, as loops."""

    loops: Loops
    values: dict[ix.Var, ix.Index]  # of the product's loops
    position: ix.Index  # in the block


class Blocks(NamedTuple):
    name: str
    loops: Loops
    level: int  # of the loop that is cut
    turns: int  # of that loop, in a full block
    unit: int = 1  # of turns
    spread: int = 1  # the number of blocks along a symbolic extent is a multiple of this, if it has as many units

    @property
    def is_open(self) -> bool:
        return not isinstance(self.loops[self.level].extent, int)

    @property
    def inner(self) -> Loops:
        return self.loops[self.level + 1 :]

    @property
    def cut(self) -> Cut:
        extent, inner = self.loops[self.level].extent, size(self.inner)
        count = (extent + self.turns * self.spread - 1) // (self.turns * self.spread) * self.spread
        if self.is_open and self.spread > 1:
            count = ix.minimum(count, (extent + self.unit - 1) // self.unit)
        outer, block = ix.Var(f"{self.name}_run", size(self.loops[: self.level])), ix.Var(f"{self.name}_block", count)
        if self.is_open:
            start, turns = ix.Symbol(f"{self.name}_start", -(-ix.most(extent) // self.unit)), f"{self.name}_turns"
            full, current = self.turns * inner, ix.Symbol(turns, self.turns + 1, 1)
            likely = min(1 << (ix.estimate(extent) * inner // self.spread).bit_length() >> 1, full)
            return OpenCut(outer, block, full, full, extent, self.unit, inner, start, current, likely)
        return Cut(outer, block, self.turns * inner, (extent - (count - 1) * self.turns) * inner)

    def room(self, width: int) -> int:
        """Return the items of a block that tiles of this width touch."""
        return -(-self.cut.full // width) * width if self.is_open else self.cut.full

    def _values(self, items: ix.Extent | None, within: ix.Index) -> dict[ix.Var, ix.Index]:
        """Return the loops' values in a block, whose size narrows down which it is and which padded edges it meets."""
        cut = self.cut
        block, last = cut.block.index, cut.block.extent - 1
        if items is not None and cut.full != cut.last:
            block = last if items == cut.last else ix.Var(cut.block.text, last).index
        outer = unjoined([self.loops[: self.level]], [cut.outer.index])
        start = cut.start.index * self.unit if isinstance(cut, OpenCut) else block * self.turns
        return outer | {self.loops[self.level]: start + within}

    def box(self, items: ix.Extent | None = None) -> Box:
        """Return the box of the block of this size, or with no size, a box that holds any block."""
        extents = [self.turns if items is None else items // size(self.inner), *(loop.extent for loop in self.inner)]
        first, *inner = loops = tuple(ix.Var(f"{self.name}{n}_{extent}", extent) for n, extent in enumerate(extents))
        values = self._values(items, first.index) | {old: new.index for old, new in zip(self.inner, inner)}
        return Box(tuple(loop for loop in loops if loop.extent != 1), values, joined(loops))

    def strips(self, width: int, items: ix.Extent | None = None) -> Iterator[Box]:
        """Yield the boxes of a block of one loop, as (strip, lane): first its whole strips, then what is left."""
        whole, left = (-(-self.turns // width), 0) if items is None else (items // width, items % width)
        for first, count, lanes in ((0, whole, width), (whole, 1, left)):
            if count != 0 and lanes != 0:
                tag = first if isinstance(first, int) else "_left"
                loops = ix.Var(f"{self.name}_strip{tag}", count), ix.Var(f"{self.name}_lane{tag}", lanes)
                position = (loops[0].index + first) * width + loops[1].index
                yield Box(loops, self._values(items, position), position)


def blocks_of(name: str, loops: Loops, most: int, multiple: int = 1, spread: int = 1) -> Blocks:
    """Cut loops into nearly equal blocks of about `most` items or fewer, which in one loop start at a `multiple`."""
    level = next(level for level in range(len(loops)) if isinstance(n := size(loops[level + 1 :]), int) and n <= most)
    extent, inner = loops[level].extent, size(loops[level + 1 :])
    unit = multiple if inner == 1 else math.gcd(multiple // math.gcd(multiple, inner), max(most // inner, 1))
    turns = max(most // inner // unit * unit, unit)
    if not isinstance(extent, int):
        return Blocks(name, loops, level, min(turns, -(-extent.high // unit) * unit), unit, spread)
    count = -(-extent // (turns * spread)) * spread
    # Equal blocks need one copy of the code around the tiles, not two.
    count = next((n for n in range(count, count * 5 // 4 + 1) if extent % (n * unit) == 0), count)
    return Blocks(name, loops, level, min(-(-extent // (count * unit)) * unit, extent))
