"""Programs that do not compile whole, each with the program that its remedy makes of it.

A program's obstacle is on the line marked `# here`. The changed program gets the decorator, and the same arguments.
"""

import itertools
import math
import random
import statistics
import time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.fft
import scipy.linalg
import scipy.optimize
import scipy.sparse
import scipy.stats

import jitfuse
from jitfuse.base.remedies import Remedy


class Case(NamedTuple):
    remedy: Remedy
    reason: str
    before: Any
    after: Any
    args: tuple


CASES = []
X, FEW = np.abs(np.sin(np.arange(3000.0))) * 2 + 0.1, np.abs(np.sin(np.arange(40.0))) * 2 + 0.1
MATRIX = FEW[:16].reshape(4, 4) + 4 * np.eye(4)
TABLE = pd.DataFrame({"a": FEW, "b": FEW[::-1], "k": ["p", "q"] * 20})


def fixes(before, remedy, reason, *args):
    return lambda after: CASES.append(Case(remedy, reason, before, after, args))


def block_means(x):  # here
    for start in range(0, len(x), 1000):
        yield x[start : start + 1000].mean()


@fixes(block_means, Remedy.GENERATOR, "a generator", X)
def _(jit, x):
    mean = jit(lambda block: block.mean())
    for start in range(0, len(x), 1000):
        yield mean(x[start : start + 1000])


class Scaled:
    def __init__(self, x):
        self.x = np.exp(x)

    def __iter__(self):
        return iter(self.x[:3])


@fixes(Scaled, Remedy.CLASS, "a class", X)
def _(jit, x):
    class Decorated(Scaled):
        __init__ = jit(Scaled.__init__)

    return Decorated(x)


def hypotenuse(a, b):  # here
    return math.sqrt(a * a + b * b)


@fixes(hypotenuse, Remedy.NO_ARRAY_WORK, "does no array work", 3, 4)
def _(jit, a, b):
    return jit(lambda sides: [hypotenuse(*row) for row in sides])(np.array([[a, b]] * 20, float))[0]


def decay(u):
    while u.max() > 0.5:
        u = u * 0.9
    return u


exec("def typed_in(u):\n    while u.max() > 0.5:\n        u = u * 0.9\n    return u", _scope := {})
fixes(_scope["typed_in"], Remedy.NO_SOURCE, "typed_in has no source text", FEW)(lambda jit, u: jit(decay)(u))


class Settings:
    rate = 2


def with_settings(x):  # here
    class Settings:
        rate = 2

    return np.exp(x) * Settings.rate


@fixes(with_settings, Remedy.INNER_CLASS, "defines a class", X)
def _(jit, x):
    return jit(lambda x: np.exp(x) * Settings.rate)(x)


def evaluated(x):  # here
    return eval("np.exp(x) + 1")


fixes(evaluated, Remedy.FRAME, "uses eval()", X)(lambda jit, x: jit(lambda x: np.exp(x) + 1)(x))


def smallest_few(x):
    if len(x) < 5:
        return x
    return smallest_few(x[x < x.mean()])  # here


@fixes(smallest_few, Remedy.RECURSION, "a recursion whose depth depends on the data", FEW)
def _(jit, x):
    @jit
    def loop(x):
        while len(x) >= 5:
            x = x[x < x.mean()]
        return x

    return loop(x)


def tally(codes):
    total = 0
    for code in codes:
        match code:  # here
            case 0:
                total += 1
            case _:
                total -= 2
    return total


@fixes(tally, Remedy.MATCH, "a `match` statement", np.arange(40) % 3)
def _(jit, codes):
    @jit
    def tally(codes):
        total = 0
        for code in codes:
            if code == 0:
                total += 1
            else:
                total -= 2
        return total

    return tally(codes)


def careful_log(x):
    with np.errstate(all="raise"):  # here
        return np.log(x) * 2


@fixes(careful_log, Remedy.ERRSTATE, "np.errstate asks for more than warnings", X)
def _(jit, x):
    @jit
    def log(x):
        with np.errstate(all="ignore"):
            y = np.log(x) * 2
        if not np.isfinite(y).all():
            raise FloatingPointError
        return y

    return log(x)


def mean_of_kind(kinds, x):
    return x[kinds == "b"].mean()  # here


@fixes(mean_of_kind, Remedy.STRINGS, "an array of dtype <U1", np.array(["a", "b"] * 1500), X)
def _(jit, kinds, x):
    return jit(lambda codes, x: x[codes == 1].mean())(np.unique(kinds, return_inverse=True)[1], x)


def energy(x):  # here
    return np.float64((x * x).sum())


fixes(energy, Remedy.DTYPE, "an array of dtype object", X.astype(object))(lambda jit, x: jit(energy)(x.astype(float)))


def best_name(names, x):
    return ord(names[np.sin(x).argmax()])  # here


for strings, described in (np.array(list("ab") * 1500), "dtype <U1"), (np.array(list("ab") * 1500, object), "strings"):

    @fixes(best_name, Remedy.LOOKUP, f"getitem of an array of {described}", strings, X)
    def _(jit, names, x):
        return ord(names[jit(lambda x: np.sin(x).argmax())(x)])


def sum_of_rows(rows):
    return np.array([rows[k].sum() for k in range(3)])  # here


@fixes(sum_of_rows, Remedy.LIST_OF_ARRAYS, "an array of sequences", np.array([FEW, FEW[:5], FEW[:9]], object))
def _(jit, rows):
    offsets = np.cumsum([0, *map(len, rows)])[:-1]
    return jit(lambda items, offsets: np.add.reduceat(items, offsets))(np.concatenate(rows), offsets)


def logged(x):
    log = []
    for step in range(3000):  # here
        x = np.cos(x)
        log.append({"step": step, "mean": float(x.mean())})
    return log[-1]["mean"]


@fixes(logged, Remedy.LIST_OF_OBJECTS, "a growing list of dicts", FEW)
def _(jit, x):
    def means(x):
        log = []
        for step in range(3000):
            x = np.cos(x)
            log.append((step, float(x.mean())))
        return log

    return jit(means)(x)[-1][1]


def decorates(x):
    return jitfuse.compile(lambda x: np.exp(x) + 1)(x)  # here


fixes(decorates, Remedy.INNER_DECORATOR, "a call of jitfuse.compile", X)(lambda jit, x: jit(lambda x: np.exp(x) + 1)(x))


def diffuse(matrix, x):
    return matrix @ (x * 2) + 1  # here


@fixes(diffuse, Remedy.SPARSE, "lil_matrix", scipy.sparse.eye(40, format="lil"), FEW)
def _(jit, matrix, x):
    return jit(diffuse)(matrix.tocsr(), x)


class Samples:
    def __array__(self, dtype=None, copy=None):
        return X


def loudness(samples):  # here
    return np.log(np.abs(samples)).mean()


@fixes(loudness, Remedy.PLAIN_ARRAY, "a Samples, which is not a plain NumPy array", Samples())
def _(jit, samples):
    return jit(loudness)(np.asarray(samples))


def weighted(x, weights):
    return x * sum(float(w[0]) for w in weights)  # here


@fixes(
    weighted, Remedy.LIST_OF_ARRAYS, "a loop over a list would have to be unrolled", X, [FEW + k for k in range(600)]
)
def _(jit, x, weights):
    return jit(weighted)(x, np.array(weights))


def ragged_means(rows):
    return [row.mean() for row in rows]  # here


@fixes(ragged_means, Remedy.LIST_OF_ARRAYS, "a loop over a list", [X[: 5 + k] for k in range(300)])
def _(jit, rows):
    @jit
    def means(items, offsets):
        return [items[offsets[k] : offsets[k + 1]].mean() for k in range(len(offsets) - 1)]

    return means(np.concatenate(rows), np.cumsum([0, *map(len, rows)]))


def growth(x):
    factorial, total = 1, 0.0
    for k in range(1, len(x)):
        factorial *= k
        total += x[k] * (1 / factorial)  # here
    return total


@fixes(growth, Remedy.BIG_INT, "a Python int", FEW)
def _(jit, x):
    @jit
    def growth(x):
        factorial, total = 1.0, 0.0
        for k in range(1, len(x)):
            factorial *= k
            total += x[k] * (1 / factorial)
        return total

    return growth(x)


def chatty(u):
    for step in range(1000):
        u = 0.5 * (u + np.roll(u, 1))
        print(step, u[0])  # here
    return u


@fixes(chatty, Remedy.REPORTS, "a call of print", FEW)
def _(jit, u):
    @jit
    def quieter(u):
        for step in range(1000):
            u = 0.5 * (u + np.roll(u, 1))
            if step % 100 == 0:
                print(step, u[0])
        return u

    return quieter(u)


def timed(u):
    for _ in range(300):
        time.perf_counter()  # here
        u = np.sin(u)
    return u


@fixes(timed, Remedy.REPORTS, "a call of perf_counter", FEW)
def _(jit, u):
    @jit
    def untimed(u):
        for _ in range(300):
            u = np.sin(u)
        return u

    time.perf_counter()
    return untimed(u)


def count_codes(codes):
    counts = {}
    for code in codes:
        counts[f"k{code}"] = counts.get(f"k{code}", 0) + 1  # here
    return counts["k2"]


@fixes(count_codes, Remedy.TEXT, "text needs the value of an array", np.arange(200) % 3)
def _(jit, codes):
    @jit
    def count(codes):
        counts = {}
        for code in codes:
            counts[code] = counts.get(code, 0) + 1
        return counts

    return {f"k{code}": n for code, n in count(codes).items()}["k2"]


def sum_of_lines(path):
    total = 0.0
    with open(path, encoding="utf-8") as file:  # here
        for line in file:
            total += np.array([float(word) for word in line.split()]).sum()
    return total


@fixes(sum_of_lines, Remedy.READS, "a call of open", "numbers.txt")
def _(jit, path):
    return jit(lambda rows: rows.sum())(np.loadtxt(path))


def jitter(u):
    for _ in range(300):
        u = u * 0.9 + random.uniform(1, 1)  # here
    return u


@fixes(jitter, Remedy.RANDOM, "a call of random.Random.uniform", FEW)
def _(jit, u):
    @jit
    def jitter(u, rng):
        for _ in range(300):
            u = u * 0.9 + rng.uniform(1, 1)
        return u

    return jitter(u, np.random.default_rng())


def misfit(p, x):
    return ((x - p) ** 2).mean()


def fit(x):
    return scipy.optimize.minimize(misfit, np.zeros(1), (x,), "CG").x.round(3)  # here


@fixes(fit, Remedy.SOLVER, "a call of scipy.optimize.minimize", X)
def _(jit, x):
    return scipy.optimize.minimize(jit(misfit), np.zeros(1), (x,), "CG").x.round(3)


def likelihood(x):
    return scipy.stats.norm.pdf(x, 0.5, 2).sum()  # here


@fixes(likelihood, Remedy.DISTRIBUTION, "a call of scipy.stats.rv_continuous.pdf", X)
def _(jit, x):
    return jit(lambda x: (np.exp(-0.5 * ((x - 0.5) / 2) ** 2) / (2 * math.sqrt(2 * math.pi))).sum())(x)


def spread(x):
    return statistics.stdev(x * 2)  # here


fixes(spread, Remedy.STATISTICS, "a call of statistics.stdev", FEW)(
    lambda jit, x: jit(lambda x: np.std(x * 2, ddof=1))(x)
)


def settle(solve):
    def settle(a, b):
        for _ in range(50):
            b = np.tanh(solve(a + np.diag(b * b), b) + 1)  # here
        return b

    return settle


@fixes(settle(scipy.linalg.solve), Remedy.SCIPY_TWIN, "solve is a NumPy step", MATRIX, FEW[:4])
def _(jit, a, b):
    return jit(settle(np.linalg.solve))(a, b)


def pseudo_solve(a, b):
    return np.linalg.pinv(a) @ b  # here


@fixes(settle(pseudo_solve), Remedy.PSEUDO_INVERSE, "pinv is a NumPy step", MATRIX, FEW[:4])
def _(jit, a, b):
    return jit(settle(np.linalg.solve))(a, b)


def spectrum(x):
    return np.abs(scipy.fft.rfft(x * 2)) ** 2  # here


@fixes(spectrum, Remedy.SCIPY_TWIN, "rfft is a NumPy step", FEW)
def _(jit, x):
    return jit(lambda x: np.abs(np.fft.rfft(x * 2)) ** 2)(x)


def trend(x, coefficients):
    return np.poly1d(coefficients)(x) + 1  # here


@fixes(trend, Remedy.POLYNOMIAL, "poly1d", X, FEW[:3])
def _(jit, x, coefficients):
    return jit(lambda x, coefficients: np.polyval(coefficients, x) + 1)(x, coefficients)


def ramp(v):
    return v if v > 1 else 0.0


def ramps(x):
    return list(np.frompyfunc(ramp, 1, 1)(x))  # here


fixes(ramps, Remedy.FROMPYFUNC, "frompyfunc", FEW)(lambda jit, x: jit(lambda x: np.vectorize(ramp)(x))(x))


def column_sums(x):
    y = x * 2
    y.shape = 30, -1  # here
    return y.sum(axis=0)


@fixes(column_sums, Remedy.RESHAPE, "an assignment to .shape", X)
def _(jit, x):
    return jit(lambda x: (x * 2).reshape(30, -1).sum(axis=0))(x)


def counts(x):
    return np.histogram(x, bins="auto")[0]  # here


@fixes(counts, Remedy.BINS, "number of bins is estimated", X)
def _(jit, x):
    return jit(lambda x, edges: np.histogram(x, edges)[0])(x, np.histogram_bin_edges(x, "auto"))


def nearest(x):
    return sorted(range(len(x)), key=lambda k: abs(x[k] - 1))[:3]  # here


fixes(nearest, Remedy.SORTED, "sorted()", FEW)(lambda jit, x: jit(lambda x: np.argsort(abs(x - 1))[:3])(x))


def revenue(table):
    total = 0.0
    for _, row in table.iterrows():  # here
        total += row["a"] * row["b"]
    return total


fixes(revenue, Remedy.ROWS_OF_A_TABLE, ".iterrows", TABLE)(lambda jit, t: jit(lambda t: (t.a * t.b).sum())(t))


def group_sums(table):
    return (table.a * 2).groupby(table.k).sum()  # here


@fixes(group_sums, Remedy.GROUPS, "groupby", TABLE)
def _(jit, table):
    return jit(lambda codes, a: np.bincount(codes, a * 2))(pd.factorize(table.k)[0], table.a.to_numpy())


def pair_energy(x):
    total = 0.0
    for i, j in itertools.combinations(range(len(x)), 2):  # here
        total += x[i] * x[j]
    return total


@fixes(pair_energy, Remedy.ITERATOR, "a loop over an iterator", X[:60])
def _(jit, x):
    @jit
    def energy(x):
        total = 0.0
        for i in range(len(x)):
            for j in range(i + 1, len(x)):
                total += x[i] * x[j]
        return total

    return energy(x)


def flat_sum(a):
    total = 0.0
    for item in a.flat:  # here
        total += item * item
    return total


@fixes(flat_sum, Remedy.FLAT, "ndarray.flat", MATRIX)
def _(jit, a):
    return jit(lambda a: sum(item * item for item in a.ravel()))(a)


def relax(u):
    return np.tanh(u + np.roll(u, 1)) * 0.5 + np.exp(-u * u)


def history(u):
    states = ()
    for _ in range(400):  # here
        u = np.tanh(u + np.roll(u, 1)) * 0.5 + np.exp(-u * u)  # here
        states = (*states, u)
    return states[-1]


@fixes(history, Remedy.LOOP_BODY, "loop", FEW)
def _(jit, u):
    states, step = (), jit(relax)
    for _ in range(400):
        u = step(u)
        states = (*states, u)
    return states[-1]


def signed(x):
    return tuple(item if item > 1 else -item for item in x)  # here


@fixes(signed, Remedy.BRANCH, "a branch needs the value of an array", FEW)
def _(jit, x):
    return jit(lambda x: np.where(x > 1, x, -x))(x)


def trimmed(u):
    for _ in range(300):
        u = np.sin(u) * 0.5 + np.cos(np.roll(u, 1)) / 4
        u[0] = np.trim_zeros(u[:3])[0] if u.tobytes() else 0  # here
    return u


@fixes(trimmed, Remedy.SPLIT, "is not compiled", FEW)
def _(jit, u):
    step = jit(lambda u: np.sin(u) * 0.5 + np.cos(np.roll(u, 1)) / 4)
    for _ in range(300):
        u = step(u)
        u[0] = np.trim_zeros(u[:3])[0] if u.tobytes() else 0
    return u


# Remedies for a dtype that is widened. They are given under a title of their own, and not as an obstacle.
WIDENED = [
    (Remedy.WIDE_SCALAR, lambda x: x / np.sqrt(64), lambda x: x / math.sqrt(64)),
    (
        Remedy.WIDE_ARRAY,
        lambda x: x + np.linspace(0, 1, 8),
        lambda x: x + np.linspace(0, 1, 8, dtype=x.dtype),
    ),
]
