"""A cluster of stars under their own gravity, by direct summation and the leapfrog integrator."""

import time

import numpy as np

import jitfuse

G = 1.0
SOFTENING = 0.1


def accelerations(pos: np.ndarray, mass: np.ndarray) -> np.ndarray:
    d = pos[None, :, :] - pos[:, None, :]
    r2 = (d**2).sum(axis=-1) + SOFTENING**2
    return G * (d * (mass * r2**-1.5)[:, :, None]).sum(axis=1)


def energy(pos: np.ndarray, vel: np.ndarray, mass: np.ndarray) -> float:
    kinetic = 0.5 * np.sum(mass[:, None] * vel**2)
    r = np.sqrt(((pos[None, :, :] - pos[:, None, :]) ** 2).sum(axis=-1) + SOFTENING**2)
    potential = -G * np.sum(np.triu(mass[:, None] * mass / r, 1))
    return kinetic + potential


@jitfuse.compile
def simulate(pos: np.ndarray, vel: np.ndarray, mass: np.ndarray, dt: float, steps: int) -> tuple[np.ndarray, ...]:
    """The last positions and velocities, and the energy after each step."""
    pos, vel = pos.copy(), vel.copy()
    energies = np.empty(steps)
    acc = accelerations(pos, mass)
    for step in range(steps):
        vel += 0.5 * dt * acc
        pos += dt * vel
        acc = accelerations(pos, mass)
        vel += 0.5 * dt * acc
        energies[step] = energy(pos, vel, mass)
    return pos, vel, energies


def cluster(n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    pos, vel = rng.standard_normal((n, 3)), 0.3 * rng.standard_normal((n, 3))
    return pos, vel - vel.mean(axis=0), np.full(n, 1 / n)


def main(n: int = 256, steps: int = 400) -> None:
    stars, seconds, results = cluster(n), [], []
    for function in (simulate.__wrapped__, simulate, simulate):
        start = time.perf_counter()
        results.append(function(*stars, 0.005, steps))
        seconds.append(time.perf_counter() - start)
    plain, first, fast = seconds
    gap = max(np.abs(ours - theirs).max() for ours, theirs in zip(results[-1], results[0]))
    assert gap < 1e-9, gap  # sums round in another order, and the orbits magnify that
    energies = results[-1][2]
    print(f"{steps} steps of {n} stars; the energy drifts by {abs(energies[-1] / energies[0] - 1):.1e} of itself")
    print(f"  {fast:.3f} s against NumPy's {plain:.3f} s ({plain / fast:.1f}x); first call {first:.2f} s")
    print(f"  largest difference {gap:.1e}")


if __name__ == "__main__":
    main()
