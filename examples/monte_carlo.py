"""The price of an Asian call under Heston's stochastic volatility, by simulation. The seed gives NumPy's paths."""

import time

import numpy as np

import jitfuse

RATE, KAPPA, THETA, XI, RHO = 0.03, 1.5, 0.04, 0.4, -0.7


@jitfuse.compile
def asian_call(spot: float, strike: float, years: float, steps: int, paths: int, seed: int) -> tuple[float, float]:
    """The price, and its standard error."""
    rng, dt = np.random.default_rng(seed), years / steps
    price, variance, total = np.full(paths, spot), np.full(paths, THETA), np.zeros(paths)
    for _ in range(steps):
        z = rng.standard_normal(paths)
        w = RHO * z + np.sqrt(1 - RHO**2) * rng.standard_normal(paths)
        v = np.maximum(variance, 0)
        price *= np.exp((RATE - 0.5 * v) * dt + np.sqrt(v * dt) * z)
        variance += KAPPA * (THETA - v) * dt + XI * np.sqrt(v * dt) * w
        total += price
    payoff = np.exp(-RATE * years) * np.maximum(total / steps - strike, 0)
    return payoff.mean(), payoff.std() / np.sqrt(paths)


def main(paths: int = 20_000, steps: int = 252) -> None:
    seconds, results = [], []
    for function in (asian_call.__wrapped__, asian_call, asian_call):
        start = time.perf_counter()
        results.append(function(100.0, 100.0, 1.0, steps, paths, seed=7))
        seconds.append(time.perf_counter() - start)
    plain, first, fast = seconds
    (price, error), gap = results[-1], abs(results[-1][0] - results[0][0])
    assert gap < 1e-11, gap  # exp and the mean round in other ways
    print(f"{paths} paths of {steps} steps give {price:.4f} +- {error:.4f}, which is {gap:.1e} from NumPy's")
    print(f"  {fast:.3f} s against NumPy's {plain:.3f} s ({plain / fast:.1f}x); first call {first:.2f} s")


if __name__ == "__main__":
    main()
