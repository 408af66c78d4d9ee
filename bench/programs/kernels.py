"""Classic kernels of scientific benchmarking."""

import numpy as np


def poisson_residual(u: np.ndarray, f: np.ndarray, h: float) -> float:
    """Root mean square error of the five-point Poisson equation."""
    r = f[1:-1, 1:-1] + (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4.0 * u[1:-1, 1:-1]) / h**2
    return np.sqrt(np.mean(r * r))


def sor_poisson(u0: np.ndarray, f: np.ndarray, h: float, omega: float, sweeps: int) -> tuple:
    """Gauss-Seidel sweeps with over-relaxation, and the residual after each."""
    u = u0.copy()
    ny, nx = u.shape
    residuals = np.empty(sweeps)
    for it in range(sweeps):
        for i in range(1, ny - 1):
            for j in range(1, nx - 1):
                average = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] + h * h * f[i, j])
                u[i, j] += omega * (average - u[i, j])
        residuals[it] = poisson_residual(u, f, h)
    return u, residuals


def sor_poisson_inputs(rng: np.random.Generator) -> tuple:
    """A square plate with one warm edge and scattered sources."""
    u0 = np.zeros((60, 60))
    u0[0] = np.sin(np.linspace(0, np.pi, 60))
    return u0, rng.uniform(0, 10, u0.shape), 1 / 59, 1.6, 10


def rank_2k_update(alpha: float, beta: float, C: np.ndarray, A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """Overwrite the symmetric C with alpha (A B' + B A') + beta C, working on its lower triangle."""
    n, m = A.shape
    if B.shape != (n, m) or C.shape != (n, n):
        raise ValueError("A and B must be n by m, and C n by n")

    for j in range(n):
        C[j:, j] *= beta
        for k in range(m):
            t1 = alpha * B[j, k]
            t2 = alpha * A[j, k]
            C[j:, j] += t1 * A[j:, k] + t2 * B[j:, k]

    for j in range(1, n):
        C[:j, j] = C[j, :j]
    return C


def rank_2k_update_inputs(rng: np.random.Generator) -> tuple:
    """Column-major single-precision matrices, with a beta that keeps repeated updates bounded."""
    A = np.asfortranarray(rng.random((140, 60), dtype=np.float32))
    B = np.asfortranarray(rng.random((140, 60), dtype=np.float32))
    return 1.5, 0.5, np.eye(140, dtype=np.float32, order="F"), A, B


def matrix_chain_order(dims: np.ndarray) -> tuple:
    """Fewest multiplications for a chain of matrix products, with the tables of costs and splits."""
    n = len(dims) - 1
    cost = np.zeros((n, n), dtype=np.int64)
    split = np.zeros((n, n), dtype=np.int32)

    for length in range(2, n + 1):
        for i in range(n - length + 1):
            j = i + length - 1
            left = cost[i, i:j]
            right = cost[i + 1 : j + 1, j]
            candidates = left + right + dims[i] * dims[j + 1] * dims[i + 1 : j + 1]
            k = np.argmin(candidates)
            cost[i, j] = candidates[k]
            split[i, j] = i + k

    return cost[0, n - 1], cost, split


def matrix_chain_order_inputs(rng: np.random.Generator) -> tuple:
    """A chain of 120 matrices."""
    return (rng.integers(5, 400, 121),)


def ddx(f: np.ndarray, axis: int, h: float) -> np.ndarray:
    """Central difference along one axis of a periodic box."""
    return (np.roll(f, -1, axis) - np.roll(f, 1, axis)) / (2.0 * h)


def euler_rhs(q: np.ndarray, h: float, gamma: float) -> tuple:
    """Time derivative of the compressible Euler equations in three dimensions, and the stable step."""
    rho, mx, my, mz, E = q
    u, v, w = mx / rho, my / rho, mz / rho
    speed2 = u * u + v * v + w * w
    p = (gamma - 1.0) * (E - 0.5 * rho * speed2)

    Fx = np.array([mx, mx * u + p, my * u, mz * u, (E + p) * u])
    Fy = np.array([my, mx * v, my * v + p, mz * v, (E + p) * v])
    Fz = np.array([mz, mx * w, my * w, mz * w + p, (E + p) * w])
    rhs = -(ddx(Fx, 1, h) + ddx(Fy, 2, h) + ddx(Fz, 3, h))

    fastest = np.max(np.sqrt(speed2) + np.sqrt(gamma * p / rho))
    return rhs, 0.5 * h / fastest


def euler_rhs_inputs(rng: np.random.Generator) -> tuple:
    """A Taylor-Green vortex with density noise on 48 cubed cells."""
    h = 2 * np.pi / 48
    x, y, z = h * np.indices((48, 48, 48))
    rho = 1 + 0.01 * rng.standard_normal(x.shape)
    u, v = np.sin(x) * np.cos(y) * np.cos(z), -np.cos(x) * np.sin(y) * np.cos(z)
    p = 8 + (np.cos(2 * x) + np.cos(2 * y)) * (np.cos(2 * z) + 2) / 16
    return np.array([rho, rho * u, rho * v, 0 * rho, p / 0.4 + 0.5 * rho * (u**2 + v**2)]), h, 1.4


PROGRAMS = {
    sor_poisson: sor_poisson_inputs,
    rank_2k_update: rank_2k_update_inputs,
    matrix_chain_order: matrix_chain_order_inputs,
    euler_rhs: euler_rhs_inputs,
}
