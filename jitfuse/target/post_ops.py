"""Which of oneDNN's post-ops give NumPy's answers. tests/onednn/test_post_ops.py holds each to this."""

from jitfuse.target.onednn import Features

MOST = 32  # in one chain

_EXACT = frozenset({"add", "subtract", "multiply", "divide", "linear", "leaky_relu", "absolute", "square"})
# These drop a NaN, but on x86 raise a flag as they do. The step then runs again, by an exact route.
LOSE_NAN = frozenset({"relu", "positive_part", "clip", "maximum", "minimum"})
# Sigmoid, swish and GELU are in neither: they round in other places than NumPy's formulas, and underflow sooner.

_MOST_TANH = 1024  # items; beyond them a generated loop repays its own step


def is_exact_and_fast(name: str, items: int, features: Features) -> bool:
    if name == "tanh":  # within 2 ulp, but it costs three times ours with AVX-512, and ten times without
        return features.sees_nan and items <= _MOST_TANH
    return name in _EXACT or (name in LOSE_NAN and features.sees_nan)
