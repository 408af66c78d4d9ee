"""The ways to put a product to a library: which of its loops make up each axis of the result and of the operands."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.ir import layout
from jitfuse.ir.contraction import Factor, Loops, Product, size
from jitfuse.ir.convolution import Convolution, SlidingWindow, as_convolution
from jitfuse.ir.node import Node, Order
from jitfuse.ir.onednn import Slide
from jitfuse.ir.strides import Layouts
from jitfuse.target import gpu_products

Axes = Sequence[Loops]  # the loops that make up each axis of an array, slowest first

_LEAST_SPATIAL, _MOST_SPATIAL = 2, 3


class LibraryForm(NamedTuple):
    product: Product
    result: Axes
    a: Axes
    b: Axes
    order: Order  # of the result, and for a convolution of the operands too
    slides: tuple[Slide, ...] = ()


def shape_of(axes: Axes) -> tuple[int, ...]:
    return tuple(map(size, axes))


class Placement:
    """How far each loop moves through an array's memory. Only speed depends on it, since operands are checked later."""

    def __init__(self, address: ix.Index) -> None:
        strides = {loop: ix.stride(address, loop) for loop in ix.loop_variables(address)}
        self._strides: Mapping[ix.Var, int | None] = {k: n if isinstance(n, int) else None for k, n in strides.items()}
        self._address = ix.typical(address)

    def distance(self, loop: ix.Var) -> int:
        """Return the length of a loop's first step."""
        origin = dict.fromkeys(ix.variables(self._address), 0)
        return abs(ix.evaluate(self._address, origin | {loop: 1}) - ix.evaluate(self._address, origin))

    def sorted(self, loops: Iterable[ix.Var]) -> Loops:
        return tuple(sorted(loops, key=lambda loop: -self.distance(loop)))

    def stride(self, loops: Loops) -> int | None:
        """Return the stride of the axis that these loops make up, if it is even."""
        last = self._strides.get(loops[-1], 0) if loops else 0
        if last is None or any(self._strides.get(k, 0) != last * size(loops[n:]) for n, k in enumerate(loops, 1)):
            return None
        return last

    def is_readable(self, axes: Axes) -> bool:
        return gpu_products.is_readable_matrix(shape_of(axes), [self.stride(loops) for loops in axes])


def placement_of(factor: Factor, layouts: Layouts) -> Placement:
    return Placement(ix.dot(factor.map, layouts.strides[factor.source]))


def _without(loops: Iterable[ix.Var], others: Container[ix.Var]) -> Loops:
    return tuple(loop for loop in loops if loop not in others)


def _batchings(batch: Loops, rows: Loops, columns: Loops) -> Iterator[tuple[Loops, Loops, Loops]]:
    """Yield the three as they are, and with outer rows or columns as a batch over which the other operand stays."""
    yield batch, rows, columns
    for cut in range(1, len(rows)):
        if size(rows[cut:]) >= gpu_products.LEAST_SIDE:
            yield batch + rows[:cut], rows[cut:], columns
    for cut in range(1, len(columns)):
        if size(columns[cut:]) >= gpu_products.LEAST_SIDE:
            yield batch + columns[:cut], rows, columns[cut:]


def matmul_form(product: Product, wanted: Placement, layouts: Layouts, frozen: Container[Node]) -> LibraryForm | None:
    """Return the form for which the fewest items are copied, counting a result that does not lie as it is `wanted`."""
    if wanted.sorted(product.rows + product.columns)[-1] in product.rows:
        product = product.transposed
    factors = product.a, product.b
    a, b = placements = [placement_of(factor, layouts) for factor in factors]

    def forms() -> Iterator[LibraryForm]:
        for model, depth in itertools.product((wanted, a, b), (a.sorted(product.depth), b.sorted(product.depth))):
            for outer, rows, columns in _batchings(*map(model.sorted, (product.batch, product.rows, product.columns))):
                batch = model.sorted(outer)
                a_batch, b_batch = (batch if factor.loops.intersection(batch) else () for factor in factors)
                order = (1, 0, 2) if batch and wanted.distance(batch[0]) < wanted.distance(rows[-1]) else (0, 1, 2)
                if a_batch or b_batch or not batch:
                    operands = (a_batch, rows, depth), (b_batch, depth, columns)
                    yield LibraryForm(product, (batch, rows, columns), *operands, order)

    def copies(form: LibraryForm) -> Iterator[tuple[Node, int]]:
        for factor, placement, axes in zip(factors, placements, (form.a, form.b)):
            if not placement.is_readable(axes):
                yield factor.source, size(itertools.chain(*axes))

    def cost(form: LibraryForm) -> tuple[int, int]:
        in_memory = tuple(loop for axis in form.order for loop in form.result[axis])
        moved = 0 if wanted.stride(in_memory) == 1 else size(in_memory)
        return moved + sum(items for source, items in copies(form) if source not in frozen), size(form.result[0])

    best = min(forms(), key=cost)
    unfolded = (items * source.dtype.itemsize for source, items in copies(best) if items > source.most_items)
    return best if sum(unfolded) <= gpu_products.MOST_UNFOLDED_BYTES else None


def _symmetric(window: SlidingWindow) -> Slide:
    return window.slide._replace(after=window.slide.before)


def with_even_padding(product: Product) -> Convolution | None:
    """Return the product as a convolution. cuDNN is slow unless both ends have as much padding, or have it stored."""
    found = as_convolution(product)
    for window in found.windows if found else ():
        if _symmetric(window).positions(window.pixel.extent, window.tap.extent) != window.position.extent:
            return as_convolution(product, takes_padding=False)
    return found


def convolution_form(found: Convolution, layouts: Layouts) -> LibraryForm | None:
    """Return the form that has the channels first or last, as the images have. An inner row is an axis of one tap."""
    product, windows = found.product, {window.pixel: window for window in found.windows}
    images = placement_of(product.a, layouts)
    groups = images.sorted(product.batch)
    inputs = images.sorted(_without(product.depth, [window.tap for window in found.windows]))
    rows = images.sorted([*windows, *_without(product.rows, [window.position for window in found.windows])])
    channels = [images.distance(loop) for loop in groups + inputs]
    is_last = bool(channels) and min(channels) < min(map(images.distance, rows))

    outermost = max([*channels, *map(images.distance, windows)])
    inner = [loop for loop in rows if loop in windows or images.distance(loop) < outermost]
    while len(inner) > _MOST_SPATIAL and (plain := _without(inner, windows)):
        inner.remove(plain[0])
    along = [*[None] * (_LEAST_SPATIAL - len(inner)), *map(windows.get, inner)]
    pixels: list[Loops] = [*[()] * (_LEAST_SPATIAL - len(inner)), *((loop,) for loop in inner)]
    batch, outputs = _without(rows, inner), groups + product.columns
    form = LibraryForm(
        product,
        result=[batch, outputs, *((window.position,) if window else axis for window, axis in zip(along, pixels))],
        a=[batch, groups + inputs, *pixels],
        b=[outputs, inputs, *((window.tap,) if window else () for window in along)],
        order=(0, *range(2, 2 + len(along)), 1) if is_last else layout.c_order(2 + len(along)),
        slides=tuple(_symmetric(window) if window else Slide() for window in along),
    )
    largest = max(size(itertools.chain(*axes)) for axes in (form.result, form.a, form.b))
    return form if len(inner) <= _MOST_SPATIAL and largest <= gpu_products.MOST_ITEMS else None
