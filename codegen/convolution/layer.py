"""One convolution with its epilogue, as data. All that decides how an item rounds is here."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from jitfuse.codegen import index as ix


class Axis(NamedTuple):
    """The way in which a filter moves along one axis of an image."""

    pixels: int  # of the source
    positions: int  # of the result
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0  # the zeros in front of the source

    def reach(self, positions: int) -> int:
        """Return the pixels, with padding, that this many consecutive positions span."""
        return (positions - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    @property
    def after(self) -> int:
        return max(self.reach(self.positions) - self.before - self.pixels, 0)

    @property
    def is_padded(self) -> bool:
        return bool(self.before or self.after)


class Geometry(NamedTuple):
    """The sizes of a convolution. Its source and its result have the axes (image, row, column, channel)."""

    images: int
    groups: int
    inputs: int  # of each group, as are the outputs
    outputs: int
    down: Axis
    across: Axis

    @property
    def is_depthwise(self) -> bool:
        return self.inputs == self.outputs == 1

    @property
    def source_shape(self) -> tuple[int, int, int, int]:
        return self.images, self.down.pixels, self.across.pixels, self.groups * self.inputs

    @property
    def result_shape(self) -> tuple[int, int, int, int]:
        return self.images, self.down.positions, self.across.positions, self.groups * self.outputs

    @property
    def depth(self) -> int:
        return self.inputs * self.down.taps * self.across.taps

    @property
    def multiply_adds(self) -> int:
        return self.images * self.down.positions * self.across.positions * self.groups * self.outputs * self.depth


class Method(NamedTuple):
    """The way in which a convolution is summed. A block is the output channels that are computed together."""

    name: Literal["dense", "sliding", "depthwise", "sparse", "winograd"]
    lanes: int
    vectors: int  # in a block
    chunk: int  # the input channels whose terms are added in a row
    chunk_rows: int  # the rows of taps whose terms are
    skips_zeros: bool = False  # then the sum of the weights is an operand, and zeros are skipped if that is finite
    fold: int = (
        1  # the input channels that share a vector, each with `lanes` of it, when outputs are too few to fill it
    )

    @property
    def width(self) -> int:
        return self.lanes * self.vectors


class Operation(NamedTuple):
    """An elementwise operation on earlier values. Those are the sum, the operands, and then each operation's."""

    op: str  # "constant", or one that `arithmetic.compute` knows
    dtype: np.dtype
    args: tuple[int, ...] = ()
    constant: bytes = b""


class Layer(NamedTuple):
    """A convolution whose operands are packed weights, perhaps their sum, and those of its epilogue."""

    geometry: Geometry
    method: Method
    epilogue: tuple[Operation, ...] = ()
    epilogue_operands: int = 0

    @property
    def operand_count(self) -> int:
        return 1 + self.method.skips_zeros + self.epilogue_operands

    @property
    def run(self) -> int:
        """The consecutive output channels that are cut into blocks: those of a group, or all if it is depthwise."""
        return self.geometry.groups if self.geometry.is_depthwise else self.geometry.outputs

    @property
    def runs(self) -> int:
        return self.geometry.groups * self.geometry.outputs // self.run

    @property
    def block_channels(self) -> int:
        """The channels of each block. The last block of a run overlaps the one before, so all have as many."""
        return min(self.method.width, self.run)

    @property
    def blocks_in_run(self) -> int:
        return -(-self.run // self.method.width)

    @property
    def blocks(self) -> int:
        return self.runs * self.blocks_in_run

    @property
    def chunks(self) -> int:
        return -(-self.geometry.inputs // self.method.chunk)

    @property
    def passes(self) -> int:
        """The number of partial sums that make up an item."""
        return self.chunks * self.geometry.down.taps // self.method.chunk_rows

    @property
    def weights_in_pass(self) -> int:
        return self.method.chunk_rows * self.geometry.across.taps * self.method.chunk * self.method.width

    @property
    def _depth_axes(self) -> dict[str, int]:
        """The axes of a block's packed weights that are summed over, slowest first."""
        name, rows, columns = self.method.name, self.geometry.down.taps, self.geometry.across.taps
        chunks, steps = self.chunks, self.method.chunk // self.method.fold
        if name == "winograd":
            return {"row": 4, "column": 4, "chunk": chunks, "step": steps}
        if name == "dense":
            return {"chunk": chunks, "row": rows, "column": columns, "step": steps}
        return {"chunk": chunks, "row": rows, "step": steps, "column": columns}

    @property
    def weights_shape(self) -> tuple[int, ...]:
        """The shape of the packed weights, which lie in the order in which they are read."""
        return self.runs, self.blocks_in_run, *self._depth_axes.values(), self.method.width, self.method.fold

    @property
    def weights_index(self) -> tuple[ix.Index, ...]:
        """The (output, input, row, column) of each packed weight. Items that only fill a block repeat another."""
        run, block, *inside, lane, folded = ix.axes(self.weights_shape)
        at, method = dict(zip(self._depth_axes, inside)), self.method
        start = ix.minimum(block * method.width, self.run - self.block_channels)
        output = run * self.run + start + ix.minimum(lane, self.block_channels - 1)
        channel = at["chunk"] * method.chunk + at["step"] * method.fold + folded
        return output, ix.minimum(channel, self.geometry.inputs - 1), at["row"], at["column"]
