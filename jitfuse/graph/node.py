"""The primitives. A node is an immutable array value.

input                          an array, or a Python number, of the call; `slot`, `strides`
constant                       `value`, known while compiling
empty                          memory whose items are all written before they are read
index                          `expr` of the item's own position, as int64
elementwise(*operands)         one of `ELEMENTWISE`; operands broadcast, and a cast is a node of its own
reindex(source)                out[i] = source[map(i)]
gather(source, *indices)       the same, where `picks[k]` in the map stands for indices[k][i]
concatenate(*pieces)           along `axis`
reduce(source)                 one of `FOLDS` over `axes`, which stay with extent 1
scan(source)                   one of `FOLDS` along `axis`, inclusive
contract(a, b)                 a * b summed over the last `reduced` axes, which go
update(base, value)            base, with base[map(i)] = value[i] for each i in `region`
scatter(base, value, *indices) the same with `picks`, in C order; an op other than "copy" combines with the old item
after(version, write)          the same memory, after a write to an input that overlaps it
check(value, *size)            raises error(message.format(item, *size)) unless low <= item <= high for each item
host(*operands)                call(*arrays), by NumPy; one that `draws` has a generator, of dtype object, first
mark                           a call that fails after this has made the stores to objects that came before it
repeat(*operands)              runs the graph `body` `count` times, with the symbol `counter` counting from 0
parameter                      in a body, the repeat's operand at `position`
item(step)                     the result of a host call or a repeat at `position`

A repeat carries its first `len(body.outputs)` operands: after the first turn, parameter k is output k of the turn
before, and item k is output k of the last turn. Their shapes do not depend on the counter, and `count` is at least 1.
Where operand k is the caller's memory, it is in `memories`: the body changes it only by visible writes, output k is
the last of those, and item k is `visible`. Any extent, map or count may hold symbols.

When a body is compiled, its parameters become inputs. One that is `owned` may be overwritten, and has an `order`.
A check whose error is None is a late guard: where it fails, the plan does not hold.
A pick is clamped to its variable's range, so nothing reads or writes outside an array; a `check` does the raising.
An input with `derived`, and no slot, is made once from `frozen` ones: see `passes/frozen_work.py`.
A visible update or scatter changes the caller's memory. A "copy" with an `order` is stored, in that order of axes.
Complex values pass only through structural nodes, "copy", "where", "real", "imag", "complex" and contractions; 16-bit
floats only through structural nodes, "copy", "where", "cast" and "bitcast".
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

from jitfuse.base.errors import Source
from jitfuse.codegen.index import Extent, most

Shape: TypeAlias = tuple[Extent, ...]
Order: TypeAlias = tuple[int, ...]  # the axes from slowest to fastest in memory

COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})
_FLOAT = """divide sqrt floor ceil trunc rint copysign nextafter ldexp exp exp2 expm1 log log2 log10 log1p
    sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh cbrt hypot logaddexp logaddexp2
    erf erfc expit"""

# The dtype kinds of the operands that each takes. A name means what NumPy or SciPy means by it, except that
# "ldexp" takes its exponent as a float, and that an integer "power" treats a negative exponent as zero.
# "fma" is a * b + c, rounded once if the processor can.
# "makes_nan" and "makes_infinity" say whether their first operand is such a value, though the others are tamer.
ELEMENTWISE: dict[str, str] = {
    **dict.fromkeys(["copy", "where"], "biufcV"),
    **dict.fromkeys(["cast", "bitcast"], "biufV"),
    **dict.fromkeys(["real", "imag"], "c"),
    **dict.fromkeys(["complex", "fma", "makes_nan", "makes_infinity"], "f"),
    **dict.fromkeys([*COMPARISONS, "maximum", "minimum"], "biuf"),
    **dict.fromkeys(["add", "subtract", "multiply", "negative", "absolute", "power", "fmod"], "iuf"),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor", "invert"], "biu"),
    **dict.fromkeys(["floor_divide", "remainder", "left_shift", "right_shift", "bitwise_count", "gcd"], "iu"),
    **dict.fromkeys(_FLOAT.split(), "f"),
}

# "argmax" and "argmin" reduce one axis, give int64, and cannot be scans. No axis that is reduced is empty.
FOLDS = frozenset(
    {"add", "multiply", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor", "argmax", "argmin"}
)

WRITES = frozenset({"update", "scatter"})
PURE = frozenset({"index", "elementwise", "reindex", "gather", "concatenate", "reduce", "scan", "contract"})


class Node:
    __slots__ = ("attrs", "dtype", "kind", "op", "operands", "shape", "source")

    def __init__(
        self,
        kind: str,
        op: str,
        operands: tuple[Node, ...],
        shape: Shape,
        dtype: np.dtype,
        attrs: dict[str, Any],
        source: Source | None,
    ) -> None:
        self.kind, self.op, self.operands, self.attrs = kind, op, operands, attrs
        self.shape, self.dtype, self.source = shape, dtype, source

    def __getitem__(self, attribute: str) -> Any:
        return self.attrs[attribute]

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}{list(self.shape)}>"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Extent:
        return math.prod(self.shape)

    @property
    def most_items(self) -> int:
        """Its size, whatever values its symbols have."""
        return math.prod(max(most(extent), 0) for extent in self.shape)

    @property
    def replaced(self) -> Node | None:
        """The version of a buffer that this one takes the place of."""
        if self.kind == "item" and self.operands[0].kind == "repeat":
            return self.operands[0].operands[self["position"]]
        return self.operands[0] if self.kind in WRITES or self.kind == "after" else None

    @property
    def carried(self) -> tuple[Node, ...]:
        """The operands that a repeat changes."""
        return self.operands[: len(self["body"].outputs)] if self.kind == "repeat" else ()

    @property
    def is_effect(self) -> bool:
        """Whether the caller can tell that this ran, and when."""
        if self.kind == "repeat":
            return any(node.is_effect for node in self["body"])
        return self.kind in ("check", "host", "mark") or self.attrs.get("visible", False)

    @property
    def viewed(self) -> Node:
        """The node whose items this one shows."""
        return self.operands[0].viewed if self.kind == "reindex" else self

    @property
    def literal(self) -> Any:
        """The NumPy scalar that every item equals, or None."""
        node = self.viewed
        return node["value"][()] if node.kind == "constant" and node.shape == () else None
