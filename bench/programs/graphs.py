"""Programs from network analysis."""

import numpy as np


def pagerank(source: np.ndarray, target: np.ndarray, preference: np.ndarray, damping: float, iterations: int) -> tuple:
    """Personalised PageRank from an edge list, and how far each iteration moved it."""
    n = preference.size
    out_degree = np.bincount(source, minlength=n)
    dangling = out_degree == 0
    share = np.divide(1.0, out_degree, out=np.zeros(n), where=~dangling)
    teleport = preference / preference.sum()

    rank = np.full(n, 1 / n)
    changes = []
    for _ in range(iterations):
        inflow = np.bincount(target, weights=(rank * share)[source], minlength=n)
        stranded = rank[dangling].sum()
        updated = damping * inflow + (damping * stranded + 1 - damping) * teleport
        changes.append(np.abs(updated - rank).sum())
        rank = updated
    return rank, np.array(changes)


def pagerank_inputs(rng: np.random.Generator) -> tuple:
    """Thirty thousand pages, most of whose links stay near home."""
    source = rng.integers(0, 28_000, 200_000)
    nearby = (source + rng.integers(1, 60, source.size)) % 30_000
    popular = (30_000 * rng.random(source.size) ** 4).astype(np.int64)
    return source, np.where(rng.random(source.size) < 0.9, nearby, popular), rng.exponential(1, 30_000), 0.85, 25


def path_centrality(weights: np.ndarray) -> tuple:
    """All shortest distances by Floyd-Warshall, with closeness, diameter and global efficiency."""
    n = weights.shape[0]
    dist = np.where(weights > 0, weights, np.inf)
    np.fill_diagonal(dist, 0)
    for k in range(n):
        for i in range(n):
            dist[i, :] = np.minimum(dist[i, :], dist[i, k] + dist[k, :])

    closeness = np.zeros(n, dtype=dist.dtype)
    efficiency = 0.0
    for i in range(n):
        others = np.delete(dist[i], i)
        closeness[i] = (n - 1) / others.sum()
        efficiency += np.mean(1 / others) / n
    return dist, closeness, dist.max(), efficiency


def path_centrality_inputs(rng: np.random.Generator) -> tuple:
    """Roads between 120 towns, with a ring that joins them all."""
    towns = rng.uniform(0, 100, (120, 2))
    length = np.linalg.norm(towns[:, None] - towns, axis=-1)
    ring = np.roll(np.eye(120, dtype=bool), 1, axis=1)
    return (np.where((length < 16) | ring | ring.T, length, 0).astype(np.float32),)


def clustering_coefficients(indptr: np.ndarray, indices: np.ndarray) -> tuple:
    """Triangles and local clustering at each vertex of a graph in CSR form, and its transitivity."""
    n = len(indptr) - 1
    triangles = np.zeros(n, dtype=np.int64)
    marked = np.zeros(n, dtype=bool)
    for u in range(n):
        neighbours = indices[indptr[u] : indptr[u + 1]]
        marked[neighbours] = True
        for v in neighbours:
            triangles[u] += np.count_nonzero(marked[indices[indptr[v] : indptr[v + 1]]])
        marked[neighbours] = False
    triangles //= 2

    degree = np.diff(indptr)
    wedges = degree * (degree - 1) // 2
    return triangles, triangles / np.maximum(wedges, 1), triangles.sum() / wedges.sum()


def clustering_coefficients_inputs(rng: np.random.Generator) -> tuple:
    """A small world of 900 people."""
    apart = np.abs(np.subtract.outer(np.arange(900), np.arange(900)))
    upper = np.triu(rng.random((900, 900)) < 0.003 + 0.8 * np.exp(-apart / 9), 1)
    rows, cols = np.nonzero(upper | upper.T)
    return np.searchsorted(rows, np.arange(901)).astype(np.int32), cols.astype(np.int32)


def community_roles(W: np.ndarray, labels: np.ndarray, gamma: float = 1.0) -> tuple:
    """Modularity of a partition, with each node's participation and within-module strength score."""
    strength = W.sum(axis=1)
    two_m = strength.sum()
    same = labels[:, np.newaxis] == labels[np.newaxis, :]
    Q = ((W - gamma * np.outer(strength, strength) / two_m) * same).sum() / two_m

    membership = np.eye(labels.max() + 1)[labels]
    to_module = W.dot(membership)
    participation = 1 - np.sum((to_module / strength[:, np.newaxis]) ** 2, axis=1)

    within = to_module[np.arange(len(labels)), labels]
    sizes = membership.sum(axis=0)
    deviation = within - (within.dot(membership) / sizes)[labels]
    spread = np.sqrt((deviation**2).dot(membership) / sizes)
    return Q, participation, deviation / spread[labels], membership.T.dot(to_module) / two_m


def community_roles_inputs(rng: np.random.Generator) -> tuple:
    """A weighted connectome of 1,200 regions in twelve modules."""
    labels = rng.permutation(np.arange(1200) % 12)
    linked = rng.random((1200, 1200)) < np.where(labels[:, None] == labels, 0.4, 0.03)
    upper = np.triu(linked * rng.lognormal(0, 0.6, linked.shape), 1)
    return upper + upper.T, labels


PROGRAMS = {
    pagerank: pagerank_inputs,
    path_centrality: path_centrality_inputs,
    clustering_coefficients: clustering_coefficients_inputs,
    community_roles: community_roles_inputs,
}
