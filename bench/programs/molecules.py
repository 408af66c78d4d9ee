"""Programs from molecular dynamics."""

import numpy as np


def pair_forces(positions: np.ndarray, forces: np.ndarray, box: float, cutoff: float) -> tuple:
    """Write 12-6 forces in a periodic box into `forces`, and give the energy and virial."""
    forces[:] = 0.0
    energy = virial = 0.0
    # Shifting makes both energy and force vanish at the cutoff.
    edge_energy = 4.0 * (cutoff**-12 - cutoff**-6)
    edge_force = 24.0 * (2.0 * cutoff**-13 - cutoff**-7)
    for i in range(len(positions) - 1):
        delta = positions[i] - positions[i + 1 :]
        delta -= box * np.rint(delta / box)
        r = np.sqrt(np.sum(delta**2, axis=1))
        inside = r < cutoff
        inv6 = 1.0 / r**6
        strength = inside * (24.0 * inv6 * (2.0 * inv6 - 1.0) / r - edge_force)
        pair = (strength / r)[:, None] * delta
        forces[i] += pair.sum(axis=0)
        forces[i + 1 :] -= pair
        energy += np.sum(inside * (4.0 * inv6 * (inv6 - 1.0) - edge_energy + (r - cutoff) * edge_force))
        virial += np.dot(strength, r)
    return energy, virial


def pair_forces_inputs(rng: np.random.Generator) -> tuple:
    """512 atoms near a cubic lattice."""
    positions = 1.1 * np.indices((8, 8, 8)).reshape(3, -1).T + rng.normal(0, 0.04, (512, 3))
    return np.ascontiguousarray(positions), np.zeros((512, 3)), 8.8, 2.5


def angle_forces(positions: np.ndarray, triples: np.ndarray, stiffness: np.ndarray, rest: np.ndarray) -> tuple:
    """Energy and forces of harmonic bond angles."""
    i, j, k = triples.T
    left = positions[i] - positions[j]
    right = positions[k] - positions[j]
    left_length = np.linalg.norm(left, axis=1, keepdims=True)
    right_length = np.linalg.norm(right, axis=1, keepdims=True)
    left /= left_length
    right /= right_length
    cosine = np.einsum("ij,ij->i", left, right)
    sine = np.linalg.norm(np.cross(left, right), axis=1)
    strain = np.arctan2(sine, cosine) - rest
    scale = (stiffness * strain / sine)[:, None]
    on_i = scale * (right - cosine[:, None] * left) / left_length
    on_k = scale * (left - cosine[:, None] * right) / right_length
    forces = np.zeros_like(positions)
    # An atom is in several angles, so plain indexed assignment would lose terms.
    np.add.at(forces, i, on_i)
    np.add.at(forces, k, on_k)
    np.add.at(forces, j, -on_i - on_k)
    return 0.5 * np.sum(stiffness * strain**2), forces


def angle_forces_inputs(rng: np.random.Generator) -> tuple:
    """A helical chain of 20,000 atoms."""
    s = np.arange(20_000)
    positions = np.column_stack([np.cos(1.7 * s), np.sin(1.7 * s), 0.6 * s]) + rng.normal(0, 0.04, (len(s), 3))
    return positions, s[:-2, None] + np.arange(3), rng.uniform(40, 80, len(s) - 2), rng.uniform(1.8, 2.1, len(s) - 2)


def spline_weights(offset: float) -> tuple:
    """Quadratic spline weights of the three nearest mesh points."""
    return 0.5 * (0.5 - offset) ** 2, 0.75 - offset**2, 0.5 * (0.5 + offset) ** 2


def spread_charges(positions: np.ndarray, charges: np.ndarray, density: np.ndarray, box: float) -> None:
    """Overwrite a periodic mesh with the charge density of the atoms."""
    n = density.shape[0]
    spacing = box / n
    density.fill(0.0)
    for atom in range(len(charges)):
        x, y, z = positions[atom] / spacing
        ix, iy, iz = int(x + 0.5), int(y + 0.5), int(z + 0.5)
        wx = spline_weights(x - ix)
        wy = spline_weights(y - iy)
        wz = spline_weights(z - iz)
        for a in range(3):
            for b in range(3):
                share = charges[atom] * wx[a] * wy[b]
                for c in range(3):
                    density[(ix + a - 1) % n, (iy + b - 1) % n, (iz + c - 1) % n] += share * wz[c]
    density /= spacing**3


def spread_charges_inputs(rng: np.random.Generator) -> tuple:
    """The charges of 500 water molecules."""
    return rng.uniform(0, 25, (1500, 3)), np.tile([-0.82, 0.41, 0.41], 500), np.zeros((24, 24, 24)), 25.0


PROGRAMS = {pair_forces: pair_forces_inputs, angle_forces: angle_forces_inputs, spread_charges: spread_charges_inputs}
