"""Clusters that are given by their directions, and the repair of those that have no rows."""

import numpy as np
from sklearn.preprocessing import normalize

from star_dist.categories.catalog import nearest_centroids
from star_dist.discovery.clustering import k_means
from star_dist.discovery.ward import MIN_INERTIA, cluster_sums


def nearest_sums(embeddings: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum and the number of the rows that are nearest to each direction."""
    clusters, count = nearest_centroids(embeddings, directions)[0], len(directions)
    return cluster_sums(embeddings, clusters, count), np.bincount(clusters, minlength=count)


def cluster_means(embeddings: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return each cluster's mean. A cluster with no rows keeps its direction."""
    sums, sizes = nearest_sums(embeddings, directions)
    means = np.where(sizes[:, None] > 0, sums / np.maximum(sizes, 1)[:, None], directions)
    return means.astype(embeddings.dtype)


def fill_empty(embeddings: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Give each cluster with no rows a half of the one with the most inertia.

    Some stay empty if too few rows are distinct.
    """
    directions = directions.copy()
    for _ in range(2 * len(directions)):  # A new direction may take all the rows of another.
        sums, sizes = nearest_sums(embeddings, directions)
        inertias = sizes - np.square(sums, dtype=np.float64).sum(axis=1) / np.maximum(sizes, 1)
        empty, widest = sizes.argmin(), inertias.argmax()
        if sizes[empty] or inertias[widest] <= MIN_INERTIA * sizes[widest]:
            break
        members = embeddings[nearest_centroids(embeddings, directions)[0] == widest]
        halves = k_means(members, 2, restarts=1, seed=0).clusters
        if not halves.any():
            break
        directions[[widest, empty]] = normalize(cluster_sums(members, halves))
    return directions
