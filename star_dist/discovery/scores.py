"""How good a set of categories is, with fine labels and without."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn import metrics
from sklearn.neighbors import NearestNeighbors

from star_dist.discovery.sharing import Map, in_turn

SCORE_NEIGHBORS = 10
NO_ROW = -1


def supervised_scores(fine: Sequence[str], categories: np.ndarray) -> dict[str, float]:
    """Return ACC, ARI and NMI, times 100, and how many of the true categories were found.

    ACC pairs categories with labels one to one. A label is found if some category has an F1 of at
    least a half with it.
    """
    overlap = metrics.cluster.contingency_matrix(fine, categories)
    matched = overlap[linear_sum_assignment(overlap, maximize=True)].sum()
    is_found = 4 * overlap >= overlap.sum(axis=1, keepdims=True) + overlap.sum(axis=0)
    return {
        "acc": float(100 * matched / len(fine)),
        "ari": float(100 * metrics.adjusted_rand_score(fine, categories)),
        "nmi": float(100 * metrics.normalized_mutual_info_score(fine, categories)),
        "found": int(is_found.any(axis=1).sum()),
        "true_categories": len(overlap),
    }


def silhouette(embeddings: np.ndarray, categories: np.ndarray) -> float:
    """Return the score that the paper stops on. It is 0 for one category, or one to each row."""
    if not 1 < len(np.unique(categories)) < len(categories):
        return 0.0
    return float(metrics.silhouette_score(embeddings, categories))


def nearest_rows(embeddings: np.ndarray, labels: np.ndarray, each: Map = in_turn) -> np.ndarray:
    """Return the positions of each row's ten nearest others with its label, padded by `NO_ROW`."""

    def search(rows: np.ndarray) -> np.ndarray:
        index = NearestNeighbors(n_neighbors=min(SCORE_NEIGHBORS, len(rows) - 1), algorithm="brute")
        return rows[index.fit(embeddings[rows]).kneighbors(return_distance=False)]

    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    members = [rows for rows in members if len(rows) > 1]
    nearest = np.full((len(embeddings), SCORE_NEIGHBORS), NO_ROW, dtype=np.int64)
    for rows, found in zip(members, each(search, members), strict=True):
        nearest[rows, : found.shape[1]] = found
    return nearest


def neighbor_information(categories: np.ndarray, neighbors: np.ndarray, count: int) -> float:
    """Return the mutual information of a row's category and a neighbour's, over ln `count`.

    A plain share of agreeing neighbours would favour merging true categories. This falls both
    when categories cut through neighbourhoods and when they merge. It also falls when sizes are
    unequal.
    """
    rows, places = np.nonzero(neighbors != NO_ROW)
    if count == 1 or not len(rows):
        return 0.0
    own, other = categories[rows], categories[neighbors[rows, places]]
    information = metrics.mutual_info_score(np.append(own, other), np.append(other, own))
    return float(information / np.log(count))
