"""Times chains of products, passes that several products share, and loops of products over a triangle.

    python bench/chains.py [--switch] [name ...]

With `--switch`, it also times each program with `disable={"chains"}`.
"""

import argparse
import functools
import statistics
import sys

import numpy as np
from summary import duration, publish, table
from timing import seconds_a_call

import jitfuse

F32 = np.float32
_rng = np.random.default_rng(0)


def normal(*shape, dtype=F32):
    return _rng.standard_normal(shape, dtype)


def uniform(*shape):
    return _rng.random(shape)


def definite(n):
    a = uniform(n, n)
    return a @ a.T + n * np.eye(n)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def attention(q, k, v):
    return softmax(q @ k.mT / 8) @ v


def causal_attention(q, k, v):
    return softmax(np.where(np.tri(q.shape[-2], dtype=bool), q @ k.mT / 8, -np.inf)) @ v


def attention_by_einsum(q, k, v, mask):
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) / 8 + mask
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.einsum("bhqk,bkhd->bhqd", weights, v) / weights.sum(axis=-1, keepdims=True)


def distances(x, y):
    return (x * x).sum(axis=1)[:, None] - 2 * x @ y.T + (y * y).sum(axis=1)


def kernel_regression(x, known, y):
    weights = np.exp(-distances(x, known) / 16)
    return weights @ y / weights.sum(axis=1)


def nearest_distance(x, known):
    return distances(x, known).min(axis=1)


def two_layers(x, w1, w2):
    return x + np.tanh(x @ w1) @ w2


def classifier(x, w1, w2):
    return softmax(np.maximum(x @ w1, 0) @ w2)


def both_ways(a, p, r):
    return r @ a, a @ p


def normal_equations(a, x):
    return a.T @ (a @ x)


def logistic_gradient(x, y, w):
    return x.T @ (1 / (1 + np.exp(-(x @ w))) - y)


def margins(a):
    return a.sum(axis=0), a.sum(axis=1)


def covariance(data):
    centred, out = data - data.mean(axis=0), np.zeros((data.shape[1],) * 2)
    for i in range(data.shape[1]):
        out[i, i:] = out[i:, i] = centred[:, i] @ centred[:, i:] / (len(data) - 1)
    return out


def correlation(data):
    scaled, out = (data - data.mean(axis=0)) / (np.sqrt(len(data)) * data.std(axis=0)), np.eye(data.shape[1])
    for i in range(len(out) - 1):
        out[i + 1 :, i] = out[i, i + 1 :] = scaled[:, i] @ scaled[:, i + 1 :]
    return out


def cholesky_by_columns(a):
    low = np.zeros_like(a)
    for j in range(len(a)):
        low[j, j] = np.sqrt(a[j, j] - low[j, :j] @ low[j, :j])
        low[j + 1 :, j] = (a[j + 1 :, j] - low[j + 1 :, :j] @ low[j, :j]) / low[j, j]
    return low


def cholesky_by_items(a):
    a = a.copy()
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])
    return a


def lu_by_rows(a):
    a = a.copy()
    for i in range(len(a)):
        a[i, i:] -= a[i, :i] @ a[:i, i:]
        a[i + 1 :, i] = (a[i + 1 :, i] - a[i + 1 :, :i] @ a[:i, i]) / a[i, i]
    return a


def lu_by_items(a):
    a = a.copy()
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
        for j in range(i, len(a)):
            a[i, j] -= a[i, :i] @ a[:i, j]
    return a


def forward_substitution(low, b):
    x = np.zeros_like(b)
    for i in range(len(x)):
        x[i] = (b[i] - low[i, :i] @ x[:i]) / low[i, i]
    return x


def rank_update(c, a):
    c = c.copy()
    for i in range(len(a)):
        c[i, : i + 1] *= 1.2
        for k in range(a.shape[1]):
            c[i, : i + 1] += 1.5 * a[i, k] * a[: i + 1, k]
    return c


def triangular_product(a, b):
    b = b.copy()
    for i in range(len(b)):
        for j in range(b.shape[1]):
            b[i, j] += a[i + 1 :, i] @ b[i + 1 :, j]
    return b


def symmetric_product(a, b):
    c, sums = np.zeros_like(b), np.empty(b.shape[1])
    for i in range(len(b)):
        for j in range(b.shape[1]):
            c[:i, j] += b[i, j] * a[i, :i]
            sums[j] = b[:i, j] @ a[i, :i]
        c[i] += b[i] * a[i, i] + sums
    return c


def gram_schmidt(a):
    a, q, r = a.copy(), np.zeros_like(a), np.zeros((a.shape[1],) * 2)
    for k in range(a.shape[1]):
        r[k, k] = np.sqrt(a[:, k] @ a[:, k])
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, a.shape[1]):
            r[k, j] = q[:, k] @ a[:, j]
            a[:, j] -= q[:, k] * r[k, j]
    return q, r


def _masked_heads():
    return *normal(3, 2, 512, 8, 64), np.triu(np.full((512, 512), -1e9, F32), 1)


# Each has a title, whether the summary shows it, a function, and what makes its arguments.
CASES = [
    ("Attention, 8 heads of 1,024", True, attention, lambda: normal(3, 8, 1024, 64)),
    ("Causal attention, 8 heads of 1,024", True, causal_attention, lambda: normal(3, 8, 1024, 64)),
    ("Causal attention, one head of 4,096", False, causal_attention, lambda: normal(3, 4096, 64)),
    ("Causal attention, 12 heads of 128", True, causal_attention, lambda: normal(3, 12, 128, 64)),
    ("Attention, 4,000 windows of 16", False, attention, lambda: normal(3, 4000, 16, 32)),
    ("Attention by `einsum`, with a mask", False, attention_by_einsum, _masked_heads),
    ("Kernel regression", True, kernel_regression, lambda: (*normal(2, 3000, 16, dtype=float), uniform(3000))),
    ("Distance to the nearest point", True, nearest_distance, lambda: (normal(20_000, 32), normal(256, 32))),
    ("Two layers on 20,000 rows", True, two_layers, lambda: (normal(20_000, 64), normal(64, 256) / 8, normal(256, 64))),
    ("Two wide layers", False, two_layers, lambda: (normal(8192, 384), normal(384, 1536) / 20, normal(1536, 384))),
    ("A classifier", False, classifier, lambda: (normal(10_000, 784), normal(784, 128) / 28, normal(128, 10) / 11)),
    ("`r @ a` and `a @ p`", True, both_ways, lambda: (uniform(3001, 3500), uniform(3500), uniform(3001))),
    ("`a.T @ (a @ x)`", True, normal_equations, lambda: (uniform(3000, 3500), uniform(3500))),
    ("A logistic gradient", False, logistic_gradient, lambda: (uniform(100_000, 64), uniform(100_000), uniform(64))),
    ("Sums of rows and of columns", False, margins, lambda: [uniform(3000, 3500)]),
    ("Covariance, row by row", True, covariance, lambda: [uniform(800, 400)]),
    ("Correlation, row by row", False, correlation, lambda: [uniform(600, 500)]),
    ("Cholesky, column by column", True, cholesky_by_columns, lambda: [definite(800)]),
    ("Cholesky, item by item", True, cholesky_by_items, lambda: [definite(300)]),
    ("LU, row by row", True, lu_by_rows, lambda: [definite(600)]),
    ("LU, item by item", False, lu_by_items, lambda: [definite(220)]),
    ("Forward substitution", True, forward_substitution, lambda: (definite(2000), uniform(2000))),
    ("A symmetric rank update", False, rank_update, lambda: (uniform(200, 200), uniform(200, 150))),
    ("A triangular product", False, triangular_product, lambda: (uniform(200, 200), uniform(200, 250))),
    ("A symmetric product", False, symmetric_product, lambda: (uniform(120, 120), uniform(120, 150))),
    ("Gram-Schmidt", True, gram_schmidt, lambda: [uniform(240, 200)]),
]


def _agree(want, got):
    pairs = zip(want, got) if isinstance(want, tuple) else [(want, got)]
    return all(np.abs(a - b).max() <= np.sqrt(np.finfo(a.dtype).eps) * np.abs(a).max() for a, b in pairs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="of the functions to time")
    parser.add_argument("--switch", action="store_true")
    options = parser.parse_args()
    rows, gains, wrong = [], [], []
    for title, is_shown, function, make in CASES:
        if options.names and function.__name__ not in options.names:
            continue
        args, switches = tuple(make()), [(), {"chains"}][: 1 + options.switch]
        compiled = [jitfuse.compile(function, strict=True, disable=names) for names in switches]
        wrong += [] if _agree(function(*args), compiled[0](*args)) else [title]
        ours = seconds_a_call([functools.partial(each, *args) for each in compiled], 0.15)
        (plain,) = seconds_a_call([functools.partial(function, *args)], 0.1, 1)
        gains.append(plain / ours[0])
        print(f"{title:38}", *(f"{duration(seconds):>10}" for seconds in (plain, *ours)), f"{gains[-1]:7.1f}x")
        rows += [(title, duration(plain), duration(ours[0]), f"{gains[-1]:.1f}x")] if is_shown else []
    mean = f"Over all {len(gains)} programs, the geometric mean is {statistics.geometric_mean(gains):.1f} times NumPy."
    publish(table("Program | NumPy: | jitfuse: | Gain:", rows), f"{mean} The least gain is {min(gains):.1f} times.")
    sys.exit(f"wrong results: {', '.join(wrong)}" if wrong else 0)


if __name__ == "__main__":
    main()
