"""A product in blocks, as data. Its text is its key.

A task is one block of the result, and a thread does neighbouring tasks of one block of rows together, as a run. For
each block of the depth, a run packs A once, and then for each task packs B and adds to its sums. After the last, the
epilogue reads those. Only the method and the cut of the depth decide how an item rounds.
"""

from __future__ import annotations

import enum
from typing import NamedTuple, TypeAlias

from jitfuse.codegen.gemm.tile import Tile
from jitfuse.codegen.index import Extent, Index, Symbol, Var, same_form
from jitfuse.codegen.loops import Body, Buffer, Position, describe_sizes, sizes_in
from jitfuse.codegen.records import record

BATCH = "batch"  # the variable that counts the matrices
SUMS, MASKS, PARTIAL = "sums", "masks", "partial"  # private buffers; the last two are for skipping zeros

# Loop IR for a block of two axes, by its sizes along them.
Nests: TypeAlias = dict[tuple[Extent, Extent], Body]


@record
class Cut:
    """An axis in blocks: `outer.extent` runs of `block.extent` each, of which the last in a run may be smaller."""

    outer: Var
    block: Var
    full: int
    last: int

    @property
    def count(self) -> Extent:
        return self.outer.extent * self.block.extent

    @property
    def sizes(self) -> tuple[Extent, ...]:
        return tuple(dict.fromkeys((self.full, self.last)))

    @property
    def usual(self) -> int:
        """The items that a block is likely to have."""
        return self.full

    def __repr__(self) -> str:
        return f"{self.outer.extent} x ({self.block.extent - 1} x {self.full} + {self.last})"


@record
class OpenCut(Cut):
    """A cut of a loop of symbolic extent. Its blocks are nearly equal, and none has more than `full` items.

    Tiles overhang its end. So along the columns they work only on a packed operand and private sums.
    """

    extent: Index
    unit: int  # a block starts at a multiple of this
    inner: int  # items in each turn of the loop
    start: Symbol  # of the current block, in units
    turns: Symbol
    likely: int  # items in a block

    @property
    def sizes(self) -> tuple[Extent, ...]:
        return (self.turns.index * self.inner,)

    @property
    def usual(self) -> int:
        return self.likely

    def __repr__(self) -> str:
        blocks = f"{self.extent} in {self.block.extent} blocks of {self.unit}s, at most {self.turns.high}"
        return f"{self.outer.extent} x ({blocks}) x {self.inner}, usually {self.likely}"


class View(NamedTuple):
    """The place of a block of A or B, in items."""

    buffer: Buffer
    start: Index
    strip: Index  # from one tile's rows or columns to the next one's
    across: Index  # from one of those to the next
    along: Index  # the depth
    part: int = 1  # from a real part to its imaginary part

    def __repr__(self) -> str:
        return f"{self.buffer.name}[{self.start}] steps {self.strip}, {self.across}, {self.along}, {self.part}"


class Operand(NamedTuple):
    view: View  # which the tiles read
    source: View | None  # where the operand lies, if it is a plain matrix
    packing: Nests  # by (rows or columns, depth); empty if it is read in place, or copied from its source by a helper

    @property
    def is_packed(self) -> bool:
        return self.view is not self.source


class Destination(NamedTuple):
    """The place where a block's sums go: private memory, or the result itself."""

    buffer: Buffer
    start: Index
    pitch: Index  # from one row to the next
    room: int = 0  # in private memory, from one task of a run to the next


class Method(enum.StrEnum):
    """How the tiles multiply."""

    SHALLOW = "shallow"  # by outer products, with so few that a call would cost too much
    DEEP = "deep"  # by outer products, in a helper
    SPARSE = "sparse"  # the same, except for the blocks of A with many zeros. B's strips end with their column sums
    DOTS = "dots"  # by dot products


@record
class Gemm:
    buffers: tuple[Buffer, ...]  # its arguments
    private: tuple[tuple[Buffer, int], ...]  # with the items that each thread has of each
    method: Method
    tile: Tile
    batch: Extent
    rows: Cut
    columns: Cut
    depth: Cut
    longest_run: int
    a: Operand
    b: Operand
    sums: Destination
    epilogue: Nests  # by (rows, columns). It reads the buffer that is named `SUMS`
    symmetric: bool  # then only the upper triangle is multiplied
    fastmath: bool

    @property
    def blocks(self) -> Extent:
        return self.batch * self.rows.count * self.columns.count

    @property
    def packs_in_tiles(self) -> bool:
        """Whether the first tile to meet a strip of B packs it, which takes no time of its own."""
        source, is_whole = self.b.source, not isinstance(self.columns, OpenCut)
        is_copy = source is not None and self.b.is_packed and not self.b.packing
        return (
            is_copy and is_whole and self.method == Method.DEEP and same_form(source and source.across, self.tile.parts)
        )

    @property
    def bodies(self) -> tuple[Body, ...]:
        return *self.a.packing.values(), *self.b.packing.values(), *self.epilogue.values()

    @property
    def sizes(self) -> tuple[Symbol, ...]:
        """The symbols in the kernel's addresses, which its last arguments hold."""
        cuts = self.rows, self.columns, self.depth
        open_cuts = [cut for cut in cuts if isinstance(cut, OpenCut)]
        views = filter(None, (self.a.source, self.b.source))
        indices = [self.sums.start, self.sums.pitch, self.batch]
        indices += [index for view in views for index in (view.start, view.strip, view.across, view.along)]
        indices += [*(cut.count for cut in cuts), *(cut.extent for cut in open_cuts)]
        own = {symbol for cut in open_cuts for symbol in (cut.start, cut.turns)}
        return tuple(s for s in sizes_in(*self.bodies, tuple(Position("", at) for at in indices)) if s not in own)

    def __str__(self) -> str:
        parameters = [*(f"{b.name}: {b.dtype}{b.format}" for b in self.buffers), *describe_sizes(self.sizes)]
        lines = [
            f"gemm({', '.join(parameters)})" + (" fastmath" if self.fastmath else ""),
            *(f"private {buffer.name}: {buffer.dtype}[{items}]" for buffer, items in self.private),
            f"batch {self.batch}, rows {self.rows}, columns {self.columns}, depth {self.depth}",
            f"{self.method} {self.tile}, runs of {self.longest_run}" + (", symmetric" if self.symmetric else ""),
            f"sums in {self.sums.buffer.name}[{self.sums.start}] pitch {self.sums.pitch} room {self.sums.room}",
            *(f"{o.view}" + (f" from {o.source}" if o.is_packed and o.source else "") for o in (self.a, self.b)),
        ]
        for title, nests in (("pack a", self.a.packing), ("pack b", self.b.packing), ("epilogue", self.epilogue)):
            for sizes, body in nests.items():
                lines += [f"{title} {sizes}:", *map(str, body)]
        return "\n".join(lines)
