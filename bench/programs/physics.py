"""Programs from quantum mechanics, magnetism and statistical physics."""

import numpy as np
from numpy.fft import fft, fftfreq, ifft

MU0 = 4e-7 * np.pi


def wave_packet(psi0: np.ndarray, x: np.ndarray, V: np.ndarray, g: float, dt: float, steps: int) -> tuple:
    """Evolve a condensate by split Fourier steps, and give its centre over time and the part transmitted."""
    dx = (x[-1] - x[0]) / (x.size - 1)
    k = 2 * np.pi * fftfreq(x.size, d=dx)
    kinetic = np.exp(-0.5j * dt * k**2)
    psi = psi0 / np.sqrt(np.vdot(psi0, psi0).real * dx)

    centre = np.zeros(steps)
    for n in range(steps):
        psi *= np.exp(-0.5j * dt * (V + g * np.abs(psi) ** 2))
        psi = ifft(kinetic * fft(psi))
        density = psi.real**2 + psi.imag**2
        psi *= np.exp(-0.5j * dt * (V + g * density))
        centre[n] = np.sum(x * density) * dx

    transmitted = np.sum(np.abs(psi[x > 0]) ** 2) * dx
    return psi, centre, transmitted


def wave_packet_inputs(rng: np.random.Generator) -> tuple:
    """A Gaussian packet that meets a barrier in weak disorder."""
    x = np.linspace(-60, 60, 1024, endpoint=False)
    V = 7.5 * np.exp(-(x**2)) + rng.normal(0, 0.02, x.size)
    return np.exp(-((x + 6) ** 2) / 6 + 4j * x), x, V, 0.5, 0.008, 350


def coil_field(wire: np.ndarray, current: float, points: np.ndarray) -> tuple:
    """Magnetic field of a wire of straight segments by the Biot-Savart law, and its relative spread."""
    r1 = points[:, None, :] - wire[None, :-1, :]
    r2 = points[:, None, :] - wire[None, 1:, :]
    d1 = np.linalg.norm(r1, axis=2)
    d2 = np.linalg.norm(r2, axis=2)

    # This form is exact for a finite segment and stays regular on its extension.
    geometry = (d1 + d2) / (d1 * d2 * (d1 * d2 + np.einsum("psk,psk->ps", r1, r2)))
    B = MU0 * current / (4 * np.pi) * np.sum(np.cross(r1, r2) * geometry[:, :, None], axis=1)

    magnitude = np.linalg.norm(B, axis=1)
    return B, np.ptp(magnitude) / magnitude.mean()


def coil_field_inputs(rng: np.random.Generator) -> tuple:
    """A solenoid of twenty turns, probed at 500 points in its bore."""
    angle = np.linspace(0, 40 * np.pi, 601)
    wire = np.column_stack([0.05 * np.cos(angle), 0.05 * np.sin(angle), np.linspace(-0.1, 0.1, angle.size)])
    return wire, 3.0, rng.uniform([-0.025, -0.025, -0.08], [0.025, 0.025, 0.08], (500, 3))


def numerov(k2: np.ndarray, h: float) -> np.ndarray:
    """Integrate u'' + k2 u = 0 outwards from a node at the origin."""
    f = 1.0 + h * h / 12.0 * k2
    u = np.zeros(len(k2))
    u[1] = h
    for i in range(1, len(k2) - 1):
        u[i + 1] = ((12.0 - 10.0 * f[i]) * u[i] - f[i - 1] * u[i - 1]) / f[i + 1]
    return u


def phase_shifts(r: np.ndarray, V: np.ndarray, energies: np.ndarray) -> tuple:
    """S-wave phase shift and cross section of a short-range potential at each energy."""
    h = r[1] - r[0]
    a, b = len(r) - 60, len(r) - 1
    delta = np.empty(len(energies))
    for n, E in enumerate(energies):
        k = np.sqrt(2.0 * E)
        u = numerov(2.0 * (E - V), h)
        top = u[b] * np.sin(k * r[a]) - u[a] * np.sin(k * r[b])
        bottom = u[a] * np.cos(k * r[b]) - u[b] * np.cos(k * r[a])
        delta[n] = np.arctan(top / bottom)
    return np.unwrap(delta, period=np.pi), 2 * np.pi / energies * np.sin(delta) ** 2


def phase_shifts_inputs(rng: np.random.Generator) -> tuple:
    """A Woods-Saxon well at eighty energies."""
    r = np.linspace(0, 12, 600)
    return r, -rng.uniform(3.8, 4.2) / (1 + np.exp((r - 2.5) / 0.5)), np.linspace(0.5, 10, 80)


def memory_relaxation(kernel: np.ndarray, omega2: float, dt: float) -> tuple:
    """Velocity correlation and mean square displacement of a trapped particle under friction with memory."""
    nt = len(kernel)
    K = kernel + omega2
    C = np.zeros(nt)
    dC = np.zeros(nt)
    C[0] = 1.0

    # Trapezoidal rule for C' = -(K * C), solved for the newest point.
    for n in range(1, nt):
        history = dt * (0.5 * K[n] * C[0] + np.dot(K[n - 1 : 0 : -1], C[1:n]))
        C[n] = (C[n - 1] + 0.5 * dt * (dC[n - 1] - history)) / (1 + 0.25 * dt**2 * K[0])
        dC[n] = -history - 0.5 * dt * K[0] * C[n]

    t = dt * np.arange(nt)
    msd = np.zeros(nt)
    for n in range(1, nt):
        msd[n] = 2 * dt * (np.sum((t[n] - t[:n]) * C[:n]) - 0.5 * t[n] * C[0])
    return C, msd


def memory_relaxation_inputs(rng: np.random.Generator) -> tuple:
    """A viscoelastic bath with five relaxation times."""
    t = 0.01 * np.arange(2500)
    return np.exp(-t[:, None] / np.geomspace(0.1, 5, 5)) @ rng.uniform(0.5, 2, 5), 0.4, 0.01


PROGRAMS = {
    wave_packet: wave_packet_inputs,
    coil_field: coil_field_inputs,
    phase_shifts: phase_shifts_inputs,
    memory_relaxation: memory_relaxation_inputs,
}
