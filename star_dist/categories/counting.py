"""An estimate of K: cut Ward's tree of each coarse label at many heights, and score each cut."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.metrics import euclidean_distances
from sklearn.preprocessing import normalize

from star_dist.categories.clustering import MIN_INERTIA, fill_labels

MOST_ROWS_PER_LABEL = 6000  # A tree takes their square in memory.
FEWEST_ROWS_PER_CATEGORY = 10
MOST_CATEGORIES = 1000
GROWTH = 1.07  # From one candidate to the next
REFINEMENTS = 4


class Tree(NamedTuple):
    rows: np.ndarray
    merges: np.ndarray  # SciPy's linkage matrix


def score_counts(embeddings: np.ndarray, labels: np.ndarray) -> dict[int, float]:
    """The silhouette of each candidate for K, in rising order. The rows must be in random order."""
    labels = fill_labels(embeddings, labels)
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    share = min(1, MOST_ROWS_PER_LABEL / max(map(len, members)))
    trees = [_tree(embeddings, rows[: math.ceil(share * len(rows))]) for rows in members]
    kept = embeddings[np.concatenate([tree.rows for tree in trees])]

    # A merge's height² ÷ 2 is the inertia that undoing it removes.
    heights = np.concatenate([tree.merges[:, 2] for tree in trees])
    owners = np.repeat(np.arange(len(trees)), [len(tree.merges) for tree in trees])
    splits = owners[np.argsort(-heights)][: (heights**2 / 2 > MIN_INERTIA).sum()]
    most = min(len(kept) // FEWEST_ROWS_PER_CATEGORY, MOST_CATEGORIES, len(trees) + len(splits))

    scores: dict[int, float] = {}
    count = len(trees)
    while count <= most or not scores:
        sizes = 1 + np.bincount(splits[: count - len(trees)], minlength=len(trees))
        starts = np.cumsum(sizes) - sizes
        cuts = [a + _cut(embeddings, t, n) for t, n, a in zip(trees, sizes, starts, strict=True)]
        scores[count] = cosine_silhouette(kept, np.concatenate(cuts))
        count = max(count + 1, round(count * GROWTH))
    return scores


def choose_count(scores: dict[int, float], tolerance: float) -> int:
    """The largest K whose score is within the share `tolerance` of the best."""
    best = max(scores.values())
    return max(count for count, score in scores.items() if best - score <= tolerance * abs(best))


def cosine_silhouette(embeddings: np.ndarray, clusters: np.ndarray) -> float:
    """Of unit vectors. A mean cosine is a product with a sum, so it costs rows × K, not rows²."""
    _, clusters, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    if len(sizes) == 1:
        return 0.0
    rows, others = np.arange(len(clusters)), sizes[clusters] - 1
    cosines = embeddings @ _sums(embeddings, clusters).T
    inside = 1 - (cosines[rows, clusters] - 1) / np.maximum(others, 1)
    cosines /= sizes
    cosines[rows, clusters] = -np.inf
    outside = 1 - cosines.max(axis=1)
    widths = (outside - inside) / np.maximum(inside, outside).clip(min=MIN_INERTIA)
    return float(np.where(others > 0, widths, 0).mean())


def _tree(embeddings: np.ndarray, rows: np.ndarray) -> Tree:
    if len(rows) == 1:
        return Tree(rows, np.empty((0, 4)))
    distances = squareform(euclidean_distances(embeddings[rows].astype(np.float64)), checks=False)
    return Tree(rows, hierarchy.linkage(distances, "ward"))


def _cut(embeddings: np.ndarray, tree: Tree, size: int) -> np.ndarray:
    """The tree's rows in `size` clusters, after a few steps of k-means."""
    if size == 1:
        return np.zeros(len(tree.rows), np.int64)
    own, clusters = embeddings[tree.rows], hierarchy.fcluster(tree.merges, size, "maxclust") - 1
    for _ in range(REFINEMENTS):
        clusters = (own @ normalize(_sums(own, clusters)).T).argmax(axis=1)
    return clusters


def _sums(embeddings: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    ones = np.ones(len(clusters), embeddings.dtype)
    return sparse.csr_array((ones, (clusters, np.arange(len(clusters))))) @ embeddings
