"""`np.einsum`, as products of two operands at a time."""

from __future__ import annotations

import itertools
import math
import string
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ops.core.array import Array, Raw
from jitfuse.ops.core.convert import asarray, static
from jitfuse.ops.core.numeric import delivered, fresh, stand_in, widened, xp
from jitfuse.ops.core.primitives import cast
from jitfuse.ops.core.registry import implements
from jitfuse.ops.products.contraction import Labelled, Labels, product

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def _as_text(args: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Return the subscripts and the operands, from either of the ways to write them."""
    if isinstance(args[0], str):
        return args[0], args[1:]

    def spelled(numbers: Any) -> str:
        return "".join("..." if n is ... else dict(enumerate(_LETTERS))[n] for n in static(numbers))

    output = f"->{spelled(args[-1])}" if len(args) % 2 else ""
    return ",".join(map(spelled, args[1::2])) + output, args[: len(args) // 2 * 2 : 2]


def _labels(text: str, ndim: int) -> list[Hashable]:
    """Return an operand's labels: letters, and for an ellipsis negative numbers, which line up from the right."""
    before, _, after = text.partition("...")
    return [*before, *range(len(before) + len(after) - ndim, 0), *after]


def _parse(subscripts: str, arrays: Sequence[Array]) -> tuple[list[Labelled], Labels]:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = [Labelled(array, _labels(text, array.ndim)) for text, array in zip(inputs.split(","), arrays, strict=True)]
    if not arrow:
        output = "..." + "".join(sorted(letter for letter in _LETTERS if inputs.count(letter) == 1))
    unnamed = {label for term in terms for label in term.labels if isinstance(label, int)}
    for term in terms:
        if any(term.extents[label] != extent for label, extent in zip(term.labels, term.array.shape)):
            raise ValueError("the axes of a diagonal differ in length")
    return terms, _labels(output, len(output.replace("...", "")) + len(unnamed) * ("..." in output))


def _contracted(terms: list[Labelled], output: Labels, dtype: np.dtype) -> Array:
    """Contract the terms in pairs, first the one whose product is smallest beside itself, and then the cheapest."""
    extents = {label: n for term in terms for label, n in term.extents.items() if n != 1}
    while len(terms) > 2:
        uses = Counter(label for labels in (output, *(term.extents for term in terms)) for label in labels)
        choices = []
        for i, j in itertools.combinations(range(len(terms)), 2):
            own = Counter([*terms[i].extents, *terms[j].extents])
            kept = [label for label in own if uses[label] > own[label]]
            size = math.prod(extents.get(label, 1) for label in kept)
            work = math.prod(extents.get(label, 1) for label in own)
            choices.append((size - terms[i].array.size - terms[j].array.size, work, i, j, kept))
        *_, i, j, kept = min(choices)
        pair = Labelled(product(terms[i], terms[j], kept, dtype, "einsum"), kept)
        terms = [pair, *(term for k, term in enumerate(terms) if k not in (i, j))]
    return product(terms[0], terms[1], output, dtype, "einsum")


@implements(np.einsum)
def einsum(*args: Raw, out: Raw = None, optimize: Any = False, dtype: Any = None, casting: str = "safe") -> Array:
    subscripts, operands = _as_text(args)
    arrays = [asarray(x) for x in operands]
    if any(x.dtype.kind == "V" for x in arrays):
        raise Unsupported("einsum of bfloat16")
    if (dtype is not None or casting != "safe") and (optimize is not False or len(arrays) == 1 or casting == "unsafe"):
        raise Unsupported("einsum with this dtype= or casting=")
    options = {} if optimize is not False else {"dtype": dtype, "casting": casting}
    sample = xp.einsum(subscripts, *(stand_in(x, extent=2) for x in arrays), optimize=optimize, **options)
    if optimize is not False and any(x.dtype not in (sample.dtype, np.int64, *"fdFD") for x in arrays):
        raise Unsupported("an optimized einsum of mixed dtypes, whose overflow depends on the order of the products")
    terms, output = _parse(subscripts, arrays)
    summed = list(dict.fromkeys(label for term in terms for label in term.labels if label not in output))
    if len(terms) == 1:
        result = terms[0].along([*output, *summed])
        if output and not summed and out is None:
            return result
        if summed:
            result = xp.sum(result, tuple(range(len(output), result.ndim)), sample.dtype)
    else:
        terms = [Labelled(widened(cast(array, sample.dtype)), labels) for array, labels in terms]
        result = _contracted(terms, output, terms[0].array.dtype)
    may_not_sum = not summed or len(terms) > 2
    if may_not_sum and sample.dtype.kind in "fc" and optimize is False and (out is not None or len(terms) > 1):
        result = result + 0  # NumPy adds each product to a zero, so none is -0.0
    return delivered(fresh(cast(result, sample.dtype), scalar=isinstance(sample, np.generic)), out)
