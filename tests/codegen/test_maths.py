"""The vector maths against references of higher precision."""

import csv
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from jitfuse.codegen import jit
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.instructions import MATHS_COUNTS
from jitfuse.codegen.maths import FUNCTIONS

from .maths_harness import BASELINE, EXACT, HOST, errors, module, plain, run, samples, special_operands

NUMPY_VECTORS = sorted((Path(np.__file__).parent / "_core/tests/data").glob("umath-validation-set-*.csv"))
TARGETS = {"host": HOST, "no_fma": BASELINE} if HOST.is_x86 else {"host": HOST}
TIGHTER = {"exp": 2.1, "log": 2, "sin": 2.5, "cos": 2.5, "tanh": 2.7, "power": 1} | dict.fromkeys(EXACT, 0)

every_function = pytest.mark.parametrize("name", FUNCTIONS)
both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])
measured_types = pytest.mark.parametrize(
    "dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.needs("longdouble"))]
)
both_targets = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


def assert_accurate(name, operands, target=HOST):
    limit = TIGHTER.get(name, 4) if target.has_fma or name in EXACT else 4
    got = run(name, *operands, target=target)
    error = errors(name, got, *operands)
    worst = error.argmax()
    assert error[worst] <= limit, f"{name}{tuple(x[worst] for x in operands)} gave {got[worst]!r}"


def assert_same_bits(got, expected):
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got) | np.isnan(got), np.signbit(expected) | np.isnan(expected))


@every_function
@measured_types
@both_targets
def test_accuracy(name, dtype, target):
    by_mpmath = name in ("erf", "erfc") and dtype == np.float64
    assert_accurate(name, samples(name, dtype, 2_000 if by_mpmath else 24_000), target)


@every_function
@measured_types
@both_targets
def test_special_values(name, dtype, target):
    operands = special_operands(name, dtype)
    assert_accurate(name, operands, target)
    # Zeros and infinities are not a matter of ulps.
    got, expected = run(name, *operands, target=target), plain(name, *operands)
    # Zero is an ordinary operand of logaddexp.
    limits = np.any([np.isinf(x) | ((x == 0) & ("logaddexp" not in name)) for x in operands], axis=0)
    exact = limits & (np.isin(expected, [0, 1, -1]) | ~np.isfinite(expected))
    assert_same_bits(got[exact], expected[exact])


@pytest.mark.parametrize("path", NUMPY_VECTORS, ids=lambda path: path.stem.split("-")[-1])
@measured_types
def test_numpy_accuracy_vectors(path, dtype):
    name = path.stem.split("-")[-1]
    rows = [row for row in csv.reader(path.read_text().splitlines()) if row and row[0] == f"np.{dtype.__name__}"]
    unsigned = f"u{np.dtype(dtype).itemsize}"
    x, expected = (np.array([int(row[k], 16) for row in rows], unsigned).view(dtype) for k in (1, 2))
    assert_accurate(name, [x])
    got = run(name, x)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(expected))
    np.testing.assert_array_max_ulp(got[~np.isnan(got)], expected[~np.isnan(got)], 4)


@every_function
@both_types
def test_a_lane_depends_on_nothing_else(name, dtype):
    operands = [np.concatenate(pair) for pair in zip(samples(name, dtype, 4_000), special_operands(name, dtype))]
    alone = run(name, *operands, lanes=1)
    assert_same_bits(run(name, *operands), alone)
    order = np.random.default_rng(0).permutation(len(alone))
    assert_same_bits(run(name, *(x[order] for x in operands), lanes=3), alone[order])


@pytest.mark.parametrize("lanes", [2, 7, 13, 33, 64])
@pytest.mark.parametrize("name", ["exp", "log", "sin"])
@both_types
def test_any_lane_count(name, dtype, lanes):
    operands = samples(name, dtype, 4_000)
    assert_same_bits(run(name, *operands, lanes=lanes), run(name, *operands))


@pytest.mark.parametrize("name", ["exp", "log1p", "power"])
def test_fast_math_flags_change_nothing(name):
    operands = samples(name, np.float64, 4_000)
    assert_same_bits(run(name, *operands, flags=" reassoc contract nsz"), run(name, *operands))


@both_types
@both_targets
def test_exact_results(dtype, target):
    def check(name, expected, *operands):
        expected, *operands = (np.array(x, dtype).ravel() for x in np.broadcast_arrays(expected, *operands))
        assert_same_bits(run(name, *operands, target=target), expected)

    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    twos = np.ldexp(1.0, exponents)
    check("exp2", twos, exponents)
    check("log2", exponents, twos)
    check("power", twos, 2, exponents)
    decades = np.arange(-37, 39) if dtype == np.float32 else np.arange(-307, 309)
    check("log10", decades, [float(f"1e{k}") for k in decades])
    roots = np.arange(-255, 256) if dtype == np.float32 else np.arange(-200_000, 200_000)
    check("cbrt", roots, roots**3)
    m, n = np.triu_indices(40, 1)
    check("hypot", n * n + m * m, n * n - m * m, 2 * m * n)
    powers = [(b, k) for b in range(-300, 300) for k in range(54) if abs(b**k) <= 2 ** (info.nmant + 1)]
    check("power", [b**k for b, k in powers], *zip(*powers))
    tens = range(11 if dtype == np.float32 else 23)
    check("power", [float(Fraction(10) ** k) for k in tens], 10, tens)
    check("power", np.arange(4000), np.arange(4000) ** 2, 0.5)
    (x,) = samples("log", dtype, 40_000)
    check("power", x, x, 1)
    check("power", 1, x, 0)
    check("log", 0, 1)
    check("logaddexp2", [1, 2], [0, 1], [0, 1])
    check("sin", [1, -1], [np.pi / 2, -np.pi / 2])
    check("cos", (-1) ** np.arange(100), np.pi * np.arange(100))
    check("cos", 1, np.geomspace(info.tiny, np.sqrt(info.eps) / 2, 10_000))
    check("arcsin", np.pi / 2, 1)
    check("arccos", [np.pi, np.pi / 2, 0], [-1, 0, 1])
    check("arctan", [np.pi / 4, np.pi / 2], [1, np.inf])
    check("arctan2", [np.pi / 4, np.pi / 2, np.pi], [1, 1, 0], [1, 0, -1])


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("sin", -1, 1),
        ("cos", -1, 1),
        ("tanh", -1, 1),
        ("erf", -1, 1),
        ("erfc", 0, 2),
        ("expit", 0, 1),
        ("cosh", 1, np.inf),
    ],
)
@both_types
@both_targets
def test_results_stay_in_range(name, low, high, dtype, target):
    offsets = np.linspace(-4, 4, 2001) * np.sqrt(np.finfo(dtype).eps)
    peaks = np.add.outer(np.arange(8) * np.pi / 2, offsets).ravel()
    got = run(name, np.concatenate([peaks, np.linspace(-40, 40, 100_000)]).astype(dtype), target=target)
    assert low <= got.min() and got.max() <= high


@pytest.mark.parametrize(
    "target",
    [
        Cpu(
            "x86_64-unknown-linux-gnu", "skylake-avx512", frozenset({"avx2", "fma", "avx512f", "avx512dq", "avx512vl"})
        ),
        Cpu("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"})),
    ],
    ids=["avx512", "aarch64"],
)
@every_function
@both_types
def test_compiles_for_other_processors(name, dtype, target):
    assert jit.object_code(module(name, dtype, target.vector_bytes // np.dtype(dtype).itemsize, target), target)


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {"sin", "cos", "tan"}))
@both_types
def test_all_arguments_stay_in_vector_code(name, dtype):
    target = Cpu("x86_64-unknown-linux-gnu", "haswell", frozenset({"avx2", "fma"}))
    assert "call" not in jit.assembly(module(name, dtype, 8, target), target)


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
@measured_types
@both_targets
def test_angles_of_every_size_and_those_nearest_to_a_right_angle(name, dtype, target):
    info = np.finfo(dtype)
    nearest = [16367173 * 2.0**72] + [6381956970095103 * 2.0**797] * (dtype == np.float64)
    sizes = np.ldexp.outer([1, 1.37, 2 - float(info.eps)], np.arange(15, info.maxexp)).ravel()
    assert_accurate(name, [np.array([*nearest, *sizes, *-sizes], dtype)], target)
    assert f"@{name}" not in module(name, dtype, 4, target)


@pytest.mark.parametrize("name", ["sinh", "cosh", "expm1"])
@measured_types
def test_results_up_to_overflow(name, dtype):
    assert_accurate(name, [(np.log(np.finfo(dtype).max) + np.linspace(-4, 3, 20_000)).astype(dtype)])


def test_every_function_has_a_cost():
    assert MATHS_COUNTS.keys() == FUNCTIONS.keys()
