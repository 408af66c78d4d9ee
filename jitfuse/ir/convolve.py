"""The node of generated convolutions, and what it computes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import field

import numpy as np

from jitfuse.base.errors import Source
from jitfuse.base.nn import correlate
from jitfuse.codegen import index as ix
from jitfuse.codegen.convolution.layer import Layer
from jitfuse.ir.node import Elementwise, Order, Routine, node_kind

CHANNELS_LAST: Order = (0, 1, 2, 3)

_FILTER_FROM_TRANSFORM = ((1, 0, 0, 0), (0, 1, -1, 0), (0, 0, 0, 1))


@node_kind
class Convolve(Routine):
    """A chain of convolutions, each with its epilogue. The operands are the source, and then those of each layer.

    The source, the result and the operands of epilogues have the axes (image, row, column, channel), and any strides.
    """

    layers: tuple[Layer, ...]
    order: Order = field()
    ops: tuple[str, ...]  # for `explain`, as are the lines
    sources: tuple[Source, ...]

    op = "convolution"

    def faults(self) -> Iterator[str]:
        """Yield what is wrong with the shapes of its operands."""
        shape, *others = (operand.shape for operand in self.operands)
        if len(others) != sum(layer.operand_count for layer in self.layers):
            yield "its operands are not those of its layers"
            return
        for layer in self.layers:
            own, others = others[: layer.operand_count], others[layer.operand_count :]
            if shape != layer.geometry.source_shape or own[0] != layer.weights_shape:
                yield "a layer does not fit its source or its weights"
            shape = layer.geometry.result_shape
            if any(n not in (1, m) for x in own[1 + layer.method.skips_zeros :] for n, m in zip(x, shape, strict=True)):
                yield "an operand of an epilogue does not broadcast"
        if shape != self.shape:
            yield "it is not the result of its last layer"


def _filters(layer: Layer, packed: np.ndarray) -> np.ndarray:
    geometry, is_transformed = layer.geometry, layer.method.name == "winograd"
    taps = (4, 4) if is_transformed else (geometry.down.taps, geometry.across.taps)
    filters = np.empty((geometry.groups * geometry.outputs, geometry.inputs, *taps), packed.dtype)
    grid: dict[ix.Var, np.ndarray] = dict(zip(ix.axis_vars(packed.shape), np.indices(packed.shape, sparse=True)))
    filters[tuple(np.broadcast_to(ix.evaluate(index, grid), packed.shape) for index in layer.weights_index)] = packed
    back = np.array(_FILTER_FROM_TRANSFORM, packed.dtype)
    return back @ filters @ back.T if is_transformed else filters


def meaning(node: Convolve, args: Sequence[np.ndarray], elementwise: Callable[..., np.ndarray]) -> np.ndarray:
    """Compute the node with NumPy. `elementwise` gives the value of such a node from those of its operands."""
    image, *others = args
    for layer in node.layers:
        own, others = others[: layer.operand_count], others[layer.operand_count :]
        axes = layer.geometry.down, layer.geometry.across
        strides, dilations = tuple(axis.stride for axis in axes), tuple(axis.dilation for axis in axes)
        padding = [(axis.before, axis.after) for axis in axes]
        total = correlate(image.transpose(0, 3, 1, 2), _filters(layer, own[0]), strides, padding, dilations)
        values = [total.transpose(0, 2, 3, 1), *own[1 + layer.method.skips_zeros :]]
        for op, dtype, positions, constant in layer.epilogue:
            step = Elementwise((), total.shape, dtype, op=op.removeprefix("libm_"), libm=op.startswith("libm_"))
            value = (
                np.frombuffer(constant, dtype)[0] if constant else elementwise(step, *(values[k] for k in positions))
            )
            values.append(np.asarray(value, dtype))
        image = values[-1]
    return image
