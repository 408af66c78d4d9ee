"""Which of oneDNN's post-ops give NumPy's answers. tests/onednn/test_post_ops.py holds each to this."""

from jitfuse.target import onednn

MOST = 32  # in one chain

_EXACT = frozenset({"add", "subtract", "multiply", "divide", "linear", "leaky_relu", "absolute", "square"})
# These drop a NaN, but on x86 raise a flag as they do. The step then runs again, by an exact route.
LOSE_NAN = frozenset({"relu", "positive_part", "clip", "maximum", "minimum"})
# The others are approximations: tanh is off by more than 4 ulp, and sigmoid, swish and GELU round in other places.


def is_exact(name: str) -> bool:
    return name in _EXACT or (name in LOSE_NAN and onednn.library().SEES_NAN)
