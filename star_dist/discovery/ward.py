"""Ward's tree of each coarse label, and the cut of them all that has a given number of clusters."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.metrics import euclidean_distances

from star_dist.config import MOST_ROWS_PER_TREE
from star_dist.discovery.sharing import Map, in_turn

# Copies of one text differ by rounding, which leaves less inertia than this.
MIN_INERTIA = 1e-5

Matrix = Any  # A NumPy array, or a sparse one


class Tree(NamedTuple):
    rows: np.ndarray
    merges: np.ndarray  # SciPy's linkage matrix

    def cut(self, size: int) -> np.ndarray:
        """Return the cluster of each of the tree's rows, when it is cut into `size` clusters."""
        if size == 1:
            return np.zeros(len(self.rows), np.int64)
        ranked = self.merges.copy()
        ranked[:, 2] = np.arange(len(ranked))  # Merges of equal height could not be cut apart.
        return hierarchy.fcluster(ranked, size, "maxclust") - 1


class Forest:
    """Each tree takes the same random share of its label's rows."""

    def __init__(
        self, embeddings: np.ndarray, members: list[np.ndarray], each: Map = in_turn
    ) -> None:
        self.share = min(1, MOST_ROWS_PER_TREE / max(map(len, members)))
        random = np.random.default_rng(0)
        taken = [random.choice(r, math.ceil(self.share * len(r)), replace=False) for r in members]
        self.trees = each(lambda rows: _tree(embeddings, np.sort(rows)), taken)
        # A merge's height² ÷ 2 is the inertia that undoing it removes.
        heights = np.concatenate([tree.merges[:, 2] for tree in self.trees])
        owners = np.repeat(np.arange(len(members)), [len(tree.merges) for tree in self.trees])
        self._splits = owners[np.argsort(-heights)][: (heights**2 / 2 > MIN_INERTIA).sum()]

    @property
    def most_clusters(self) -> int:
        return len(self.trees) + len(self._splits)

    def sizes(self, count: int) -> np.ndarray:
        """Return how many of `count` clusters each tree has once the highest merges are undone."""
        undone = self._splits[: max(0, count - len(self.trees))]
        return 1 + np.bincount(undone, minlength=len(self.trees))


def cluster_sums(embeddings: Matrix, clusters: np.ndarray, count: int = 0) -> Matrix:
    """Return the sum of each cluster's rows, dense or sparse, for at least `count` clusters."""
    rows = np.arange(len(clusters))
    ones, shape = np.ones(len(rows), embeddings.dtype), (max(count, clusters.max() + 1), len(rows))
    return sparse.csr_array((ones, (clusters, rows)), shape) @ embeddings


def _tree(embeddings: np.ndarray, rows: np.ndarray) -> Tree:
    if len(rows) == 1:
        return Tree(rows, np.empty((0, 4)))
    distances = squareform(euclidean_distances(embeddings[rows].astype(np.float64)), checks=False)
    return Tree(rows, hierarchy.linkage(distances, "ward"))
