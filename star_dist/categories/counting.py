"""An estimate of K: cut Ward's tree of each coarse label at many heights, and score each cut."""

import numpy as np
from sklearn.preprocessing import normalize

from star_dist.categories.clustering import fill_labels
from star_dist.categories.ward import MIN_INERTIA, Forest, Tree, cluster_sums

FEWEST_ROWS_PER_CATEGORY = 10
MOST_CATEGORIES = 1000
GROWTH = 1.07  # From one candidate to the next
REFINEMENTS = 4


def score_counts(embeddings: np.ndarray, labels: np.ndarray) -> dict[int, float]:
    """Return the silhouette of each candidate for K, in rising order.

    The rows must be in random order.
    """
    labels = fill_labels(embeddings, labels)
    forest = Forest(embeddings, [np.flatnonzero(labels == label) for label in np.unique(labels)])
    trees = forest.trees
    kept = embeddings[np.concatenate([tree.rows for tree in trees])]
    most = min(len(kept) // FEWEST_ROWS_PER_CATEGORY, MOST_CATEGORIES, forest.most_clusters)

    scores: dict[int, float] = {}
    count = len(trees)
    while count <= most or not scores:
        sizes = forest.sizes(count)
        starts = np.cumsum(sizes) - sizes
        cuts = [a + _cut(embeddings, t, n) for t, n, a in zip(trees, sizes, starts, strict=True)]
        scores[count] = cosine_silhouette(kept, np.concatenate(cuts))
        count = max(count + 1, round(count * GROWTH))
    return scores


def choose_count(scores: dict[int, float], tolerance: float) -> int:
    """Return the largest K whose score is within the share `tolerance` of the best."""
    best = max(scores.values())
    return max(count for count, score in scores.items() if best - score <= tolerance * abs(best))


def cosine_silhouette(embeddings: np.ndarray, clusters: np.ndarray) -> float:
    """Return the silhouette of unit vectors.

    A mean cosine is a product with a sum, so it costs rows × K, not rows².
    """
    _, clusters, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    if len(sizes) == 1:
        return 0.0
    rows, others = np.arange(len(clusters)), sizes[clusters] - 1
    cosines = embeddings @ cluster_sums(embeddings, clusters).T
    inside = 1 - (cosines[rows, clusters] - 1) / np.maximum(others, 1)
    cosines /= sizes
    cosines[rows, clusters] = -np.inf
    outside = 1 - cosines.max(axis=1)
    widths = (outside - inside) / np.maximum(inside, outside).clip(min=MIN_INERTIA)
    return float(np.where(others > 0, widths, 0).mean())


def _cut(embeddings: np.ndarray, tree: Tree, size: int) -> np.ndarray:
    """Return the tree's rows in `size` clusters, after a few steps of k-means."""
    own, clusters = embeddings[tree.rows], tree.cut(size)
    for _ in range(REFINEMENTS):
        clusters = (own @ normalize(cluster_sums(own, clusters)).T).argmax(axis=1)
    return clusters
