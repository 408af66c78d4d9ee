"""Flow in a square cavity under a sliding lid: the Navier-Stokes equations by finite differences and projection."""

import time

import numpy as np

import jitfuse


def divergence(u: np.ndarray, v: np.ndarray, h: float) -> np.ndarray:
    return (u[1:-1, 2:] - u[1:-1, :-2] + v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * h)


def neighbours(f: np.ndarray) -> np.ndarray:
    return f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]


def rate(f: np.ndarray, u: np.ndarray, v: np.ndarray, h: float, viscosity: float) -> np.ndarray:
    """How fast advection and diffusion change `f`, away from the walls."""
    dfdx = (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h)
    dfdy = (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)
    laplacian = (neighbours(f) - 4 * f[1:-1, 1:-1]) / h**2
    return viscosity * laplacian - u[1:-1, 1:-1] * dfdx - v[1:-1, 1:-1] * dfdy


def relax_pressure(p: np.ndarray, source: np.ndarray, h: float, sweeps: int) -> None:
    """Jacobi's method for Poisson's equation."""
    for _ in range(sweeps):
        p[1:-1, 1:-1] = (neighbours(p) - h**2 * source) / 4
        p[:, 0] = p[:, 1]
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[-1, :] = 0


@jitfuse.compile
def cavity_flow(n: int, steps: int, reynolds: float = 100.0, sweeps: int = 30) -> tuple[np.ndarray, ...]:
    """The velocity and the pressure on an n by n grid, from rest."""
    h, viscosity = 1 / (n - 1), 1 / reynolds
    dt = min(0.2 * h**2 / viscosity, 0.5 * h, viscosity)
    u, v, p = np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n))
    u[-1, :] = 1

    for _ in range(steps):
        du, dv = rate(u, u, v, h, viscosity), rate(v, u, v, h, viscosity)
        u[1:-1, 1:-1] += dt * du
        v[1:-1, 1:-1] += dt * dv
        relax_pressure(p, divergence(u, v, h) / dt, h, sweeps)
        u[1:-1, 1:-1] -= dt * (p[1:-1, 2:] - p[1:-1, :-2]) / (2 * h)
        v[1:-1, 1:-1] -= dt * (p[2:, 1:-1] - p[:-2, 1:-1]) / (2 * h)
    return u, v, p


def main(n: int = 65, steps: int = 2000) -> None:
    seconds, results = [], []
    for function in (cavity_flow.__wrapped__, cavity_flow, cavity_flow):
        start = time.perf_counter()
        results.append(function(n, steps))
        seconds.append(time.perf_counter() - start)
    plain, first, fast = seconds
    np.testing.assert_array_equal(results[-1], results[0])
    print(f"{steps} steps on a {n} by {n} grid; the fastest backflow is {-results[-1][0][:, n // 2].min():.3f}")
    print(f"  {fast:.3f} s against NumPy's {plain:.3f} s ({plain / fast:.1f}x), bit for bit; first call {first:.2f} s")


if __name__ == "__main__":
    main()
