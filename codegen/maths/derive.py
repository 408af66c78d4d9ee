"""Derives every polynomial and split constant, and writes `coefficients.py`. Needs mpmath.

Run it as `python -m jitfuse.codegen.maths.derive`.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import mpmath as mp  # type: ignore[import-untyped]
import numpy as np

Real: TypeAlias = Any
Curve: TypeAlias = Callable[[Real], Real]

POINTS = 400
INVERSE_TURN_BITS = 1168  # the largest float64 has its last bit at 2**971, and 192 more are needed


def rounded(value: Real, bits: int, mode: str = "n") -> float:
    return float(mp.mpf(value, prec=bits, rounding=mode))


def split(value: Real, *widths: int) -> list[float]:
    """Split `value` into parts of so many bits. All are positive, which keeps infinities and -0.0 intact."""
    parts: list[float] = []
    for bits in widths:
        parts.append(rounded(value - mp.fsum(parts), bits, "d"))
    return parts


def lawson(basis: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Solve `basis @ x = target` for minimax error, by least squares that lean ever more on the worst points."""
    weights = np.ones(len(target))
    for _ in range(150):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(basis * root[:, None], target * root)[0]
        weights *= abs(basis @ solution - target)
        weights = weights / weights.max() + 1e-12
    return solution


def fit(curve: Curve, weight: Curve, low: Real, high: Real, terms: int, bits: int) -> tuple[list[float], float]:
    """Return the polynomial, constant first, with the least worst `weight * (polynomial - curve)`, and that error.

    Coefficients are rounded to `bits` one at a time, so that the later ones make up for the earlier.
    """
    grid = [low + (high - low) * (1 - mp.cospi(mp.mpf(k + 0.5) / POINTS)) / 2 for k in range(POINTS)]
    weights = np.array([abs(weight(x)) for x in grid])
    residual = weights * [curve(x) for x in grid]
    columns = [weights * [x**power for x in grid] for power in range(terms)]
    # Orthonormal from the highest power down: the last vector alone then decides the lowest coefficient.
    basis: list[np.ndarray] = []
    lengths = []
    for column in reversed(columns):
        for unit in basis:
            column = column - unit * mp.fdot(unit, column)
        lengths.append(mp.sqrt(mp.fdot(column, column)))
        basis.append(column / lengths[-1])
    coefficients = []
    for column in columns:
        shares = [mp.fdot(unit, residual) for unit in basis]
        rest = residual - sum(unit * share for unit, share in zip(basis, shares))  # small, so float64 will do
        correction = lawson(np.array(basis, float).T, rest.astype(float))
        coefficients.append(rounded((shares[-1] + correction[-1]) / lengths.pop(), bits))
        residual = residual - column * coefficients[-1]
        basis.pop()
    return coefficients, float(max(abs(residual)))


def odd(function: Curve) -> tuple[Curve, Curve]:
    """Return the curve and weight for `function(x) = x + x z P(z)`, with z = x * x and relative error."""
    return (lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z), (lambda z: z**1.5 / function(mp.sqrt(z)))


def even(function: Curve) -> tuple[Curve, Curve]:
    """Return the curve and weight for `function(x) = 1 + z P(z)`, with z = x * x and relative error."""
    return (lambda z: (function(mp.sqrt(z)) - 1) / z), (lambda z: z / function(mp.sqrt(z)))


def tables(bits: int) -> Iterator[tuple[str, list[float], str]]:
    """Yield the name, values and meaning of each table for floats of this precision."""
    single = bits == 24

    def table(
        name: str, form: str, curve: Curve, weight: Curve, low: Real, high: Real, terms: int, width: int = bits
    ) -> tuple[str, list[float], str]:
        coefficients, error = fit(curve, weight, mp.mpf(low), mp.mpf(high), terms, width)
        return name, coefficients, f"{form}; error 2**{np.log2(error):.1f}"

    def ulps(value: Real) -> Real:
        return 1 / mp.mpf(2) ** mp.floor(mp.log(value, 2) + 1)

    short = 15 if single else 42  # a product with any exponent is exact
    yield "ln2", split(mp.ln2, short, bits), "log(2) in parts"
    yield "log10_2", split(mp.log10(2), short, bits), "log10(2) in parts"
    yield "pi", split(mp.pi, bits, bits, bits), "pi in parts"
    if not single:
        yield "short_pi", split(mp.pi, 35, 35, 35, bits), "pi in parts whose products with small integers are exact"

    r = 0.3467  # a little over log(2) / 2
    yield table(
        "exp", "exp(r) = 1 + r P(r)",
        lambda x: mp.expm1(x) / x, lambda x: x * ulps(mp.exp(x)), -r, r, 5 if single else 11,
    )  # fmt: skip
    yield table(
        "exp2", "2**r = 1 + r P(r)",
        lambda x: (2**x - 1) / x, lambda x: x / 2**x, -0.5, 0.5, 6 if single else 11,
    )  # fmt: skip
    yield table(
        "expm1", "expm1(r) = r + r r P(r)",
        lambda x: (mp.expm1(x) - x) / x**2, lambda x: x * x / mp.expm1(x), -r, r, 5 if single else 11,
    )  # fmt: skip
    yield table("sinh", "sinh(r) = r + r z P(z)", *odd(mp.sinh), 0, r * r, 2 if single else 5)
    yield table("cosh", "cosh(r) = 1 + z P(z)", *even(mp.cosh), 0, r * r, 3 if single else 5)
    yield table("coth", "r coth(r) = 1 + z P(z)", *even(lambda x: x * mp.coth(x)), 0, r * r / 4, 2 if single else 5)

    low, high = mp.sqrt(0.5), mp.sqrt(2)
    z = ((high - 1) / (high + 1)) ** 2
    curve, weight = odd(mp.atanh)
    if single:
        yield table(
            "log", "log1p(f) = f + f f P(f)",
            lambda f: (mp.log1p(f) - f) / f**2, lambda f: f * f / mp.log1p(f), low - 1, high - 1, 8,
        )  # fmt: skip
        yield table(
            "power_log", "in float64, 2 atanh(s) / log(2) = s P(z)",
            lambda z: 2 * (1 + z * curve(z)) / mp.ln2, lambda z: mp.ln2 / 2, 0, z, 5, 53,
        )  # fmt: skip
        yield table(
            "power_exp", "in float64, 2**r = 1 + r P(r)",
            lambda x: (2**x - 1) / x, lambda x: x / 2**x, -0.5, 0.5, 6, 53,
        )  # fmt: skip
    else:
        yield table("log", "2 atanh(s) = 2 s + s z P(z)", lambda z: 2 * curve(z), lambda z: weight(z) / 2, 0, z, 7)
        yield table(
            "power_log", "atanh(s) = s + s z (1 / 3 + z P(z))",
            lambda z: (curve(z) - mp.mpf(1) / 3) / z, lambda z: z * weight(z), 0, z, 7,
        )  # fmt: skip
    yield table("cbrt", "cbrt(m) = P(m)", mp.cbrt, lambda m: 1 / mp.cbrt(m), low, high, 5)

    # The quotient by pi is rounded, so the remainder of a large argument may pass the end of its interval.
    end = mp.pi / 2 + (0.02 if single else 1e-5)
    terms = 4 if single else 8

    def lifted_sin(x: Real) -> Real:
        """Return a sine most of an ulp too high at the peak, so that clamping to 1 is exact there however it rounds."""
        return mp.sin(x) + 0.85 * 2.0**-bits * (2 * x / mp.pi) ** (2 * terms + 1)

    yield table("sin", "sin(r) = r + r z P(z), lifted at the peak", *odd(lifted_sin), 0, end**2, terms)
    yield table("cot", "r cot(r) = 1 + z P(z)", *even(lambda x: x * mp.cot(x)), 0, end**2 / 4, 4 if single else 9)
    yield table("arcsin", "arcsin(s) = s + s z P(z)", *odd(mp.asin), 0, 0.25, 5 if single else 12)
    yield table("arctan", "arctan(q) = q + q z P(z)", *odd(mp.atan), 0, 0.25, 5 if single else 12)

    yield table(
        "erf_near", "erf(x) = x + x P(z)",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        0, 1, 7 if single else 12,
    )  # fmt: skip
    yield table(
        "erf_far", "erfc(1 + u) = 2**P(u)",
        lambda u: mp.log(mp.erfc(1 + u), 2), lambda u: mp.erfc(1 + u) + 2.0 ** (4 - bits),
        0, 3 if single else 5, 7 if single else 18,
    )  # fmt: skip

    def scaled_erfc(t: Real) -> Real:
        u = t + 0.5
        x = 3 * u / (1 - u)
        return ((1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1) / u

    top = 10.25 if single else 27.5
    yield table(
        "erfc", "(1 + 2 x) exp(x x) erfc(x) = 1 + u P(u - 1 / 2), with u = x / (x + 3)",
        scaled_erfc, lambda t: t + 0.5, -0.5, top / (top + 3) - 0.5, 10 if single else 23,
    )  # fmt: skip


def inverse_turn() -> list[str]:
    with mp.workprec(2 * INVERSE_TURN_BITS):
        digits = f"{int(mp.floor(2**INVERSE_TURN_BITS / (2 * mp.pi))):x}"
    rows = [f'    "{digits[start : start + 100]}"' for start in range(0, len(digits), 100)]
    head = ["# The first bits of 1 / (2 pi)", f"INVERSE_TURN_BITS = {INVERSE_TURN_BITS}", "INVERSE_TURN = int("]
    return [*head, *rows[:-1], f"{rows[-1]},", "    16,", ")"]


def source() -> str:
    lines = ['"""Written by `derive.py`: do not edit. Polynomials start at their constant term, and z is a square."""']
    for name, bits in ("SINGLE", 24), ("DOUBLE", 53):
        lines += ["", f"{name}: dict[str, tuple[float, ...]] = {{"]
        with mp.workprec(256):
            for key, values, meaning in tables(bits):
                lines += [f"    # {meaning}", f'    "{key}": (', *(f"        {value!r}," for value in values), "    ),"]
        lines.append("}")
    return "\n".join([*lines, "", *inverse_turn()]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("coefficients.py").write_text(source())
