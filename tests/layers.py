"""What the tests of products and layers share."""

import numpy as np
from compare import assert_same
from modes import assert_ran

import jitfuse


def whole(*shape, seed=0, dtype=np.float32):
    """Small integers of both signs, whose sums and products are exact in any order."""
    return np.asarray(np.random.default_rng([seed, *shape]).integers(-3, 4, shape), dtype)


def direct_convolution(x, w, stride=1, padding=0, dilation=1, groups=1):
    """From the definition, in float64, one output pixel at a time. `x` is channels-first."""
    rank = x.ndim - 2
    stride, dilation = np.broadcast_to(stride, rank), np.broadcast_to(dilation, rank)
    pairs = [np.broadcast_to(p, 2) for p in (padding if np.iterable(padding) else [padding] * rank)]
    x, spans = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *pairs]), (np.array(w.shape[2:]) - 1) * dilation + 1
    y = np.empty((len(x), len(w), *((x.shape[2:] - spans) // stride + 1)))
    filters = w.astype(np.float64).reshape(groups, len(w) // groups, -1)
    for pixel in np.ndindex(y.shape[2:]):
        window = x[(..., *(slice(i * s, i * s + n, d) for i, s, n, d in zip(pixel, stride, spans, dilation)))]
        y[(..., *pixel)] = (window.reshape(len(x), groups, 1, -1) * filters).sum(-1).reshape(len(x), -1)
    return y


def checked(function, *args, want=None, ulps=0, **options):
    """The steps of `function`, once it has given `want`, or else what it gives undecorated, traced and cached."""
    compiled = jitfuse.compile(function, strict=True, **options)
    with np.errstate(all="ignore"):
        want = function(*args) if want is None else want
        for _ in range(2):
            assert_same(want, compiled(*args), ulps)
    assert_ran(compiled, "plan")
    steps = jitfuse.explain(compiled, *args).to_dict()["steps"]
    assert not any("ref" in step.get("implementation", "") for step in steps)
    return steps


def of_kind(kind, steps):
    return [step for step in steps if step["kind"] == kind]


def post_ops(steps):
    return [step["post_ops"] for step in of_kind("onednn", steps)]
