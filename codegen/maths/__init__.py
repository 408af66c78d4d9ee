"""Transcendental functions as inline vector code, in float32 and float64. See docs/differences.md.

A lane's result depends on neither its neighbours nor the lane count. Special values take a side path that is still
vector code; only very large angles are reduced a lane at a time. Without FMA, a few functions use the C library.
"""

from collections.abc import Callable

from jitfuse.codegen.builder import Vec, aligned
from jitfuse.codegen.maths.error_function import erf, erfc
from jitfuse.codegen.maths.exact import fmod, ldexp, nextafter
from jitfuse.codegen.maths.exponential import exp, exp2, expit, expm1
from jitfuse.codegen.maths.hyperbolic import arccosh, arcsinh, arctanh, cosh, sinh, tanh
from jitfuse.codegen.maths.logarithm import log, log1p, log2, log10, logaddexp, logaddexp2
from jitfuse.codegen.maths.powers import cbrt, hypot, power
from jitfuse.codegen.maths.trigonometric import arccos, arcsin, arctan, arctan2, cos, sin, tan


def _as_written(function: Callable[..., Vec]) -> Callable[..., Vec]:
    """Emit a function without fast-math flags, which would let LLVM cancel the roundings that it is built on."""

    def emit(*operands: Vec) -> Vec:
        fn = operands[0].fn
        flags, fn.float_flags = fn.float_flags, ""
        result = function(*aligned(*operands))
        fn.float_flags = flags
        return result

    return emit


_FAMILIES: list[list[Callable[..., Vec]]] = [
    [exp, exp2, expm1, expit],
    [log, log2, log10, log1p, logaddexp, logaddexp2],
    [sin, cos, tan, arcsin, arccos, arctan, arctan2],
    [sinh, cosh, tanh, arcsinh, arccosh, arctanh],
    [power, cbrt, hypot],
    [erf, erfc],
    [fmod, nextafter, ldexp],
]

FUNCTIONS: dict[str, Callable[..., Vec]] = {
    function.__name__: _as_written(function) for family in _FAMILIES for function in family
}
