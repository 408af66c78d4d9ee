"""Programs from genomics and neuroscience."""

from dataclasses import dataclass

import numpy as np


def local_alignment(query: np.ndarray, target: np.ndarray, scores: np.ndarray, gap_open: int, gap_extend: int) -> tuple:
    """Smith-Waterman score table with affine gaps, the best score and where it ends."""
    n, m = len(query), len(target)
    H = np.zeros((n + 1, m + 1), dtype=np.int32)
    E = np.full((n + 1, m + 1), -10_000, dtype=np.int32)
    F = np.full((n + 1, m + 1), -10_000, dtype=np.int32)

    for i in range(1, n + 1):
        for j in range(1, m + 1):
            E[i, j] = max(E[i, j - 1] - gap_extend, H[i, j - 1] - gap_open)
            F[i, j] = max(F[i - 1, j] - gap_extend, H[i - 1, j] - gap_open)
            match = H[i - 1, j - 1] + scores[query[i - 1], target[j - 1]]
            H[i, j] = max(0, match, E[i, j], F[i, j])

    end_query, end_target = np.unravel_index(H.argmax(), H.shape)
    return H, int(H[end_query, end_target]), int(end_query), int(end_target)


def local_alignment_inputs(rng: np.random.Generator) -> tuple:
    """A read with substitutions and a deletion, against its reference."""
    target = rng.integers(0, 4, 180, dtype=np.uint8)
    query = np.delete(target[40:144], slice(50, 54))
    query[rng.choice(100, 8, replace=False)] = rng.integers(0, 4, 8)
    return query, target, np.where(np.eye(4), 2, -3).astype(np.int32), 5, 2


def size_factors(counts: np.ndarray) -> np.ndarray:
    """Sequencing depth of each sample, as the median ratio to the geometric mean."""
    expressed = np.all(counts > 0, axis=1)
    logs = np.log(counts[expressed])
    return np.exp(np.median(logs - logs.mean(axis=1, keepdims=True), axis=0))


def differential_expression(counts: np.ndarray, treated: np.ndarray, prior_df: float = 4.0) -> tuple:
    """Log fold change and moderated t statistic of each gene, and the correlation between samples."""
    factors = size_factors(counts)
    keep = (counts >= 10).sum(axis=1) >= 3
    expression = np.log2(counts[keep] / factors + 0.5)

    case, control = expression[:, treated], expression[:, ~treated]
    n1, n0 = case.shape[1], control.shape[1]
    fold_change = case.mean(axis=1) - control.mean(axis=1)
    df = n1 + n0 - 2
    pooled = ((n1 - 1) * case.var(axis=1, ddof=1) + (n0 - 1) * control.var(axis=1, ddof=1)) / df

    moderated = (prior_df * np.median(pooled) + df * pooled) / (prior_df + df)
    t = fold_change / np.sqrt(moderated * (1 / n1 + 1 / n0))
    return fold_change, t, factors, np.corrcoef(expression, rowvar=False)


def differential_expression_inputs(rng: np.random.Generator) -> tuple:
    """Read counts of 20,000 genes in 24 samples."""
    treated = np.arange(24) % 2 == 1
    effect = rng.normal(0, 1, (20_000, 1)) * (rng.random((20_000, 1)) < 0.1)
    mean = rng.lognormal(4, 1.8, (20_000, 1)) * rng.uniform(0.6, 1.5, 24) * 2 ** (effect * treated)
    return rng.negative_binomial(8, 8 / (8 + mean)), treated


def impute_haplotype(panel: np.ndarray, observed: np.ndarray, morgans: np.ndarray, error: float) -> tuple:
    """Allele dosage at each site by forward-backward over a reference panel, and the log likelihood."""
    n_sites, n_haps = panel.shape
    switch = -np.expm1(-4e4 * np.diff(morgans) / n_haps)
    emission = np.where(panel == observed[:, None], 1 - error, error)
    emission[observed < 0] = 1.0

    forward = np.empty((n_sites, n_haps))
    scale = np.empty(n_sites)
    scale[0] = emission[0].mean()
    forward[0] = emission[0] / emission[0].sum()
    for s in range(1, n_sites):
        alpha = ((1 - switch[s - 1]) * forward[s - 1] + switch[s - 1] / n_haps) * emission[s]
        scale[s] = alpha.sum()
        forward[s] = alpha / scale[s]

    backward = np.ones_like(forward)
    for s in reversed(range(n_sites - 1)):
        beta = backward[s + 1] * emission[s + 1]
        backward[s] = ((1 - switch[s]) * beta + switch[s] * beta.mean()) / scale[s + 1]

    return np.sum(forward * backward * panel, axis=1), np.log(scale).sum()


def impute_haplotype_inputs(rng: np.random.Generator) -> tuple:
    """A mosaic of 300 reference haplotypes at 2,000 sites, most of them untyped."""
    panel = (rng.random((2000, 300)) < rng.beta(0.8, 2, (2000, 1))).astype(np.int8)
    observed = panel[np.arange(2000), np.repeat(rng.integers(0, 300, 10), 200)]
    observed[rng.random(2000) < 0.7] = -1
    return panel, observed, np.cumsum(rng.exponential(2e-5, 2000)), 0.005


@dataclass
class Neuron:
    """A leaky integrate-and-fire cell with adaptation, in ms, mV and megohms."""

    tau_m: float = 20.0
    tau_w: float = 120.0
    resistance: float = 90.0
    v_rest: float = -68.0
    v_reset: float = -60.0
    v_threshold: float = -50.0
    adaptation: float = 0.03
    refractory_steps: int = 20


def spike_train(cell: Neuron, current: np.ndarray, dt: float) -> tuple:
    """Membrane potential and spike times under an injected current, and the irregularity of firing."""
    v, w, wait = cell.v_rest, 0.0, 0
    trace = np.zeros(current.size)
    spikes = []
    for step in range(current.size):
        w -= dt * w / cell.tau_w
        if wait > 0:
            wait -= 1
        else:
            v += dt / cell.tau_m * (cell.v_rest - v + cell.resistance * (current[step] - w))
            if v >= cell.v_threshold:
                spikes.append(step * dt)
                v = cell.v_reset
                w += cell.adaptation
                wait = cell.refractory_steps
        trace[step] = v
    intervals = np.diff(spikes)
    irregularity = intervals.std() / intervals.mean() if len(spikes) > 2 else 0.0
    return trace, np.array(spikes), irregularity


def spike_train_inputs(rng: np.random.Generator) -> tuple:
    """Four seconds of noisy theta-band drive, in nA."""
    t = np.arange(40_000) * 0.1
    return Neuron(), 0.32 + 0.12 * np.sin(2 * np.pi * t / 140) + rng.normal(0, 0.25, t.size), 0.1


PROGRAMS = {
    local_alignment: local_alignment_inputs,
    differential_expression: differential_expression_inputs,
    impute_haplotype: impute_haplotype_inputs,
    spike_train: spike_train_inputs,
}
