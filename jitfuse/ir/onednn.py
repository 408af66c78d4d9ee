"""What an `onednn` node computes. It holds all that decides a primitive, and nothing of the operands' contents."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitfuse.base.nn import correlate
from jitfuse.codegen import index as ix


class Tensor(NamedTuple):
    """An array as oneDNN sees it. In memory it is a C-ordered array with one axis for each of `blocks`."""

    dims: tuple[int, ...]
    # (dimension, extent), slowest first. A dimension may be cut into several, which may overshoot it with zeros.
    # In a task's call, the items that overshoot it may instead belong to other tasks.
    blocks: tuple[tuple[int, int], ...]
    dtype: str = "float32"

    @classmethod
    def plain(cls, dims: Sequence[int], order: Iterable[int] | None = None, dtype: str = "float32") -> Tensor:
        return cls(tuple(dims), tuple((dim, dims[dim]) for dim in order or range(len(dims))), dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(extent for _, extent in self.blocks)

    @property
    def padded_dims(self) -> tuple[int, ...]:
        return tuple(math.prod(n for dim, n in self.blocks if dim == own) for own in range(len(self.dims)))

    @property
    def is_blocked(self) -> bool:
        return len(self.blocks) > len(self.dims)

    @property
    def logical_index(self) -> list[ix.Index]:
        """The index along each dimension, in terms of the axes in memory."""
        index: list[ix.Index] = [0] * len(self.dims)
        for (dim, extent), within in zip(self.blocks, ix.axes(self.shape)):
            index[dim] = index[dim] * extent + within
        return index

    def index_in_memory(self, logical: Sequence[ix.Index]) -> list[ix.Index]:
        rest, index = list(logical), []
        for dim, extent in reversed(self.blocks):
            index.append(rest[dim] % extent)
            rest[dim] //= extent
        return index[::-1]

    @property
    def _by_dimension(self) -> list[int]:
        return sorted(range(len(self.blocks)), key=lambda axis: self.blocks[axis][0])

    def unpacked(self, memory: np.ndarray) -> np.ndarray:
        padded = memory.reshape(self.shape).transpose(self._by_dimension).reshape(self.padded_dims)
        return padded[tuple(map(slice, self.dims))].astype(np.float32)

    def packed(self, array: np.ndarray) -> np.ndarray:
        return array.reshape([self.shape[axis] for axis in self._by_dimension]).transpose(
            np.argsort(self._by_dimension)
        )


class Slide(NamedTuple):
    """The way in which a convolution moves along one axis."""

    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    def positions(self, pixels: int, taps: int) -> int:
        return (pixels + self.before + self.after - (taps - 1) * self.dilation - 1) // self.stride + 1


class PostOp(NamedTuple):
    name: str  # a key of `UNARY`, or a binary ufunc's name
    alpha: float = 0.0
    beta: float = 0.0
    operand: Tensor | None = None


Cuts = tuple[tuple[int, tuple[int, ...]], ...]  # dimensions of the result, each with the places at which it is cut


class Call(NamedTuple):
    """A call of a primitive. Its operands are source, weights, bias, those of the post-ops and `taps`, each dense."""

    kind: str  # "matmul", "convolution" or "reorder"
    threads: int
    result: Tensor
    source: Tensor
    weights: Tensor | None = None  # (batch, depth, columns), or ([groups,] outputs, inputs, *taps)
    slides: tuple[Slide, ...] = ()
    bias: Tensor | None = None
    post_ops: tuple[PostOp, ...] = ()
    cuts: Cuts = ()  # into tasks, which the threads share

    @property
    def task_count(self) -> int:
        return math.prod(len(places) + 1 for _, places in self.cuts)

    @property
    def multiply_adds(self) -> int:
        depth = math.prod(self.weights.dims) // self.result.dims[1] if self.weights and self.slides else 1
        return math.prod(self.result.dims) * (self.source.dims[2] if self.kind == "matmul" else depth)

    @property
    def taps(self) -> Tensor | None:
        """The operand, under padding, that has NaN for each tap and output channel with a weight that is not finite."""
        if not (self.weights and any(slide.before > 0 or slide.after > 0 for slide in self.slides)):
            return None
        return Tensor.plain([*self.weights.dims[-len(self.slides) :], self.result.dims[1]])

    @property
    def operands(self) -> list[Tensor]:
        tensors = (self.source, self.weights, self.bias, *(post_op.operand for post_op in self.post_ops), self.taps)
        return [tensor for tensor in tensors if tensor]


UNARY: dict[str, Callable[[Any, float, float], Any]] = {
    "linear": lambda x, a, b: a * x + b,
    "relu": lambda x, a, b: np.maximum(x, 0),
    "positive_part": lambda x, a, b: np.where(x > 0, x, 0),
    "leaky_relu": lambda x, a, b: np.where(x > 0, x, a * x),
    "clip": np.clip,
    "absolute": lambda x, a, b: abs(x),
    "square": lambda x, a, b: x * x,
    "tanh": lambda x, a, b: np.tanh(x),
    "sigmoid": lambda x, a, b: 1 / (1 + np.exp(-x)),
    "swish": lambda x, a, b: x / (1 + np.exp(-a * x)),
    "gelu_tanh": lambda x, a, b: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "gelu_erf": lambda x, a, b: 0.5 * x * (1 + np.vectorize(math.erf, "f")(x / math.sqrt(2))),
}


def meaning(call: Call, shape: Sequence[int], order: Sequence[int], *args: np.ndarray) -> np.ndarray:
    """Compute the call with NumPy, as an array of this shape whose axes lie in memory in this order."""
    arrays = (tensor.unpacked(arg) for tensor, arg in zip(call.operands, args, strict=True))
    result = next(arrays)
    if call.kind == "matmul":
        result = result @ next(arrays)
    elif call.kind == "convolution":
        weights = next(arrays)
        weights = weights.reshape(-1, *weights.shape[1 - result.ndim :])
        strides, dilations, before, after = zip(*call.slides)
        result = correlate(result, weights, strides, tuple(zip(before, after)), dilations)
    if call.bias:
        result = result + next(arrays).reshape(-1, *[1] * len(call.slides))
    for name, alpha, beta, operand in call.post_ops:
        result = getattr(np, name)(result, next(arrays)) if operand else UNARY[name](result, alpha, beta)
    return call.result.packed(result).reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
