"""Programs from structural, mechanical and radio engineering."""

import numpy as np


def truss_analysis(nodes: np.ndarray, bars: np.ndarray, ea: np.ndarray, loads: np.ndarray, fixed: np.ndarray) -> tuple:
    """Displacements, bar forces and reactions of a plane truss, by the direct stiffness method."""
    ndof = nodes.size
    span = nodes[bars[:, 1]] - nodes[bars[:, 0]]
    length = np.linalg.norm(span, axis=1)
    direction = np.hstack([-span, span]) / length[:, None]
    dofs = (2 * bars[:, :, None] + np.arange(2)).reshape(-1, 4)

    ke = np.einsum("e,ei,ej->eij", ea / length, direction, direction)
    K = np.zeros((ndof, ndof))
    np.add.at(K, (dofs[:, :, None], dofs[:, None, :]), ke)

    free = np.setdiff1d(np.arange(ndof), fixed)
    f = loads.ravel()
    u = np.zeros(ndof)
    u[free] = np.linalg.solve(K[np.ix_(free, free)], f[free])

    axial = ea / length * np.sum(direction * u[dofs], axis=1)
    return u.reshape(-1, 2), axial, K[fixed] @ u - f[fixed]


def truss_analysis_inputs(rng: np.random.Generator) -> tuple:
    """A cross-braced steel wall of 24 by 14 joints, pinned along its base."""
    index = np.arange(14 * 24).reshape(14, 24)
    nodes = np.column_stack([3.0 * (index.ravel() % 24), 2.5 * (index.ravel() // 24)])
    ends = [
        (index[:, :-1], index[:, 1:]),
        (index[:-1], index[1:]),
        (index[:-1, :-1], index[1:, 1:]),
        (index[:-1, 1:], index[1:, :-1]),
    ]
    bars = np.vstack([np.column_stack([a.ravel(), b.ravel()]) for a, b in ends])
    loads = rng.normal([2e3, -1e4], 1e3, nodes.shape)
    return nodes, bars, 210e9 * rng.uniform(1e-3, 4e-3, len(bars)), loads, np.arange(48)


def turning_points(history: np.ndarray) -> np.ndarray:
    """The peaks and valleys of a load history, with both its ends."""
    slope = np.diff(history)
    turns = np.flatnonzero(slope[:-1] * slope[1:] < 0) + 1
    return np.concatenate([history[:1], history[turns], history[-1:]])


def rainflow_damage(stress: np.ndarray, ultimate: float, endurance: float, exponent: float) -> tuple:
    """Fatigue damage by rainflow counting and Miner's rule, with the spectrum of stress ranges."""
    stack: list[float] = []
    cycles = []
    for point in turning_points(stress):
        stack.append(point)
        while len(stack) >= 3:
            latest = abs(stack[-1] - stack[-2])
            previous = abs(stack[-2] - stack[-3])
            if latest < previous:
                break
            mean = 0.5 * (stack[-2] + stack[-3])
            if len(stack) == 3:
                cycles.append((previous, mean, 0.5))
                stack.pop(0)
            else:
                cycles.append((previous, mean, 1.0))
                del stack[-3:-1]
    for i in range(len(stack) - 1):
        cycles.append((abs(stack[i + 1] - stack[i]), 0.5 * (stack[i + 1] + stack[i]), 0.5))

    ranges, means, counts = np.array(cycles).T
    # Goodman's correction applies to tensile mean stress only.
    amplitude = 0.5 * ranges / (1 - np.maximum(means, 0) / ultimate)
    damage = np.sum(counts * (amplitude / endurance) ** exponent) / 2e6
    spectrum, _ = np.histogram(ranges, bins=32, range=(0, ultimate), weights=counts)
    return damage, spectrum


def rainflow_damage_inputs(rng: np.random.Generator) -> tuple:
    """Ten minutes of a strain gauge at 100 Hz, in MPa."""
    gusts = np.convolve(rng.normal(0, 14, 60_000), np.hanning(21), mode="same")
    return 60 + gusts + rng.normal(0, 4, gusts.size), 510.0, 90.0, 5.0


def array_pattern(xy: np.ndarray, taper: np.ndarray, wavelength: float, steer: tuple[float, float]) -> tuple:
    """Far-field pattern in dB of a steered planar antenna array, and its directivity in dBi."""
    k = 2 * np.pi / wavelength
    theta = np.linspace(0, np.pi / 2, 61)
    phi = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    TH, PH = np.meshgrid(theta, phi, indexing="ij")
    u = np.sin(TH) * np.cos(PH)
    v = np.sin(TH) * np.sin(PH)

    theta0, phi0 = np.deg2rad(steer)
    weights = taper * np.exp(-1j * k * np.sin(theta0) * (xy[:, 0] * np.cos(phi0) + xy[:, 1] * np.sin(phi0)))
    path = u[..., None] * xy[:, 0] + v[..., None] * xy[:, 1]
    factor = np.sum(weights * np.exp(1j * k * path), axis=-1)

    intensity = np.abs(factor) ** 2 * np.cos(TH) ** 2
    radiated = np.trapezoid(intensity.sum(axis=1) * np.sin(theta), theta) * (phi[1] - phi[0])
    peak = intensity.max()
    return 10 * np.log10(np.maximum(intensity / peak, 1e-6)), 10 * np.log10(4 * np.pi * peak / radiated)


def array_pattern_inputs(rng: np.random.Generator) -> tuple:
    """Ten by ten patches at 10 GHz, with placement errors."""
    xy = 0.015 * (np.indices((10, 10)).reshape(2, -1).T - 4.5) + rng.normal(0, 2e-4, (100, 2))
    return xy, np.outer(np.hamming(10), np.hamming(10)).ravel(), 0.03, (25.0, 40.0)


def response_spectrum(ag: np.ndarray, dt: float, periods: np.ndarray, zeta: float = 0.05) -> tuple:
    """Peak displacement, velocity and acceleration of damped oscillators, by Newmark's method."""
    beta, gamma = 0.25, 0.5
    Sd, Sv, Sa = np.zeros(len(periods)), np.zeros(len(periods)), np.zeros(len(periods))
    for j in range(len(periods)):
        wn = 2 * np.pi / periods[j]
        c, k = 2 * zeta * wn, wn**2
        m_eff = 1 + gamma * dt * c + beta * dt**2 * k
        u, v, a = np.zeros(len(ag)), np.zeros(len(ag)), np.zeros(len(ag))
        a[0] = -ag[0]
        for i in range(len(ag) - 1):
            u_pred = u[i] + dt * v[i] + (0.5 - beta) * dt**2 * a[i]
            v_pred = v[i] + (1 - gamma) * dt * a[i]
            a[i + 1] = (-ag[i + 1] - c * v_pred - k * u_pred) / m_eff
            u[i + 1] = u_pred + beta * dt**2 * a[i + 1]
            v[i + 1] = v_pred + gamma * dt * a[i + 1]
        Sd[j] = np.max(np.abs(u))
        Sv[j] = np.max(np.abs(v))
        Sa[j] = np.max(np.abs(a + ag))
    return Sd, Sv, Sa


def response_spectrum_inputs(rng: np.random.Generator) -> tuple:
    """Ten seconds of ground shaking and twenty natural periods."""
    t = np.arange(1000) * 0.01
    return rng.normal(0, 2.5, t.size) * t * np.exp(-t / 2), 0.01, np.geomspace(0.1, 4.0, 20)


PROGRAMS = {
    truss_analysis: truss_analysis_inputs,
    rainflow_damage: rainflow_damage_inputs,
    array_pattern: array_pattern_inputs,
    response_spectrum: response_spectrum_inputs,
}
