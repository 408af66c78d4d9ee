"""Transcendental functions as inline vector code, in float32 and float64."""

import functools
from collections.abc import Callable

from jitfuse.codegen.builder import Vec, libm

_C_NAMES = {"arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2", "power": "pow",
            "arcsinh": "asinh", "arccosh": "acosh", "arctanh": "atanh"}  # fmt: skip
_SAME = "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh cbrt hypot erf erfc fmod nextafter".split()

FUNCTIONS: dict[str, Callable[..., Vec]] = {
    name: functools.partial(libm, _C_NAMES.get(name, name)) for name in [*_SAME, *_C_NAMES]
}
