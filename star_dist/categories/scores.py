"""How good a set of categories is, with fine labels and without."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn import metrics
from sklearn.neighbors import NearestNeighbors

SCORE_NEIGHBORS = 10


def supervised_scores(fine: Sequence[str], categories: np.ndarray) -> dict[str, float]:
    """ACC, ARI and NMI, times 100. ACC pairs categories with labels one to one, at best."""
    overlap = metrics.cluster.contingency_matrix(fine, categories)
    matched = overlap[linear_sum_assignment(overlap, maximize=True)].sum()
    return {
        "acc": float(100 * matched / len(fine)),
        "ari": float(100 * metrics.adjusted_rand_score(fine, categories)),
        "nmi": float(100 * metrics.normalized_mutual_info_score(fine, categories)),
    }


def nearest_rows(embeddings: np.ndarray) -> np.ndarray:
    """The positions of each row's ten nearest other rows, or of all if there are fewer."""
    count = min(SCORE_NEIGHBORS, len(embeddings) - 1)
    if count == 0:
        return np.empty((len(embeddings), 0), dtype=np.int64)
    search = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(embeddings)
    return search.kneighbors(return_distance=False)


def neighbor_agreement(categories: np.ndarray, neighbors: np.ndarray) -> float:
    """The share of rows' `neighbors` that are in their category, corrected for chance.

    The neighbours come from the untrained encoder, so training cannot raise the score merely by
    tightening its own clusters. It is 1 at best, and 0 for random categories or one giant one.
    """
    sizes = np.bincount(categories)
    if sizes.max() == len(categories):
        return 0.0
    observed = (categories[neighbors] == categories[:, None]).mean()
    chance = (sizes * (sizes - 1)).sum() / (len(categories) * (len(categories) - 1))
    return float((observed - chance) / (1 - chance))
