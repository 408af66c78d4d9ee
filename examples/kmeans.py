"""K-means clustering, as it is usually written in NumPy. This is the program of the README."""

import numpy as np

import jitfuse


@jitfuse.compile
def kmeans(points, centres):
    while True:
        nearest = ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
        moved = np.array([points[nearest == k].mean(axis=0) for k in range(len(centres))])
        if np.allclose(moved, centres):
            return moved
        centres = moved


points = np.random.default_rng(0).standard_normal((100_000, 3))
print(kmeans(points, points[:8]).round(3))
