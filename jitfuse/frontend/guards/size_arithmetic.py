"""Python's arithmetic on sizes: the ints, such as a loop's counter, that the graph holds as expressions of symbols.

Traced code holds a size as a `Number`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from jitfuse.codegen import index as ix
from jitfuse.frontend.guards.symbols import Symbols

_LARGEST, _LONGEST_FORM = 2**62, 400
_AS_THEY_ARE = frozenset({
    operator.add, operator.sub, operator.mul, operator.neg, operator.abs, abs, bool,
    operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne,
})  # fmt: skip
_BY_A_CONSTANT = (
    operator.floordiv,
    operator.mod,
    divmod,
    operator.lshift,
    operator.rshift,
    operator.and_,
    operator.pow,
)


def _by_constant(function: Callable[..., Any], left: ix.Index, right: int) -> Any:
    if function in (operator.floordiv, operator.mod, divmod) and right > 0:
        return (left // right, left % right) if function is divmod else function(left, right)
    if function in (operator.lshift, operator.rshift) and 0 <= right < 62:
        return left * 2**right if function is operator.lshift else left // 2**right
    if function is operator.and_ and right >= 0 and not right & (right + 1):
        return left % (right + 1)
    return left * left if function is operator.pow and right == 2 else NotImplemented


def calculate(symbols: Symbols, function: Callable[..., Any], sizes: Sequence[ix.Index]) -> Any:
    """Return a function's result as a size, a pair of sizes or a bool, or NotImplemented if it has no such form."""
    with ix.using_shape_env(symbols):
        if function in (int, round, operator.pos) and len(sizes) == 1:
            return sizes[0]
        if function in _AS_THEY_ARE:
            result = function(*sizes)
        elif function in _BY_A_CONSTANT and not symbols.has_counter(sizes[1]):
            result = _by_constant(function, sizes[0], symbols.pin(sizes[1]))
        else:
            return NotImplemented
        if len(str(result)) > _LONGEST_FORM:  # as a hash or a generator's state soon has
            return NotImplemented
        return NotImplemented if isinstance(result, ix.Expr) and not -_LARGEST < result < _LARGEST else result
