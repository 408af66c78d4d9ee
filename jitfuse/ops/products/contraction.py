"""Sums of products over labelled axes: the one form that every product takes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ops.core.array import Array
from jitfuse.ops.core.numeric import widened
from jitfuse.ops.core.primitives import cast, contract

Labels = Sequence[Hashable]


class Labelled(NamedTuple):
    array: Array
    labels: Labels  # one for each axis; a repeated one takes a diagonal

    @property
    def extents(self) -> dict[Hashable, ix.Extent]:
        return dict(zip(self.labels, self.array.shape, strict=True))

    def along(self, labels: Labels) -> Array:
        """Return the view with these axes. Those that the array lacks have extent 1."""
        extents = self.extents
        shape = tuple(extents.get(label, 1) for label in labels)
        index = dict(zip(labels, ix.axes(shape)))
        return self.array.viewed(shape, [index[label] for label in self.labels])


def product(a: Labelled, b: Labelled, kept: Labels, dtype: np.dtype, name: str) -> Array:
    """Return `a * b` in `dtype`, summed over every label that is not kept. Axes of extent 1 broadcast."""
    summed = [label for label in dict.fromkeys([*a.labels, *b.labels]) if label not in kept]
    labels = [*kept, *summed]

    def summed_product(x: Array, y: Array) -> Array:
        x, y = Labelled(x, a.labels).along(labels), Labelled(y, b.labels).along(labels)
        return contract(x, y, len(summed), name) if summed else x * y

    x, y = cast(a.array, dtype), cast(b.array, dtype)
    if dtype.kind == "b":  # a sum of ones cannot round to zero
        return summed_product(cast(x, np.float32), cast(y, np.float32)) != 0
    return cast(summed_product(widened(x), widened(y)), dtype)
