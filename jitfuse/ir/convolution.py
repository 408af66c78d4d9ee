"""Recognises a convolution from the indices of a product, however it was spelled.

A window is a row loop and a depth loop that step along the same stretch of the first factor.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.ir.contraction import Factor, Product, unpadded
from jitfuse.ir.onednn import Slide

Terms = list[tuple[ix.Atom, int]]


class SlidingWindow(NamedTuple):
    position: ix.Var  # one of the product's rows
    tap: ix.Var  # one of its depth loops
    pixel: ix.Var  # counts the items of the source that the two reach
    slide: Slide


class Convolution(NamedTuple):
    """A product whose first factor is in terms of each window's pixel. With no windows it is a matrix product."""

    product: Product
    windows: tuple[SlidingWindow, ...] = ()


def _stretches(index: ix.Index) -> Iterator[Terms]:
    """Yield the runs of terms that interleave. Each is an axis of the array that this one is a reshape of."""
    run: Terms = []
    reach = 0
    for atom, step in sorted(ix.terms_of(index), key=lambda term: abs(term[1])):
        if run and abs(step) > reach:
            yield run
            run = []
        run.append((atom, step))
        reach += abs(step) * (atom.high - atom.low)
    yield run


def _forwards(product: Product) -> Product:
    """Return the product with every depth loop running forwards through the first factor."""
    backwards = {atom for index in product.a.map for atom, step in ix.terms_of(index) if step < 0}
    turned = {loop: loop.high - loop.index for loop in product.depth if loop in backwards}
    return replace(product, a=product.a.substituted(turned), b=product.b.substituted(turned))


def _window(product: Product, axis: int, run: Terms) -> tuple[SlidingWindow, ix.Index] | None:
    """Return the window that these terms form, and the index along `axis` in terms of its pixel."""
    index, steps = product.a.map[axis], dict(run)
    positions, taps = ([loop for loop in loops if steps.get(loop, 0) > 0] for loops in (product.rows, product.depth))
    if (len(run), len(positions), len(taps)) != (2, 1, 1):
        return None
    position, tap = positions[0], taps[0]
    rest = index - position.index * steps[position] - tap.index * steps[tap]
    if any(
        {position, tap} & ix.variables(other) for other in (rest, *product.a.map[:axis], *product.a.map[axis + 1 :])
    ):
        return None
    unit = math.gcd(steps[position], steps[tap]) if isinstance(rest, ix.Expr) else 1
    stride, dilation = steps[position] // unit, steps[tap] // unit
    span = tap.high * dilation + 1
    reach = pixels = position.high * stride + span
    before = 0
    if isinstance(rest, int):  # the whole axis, which alone can be padded
        before, rest = max(-rest, 0), max(rest, 0)
        # A few items past the last window are harmless, and taking them in saves a copy.
        available = product.a.source.shape[axis] - rest
        pixels = available if available < reach - before + stride else reach - before
    after = max(reach - before - pixels, 0)
    if pixels < 1 or max(before, after) >= span or (max(before, after) and dilation > pixels):
        return None  # oneDNN mishandles windows that lie wholly in the padding
    pixel = ix.Var(f"pixel_{position.text}", pixels)
    return SlidingWindow(position, tap, pixel, Slide(stride, dilation, before, after)), rest + pixel.index * unit


def _with_windows(product: Product) -> Convolution:
    product, windows = _forwards(product), []
    padded = product.a.padded_axes
    for axis, index in enumerate(product.a.map):
        for run in [list(ix.terms_of(index))] if axis in padded else _stretches(index):
            if found := _window(product, axis, run):
                source, mapping = product.a
                product = replace(product, a=Factor(source, (*mapping[:axis], found[1], *mapping[axis + 1 :])))
                windows.append(found[0])
    return Convolution(product, tuple(windows))


def as_convolution(product: Product, takes_padding: bool = True) -> Convolution | None:
    """Return the product as a convolution, with the factor that has windows first.

    Padding that a window cannot take over stays in that factor.
    """
    for turned in (product, product.transposed):
        for a in dict.fromkeys([unpadded(turned.a) if takes_padding else turned.a, turned.a]):
            found = _with_windows(replace(turned, a=a))
            if found.windows and not found.product.a.padded_axes:
                return found
    return None
