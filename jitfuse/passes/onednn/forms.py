"""The ways to put a product to oneDNN: which of its loops make up each dimension, and in what format."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir.contraction import Factor, Loops, Product, seen_through, size
from jitfuse.ir.convolution import Convolution, as_convolution
from jitfuse.ir.node import Node
from jitfuse.ir.onednn import Call, Slide, Tensor
from jitfuse.ir.strides import Layouts
from jitfuse.target import onednn, products

Dims = Sequence[Loops]  # the loops that make up each dimension of a tensor, slowest first

_MOST_SPATIAL = 3


class OneDnnForm(NamedTuple):
    call: Call  # with no bias or post-ops yet
    product: Product
    result: Dims
    source: Dims
    weights: Dims

    @property
    def channel_dim(self) -> int:
        return 1 if self.call.kind == "convolution" else 2


def _sizes(dims: Dims) -> tuple[int, ...]:
    return tuple(map(size, dims))


class _Memory:
    """The way in which a factor is expected to lie in memory. Only speed depends on it."""

    def __init__(self, factor: Factor, layouts: Layouts) -> None:
        self.node, index = seen_through(*factor)
        self._address = ix.dot(index, layouts.strides[self.node])

    def stride(self, loop: ix.Var) -> int:
        """Return the longest of a loop's first steps through memory, which are uneven across blocks."""
        if isinstance(steady := ix.stride(self._address, loop), int):
            return abs(steady)
        values = dict.fromkeys(ix.variables(self._address), 0) | {loop: np.arange(min(loop.extent, 64))}
        return int(abs(np.diff(ix.evaluate(self._address, values))).max())

    def sorted(self, loops: Iterable[ix.Var]) -> Loops:
        return tuple(sorted(loops, key=lambda loop: -self.stride(loop)))

    def is_faster(self, loops: Loops, others: Loops) -> bool:
        """Return whether one of `loops` moves in smaller steps than one of `others`."""
        return bool(loops and others) and min(map(self.stride, loops)) < max(map(self.stride, others))


def oriented(product: Product, layouts: Layouts, unchanging: Container[Node]) -> Convolution:
    """Return the product as a convolution whose second factor is the weights."""
    if found := as_convolution(product):
        return found
    images = len(product.columns) > max(len(product.rows), 1)  # a 1x1 convolution with the filters first
    frozen_first = product.a.source in unchanging and product.b.source not in unchanging
    packs_better = frozen_first and not _Memory(product.b, layouts).is_faster(product.columns, product.depth)
    return Convolution(product.transposed if images or packs_better else product)


def _matmul(product: Product, layouts: Layouts, threads: int) -> OneDnnForm:
    a, b = _Memory(product.a, layouts), _Memory(product.b, layouts)
    batch, rows, depth, columns = product.batch, product.rows, a.sorted(product.depth), product.columns
    dims = (batch, rows, columns), (batch, rows, depth), (batch, depth, columns)
    transposed = False, a.is_faster(rows, depth[-1:]), b.is_faster(depth, columns[-1:])
    result, source, weights = (
        Tensor.plain(_sizes(own), (0, 2, 1) if turned else None) for own, turned in zip(dims, transposed)
    )
    return OneDnnForm(Call("matmul", threads, result, source, weights), product, *dims)


def _image(dims: Dims, block: int) -> Tensor:
    """Return an image's format: channels last, or with `block` channels last and the others first."""
    sizes = _sizes(dims)
    if not block:
        return Tensor.plain(sizes, (0, *range(2, len(sizes)), 1))
    return Tensor(sizes, ((0, sizes[0]), (1, sizes[1] // block), *list(enumerate(sizes))[2:], (1, block)))


def _convolutions(found: Convolution, layouts: Layouts, threads: int, block: int) -> Iterator[OneDnnForm]:
    product, windows = found.product, {window.pixel: window for window in found.windows}
    memory = _Memory(product.a, layouts)
    inputs = memory.sorted(_without(product.depth, [window.tap for window in found.windows]))
    if product.batch and not inputs:  # oneDNN is fast on depthwise filters only if each has an input of its own
        product = replace(product, batch=product.batch + product.columns, columns=())
    rows = memory.sorted([*windows, *_without(product.rows, [window.position for window in found.windows])])
    channels = memory.sorted(loop for loop in product.batch + inputs if loop in product.a.loops)
    channels_last = not memory.is_faster(rows, channels)

    if windows:  # a row after a window is an axis with one tap
        spatial = list(rows[min(map(rows.index, windows)) :])
        while len(spatial) > _MOST_SPATIAL and (plain := _without(spatial, windows)):
            spatial.remove(plain[0])
        axes: list[Loops] = [(loop,) for loop in spatial]
    else:
        axes = [tuple(loop for loop in rows if channels_last or memory.is_faster((loop,), channels))]
    if len(axes) > _MOST_SPATIAL:
        return
    images = _without(rows, [loop for axis in axes for loop in axis])
    along = [windows.get(axis[0]) if axis else None for axis in axes]
    result = [images, product.batch + product.columns, *((w.position,) if w else a for w, a in zip(along, axes))]
    source = [images, product.batch + inputs, *axes]
    groups = [product.batch] if product.batch else []
    weights = [*groups, product.columns, inputs, *((w.tap,) if w else () for w in along)]
    slides = tuple(window.slide if window else Slide() for window in along)

    widths = [size(product.batch)] if not (inputs or product.columns) else [size(inputs), size(product.columns)]
    fills_blocks = block and not channels_last and all(width % block == 0 for width in widths)
    for own in (block, 0) if fills_blocks else (0,):
        call = Call(
            "convolution", threads, _image(result, own), _image(source, own), Tensor(_sizes(weights), ()), slides
        )
        yield OneDnnForm(call, product, result, source, weights)


def _without(loops: Iterable[ix.Var], others: Container[ix.Var]) -> Loops:
    return tuple(loop for loop in loops if loop not in others)


def _in_bfloat16(form: OneDnnForm) -> OneDnnForm | None:
    """Return the form that reads both factors as they were before they were widened. It still adds in float32."""
    call, product = form.call, form.product
    if not all(x.source.op == "cast" and x.source.operands[0].dtype.name == "bfloat16" for x in (product.a, product.b)):
        return None
    assert call.weights
    a, b = (Factor(x.source.operands[0], x.map) for x in (product.a, product.b))
    call = call._replace(source=call.source._replace(dtype="bfloat16"), weights=call.weights._replace(dtype="bfloat16"))
    return form._replace(call=call, product=replace(product, a=a, b=b))


def _weights_policy(matmul: OneDnnForm, layouts: Layouts, frozen: bool) -> str:
    """Choose how to read a matmul's weights. Packing runs it as a 1x1 convolution, which can on any instruction set."""
    product, source = matmul.product, _Memory(matmul.product.a, layouts)
    if product.batch:
        grouped = source.is_faster(product.batch, product.rows) or len(product.rows) > 1
        return "packed" if frozen and grouped else "in place"
    in_place = onednn.primitive(matmul.call)
    transposed = source.is_faster(product.rows, product.depth)
    return products.weights_policy(product, frozen, transposed, in_place.implementation if in_place else "")


def best_form(
    found: Convolution, layouts: Layouts, unchanging: Container[Node], block: int, narrow: bool
) -> OneDnnForm | None:
    """Return the first form that oneDNN can run fast.

    Channels may be kept in blocks of `block`, unless that is 0. With `narrow`, bfloat16 factors need not be widened.
    """
    product = found.product
    threads = products.threads_for(size(product.batch + product.rows + product.columns + product.depth))
    forms = [] if found.windows else [_matmul(product, layouts, threads)]
    policy = _weights_policy(forms[0], layouts, product.b.source in unchanging) if forms else "packed"
    if policy == "generated":
        return None
    if policy == "packed":
        forms[:0] = _convolutions(found, layouts, threads, block)
    narrowed = filter(None, map(_in_bfloat16, forms if narrow else ()))
    return next((form for form in (*narrowed, *forms) if onednn.accepted(form.call)), None)
