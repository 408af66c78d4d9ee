"""Sorts the loops of a product into the axes of a convolution of images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.codegen.convolution.layer import Axis, Geometry
from jitfuse.ir.contraction import Factor, Loops, Product, seen_through, size, unjoined
from jitfuse.ir.convolution import Convolution, SlidingWindow
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Node

Dims = Sequence[Loops]  # the loops that make up each axis of an array, slowest first


class ImageForm(NamedTuple):
    geometry: Geometry
    product: Product  # whose first factor is the source
    source: Dims  # (image, row, column, channel), as is the result
    weights: Dims  # (output, input, row, column)
    result: Dims


def view_of(graph: Graph, factor: Factor, dims: Dims) -> Node:
    """Return a factor as an array with these axes."""
    shape = tuple(map(size, dims))
    source, index = seen_through(*factor.substituted(unjoined(dims, ix.axes(shape))))
    return graph.reindex(source, shape, index)


def _slowest_first(loops: Sequence[ix.Var], factor: Factor) -> Loops:
    address = factor.address
    return tuple(sorted(loops, key=lambda loop: -abs(ix.estimate(ix.stride(address, loop) or 0))))


def _axis(loops: Loops, window: SlidingWindow | None) -> Axis:
    if window is None:
        return Axis(size(loops), size(loops))
    stride, dilation, before, _ = window.slide
    return Axis(window.pixel.extent, window.position.extent, window.tap.extent, stride, dilation, before)


def image_form(found: Convolution) -> ImageForm | None:
    """Return a convolution as one of images, unless it has over two windows, or they are not the source's last rows."""
    product, windows = found.product, {window.pixel: window for window in found.windows}
    taps, positions = {window.tap for window in found.windows}, {window.position for window in found.windows}
    inputs = _slowest_first([loop for loop in product.depth if loop not in taps], product.a)
    if product.batch and not inputs:  # several filters for each channel are depthwise filters of repeated channels
        product = replace(product, batch=product.batch + product.columns, columns=())
    rows = _slowest_first([*(loop for loop in product.rows if loop not in positions), *windows], product.a)
    spatial = [loop for loop in rows if loop in windows] if len(windows) > 1 else rows[-2:]
    if len(spatial) > 2 or not windows.keys() <= set(spatial) or not rows:
        return None
    images = tuple(loop for loop in rows if loop not in spatial)
    axes: list[Loops] = [*[()] * (2 - len(spatial)), *((loop,) for loop in spatial)]
    along = [windows.get(axis[0]) if axis else None for axis in axes]
    down, across = map(_axis, axes, along)
    return ImageForm(
        Geometry(size(images), size(product.batch), size(inputs), size(product.columns), down, across),
        product,
        source=(images, *axes, product.batch + inputs),
        weights=(product.batch + product.columns, inputs, *((window.tap,) if window else () for window in along)),
        result=(
            images,
            *((w.position,) if w else axis for w, axis in zip(along, axes)),
            product.batch + product.columns,
        ),
    )
