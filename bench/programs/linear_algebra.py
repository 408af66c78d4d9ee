"""Linear algebra written out in loops."""

import numpy as np


def ldl_factor(matrix: np.ndarray) -> tuple:
    """The unit lower triangle and diagonal of a positive definite matrix."""
    n = len(matrix)
    lower = np.eye(n)
    diagonal = np.zeros(n)
    for j in range(n):
        scaled = lower[j, :j] * diagonal[:j]
        diagonal[j] = matrix[j, j] - lower[j, :j] @ scaled
        for i in range(j + 1, n):
            lower[i, j] = (matrix[i, j] - lower[i, :j] @ scaled) / diagonal[j]
    return lower, diagonal


def ldl_solve(matrix: np.ndarray, rhs: np.ndarray) -> tuple:
    """Solve a positive definite system, and give its log determinant."""
    lower, diagonal = ldl_factor(matrix)
    x = rhs.copy()
    for i in range(1, len(x)):
        x[i] -= lower[i, :i] @ x[:i]
    x /= diagonal
    for i in reversed(range(len(x) - 1)):
        x[i] -= lower[i + 1 :, i] @ x[i + 1 :]
    return x, np.log(diagonal).sum()


def ldl_solve_inputs(rng: np.random.Generator) -> tuple:
    """A well-conditioned system of 160 unknowns."""
    a = rng.normal(size=(160, 160))
    return a @ a.T / 160 + np.eye(160), rng.normal(size=160)


def reflector(column: np.ndarray) -> np.ndarray:
    """The unit normal of the mirror that sends a vector onto the first axis."""
    v = column.copy()
    # Matching the sign avoids cancellation.
    v[0] += np.copysign(np.linalg.norm(column), column[0])
    return v / np.linalg.norm(v)


def qr_least_squares(design: np.ndarray, target: np.ndarray) -> tuple:
    """Least-squares solution and residual norm by successive reflections."""
    r = design.copy()
    y = target.copy()
    n = r.shape[1]
    for k in range(n):
        v = reflector(r[k:, k])
        r[k:, k:] -= 2.0 * np.outer(v, v @ r[k:, k:])
        y[k:] -= 2.0 * (v @ y[k:]) * v
    x = np.zeros(n)
    for k in range(n - 1, -1, -1):
        x[k] = (y[k] - np.dot(r[k, k + 1 :], x[k + 1 :])) / r[k, k]
    return x, np.linalg.norm(y[n:])


def qr_least_squares_inputs(rng: np.random.Generator) -> tuple:
    """500 equations in 100 unknowns."""
    return rng.normal(size=(500, 100)), rng.normal(size=500)


def sparse_product(values: np.ndarray, columns: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Multiply by a sparse matrix stored with the same number of entries in each row."""
    return (values * x[columns]).sum(axis=1)


def conjugate_gradient(values: np.ndarray, columns: np.ndarray, rhs: np.ndarray, iterations: int) -> tuple:
    """Solution and residual history of a sparse system whose diagonal is stored first."""
    inverse_diagonal = 1.0 / values[:, 0]
    x = np.zeros_like(rhs)
    residual = rhs.copy()
    direction = inverse_diagonal * residual
    rho = residual @ direction
    history = np.empty(iterations)
    for k in range(iterations):
        product = sparse_product(values, columns, direction)
        alpha = rho / (direction @ product)
        x += alpha * direction
        residual -= alpha * product
        z = inverse_diagonal * residual
        rho, previous = residual @ z, rho
        direction = z + rho / previous * direction
        history[k] = np.linalg.norm(residual)
    return x, history


def conjugate_gradient_inputs(rng: np.random.Generator) -> tuple:
    """A screened diffusion problem on a periodic 128 by 128 grid."""
    index = np.arange(128 * 128).reshape(128, 128)
    neighbours = [np.roll(index, shift, axis) for axis in (0, 1) for shift in (1, -1)]
    columns = np.stack([index, *neighbours], axis=-1).reshape(-1, 5)
    values = np.full(columns.shape, -1.0)
    values[:, 0] = rng.uniform(4.02, 4.2, index.size)
    return values, columns, rng.normal(size=index.size), 40


PROGRAMS = {
    ldl_solve: ldl_solve_inputs,
    qr_least_squares: qr_least_squares_inputs,
    conjugate_gradient: conjugate_gradient_inputs,
}
