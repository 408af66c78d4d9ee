"""Loops and branches that test their data. Each builder takes a generator, and returns a function and its arguments."""

import numpy as np

WORKLOADS = {}


def workload(build):
    WORKLOADS[build.__name__] = build
    return build


def drift(u):
    around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
    return 0.1 * (around - 4 * u) + 0.01 * u * (1 - u * u)


@workload
def plate_until_settled(rng):
    def relax(u, tolerance):
        for sweep in range(400):  # noqa: B007
            old = u.copy()
            u[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])
            if np.abs(u - old).max() < tolerance:
                break
        return u, sweep

    return (lambda u, tolerance: relax(u.copy(), tolerance)), (rng.random((128, 128)), 2e-3)


@workload
def conjugate_gradients(rng):
    def solve(a, b):
        x, r = np.zeros_like(b), b.copy()
        p, size = r.copy(), r @ r
        while np.sqrt(size) > 1e-12:
            q = a @ p
            step = size / (p @ q)
            x += step * p
            r -= step * q
            size, last = r @ r, size
            p = r + size / last * p
        return x

    m = rng.standard_normal((100, 100))
    return solve, (m @ m.T + 10 * np.eye(100), rng.standard_normal(100))


@workload
def adaptive_time_step(rng):
    def advance(u, end):
        t = 0.0
        while t < end:
            dt = 1 / (1 + np.abs(u).max())
            if t + dt > end:
                dt = end - t
            u = u + dt * drift(u)
            t += dt
        return u

    return advance, (rng.random((128, 128)), 120.0)


@workload
def accept_or_reject_a_step(rng):
    def slope(y):
        return 0.5 * (np.roll(y, -1) - 2 * y + np.roll(y, 1)) + y - y**3

    def integrate(y, end):
        t, h = 0.0, 0.5
        while t < end:
            first = slope(y)
            second = slope(y + h * first)
            error = np.abs(second - first).max() * h / 2
            if error < 1e-4:
                y, t, h = y + h / 2 * (first + second), t + h, h * 1.125
            else:
                h = h / 2
        return y

    return integrate, (rng.standard_normal(2000), 5.0)


@workload
def branch_on_each_item(rng):
    def respond(x):
        out = np.empty_like(x)
        for i in range(len(x)):
            if x[i] > 0:
                out[i] = np.exp(-x[i])
            else:
                out[i] = x[i] * x[i]
        return out

    return respond, (rng.standard_normal(100_000),)


@workload
def escape_times(rng):
    def escape(xs, ys):
        out = np.zeros((len(ys), len(xs)), np.int64)
        for i in range(len(ys)):
            for j in range(len(xs)):
                a, b, n = 0.0, 0.0, 0
                while n < 60 and a * a + b * b < 4:
                    a, b = a * a - b * b + xs[j], 2 * a * b + ys[i]
                    n += 1
                out[i, j] = n
        return out

    return escape, (np.sort(rng.uniform(-2, 0.6, 128)), np.sort(rng.uniform(-1.2, 1.2, 64)))


@workload
def rows_that_vary(rng):
    def count(table):
        found = 0
        for row in table:
            if row.std(ddof=1) > 1 and np.nanmax(np.roll(row, 1) - row) > 2:
                found += 1
        return found

    return count, (rng.standard_normal((4000, 8)),)


class Regression:
    def __init__(self, width):
        self.saved, self.w, self.clipped = {}, np.zeros(width), 0

    def step(self, x, y):
        self.saved["error"] = np.tanh(x @ self.w) - y
        gradient = x.T @ self.saved["error"] / len(x)
        self.w *= 0.999
        size = np.linalg.norm(gradient)
        if size > 0.25:
            gradient = gradient * (0.25 / size)
            self.clipped += 1
        self.w -= 0.1 * gradient


@workload
def training_with_clipping(rng):
    def train(x, y):
        model = Regression(x.shape[1])
        for _ in range(300):
            model.step(x, y)
        return model.w, model.clipped

    x = rng.standard_normal((200, 16))
    return train, (x, np.tanh(x @ rng.standard_normal(16)))


@workload
def centres_until_they_rest(rng):
    def cluster(points, centres):
        for _ in range(25):
            nearest = ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
            moved = centres.copy()
            for k in range(len(centres)):
                if (nearest == k).any():
                    moved[k] = points[nearest == k].mean(axis=0)
            if np.allclose(moved, centres):
                break
            centres = moved
        return centres

    points = rng.standard_normal((2000, 4))
    return cluster, (points, points[:6].copy())
